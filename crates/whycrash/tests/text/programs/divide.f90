program main
  real :: spacing = 0
  call invert(spacing)
end program

subroutine invert(spacing)
  print *, 1 / spacing
end subroutine

//! The shape of a managed frame on x86-64. On every system .NET records it as Windows' `UNWIND_INFO`.
//!
//! The reader of PE files is no use here: this has an operation of its own, and generated code is in no file.

use super::cursor::Cursor;

/// The header, and 255 codes.
pub(super) const LONGEST: usize = 4 + 2 * 255;
const RBP: u32 = 5;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// The caller's `rbp` is where `rbp` points, and the return address is above it.
    Linked,
    /// Both are at fixed distances from `rsp`. Without a place of its own, `rbp` is unchanged.
    Fixed { return_address: u64, rbp: Option<u64> },
}

/// The shape at `offset` bytes from the start of the function.
pub(super) fn shape(unwind_info: &[u8], offset: u64) -> Option<Shape> {
    let mut header = Cursor::new(unwind_info, 2);
    let count = header.fixed(1)? as usize;
    let mut codes = Cursor::new(header.ahead(1).take(2 * count)?, 0);
    let (mut size, mut rbp) = (0, None);
    // The codes undo the prologue, last instruction first.
    while let Some(code) = codes.fixed(2) {
        let (has_run, operation, detail) = (u64::from(code & 0xff) <= offset, code >> 8 & 15, code >> 12);
        let (grown, saved_at) = match operation {
            0 => (8, Some(0)),
            1 if detail == 0 => (codes.fixed(2)? * 8, None),
            1 => (codes.fixed(4)?, None),
            2 => (detail * 8 + 8, None),
            // The frame register is set, at a short or a long distance.
            3 | 11 if has_run => return Some(Shape::Linked),
            3 => (0, None),
            4 => (0, Some(codes.fixed(2)? * 8)),
            5 => (0, Some(codes.fixed(4)?)),
            8 => (0, codes.take(2).and(None)),
            9 | 11 => (0, codes.take(4).and(None)),
            _ => return None,
        };
        if has_run {
            rbp = saved_at.filter(|_| detail == RBP).map(|distance| size + u64::from(distance)).or(rbp);
            size += u64::from(grown);
        }
    }
    Some(Shape::Fixed { return_address: size, rbp })
}

#[cfg(test)]
mod tests {
    use super::{Shape, shape};

    #[test]
    fn only_the_part_of_the_prologue_that_has_run_counts() {
        // push rbp (1 byte); push rbx (1 byte); sub rsp, 0x100 (7 bytes)
        let info = [1, 9, 4, 0, 9, 0x01, 0x20, 0, 2, 0x30, 1, 0x50];
        assert_eq!(shape(&info, 0), Some(Shape::Fixed { return_address: 0, rbp: None }));
        assert_eq!(shape(&info, 2), Some(Shape::Fixed { return_address: 16, rbp: Some(8) }));
        assert_eq!(shape(&info, 40), Some(Shape::Fixed { return_address: 0x110, rbp: Some(0x108) }));
        assert_eq!(shape(&info[..10], 40), None);
    }

    #[test]
    fn a_frame_register_takes_over_once_it_is_set() {
        let info = [1, 4, 2, 5, 4, 0x03, 1, 0x50];
        assert_eq!(shape(&info, 1), Some(Shape::Fixed { return_address: 8, rbp: Some(0) }));
        assert_eq!(shape(&info, 4), Some(Shape::Linked));
    }
}

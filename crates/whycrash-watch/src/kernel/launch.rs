//! Starting the command, traced from its first instruction.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::{ForkResult, Pid as NixPid};

use super::Pid;
use super::ptrace::Tracee;
use super::seccomp::{Filter, Listener};
use super::signals::{self, Catcher};
use crate::Error;

/// The files that stand in for the standard streams.
pub struct Streams {
    pub input: File,
    pub output: File,
}

/// A child that is traced and about to run the command.
pub struct Launched {
    pub pid: Pid,
    pub listener: Option<Listener>,
    channel: UnixStream,
}

impl Launched {
    /// Why the command could not be run, if it could not. Call this once the child has ended.
    pub fn failure(&mut self) -> Option<io::Error> {
        let mut errno = [0; 4];
        self.channel.set_nonblocking(true).ok()?;
        self.channel.read_exact(&mut errno).ok()?;
        Some(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
    }
}

pub fn launch(
    command: &[OsString],
    streams: Option<&Streams>,
    filter: Option<&Filter>,
    catcher: &Catcher,
) -> Result<Launched, Error> {
    let words: Result<Vec<CString>, _> = command.iter().map(|word| CString::new(word.as_bytes())).collect();
    let words = words.map_err(io::Error::from)?;
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    let (mut channel, childs_channel) = UnixStream::pair()?;
    let parent = NixPid::this();

    // Until the child has its own actions back, a signal to it would be taken for one to us.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).map_err(io::Error::from)?;
    // SAFETY: the child makes only system calls, and takes no lock that another thread may hold.
    let forked = unsafe { nix::unistd::fork() };
    if let Ok(ForkResult::Child) = forked {
        let errno = match prepare(parent, &childs_channel, streams, filter) {
            Ok(()) => execute(&pointers, catcher),
            Err(error) => error.raw_os_error().unwrap_or(libc::EIO),
        };
        let _ = (&childs_channel).write_all(&errno.to_ne_bytes());
        // SAFETY: it ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(127) }
    }
    let _ = mask.thread_set_mask();
    let ForkResult::Parent { child } = forked.map_err(io::Error::from)? else { unreachable!("the child has ended") };
    drop(childs_channel);

    let traced = receive_listener(&channel).map_err(Error::from).and_then(|listener| {
        Tracee(child.as_raw()).seize().map_err(Error::ptrace_refused)?;
        channel.write_all(&[0])?;
        Ok(listener)
    });
    if traced.is_err() {
        signals::send(child.as_raw(), libc::SIGKILL);
        let _ = nix::sys::wait::waitpid(child, None);
    }
    Ok(Launched { pid: child.as_raw(), listener: traced?, channel })
}

/// The child's part, up to the moment at which it is traced.
fn prepare(
    parent: NixPid,
    mut channel: &UnixStream,
    streams: Option<&Streams>,
    filter: Option<&Filter>,
) -> io::Result<()> {
    // This covers the times at which it is not traced: now, and when we step aside for another tracer.
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?;
    if NixPid::parent() != parent {
        return Err(Errno::ESRCH.into());
    }
    if let Some(Streams { input, output }) = streams {
        nix::unistd::dup2_stdin(input)?;
        nix::unistd::dup2_stdout(output)?;
        nix::unistd::dup2_stderr(output)?;
    }
    send_listener(channel, filter.and_then(Filter::install))?;
    channel.read_exact(&mut [0])
}

/// Returns only if the command cannot be run, with the error's number.
fn execute(words: &[*const libc::c_char], catcher: &Catcher) -> i32 {
    // Rust's runtime ignores SIGPIPE, which the command would inherit.
    signals::set_handler(libc::SIGPIPE, libc::SIG_DFL);
    catcher.restore();
    // SAFETY: the words are C strings, and a null pointer follows them.
    unsafe { libc::execvp(words[0], words.as_ptr()) };
    Errno::last_raw()
}

/// Sends one byte, with the listener if there is one. nix's `sendmsg` allocates, which the child must not.
fn send_listener(channel: &UnixStream, listener: Option<RawFd>) -> io::Result<()> {
    let (mut byte, mut control) = (0u8, [0u64; 4]);
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: zeros are a valid `msghdr`, and `control` has the size and alignment for one descriptor's message.
    let sent = unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        message.msg_iov = &mut data;
        message.msg_iovlen = 1;
        if let Some(listener) = listener {
            message.msg_control = control.as_mut_ptr().cast();
            message.msg_controllen = libc::CMSG_SPACE(size_of::<RawFd>() as u32) as _;
            let header = libc::CMSG_FIRSTHDR(&message);
            (*header).cmsg_level = libc::SOL_SOCKET;
            (*header).cmsg_type = libc::SCM_RIGHTS;
            (*header).cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as u32) as _;
            libc::CMSG_DATA(header).cast::<RawFd>().write_unaligned(listener);
        }
        libc::sendmsg(channel.as_raw_fd(), &message, 0)
    };
    Ok(Errno::result(sent).map(drop)?)
}

fn receive_listener(channel: &UnixStream) -> io::Result<Option<Listener>> {
    let (mut byte, mut control) = ([0], nix::cmsg_space!(RawFd));
    let mut data = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(channel.as_raw_fd(), &mut data, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let descriptor = message.cmsgs()?.find_map(|message| match message {
        ControlMessageOwned::ScmRights(descriptors) => descriptors.first().copied(),
        _ => None,
    });
    // SAFETY: the kernel has just made the descriptor, so nothing else owns it.
    Ok(descriptor.map(|descriptor| Listener::new(unsafe { OwnedFd::from_raw_fd(descriptor) })))
}

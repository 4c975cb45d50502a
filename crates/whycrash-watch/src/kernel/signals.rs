//! The signals that whycrash itself receives while it watches. Handlers only write them to a pipe.

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, Ordering};

use libc::c_int;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::{SigSet, SigmaskHow};

use super::Pid;

/// Signals that cannot be caught, or that tell of whycrash's own trouble.
const LEFT_ALONE: [c_int; 10] = [
    libc::SIGKILL,
    libc::SIGSTOP,
    libc::SIGPIPE,
    libc::SIGXFSZ,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGSEGV,
    libc::SIGSYS,
];

static PIPE: AtomicI32 = AtomicI32::new(-1);

/// The bit of `signal` in the kernel's signal sets.
pub fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Sends `signal` to a process, or to a group if `target` is negative. One that is gone needs no signal.
pub fn send(target: Pid, signal: c_int) {
    // SAFETY: the call takes only numbers.
    unsafe { libc::kill(target, signal) };
}

/// A signal that whycrash received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    pub signal: c_int,
    /// `None` for the kernel, which includes the terminal.
    pub sender: Option<Pid>,
}

extern "C" fn write_to_pipe(signal: c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let errno = Errno::last_raw();
    // SAFETY: the kernel passes a valid `siginfo_t`, and `write` may be called in a handler.
    unsafe {
        let record = [signal, if (*info).si_code <= 0 { (*info).si_pid() } else { -1 }];
        libc::write(PIPE.load(Ordering::Relaxed), record.as_ptr().cast(), size_of_val(&record));
    }
    Errno::set_raw(errno);
}

/// Catches signals until it is dropped.
pub struct Catcher {
    reader: OwnedFd,
    _writer: OwnedFd,
    original_actions: Vec<(c_int, libc::sigaction)>,
    original_mask: SigSet,
}

impl Catcher {
    pub fn install() -> io::Result<Self> {
        let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        PIPE.store(writer.as_raw_fd(), Ordering::Relaxed);
        let signals = (1..=libc::SIGSYS).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
        let handler = write_to_pipe as *const () as libc::sighandler_t;
        let original_actions =
            signals.filter(|signal| !LEFT_ALONE.contains(signal)).map(|signal| (signal, set_handler(signal, handler)));
        let original_actions = original_actions.collect();
        let original_mask = SigSet::empty().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        Ok(Self { reader, _writer: writer, original_actions, original_mask })
    }

    /// Becomes readable at a signal, and so at each event of a traced thread.
    pub fn readiness(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }

    /// Some of the signals that have come, without SIGCHLD.
    pub fn take(&self) -> Vec<Received> {
        let mut records = [0; 1024];
        let filled = nix::unistd::read(&self.reader, &mut records).unwrap_or(0);
        let numbers: Vec<c_int> = records[..filled].as_chunks().0.iter().copied().map(c_int::from_ne_bytes).collect();
        let received = numbers.as_chunks().0.iter().filter(|[signal, _]| *signal != libc::SIGCHLD);
        received.map(|&[signal, sender]| Received { signal, sender: (sender >= 0).then_some(sender) }).collect()
    }

    /// Whether whycrash was started with `signal` ignored, as by `nohup`.
    pub fn was_ignored(&self, signal: c_int) -> bool {
        self.original_actions.iter().any(|(number, action)| *number == signal && action.sa_sigaction == libc::SIG_IGN)
    }

    /// Puts back the actions and the mask that whycrash started with. It may be called between `fork` and `exec`.
    pub fn restore(&self) {
        for (signal, action) in &self.original_actions {
            set_action(*signal, action);
        }
        let _ = self.original_mask.thread_set_mask();
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        self.restore();
    }
}

/// Stops whycrash as the job-control signal `signal` does by default, and returns once it is continued.
pub fn stop_self(signal: c_int) {
    let caught = set_handler(signal, libc::SIG_DFL);
    // SAFETY: the call takes only a number.
    unsafe { libc::raise(signal) };
    set_action(signal, &caught);
}

pub(super) fn set_handler(signal: c_int, handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`. The handler is the default one or `write_to_pipe`.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = (zeroed(), zeroed());
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, &mut previous);
        previous
    }
}

fn set_action(signal: c_int, action: &libc::sigaction) {
    // SAFETY: the action is one that was in force before.
    unsafe { libc::sigaction(signal, action, null_mut()) };
}

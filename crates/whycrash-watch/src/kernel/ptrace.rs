//! `ptrace` and `waitpid`.
//!
//! A traced thread can be killed at any moment, after which every request fails. Its death is then reported like
//! any other, so requests that only steer it return nothing.

use std::io;
use std::ptr::{from_mut, from_ref};

use libc::{c_int, c_long};

use super::Pid;
use super::registers::{GeneralRegisters, x86};

// glibc and musl give the requests different types.
macro_rules! request {
    ($name:ident) => {
        libc::$name as c_long
    };
}

const PTRACE_GETSIGMASK: c_long = 0x420a;
const PTRACE_SETSIGMASK: c_long = 0x420b;
const SYSCALL_STOP: c_int = libc::SIGTRAP | 0x80;
/// Holds an XSAVE area with AMX's tiles.
const LARGEST_REGISTER_SET: usize = 16 << 10;

/// `EXITKILL` is what ends the command if whycrash itself is killed.
const OPTIONS: c_int = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEVFORK;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It exited with this status.
    Exited(u8),
    /// This signal ended it.
    Signalled(c_int),
}

impl Ending {
    /// Reads a wait status.
    pub(crate) fn from_status(status: c_int) -> Self {
        match libc::WIFSIGNALED(status) {
            true => Self::Signalled(libc::WTERMSIG(status)),
            false => Self::Exited(libc::WEXITSTATUS(status) as u8),
        }
    }

    /// The status that a shell gives it.
    pub fn shell_status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Signalled(signal) => 128 + signal as u8,
        }
    }
}

/// What happened to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// It is gone.
    Ended(Ending),
    /// It is about to receive this signal.
    Signal(c_int),
    /// Job control stopped it with this signal.
    GroupStop(c_int),
    /// It is new, was interrupted by us, or was continued after a group stop.
    Interrupted,
    /// It enters or leaves a system call.
    Syscall,
    /// It made a thread or process. After `vfork`, the two share their memory for a while.
    Spawned { by_vfork: bool },
    /// It replaced its program.
    Executed,
    /// It is about to end, and its memory is still there.
    Exiting,
}

impl Event {
    fn from_status(status: c_int) -> Self {
        if !libc::WIFSTOPPED(status) {
            return Self::Ended(Ending::from_status(status));
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, SYSCALL_STOP) => Self::Syscall,
            (0, signal) => Self::Signal(signal),
            (libc::PTRACE_EVENT_EXEC, _) => Self::Executed,
            (libc::PTRACE_EVENT_EXIT, _) => Self::Exiting,
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Self::Interrupted,
            (libc::PTRACE_EVENT_STOP, signal) => Self::GroupStop(signal),
            (event, _) => Self::Spawned { by_vfork: event == libc::PTRACE_EVENT_VFORK },
        }
    }
}

/// The next event of any child or traced thread, if one is waiting.
pub fn next_event() -> Option<(Tracee, Event)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let id = unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::WNOHANG) };
    (id > 0).then(|| (Tracee(id), Event::from_status(status)))
}

/// The bytes of a `siginfo_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignalInfo(pub [u8; 128]);

impl SignalInfo {
    /// For a signal that ended a process without a stop. Seccomp does that, in the system call that it forbids.
    pub fn unannounced(signal: c_int, syscall: Option<c_long>) -> Self {
        const SYS_SECCOMP: c_int = 1;
        let code = if signal == libc::SIGSYS { SYS_SECCOMP } else { libc::SI_KERNEL };
        let mut bytes = [0; 128];
        for (offset, value) in [(0, signal), (8, code), (24, syscall.unwrap_or(-1) as c_int)] {
            bytes[offset..offset + 4].copy_from_slice(&value.to_ne_bytes());
        }
        Self(bytes)
    }

    fn integer(&self, offset: usize) -> c_int {
        c_int::from_ne_bytes(std::array::from_fn(|index| self.0[offset + index]))
    }

    pub fn number(&self) -> c_int {
        self.integer(0)
    }

    pub fn code(&self) -> c_int {
        self.integer(8)
    }

    /// The process that sent the signal, unless the kernel raised it.
    pub fn sender(&self) -> Option<Pid> {
        (self.code() <= 0).then(|| self.integer(16))
    }
}

/// How a stopped thread goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Until its next signal or event.
    Freely,
    /// Until it enters or leaves a system call.
    ToSyscall,
    /// For one instruction.
    Step,
    /// It stays in its group stop until it gets SIGCONT.
    Listen,
    /// Untraced.
    Detach,
}

/// A traced thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tracee(pub Pid);

impl Tracee {
    /// # Safety
    /// If `request` takes `data` as a pointer, it points at what the request reads or writes.
    unsafe fn request(self, request: c_long, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: the caller vouches for `data`, and no request used here takes `address` as a pointer.
        let result = unsafe { libc::syscall(libc::SYS_ptrace, request, c_long::from(self.0), address, data) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    pub fn seize(self) -> io::Result<()> {
        // SAFETY: the data is a number.
        unsafe { self.request(request!(PTRACE_SEIZE), 0, OPTIONS as usize) }
    }

    pub fn interrupt(self) {
        // SAFETY: the data is not used.
        let _ = unsafe { self.request(request!(PTRACE_INTERRUPT), 0, 0) };
    }

    /// Lets it go on, with `signal` unless that is 0.
    pub fn resume(self, pace: Pace, signal: c_int) {
        let request = match pace {
            Pace::Freely => request!(PTRACE_CONT),
            Pace::ToSyscall => request!(PTRACE_SYSCALL),
            Pace::Step => request!(PTRACE_SINGLESTEP),
            Pace::Listen => request!(PTRACE_LISTEN),
            Pace::Detach => request!(PTRACE_DETACH),
        };
        // SAFETY: the data is a number.
        let _ = unsafe { self.request(request, 0, signal as usize) };
    }

    /// The new thread's id at [`Event::Spawned`], its own former id at [`Event::Executed`], and its wait status at
    /// [`Event::Exiting`].
    pub fn event_message(self) -> Option<c_int> {
        let mut message: libc::c_ulong = 0;
        // SAFETY: the kernel writes one `unsigned long`.
        unsafe { self.request(request!(PTRACE_GETEVENTMSG), 0, from_mut(&mut message) as usize) }.ok()?;
        Some(message as c_int)
    }

    pub fn signal_info(self) -> Option<SignalInfo> {
        let mut bytes = [0; 128];
        // SAFETY: the kernel writes a `siginfo_t`, which has 128 bytes.
        unsafe { self.request(request!(PTRACE_GETSIGINFO), 0, bytes.as_mut_ptr() as usize) }.ok()?;
        Some(SignalInfo(bytes))
    }

    /// The blocked signals, with signal 1 as bit 0.
    pub fn signal_mask(self) -> Option<u64> {
        let mut mask = 0u64;
        // SAFETY: the kernel writes the 8 bytes that it is told of.
        unsafe { self.request(PTRACE_GETSIGMASK, size_of::<u64>(), from_mut(&mut mask) as usize) }.ok()?;
        Some(mask)
    }

    pub fn set_signal_mask(self, mask: u64) {
        // SAFETY: the kernel reads the 8 bytes that it is told of.
        let _ = unsafe { self.request(PTRACE_SETSIGMASK, size_of::<u64>(), from_ref(&mask) as usize) };
    }

    /// The registers that a core keeps in a note of this type.
    pub fn register_set(self, note_type: u32) -> Option<Vec<u8>> {
        let mut bytes = Vec::<u8>::with_capacity(LARGEST_REGISTER_SET);
        let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: LARGEST_REGISTER_SET };
        // SAFETY: the kernel fills at most the buffer's length, and sets that to the number of bytes filled.
        unsafe {
            self.request(request!(PTRACE_GETREGSET), note_type as usize, from_mut(&mut buffer) as usize).ok()?;
            bytes.set_len(buffer.iov_len);
        }
        bytes.shrink_to_fit();
        Some(bytes)
    }

    pub fn registers(self) -> Option<GeneralRegisters> {
        self.register_set(libc::NT_PRSTATUS as u32).map(GeneralRegisters)
    }

    pub fn set_registers(self, registers: &GeneralRegisters) {
        let mut buffer = libc::iovec { iov_base: registers.0.as_ptr().cast_mut().cast(), iov_len: registers.0.len() };
        let (request, note_type) = (request!(PTRACE_SETREGSET), libc::NT_PRSTATUS as usize);
        // SAFETY: the kernel only reads the bytes, and no more than the buffer's length.
        let _ = unsafe { self.request(request, note_type, from_mut(&mut buffer) as usize) };
    }

    /// The number of the system call that it is in, or has not yet returned from.
    pub fn syscall(self) -> Option<c_long> {
        const NT_ARM_SYSTEM_CALL: u32 = 0x404;
        let number = match super::IS_X86_64 {
            true => self.registers()?.get(x86::ORIG_RAX) as i32,
            false => i32::from_ne_bytes(*self.register_set(NT_ARM_SYSTEM_CALL)?.first_chunk()?),
        };
        (number >= 0).then_some(number.into())
    }

    /// Runs it to the next edge of a system call. `None` if it is being killed, which is left to [`next_event`].
    pub fn run_to_syscall(self) -> Option<()> {
        let mut owes_stop = false;
        loop {
            self.resume(Pace::ToSyscall, 0);
            match self.peek_stop()? {
                SYSCALL_STOP => break,
                libc::SIGSTOP => owes_stop = true,
                stop if stop >> 8 == libc::PTRACE_EVENT_STOP => {}
                _ => return None,
            }
        }
        if owes_stop {
            super::signals::send(self.0, libc::SIGSTOP);
        }
        Some(())
    }

    /// Waits for its next stop without collecting it. A stop that is resumed is never reported.
    fn peek_stop(self) -> Option<c_int> {
        let options = libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::__WALL;
        // SAFETY: zeros are a valid `siginfo_t`, and it has a status once the call has succeeded.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let waited = libc::waitid(libc::P_PID, self.0 as libc::id_t, &mut info, options) == 0;
            (waited && info.si_code == libc::CLD_TRAPPED).then(|| info.si_status())
        }
    }

    /// Makes a stopped x86-64 thread run a system call, by way of a `syscall` instruction in its memory.
    pub fn inject_syscall(self, instruction: u64, number: c_long, arguments: [u64; 3]) -> Option<i64> {
        let (saved, mask) = (self.registers()?, self.signal_mask()?);
        let mut call = saved.clone();
        call.set(x86::RIP, instruction);
        call.set(x86::RAX, number as u64);
        call.set(x86::ORIG_RAX, u64::MAX);
        for (register, value) in [x86::RDI, x86::RSI, x86::RDX].into_iter().zip(arguments) {
            call.set(register, value);
        }
        self.set_signal_mask(u64::MAX);
        self.set_registers(&call);
        let result = self.run_to_syscall().and_then(|()| self.run_to_syscall()).and_then(|()| self.registers());
        self.set_registers(&saved);
        self.set_signal_mask(mask);
        result.map(|registers| registers.get(x86::RAX) as i64)
    }
}

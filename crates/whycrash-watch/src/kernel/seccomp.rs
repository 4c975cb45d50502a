//! Hearing of a few system calls without stopping at the others.
//!
//! The filter notifies a listener rather than the tracer, since it also binds threads that nobody traces, such as
//! LeakSanitizer's helper. For those, a call that was meant for a tracer would fail.

use std::fs::File;
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use libc::{c_long, sock_filter};

use super::{IS_X86_64, Pid};

const AUDIT_ARCH: u32 = if IS_X86_64 { 0xc000_003e } else { 0xc000_00b7 };
/// x86-64's `open`, which musl still uses.
const SYS_OPEN: c_long = 2;
/// An `open` with one of these flags is not after `/proc/cpuinfo`.
const OTHER_OPENS: i32 = libc::O_ACCMODE | libc::O_CREAT | libc::O_DIRECTORY | libc::O_PATH;
/// Makes the kernel hand the processor straight to the listener and back.
const SYNC_WAKE_UP: libc::c_ulong = 1;

/// A BPF program that picks the calls to hear of.
pub struct Filter(Vec<sock_filter>);

impl Filter {
    /// Picks the `ptrace` requests that begin tracing and, with `opens`, the opening of files for reading.
    pub fn new(opens: bool) -> Self {
        let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
        let load = |offset: usize| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
        let if_equal =
            |value: u32, then: u8, otherwise: u8| step(libc::BPF_JMP | libc::BPF_JEQ, value, then, otherwise);
        let argument = |index: usize| load(offset_of!(libc::seccomp_data, args) + 8 * index);
        let allow = step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
        let notify = step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0);

        let mut program = vec![load(offset_of!(libc::seccomp_data, arch)), if_equal(AUDIT_ARCH, 1, 0), allow];
        program.push(load(offset_of!(libc::seccomp_data, nr)));
        program.extend([if_equal(libc::SYS_ptrace as u32, 0, 6), argument(0)]);
        program.extend([if_equal(TRACE_ME as u32, 3, 0), if_equal(ATTACH as u32, 2, 0), if_equal(SEIZE as u32, 1, 0)]);
        program.extend([allow, notify]);
        for (number, flags) in [(libc::SYS_openat, 2), (SYS_OPEN, 1)].into_iter().filter(|_| opens) {
            let if_other = step(libc::BPF_JMP | libc::BPF_JSET, OTHER_OPENS as u32, 0, 1);
            program.extend([if_equal(number as u32, 0, 4), argument(flags), if_other, allow, notify]);
        }
        program.push(allow);
        Self(program)
    }

    /// Binds this thread and all that descend from it, and returns the listener. It may be called after `fork`.
    pub fn install(&self) -> Option<RawFd> {
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        // Without SPEC_ALLOW, kernels before 5.16 slow the program down with speculation barriers.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: the kernel only reads the program, which outlives the calls.
        unsafe {
            let install = || libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program);
            let mut listener = install();
            if listener < 0 && nix::errno::Errno::last_raw() == libc::EACCES {
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1 as c_long, 0 as c_long, 0 as c_long, 0 as c_long);
                listener = install();
            }
            (listener >= 0).then_some(listener as RawFd)
        }
    }

    /// Whether the kernel can let a call go on after a notification (5.5) and answer it with a file (5.9).
    /// An older one would take the filter, and then fail each call that it picks.
    pub fn is_supported() -> bool {
        let release = nix::sys::utsname::uname().map(|names| names.release().to_string_lossy().into_owned());
        let release = release.unwrap_or_default();
        let version: Vec<u32> = release.split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect();
        version.as_slice() >= [5, 9].as_slice()
    }
}

const TRACE_ME: u64 = libc::PTRACE_TRACEME as u64;
const ATTACH: u64 = libc::PTRACE_ATTACH as u64;
const SEIZE: u64 = libc::PTRACE_SEIZE as u64;

/// A system call that waits for our answer.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub id: u64,
    pub thread: Pid,
    pub call: Call,
}

#[derive(Clone, Copy, Debug)]
pub enum Call {
    /// The thread asks to be traced by its parent.
    TraceMe,
    /// The thread wants to trace this one.
    Attach(Pid),
    /// The thread opens the file whose path is at this address, from the folder with this descriptor.
    Open { folder: RawFd, path: u64, flags: i32 },
}

impl Call {
    /// `None` for a system call that no filter picks.
    pub fn new(number: c_long, arguments: [u64; 3]) -> Option<Self> {
        let open = |folder, path, flags: u64| Self::Open { folder, path, flags: flags as i32 };
        let call = match (number, arguments) {
            (libc::SYS_ptrace, [TRACE_ME, ..]) => Self::TraceMe,
            (libc::SYS_ptrace, [ATTACH | SEIZE, target, _]) => Self::Attach(target as Pid),
            (libc::SYS_openat, [folder, path, flags]) => open(folder as RawFd, path, flags),
            (SYS_OPEN, [path, flags, _]) => open(libc::AT_FDCWD, path, flags),
            _ => return None,
        };
        Some(call).filter(|call| !matches!(call, Self::Open { flags, .. } if flags & OTHER_OPENS != 0))
    }
}

/// Our end of a filter. Once it is closed, the calls that the filter picks fail.
pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        // SAFETY: the argument is a number. Kernels before 6.6 refuse it, and are only slower.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(descriptor)
    }

    pub fn readiness(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// The request that made it readable, unless a signal has withdrawn that.
    pub fn receive(&self) -> Option<Request> {
        // SAFETY: zeros are a valid `seccomp_notif`, and the kernel writes one.
        let notice = unsafe {
            let mut notice: libc::seccomp_notif = zeroed();
            (libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) == 0).then_some(notice)
        }?;
        let [first, second, third, ..] = notice.data.args;
        let Some(call) = Call::new(notice.data.nr.into(), [first, second, third]) else {
            self.allow(notice.id);
            return None;
        };
        Some(Request { id: notice.id, thread: notice.pid as Pid, call })
    }

    /// Lets the kernel carry out the call.
    pub fn allow(&self, id: u64) {
        self.answer(id, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    /// Ends an `open` with `file` as its result.
    pub fn supply(&self, id: u64, file: &File, open_flags: i32) {
        let newfd_flags = (open_flags & libc::O_CLOEXEC) as u32;
        let addition =
            libc::seccomp_notif_addfd { id, flags: 0, srcfd: file.as_raw_fd() as u32, newfd: 0, newfd_flags };
        // SAFETY: the kernel reads one `seccomp_notif_addfd`.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &addition) } {
            ..0 => self.allow(id),
            descriptor => self.answer(id, descriptor.into(), 0),
        }
    }

    fn answer(&self, id: u64, val: i64, flags: u32) {
        let response = libc::seccomp_notif_resp { id, val, error: 0, flags };
        // SAFETY: the kernel reads one `seccomp_notif_resp`. It fails only if the request was withdrawn.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}

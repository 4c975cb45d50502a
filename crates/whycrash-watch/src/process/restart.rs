//! Undoing interruptions of system calls that would not have happened without a tracer.
//!
//! A traced thread is woken even by a signal that it ignores. And under `--cpu`, a signal can interrupt an `open`
//! that waits for our answer, although opening a regular file is never interrupted otherwise.

use std::fs;
use std::os::unix::fs::FileTypeExt;

use libc::c_long;

use crate::kernel::ptrace::Tracee;
use crate::kernel::registers::x86;
use crate::kernel::seccomp::Call;
use crate::kernel::{IS_X86_64, procfs};

/// The kernel's own results, which decide whether it runs a call again.
const RESTART_IF_HANDLER_ASKS: i64 = -512;
const RESTART_ALWAYS: i64 = -513;
const RESTART_IF_NO_HANDLER: i64 = -514;

const SYS_EPOLL_WAIT: c_long = 232;
/// The calls that fail with EINTR even if no handler runs.
const NEVER_RESTARTED: [c_long; 6] = [
    SYS_EPOLL_WAIT,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
];

/// Call this while `thread` is stopped on its way out of the kernel.
pub fn undo_interruption(thread: Tracee, opens_wait_for_us: bool) {
    let Some(mut registers) = thread.registers().filter(|registers| IS_X86_64 && registers.is_native()) else { return };
    let (number, result) = (registers.get(x86::ORIG_RAX) as c_long, registers.get(x86::RAX) as i64);
    let waited_for_us = || match Call::new(number, [x86::RDI, x86::RSI, x86::RDX].map(|place| registers.get(place))) {
        Some(Call::Open { folder, path, .. }) => opens_wait_for_us && !can_block(thread, folder, path),
        call => call.is_some(),
    };
    let restart = if result == -i64::from(libc::EINTR) && NEVER_RESTARTED.contains(&number) {
        RESTART_IF_NO_HANDLER
    } else if result == RESTART_IF_HANDLER_ASKS && waited_for_us() {
        RESTART_ALWAYS
    } else {
        return;
    };
    registers.set(x86::RAX, restart as u64);
    thread.set_registers(&registers);
}

fn can_block(thread: Tracee, folder: i32, path: u64) -> bool {
    let metadata = procfs::opened_path(thread.0, folder, path).and_then(|path| fs::metadata(path).ok());
    metadata.is_some_and(|metadata| metadata.file_type().is_fifo())
}

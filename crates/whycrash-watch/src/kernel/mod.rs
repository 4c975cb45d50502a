//! The kernel's interfaces for starting, tracing and looking into a process. All `unsafe` tracing code is here.
#![allow(unsafe_code, reason = "tracing has no safe interface")]

pub mod host;
pub mod launch;
pub mod procfs;
pub mod ptrace;
pub mod registers;
pub mod seccomp;
pub mod signals;

/// The id of a process or thread.
pub type Pid = libc::pid_t;

/// The granule of x86-64's memory protection, and a divisor of every other architecture's.
pub const PAGE_SIZE: u64 = 4096;

/// Whether this build traces x86-64, the one architecture in whose code traps are planted.
pub const IS_X86_64: bool = cfg!(target_arch = "x86_64");

//! Why a command could not be watched.

use std::{fs, io};

use crate::kernel::{Pid, procfs};

/// Why a command could not be watched.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message explains it")]
pub enum Error {
    #[error("no command was given")]
    NoCommand,
    #[error("cannot run {program}: {reason}")]
    CannotRun { program: String, reason: io::Error },
    #[error("ptrace is forbidden here ({reason}), so the command cannot be watched. {remedy}")]
    PtraceForbidden { reason: io::Error, remedy: String },
    #[error("{}", crate::privileges::explanation(.program, .privilege))]
    Privileged { program: String, privilege: &'static str },
    #[error(
        "/proc is missing, or belongs to another PID namespace. Mount it with `mount -t proc proc /proc`, or give \
         `unshare` the option `--mount-proc`"
    )]
    NoProcfs,
    #[error("commands can be watched only on x86-64 and aarch64. Save a core, and run `whycrash explain CORE`")]
    UnsupportedHost,
    #[error("--cpu needs an x86-64 machine and an x86-64 CPU to imitate. `whycrash audit --cpu` takes any CPU")]
    UnsupportedCpu,
    #[error("cannot watch the command: {0}")]
    System(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::System(error)
    }
}

impl Error {
    /// Finds out what forbids tracing our own child.
    pub(crate) fn ptrace_refused(reason: io::Error) -> Self {
        let own = |field| procfs::status(std::process::id() as Pid, field).filter(|value| value != "0");
        let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let remedy = match (yama.trim(), own("TracerPid"), own("Seccomp")) {
            ("3", ..) => "kernel.yama.ptrace_scope is 3: set it to 1 in /etc/sysctl.d, and reboot".into(),
            ("2", ..) => "kernel.yama.ptrace_scope is 2: run as root, or `sysctl kernel.yama.ptrace_scope=1`".into(),
            (_, Some(tracer), _) => format!("Process {tracer} already traces whycrash's children: run without it"),
            (.., Some(_)) => "A seccomp filter is in force: allow `ptrace` in its profile, with \
                              `--cap-add SYS_PTRACE` for a container or `SystemCallFilter=@debug` for a service"
                .into(),
            _ => "Allow ptrace in the AppArmor profile or SELinux policy (`setsebool deny_ptrace 0`). Under an \
                  emulator, save a core and run `whycrash explain CORE`"
                .into(),
        };
        Self::PtraceForbidden { reason, remedy }
    }
}

//! The ways to get a core out of a program.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::SECRET;

/// What writes a core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dumper {
    /// Linux, if `core_pattern` names a file in the working directory.
    Kernel,
    /// gdb's `gcore`, at the last signal.
    Gdb,
    /// qemu-user, for the architecture in its name and a CPU model.
    Qemu { arch: &'static str, cpu: &'static str },
}

/// Each signal overwrites the core, so that the fatal one's is left.
const GDB_SCRIPT: &str = "handle all stop print pass
set startup-with-shell off
unset environment LINES
run
while $_isvoid($_exitsignal) && $_isvoid($_exitcode)
  generate-core-file core
  continue
end
";

impl Dumper {
    /// The kernel where it writes cores to the working directory, and else gdb.
    pub fn native() -> Self {
        let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap_or_default();
        let may_dump =
            Command::new("sh").args(["-c", "ulimit -c unlimited"]).output().is_ok_and(|run| run.status.success());
        if may_dump && pattern.starts_with("core") && !pattern.contains('/') { Self::Kernel } else { Self::Gdb }
    }

    /// Runs `program` in `folder`, and leaves its core there as `core`.
    pub fn dump(self, program: &Path, arguments: &[&str], folder: &Path) {
        let launch = match self {
            Self::Kernel => "ulimit -c unlimited; exec".into(),
            Self::Gdb => {
                fs::write(folder.join("script.gdb"), GDB_SCRIPT).unwrap();
                "ulimit -c 0; exec gdb -nx -batch -x script.gdb --args".into()
            }
            // qemu 7 dumps itself too. The filter keeps that core small.
            Self::Qemu { arch, cpu } => format!(
                "ulimit -c unlimited; echo 0 >/proc/self/coredump_filter; exec qemu-{arch} -cpu {cpu} -s 1048576 -L {}",
                Self::guest_root(arch)
            ),
        };
        let mut command = Command::new("sh");
        command.arg("-c").arg(format!("ulimit -S -s 1024; {launch} \"$@\"")).arg("sh");
        command.arg(program).args(arguments).arg(SECRET).current_dir(folder);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("API_TOKEN", SECRET);
        let output = command.output().unwrap();
        let prefix = if matches!(self, Self::Qemu { .. }) { "qemu_" } else { "core" };
        let mut files = fs::read_dir(folder).unwrap().map(Result::unwrap);
        let Some(core) = files.find(|file| file.file_name().to_string_lossy().starts_with(prefix)) else {
            panic!(
                "{command:?} left no core ({}). It takes gdb, or /proc/sys/kernel/core_pattern set to `core`; \
                 other architectures take qemu-user.\n{}",
                output.status,
                String::from_utf8_lossy(&output.stderr)
            )
        };
        fs::rename(core.path(), folder.join("core")).unwrap();
    }

    /// The folder that holds the libraries of qemu's guest, as Debian's cross compilers install them.
    pub fn guest_root(arch: &str) -> String {
        if arch == std::env::consts::ARCH { "/".into() } else { format!("/usr/{}", Self::triple(arch)) }
    }

    /// The GNU name of qemu's architecture.
    pub fn triple(arch: &str) -> String {
        format!("{}-linux-gnu", arch.replace("ppc", "powerpc"))
    }
}

//! Runs a command under watch, to catch its crash or give it an older CPU. Empty on systems other than Linux.
//!
//! [`watch`] traces every thread and process of the command with `ptrace`, and stops them only at signals, forks,
//! execs, exits and planted traps, never at ordinary system calls.
//!
//! - At each fault it takes a snapshot, and lets the program's handler run. Only when a process ends does it decide
//!   whether one of them was fatal.
//! - A stopped process is read as if it were a core, so everything that works on cores works on it.
//! - On x86-64 it plants traps in each module as that is mapped: on the instructions that change the floating-point
//!   mask and, for an older CPU, on CPUID, XGETBV and every instruction which that CPU lacks.
#![cfg(target_os = "linux")]

mod error;
mod evidence;
mod kernel;
mod privileges;
mod process;
mod session;
mod traps;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

pub use error::Error;
pub use evidence::LiveCore;
pub use kernel::ptrace::Ending;
use whycrash_binary::Modules;
use whycrash_dump::Dump;
use whycrash_isa::{Cpu, Feature};
use whycrash_model::{Crash, Gap};

/// What to run, and how.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The program, which is looked for in `PATH`, and its arguments.
    pub command: Vec<OsString>,
    /// The x86-64 CPU that the command is to see.
    pub cpu: Option<Cpu>,
    /// Whether an instruction which that CPU lacks is recorded and then run, in place of a SIGILL.
    pub keep_going: bool,
    /// How often to run the command. Without it, one run has the terminal and whycrash's signals.
    pub repeat: Option<Repeat>,
    /// How long a run may take.
    pub timeout: Option<Duration>,
    /// Whether a run lasts until its last process has ended, rather than its first.
    pub wait_for_all: bool,
    /// Whether a crash comes with the stacks of all threads. A time-out always does.
    pub all_threads: bool,
    /// Whether to keep watching instructions that set the floating-point mode very often, however slow that is.
    pub every_float_change: bool,
}

/// The size of a series of runs.
#[derive(Clone, Copy, Debug)]
pub struct Repeat {
    /// The number of runs.
    pub runs: u64,
    /// How many of them may run at once.
    pub jobs: usize,
}

/// Receives what happens. Runs are numbered from 1.
pub trait Observer {
    /// The file for the output of a run of a series.
    fn output_file(&mut self, run: u64) -> io::Result<File>;

    /// A process crashed, timed out, or met an instruction that the CPU lacks. It is stopped during the call.
    fn caught(&mut self, catch: Catch<'_>);

    /// With [`Settings::keep_going`], an instruction that the CPU lacks ran for the first time in its process.
    fn hit(&mut self, run: u64, hit: Hit);

    /// Something limits what the watch can see or do.
    fn limited(&mut self, limit: Limit);

    /// A run is over. `Break` ends the series, and the runs that are under way are not reported.
    fn finished(&mut self, run: u64, outcome: Outcome) -> ControlFlow<()>;
}

/// A process at the moment that is worth a report.
pub struct Catch<'a> {
    /// The run that it belongs to.
    pub run: u64,
    /// Why it is reported.
    pub reason: Reason,
    /// How it ends, if it is ending.
    pub ending: Option<Ending>,
    /// Its facts.
    pub crash: Crash,
    /// The process as a dump, unless it could not be read.
    pub dump: Option<&'a Dump>,
    /// The same state, for saving, unless it could not be read.
    pub core: Option<&'a LiveCore>,
}

/// Why a process is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It died of a fault or abort.
    Crashed,
    /// It met an instruction that the CPU lacks, and [`Settings::keep_going`] let it go on.
    WouldCrash,
    /// It was still running at [`Settings::timeout`].
    TimedOut,
}

/// An instruction that ran although the CPU lacks it.
#[derive(Clone, Debug)]
pub struct Hit {
    /// The path of its module.
    pub module: String,
    /// Its distance from the module's load base.
    pub offset: u64,
    /// The same for the start of its function, or for itself if that is unknown.
    pub function_start: u64,
    /// The name of that function.
    pub function: Option<String>,
    /// The instruction.
    pub instruction: String,
    /// The features that it needs and the CPU lacks.
    pub missing_features: Vec<Feature>,
}

/// Something that limits what the watch can see or do.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    /// What it is, and what to change.
    pub gap: Gap,
    /// Whether the command behaves differently for it, so that it must be told even if nothing crashes.
    pub changes_behaviour: bool,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// How the command's own process ended.
    pub ending: Ending,
    /// Whether the run was ended at [`Settings::timeout`].
    pub timed_out: bool,
}

/// Runs the command until every run is over. Returns the signal that cut a series short, if one did.
///
/// While it runs, it owns the signal handlers of this process and collects the status of every child.
pub fn watch(settings: &Settings, modules: Arc<Modules>, observer: &mut dyn Observer) -> Result<Option<i32>, Error> {
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return Err(Error::UnsupportedHost);
    }
    if !kernel::procfs::is_ours() {
        return Err(Error::NoProcfs);
    }
    privileges::check_command(settings.command.first().ok_or(Error::NoCommand)?)?;
    session::Session::new(process::Context::new(settings, modules, observer)?)?.run()
}

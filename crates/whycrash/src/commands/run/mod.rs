//! `whycrash run`.

#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only its schema is of use there"))]
mod rate;
#[cfg(target_os = "linux")]
mod recorder;
#[cfg(target_os = "linux")]
mod start;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only its schema is of use there"))]
pub mod summary;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;
#[cfg(target_os = "linux")]
pub use start::run;

use crate::commands::explain::SourceArguments;
use crate::output::Format;

#[derive(clap::Args)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only its help is of use there"))]
#[command(group = ArgGroup::new("series").multiple(true))]
pub struct Arguments {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Make the command see this x86-64 CPU, and fail as it would there
    #[arg(long, value_parser = crate::pipeline::read_cpu)]
    cpu: Option<whycrash_model::Cpu>,
    /// List every place that needs a feature which that CPU lacks, and let it run
    #[arg(long, requires = "cpu")]
    keep_going: bool,
    /// Run it this many times, and give the failure rate
    #[arg(long, value_name = "N", group = "series", value_parser = clap::value_parser!(u64).range(1..))]
    repeat: Option<u64>,
    /// Repeat until a run crashes or times out, and at most --repeat times
    #[arg(long, group = "series")]
    until_crash: bool,
    /// How many of the runs may run at once
    #[arg(long, short, value_name = "N", default_value_t = 1, requires = "series")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MOST_JOBS))]
    jobs: u16,
    /// Where to keep the output of failing runs [default: a new temporary folder]
    #[arg(long, value_name = "DIR", requires = "series")]
    output_dir: Option<PathBuf>,
    /// End a run after this time (30, 1.5s, 200ms, 5m, 1h), and report the stacks of its threads
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Also wait for the processes that outlive the command, such as daemons
    #[arg(long)]
    wait: bool,
    /// Save a core of the first crash or time-out
    #[arg(long, value_name = "FILE")]
    core: Option<PathBuf>,
    /// Write the report to this file instead of standard error
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Show every thread, and every frame
    #[arg(long)]
    all_threads: bool,
    /// Watch every change of the floating-point mode, even in code that this makes slow
    #[arg(long)]
    every_fp_change: bool,
    #[command(flatten)]
    sources: SourceArguments,
}

/// Each run holds a few descriptors, and a process may have 1024 by default.
const MOST_JOBS: i64 = 128;

#[cfg(not(target_os = "linux"))]
pub fn run(_: Arguments) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("`whycrash run` needs Linux. Save a dump or crash report, and run `whycrash explain FILE`")
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds = units.iter().find_map(|(unit, size)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * size));
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("give a time above zero, such as 30, 1.5s, 200ms, 5m or 1h")
}

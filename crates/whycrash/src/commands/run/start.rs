//! From the arguments to a watch, and from its end to a report and an exit status.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use whycrash_watch::{Error, Repeat, Settings};

use super::Arguments;
use super::recorder::Recorder;
use super::summary::Summary;
use crate::output::{self, Format};
use crate::pipeline::{Explainer, Options};

/// The statuses that shells give a command which they cannot run, or cannot find.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let is_series = arguments.repeat.is_some() || arguments.until_crash;
    let settings = Settings {
        command: arguments.command.clone(),
        cpu: arguments.cpu.clone(),
        keep_going: arguments.keep_going,
        repeat: is_series.then(|| Repeat { runs: arguments.repeat.unwrap_or(u64::MAX), jobs: arguments.jobs.into() }),
        timeout: arguments.timeout,
        wait_for_all: arguments.wait,
        all_threads: arguments.all_threads,
        every_float_change: arguments.every_fp_change,
    };
    let explainer =
        Explainer::new(Options { all_threads: arguments.all_threads, ..arguments.sources.options(Vec::new())? });
    // A path that cannot be written must not come to light only after a long run.
    let create =
        |path: &Path| File::create(path).with_context(|| format!("cannot write the report to {}", path.display()));
    let report_file = arguments.report.as_deref().map(create).transpose()?;
    let mut recorder = Recorder::new(&arguments, &settings, &explainer)?;

    let interruption = match whycrash_watch::watch(&settings, explainer.modules(), &mut recorder) {
        Err(ref error @ Error::CannotRun { ref reason, .. }) => {
            output::warn(error);
            return Ok(ExitCode::from(if reason.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }));
        }
        outcome => outcome?,
    };
    let summary = recorder.finish();
    write_report(&summary, arguments.format, report_file)?;
    Ok(ExitCode::from(match interruption {
        _ if is_series && summary.crashed + summary.timed_out > 0 => 1,
        Some(signal) => 128 + signal as u8,
        None => summary.exit_status.unwrap_or(0),
    }))
}

fn write_report(summary: &Summary, format: Format, file: Option<File>) -> anyhow::Result<()> {
    let write = |stream: &mut dyn Write, width| {
        let mut stream = BufWriter::new(stream);
        output::write(&mut stream, format, summary, width).and_then(|()| stream.flush())
    };
    if let Some(file) = file {
        return write(&mut anstream::AutoStream::never(file), None).context("cannot write the report");
    }
    // Standard error is the command's. Where a program may read it, a run that went well adds nothing to it.
    let has_limits_to_tell = summary.cpu.is_some() && !summary.limits.is_empty() && io::stderr().is_terminal();
    if format != Format::Text || summary.is_eventful() || has_limits_to_tell {
        let width = console::Term::stderr().size_checked().map(|(_, columns)| usize::from(columns));
        // The command's status matters more than a standard error that is closed.
        let _ = write(&mut anstream::stderr().lock(), width);
    }
    Ok(())
}

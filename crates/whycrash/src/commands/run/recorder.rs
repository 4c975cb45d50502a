//! Collecting what the watch sees: diagnosing crashes, counting runs, and keeping cores and output.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::ProgressBar;
use tempfile::NamedTempFile;
use whycrash_model::{Address, Evidence, Report, file_name};
use whycrash_watch::{Catch, Ending, Hit, Limit, LiveCore, Observer, Outcome, Reason, Settings};

use super::Arguments;
use super::rate::Rate;
use super::summary::{Failure, Place, Summary};
use crate::output;
use crate::pipeline::Explainer;

/// What is known of a run that has not finished.
#[derive(Default)]
struct Pending {
    output: Option<NamedTempFile>,
    /// One for each signature, and whether it is of a time-out.
    reports: Vec<(bool, Report)>,
}

pub struct Recorder<'a> {
    arguments: &'a Arguments,
    explainer: &'a Explainer,
    summary: Summary,
    pending: HashMap<u64, Pending>,
    /// The index of the place of each function, by its module and offset.
    places: HashMap<(String, u64), usize>,
    /// The instructions that have been counted, by the index of their place and their offset.
    hits: HashSet<(usize, u64)>,
    /// Where the output of a series goes.
    output_folder: Option<PathBuf>,
    /// The file that becomes the core, beside its path.
    core: Option<NamedTempFile>,
    progress: ProgressBar,
}

impl<'a> Recorder<'a> {
    pub fn new(arguments: &'a Arguments, settings: &Settings, explainer: &'a Explainer) -> anyhow::Result<Self> {
        let is_series = settings.repeat.is_some();
        let cpu = settings.cpu.as_ref().map(|cpu| cpu.name.clone().unwrap_or_else(|| "the given CPU".into()));
        Ok(Self {
            arguments,
            explainer,
            summary: Summary {
                is_series,
                cpu,
                kept_going: settings.keep_going,
                all_frames: settings.all_threads,
                ..Summary::default()
            },
            pending: HashMap::new(),
            places: HashMap::new(),
            hits: HashSet::new(),
            core: arguments.core.as_deref().map(reserve_core).transpose()?,
            output_folder: is_series.then(|| make_output_folder(arguments.output_dir.as_deref())).transpose()?,
            progress: if is_series { output::progress("0 failed", arguments.repeat) } else { ProgressBar::hidden() },
        })
    }

    pub fn finish(mut self) -> Summary {
        let mut summary = std::mem::take(&mut self.summary);
        summary.crash_rate = Rate::new(summary.crashed, summary.runs).filter(|_| summary.is_series);
        summary.failures.sort_by_key(|failure| failure.run);
        for reports in [&mut summary.crashes, &mut summary.timeouts] {
            reports.sort_by_key(|report| std::cmp::Reverse(report.count));
        }
        summary
    }

    fn save_core(&mut self, core: &LiveCore) {
        let Some((file, path)) = self.core.take().zip(self.arguments.core.as_ref()) else { return };
        match core.save(file.as_file()).and_then(|()| Ok(file.persist(path)?)) {
            Ok(_) => self.summary.core = Some(path.display().to_string()),
            Err(error) => {
                self.progress.suspend(|| output::warn(format_args!("cannot save {}: {error}", path.display())))
            }
        }
    }

    /// Gives the output of a failed run its name.
    fn keep_output(&self, run: u64, output: Option<NamedTempFile>) -> Option<String> {
        let path = self.output_folder.as_ref()?.join(format!("run-{run}.log"));
        output?.persist(&path).ok().map(|_| path.display().to_string())
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        self.pending.clear();
        if let Some(folder) = self.output_folder.as_ref().filter(|_| self.arguments.output_dir.is_none()) {
            // This fails, as it should, if any output is kept there.
            let _ = fs::remove_dir(folder);
        }
    }
}

impl Observer for Recorder<'_> {
    fn output_file(&mut self, run: u64) -> io::Result<File> {
        let folder = self.output_folder.as_deref().ok_or(io::ErrorKind::NotFound)?;
        let output = tempfile::Builder::new().prefix("running-").tempfile_in(folder)?;
        self.pending.entry(run).or_default().output.insert(output).as_file().try_clone()
    }

    fn caught(&mut self, catch: Catch<'_>) {
        let Catch { run, reason, ending, mut crash, dump, core } = catch;
        if let Some(core) = core.filter(|_| reason != Reason::WouldCrash) {
            self.save_core(core);
        }
        self.explainer.investigate(&mut crash, dump);
        let mut report = self.explainer.report(&crash);
        // The process was read as if it were a core.
        for evidence in &mut report.diagnosis.evidence {
            if let Some(place) = evidence.source.strip_prefix("core:") {
                evidence.source = format!("process:{place}");
            }
        }
        if let Some(Ending::Exited(status)) = ending {
            let claim = format!("A handler then ended the process with exit status {status}.");
            report.diagnosis.evidence.push(Evidence { claim, source: "process: its exit".into() });
        }
        let is_timeout = reason == Reason::TimedOut;
        let reports = &mut self.pending.entry(run).or_default().reports;
        if !reports.iter().any(|(kind, other)| *kind == is_timeout && is_same(other, &report, is_timeout)) {
            reports.push((is_timeout, report));
        }
    }

    fn hit(&mut self, _: u64, hit: Hit) {
        let places = &mut self.summary.places;
        let index = *self.places.entry((hit.module.clone(), hit.function_start)).or_insert_with(|| {
            places.push(Place {
                module: file_name(&hit.module).into(),
                function: hit.function,
                instruction: hit.instruction,
                offset: Address(hit.offset),
                instructions: 0,
                missing_features: BTreeSet::new(),
            });
            places.len() - 1
        });
        let place = &mut places[index];
        place.instructions += usize::from(self.hits.insert((index, hit.offset)));
        place.missing_features.extend(hit.missing_features);
    }

    fn limited(&mut self, limit: Limit) {
        if limit.changes_behaviour {
            self.progress.suspend(|| output::warn(&limit.gap));
        }
        self.summary.limits.push(limit.gap);
    }

    fn finished(&mut self, run: u64, outcome: Outcome) -> ControlFlow<()> {
        let Pending { output, reports } = self.pending.remove(&run).unwrap_or_default();
        let signatures: Vec<String> =
            reports.iter().filter(|(is_timeout, _)| !is_timeout).map(|(_, report)| report.signature.clone()).collect();
        let (crashed, status) = (!signatures.is_empty(), outcome.ending.shell_status());
        let has_failed = crashed || outcome.timed_out || outcome.ending != Ending::Exited(0);
        let output = self.keep_output(run, output.filter(|_| has_failed));

        let summary = &mut self.summary;
        summary.runs += 1;
        summary.crashed += u64::from(crashed);
        summary.timed_out += u64::from(outcome.timed_out);
        summary.exit_status = Some(status).filter(|_| !summary.is_series);
        if summary.is_series && has_failed {
            summary.failures.push(Failure { run, status, timed_out: outcome.timed_out, signatures, output });
        }
        for (is_timeout, report) in reports {
            let groups = if is_timeout { &mut summary.timeouts } else { &mut summary.crashes };
            match groups.iter_mut().find(|group| is_same(group, &report, is_timeout)) {
                Some(group) => group.count += 1,
                None => groups.push(Report { count: 1, ..report }),
            }
        }
        self.progress.set_message(format!("{} of {} failed", summary.failures.len(), summary.runs));
        self.progress.inc(1);
        if self.arguments.until_crash && (crashed || outcome.timed_out) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

/// Programs that hang often do so in the same library call, so a time-out is told apart by its program too.
fn is_same(one: &Report, other: &Report, is_timeout: bool) -> bool {
    one.signature == other.signature && (!is_timeout || one.context.program == other.context.program)
}

/// A core holds secrets, so only its owner may read it. An older one stays until there is a new one.
fn reserve_core(path: &Path) -> anyhow::Result<NamedTempFile> {
    let is_file = fs::metadata(path).map_or(true, |metadata| metadata.is_file());
    anyhow::ensure!(is_file, "cannot save a core as {}: that is not a regular file", path.display());
    output::temporary_beside(path).with_context(|| format!("cannot save a core as {}", path.display()))
}

fn make_output_folder(named: Option<&Path>) -> anyhow::Result<PathBuf> {
    match named {
        Some(folder) => {
            fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
            Ok(folder.to_owned())
        }
        None => Ok(tempfile::TempDir::with_prefix("whycrash-runs-").context("cannot make a temporary folder")?.keep()),
    }
}

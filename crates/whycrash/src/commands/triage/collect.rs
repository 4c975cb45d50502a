//! Reads every file under the given paths, in parallel. No file stops the run.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Context;
use rayon::prelude::*;
use walkdir::WalkDir;
use whycrash_binary::archive::{Content, Entry, Walker};
use whycrash_diagnose::Triage;
use whycrash_model::{Crash, Report};

use super::Skipped;
use super::same_crash::{Sighting, Sightings};
use crate::output;
use crate::pipeline::{Evidence, Explainer, InputError, STANDARD_INPUT};

const NO_CRASH: &str = "it holds no crash";

struct Collector<'a> {
    explainer: &'a Explainer,
    triage: Mutex<Triage>,
    sightings: Mutex<Sightings>,
    skipped: Mutex<Vec<Skipped>>,
}

pub(super) fn read_all(paths: &[PathBuf], explainer: &Explainer) -> anyhow::Result<(Triage, Vec<Skipped>)> {
    let collector =
        Collector { explainer, triage: Mutex::default(), sightings: Mutex::default(), skipped: Mutex::default() };
    let mut files = Vec::new();
    for path in paths {
        if path.as_os_str() != STANDARD_INPUT
            && path.metadata().with_context(|| format!("cannot read {}", path.display()))?.is_dir()
        {
            files.extend(collector.files_under(path));
        } else {
            files.push(path.clone());
        }
    }
    files.sort();
    files.dedup();
    let bar = output::progress("Reading", Some(files.len() as u64));
    files.par_iter().for_each(|path| {
        if catch_unwind(AssertUnwindSafe(|| collector.read_file(path))).is_err() {
            collector.skip(path.display().to_string(), "whycrash failed on it, which is a bug");
        }
        bar.inc(1);
    });
    let mut triage = std::mem::take(&mut *lock(&collector.triage));
    for (report, members) in std::mem::take(&mut *lock(&collector.sightings)).into_crashes() {
        triage.add(report, members);
    }
    let mut skipped = std::mem::take(&mut *lock(&collector.skipped));
    skipped.sort();
    Ok((triage, skipped))
}

fn lock<T>(shared: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Collector<'_> {
    fn skip(&self, path: impl Into<String>, reason: impl ToString) {
        let path = path.into();
        let reason = reason.to_string().replacen(&path, "it", 1);
        lock(&self.skipped).push(Skipped { path, reason });
    }

    fn files_under(&self, folder: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for entry in WalkDir::new(folder) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) if entry.path().is_file() => files.push(entry.into_path()),
                Ok(entry) => self.skip(entry.path().display().to_string(), "it is no regular file"),
                Err(error) => self.skip(error.path().unwrap_or(folder).display().to_string(), error),
            }
        }
        files
    }

    fn read_file(&self, path: &Path) {
        let name = path.display().to_string();
        match self.read(&name, |keep| Evidence::open(path, self.explainer.modules(), keep)) {
            Err(InputError::Archive { .. }) if path.is_file() => {
                let walker = Walker { wanted: &|_, _| true, visit: &|entry| self.read_member(entry), nested: true };
                walker.walk(path).unwrap_or_else(|error| self.skip(name, error));
            }
            Err(error) => self.skip(name, error),
            Ok(()) => {}
        }
    }

    fn read_member(&self, entry: Entry) {
        let name = entry.path();
        match &entry.content {
            Content::File(bytes) => {
                let outcome =
                    self.read(&name, |keep| Evidence::from_reader(&name, &bytes[..], self.explainer.modules(), keep));
                outcome.unwrap_or_else(|error| self.skip(name, error));
            }
            Content::Unreadable(reason) => self.skip(name, reason),
            Content::Link { .. } => {}
        }
    }

    fn read(
        &self,
        name: &str,
        open: impl FnOnce(&mut dyn FnMut(Report)) -> Result<Evidence, InputError>,
    ) -> Result<(), InputError> {
        // A file of one report stands for that crash. In a file of many, each names the dump that it came from.
        let (mut first, mut saved) = (None, 0_usize);
        let add_record = |report: Report| {
            let members = if report.inputs.is_empty() { vec![name.to_owned()] } else { report.inputs.clone() };
            lock(&self.triage).add(report, members);
        };
        let evidence = open(&mut |report| {
            saved += 1;
            match saved {
                1 => first = Some(report),
                _ => first.take().into_iter().chain([report]).for_each(add_record),
            }
        });
        let sighting = |report, is_dump| Sighting { report, path: name.to_owned(), is_dump };

        if let Some(report) = first {
            lock(&self.sightings).add_saved(sighting(report, false));
        }
        let evidence = evidence?;
        let is_dump = matches!(evidence, Evidence::Dump(_));
        if let Evidence::Text(pieces) = &evidence
            && !pieces.iter().any(Crash::is_crash)
            && let Some(machine) = pieces.iter().find(|piece| piece.cpu.is_some())
        {
            lock(&self.sightings).add_machine(name, self.explainer.report(machine).context);
        }
        let reports = self.explainer.explain_evidence(vec![evidence]);
        let found: Vec<Sighting> = reports.into_iter().map(|report| sighting(report, is_dump)).collect();
        if found.is_empty() && saved == 0 {
            self.skip(name, NO_CRASH);
        }
        lock(&self.sightings).extend(found);
        Ok(())
    }
}

//! Real cores of our own programs, read end to end.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod committed;
mod compressed;
mod inspect;
mod raw_core;

/// These crash programs on this machine.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod live;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use whycrash::pipeline::{Explainer, Options};
use whycrash_binary::NoFiles;
use whycrash_model::Report;

/// A file of the example that the README explains.
fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/null-config").join(name)
}

fn fixture(name: &str) -> PathBuf {
    support::test_file("cores/fixtures").join(name)
}

/// An explainer that finds no program or library.
fn without_files() -> Explainer {
    Explainer::new(Options { files: Arc::new(NoFiles), all_threads: true, ..Options::default() })
}

fn report(explainer: &Explainer, core: &Path) -> Report {
    explainer.explain(&[core]).unwrap().remove(0)
}

/// The functions on the crashed thread, and `??` for each frame without one.
fn functions(report: &Report) -> Vec<&str> {
    report.threads[0].frames.iter().map(|frame| frame.function.as_deref().unwrap_or("??")).collect()
}

fn has_gap(report: &Report, words: &str) -> bool {
    report.gaps.iter().any(|gap| gap.problem.contains(words))
}

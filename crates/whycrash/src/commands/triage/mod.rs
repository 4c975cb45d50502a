//! `whycrash triage`.

mod collect;
mod layout;
mod same_crash;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use whycrash_diagnose::Bucket;

use super::explain::SourceArguments;
use crate::output::{self, Document, Format, Printable};

const NEW_BUCKET: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Files, folders and archives of anything that `explain` reads or writes; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The JSON of an earlier triage. Only new buckets are listed, and then the exit status is 3
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The form of the output
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    sources: SourceArguments,
}

/// What `whycrash triage` found.
#[derive(Serialize, JsonSchema)]
pub struct Summary {
    /// One for each bug, the largest first. With a baseline, only the new ones.
    buckets: Vec<Bucket>,
    /// The number of crashes that were read.
    total: u64,
    /// The number of buckets that the baseline already had.
    in_baseline: Option<usize>,
    /// The files that hold no crash or cannot be read.
    skipped: Vec<Skipped>,
    #[serde(skip)]
    is_terminal_text: bool,
}

/// A file that gave no crash, or was read only in part.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
struct Skipped {
    /// The file.
    path: String,
    /// Why.
    reason: String,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let baseline = arguments.baseline.as_deref().map(signatures_in).transpose()?;
    let (triage, skipped) = collect::read_all(&arguments.paths, &arguments.sources.explainer()?)?;
    let mut buckets = triage.buckets();
    let (found, total) = (buckets.len(), buckets.iter().fold(0, |sum: u64, bucket| sum.saturating_add(bucket.count)));
    if let Some(known) = &baseline {
        buckets.retain(|bucket| !bucket.signatures.keys().any(|signature| known.contains(signature)));
    }
    let status = match (found, &baseline) {
        (0, _) => ExitCode::FAILURE,
        (_, Some(_)) if !buckets.is_empty() => ExitCode::from(NEW_BUCKET),
        _ => ExitCode::SUCCESS,
    };
    let in_baseline = baseline.map(|_| found - buckets.len());
    output::print(
        arguments.format,
        &Summary { buckets, total, in_baseline, skipped, is_terminal_text: arguments.format == Format::Text },
    )?;
    Ok(status)
}

/// A saved triage, or one line of its `ndjson`.
#[derive(Deserialize)]
#[serde(untagged)]
enum Saved {
    Document { buckets: Vec<SavedBucket> },
    Record(SavedBucket),
}

#[derive(Deserialize)]
struct SavedBucket {
    signature: String,
    #[serde(default)]
    signatures: BTreeMap<String, u64>,
}

fn signatures_in(path: &Path) -> anyhow::Result<HashSet<String>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let values: Result<Vec<Saved>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    let values = values
        .ok()
        .with_context(|| format!("{} is not what `whycrash triage --format json` writes", path.display()))?;
    let buckets = values.into_iter().flat_map(|saved| match saved {
        Saved::Document { buckets } => buckets,
        Saved::Record(bucket) => vec![bucket],
    });
    Ok(buckets.flat_map(|bucket| bucket.signatures.into_keys().chain([bucket.signature])).collect())
}

impl Printable for Summary {
    fn records(&self) -> impl Iterator<Item = impl Serialize> {
        self.buckets.iter()
    }

    fn document(&self) -> Document {
        layout::document(self)
    }
}

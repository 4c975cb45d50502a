//! The report of `whycrash run`.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;
use whycrash_model::{Address, Feature, Gap, Report};

use super::rate::Rate;
use crate::commands::explain::layout::{crash_blocks, stack_blocks};
use crate::commands::explain::record;
use crate::output::{Block, Document, Printable, Tone};

/// The most failed runs that the text lists. The JSON has them all.
const MOST_LISTED_FAILURES: usize = 10;

/// What became of the runs of a command.
#[derive(Default, Serialize, JsonSchema)]
pub struct Summary {
    /// How many runs finished.
    pub runs: u64,
    /// In how many of them a process crashed, or under `--keep-going` would have.
    pub crashed: u64,
    /// How many of them were ended at the time-out.
    pub timed_out: u64,
    /// One crash for each signature, the most frequent first. Its `count` is a number of runs.
    pub crashes: Vec<Report>,
    /// The same for the processes that were running at a time-out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeouts: Vec<Report>,
    /// The status of a single run: the command's own, or 128 plus its signal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<u8>,
    /// The share of a series that crashed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crash_rate: Option<Rate>,
    /// The runs of a series that crashed, timed out or had a status other than 0.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// The CPU that was imitated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<String>,
    /// Under `--keep-going`, the functions that used what that CPU lacks, in the order in which they did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub places: Vec<Place>,
    /// The core that was saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub core: Option<String>,
    /// What the watch could not see or do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<Gap>,
    #[serde(skip)]
    pub(super) is_series: bool,
    #[serde(skip)]
    pub(super) kept_going: bool,
    #[serde(skip)]
    pub(super) all_frames: bool,
}

/// A run that failed.
#[derive(Serialize, JsonSchema)]
pub struct Failure {
    /// Its number, from 1.
    pub run: u64,
    /// The command's status, or 128 plus its signal.
    pub status: u8,
    /// Whether it was ended at the time-out.
    pub timed_out: bool,
    /// The signatures of its crashes.
    pub signatures: Vec<String>,
    /// The file with its standard output and error.
    pub output: Option<String>,
}

/// A function that ran instructions which the imitated CPU lacks.
#[derive(Serialize, JsonSchema)]
pub struct Place {
    /// The file name of its module.
    pub module: String,
    /// Its name.
    pub function: Option<String>,
    /// The first such instruction.
    pub instruction: String,
    /// That instruction's distance from the module's load base.
    pub offset: Address,
    /// How many different ones it ran.
    pub instructions: usize,
    /// The features that they need and the CPU lacks.
    pub missing_features: BTreeSet<Feature>,
}

impl Summary {
    /// Whether there is more to say than that the command ran.
    pub(super) fn is_eventful(&self) -> bool {
        self.is_series || self.kept_going || self.crashed + self.timed_out > 0
    }

    fn verdict(&self) -> Option<Block> {
        let tone = if self.crashed + self.timed_out > 0 { Tone::Bad } else { Tone::Good };
        let on_cpu = self.cpu.as_ref().map(|cpu| format!(" as {cpu}")).unwrap_or_default();
        let (label, text) = if self.is_series {
            let rate = self.crash_rate.map_or("no run finished".into(), |rate| rate.describe());
            ("Crashed".into(), format!("{} of {}: {rate}", self.crashed, self.runs))
        } else if self.timed_out > 0 {
            ("Timed out".into(), "the command was still running, and was killed".into())
        } else if self.crashed == 0 {
            ("No crash".into(), format!("the command ran{on_cpu}, with exit status {}", self.exit_status?))
        } else {
            return None;
        };
        Some(Block::Verdict { tone, label, text })
    }

    fn other_failures(&self) -> Option<Block> {
        let rate = Rate::new(self.failures.len() as u64, self.runs)?;
        (self.failures.len() as u64 > self.crashed).then(|| Block::Verdict {
            tone: Tone::Doubtful,
            label: "Failed in any way".into(),
            text: format!(
                "{} of {} ({} timed out): {}",
                self.failures.len(),
                self.runs,
                self.timed_out,
                rate.describe()
            ),
        })
    }

    fn place_blocks(&self) -> Vec<Block> {
        let row = |place: &Place| {
            let features = place.missing_features.iter().map(Feature::name).collect::<Vec<_>>().join(" ");
            let (function, address) = (place.function.clone(), format!("{}+{}", place.module, place.offset));
            vec![
                address,
                features,
                place.instructions.to_string(),
                place.instruction.clone(),
                function.unwrap_or_default(),
            ]
        };
        let header = ["Place", "Needs", "Instructions", "The first", "Function"];
        Block::table(&header, self.places.iter().map(row).collect()).section("Places that this CPU cannot run")
    }

    fn failure_blocks(&self) -> Vec<Block> {
        let row = |failure: &Failure| {
            let outcome = match (failure.signatures.first(), failure.timed_out) {
                (Some(signature), _) => signature.clone(),
                (None, true) => "timed out".into(),
                (None, false) => format!("exit status {}", failure.status),
            };
            vec![failure.run.to_string(), failure.output.clone().unwrap_or_default(), outcome]
        };
        let rows = self.failures.iter().take(MOST_LISTED_FAILURES).map(row).collect();
        let mut blocks = Block::table(&["Run", "Output", "Outcome"], rows).section("Failed runs");
        if self.failures.len() > MOST_LISTED_FAILURES {
            let more = self.failures.len() - MOST_LISTED_FAILURES;
            blocks.push(Block::Paragraph(format!("The output of {more} more is in the same folder.")));
        }
        blocks
    }

    /// Those that no crash above has told of.
    fn limit_blocks(&self) -> Vec<Block> {
        let is_new = |limit: &&Gap| !self.crashes.iter().any(|crash| crash.gaps.contains(limit));
        Block::Bullets(self.limits.iter().filter(is_new).map(|limit| limit.to_string().into()).collect())
            .section("Limits")
    }
}

impl Printable for Summary {
    fn records(&self) -> impl Iterator<Item = impl Serialize> {
        self.crashes.iter().map(record)
    }

    fn document(&self) -> Document {
        let mut blocks: Vec<Block> = self.verdict().into_iter().chain(self.other_failures()).collect();
        let mut has_shown_a_place = false;
        for crash in &self.crashes {
            // The table of places stands for all but the first of them.
            let is_place = self.kept_going && crash.diagnosis.cause == whycrash_model::Cause::UnsupportedInstruction;
            if !(is_place && std::mem::replace(&mut has_shown_a_place, true)) {
                blocks.extend(crash_blocks(crash, self.all_frames));
            }
        }
        for timeout in &self.timeouts {
            let program = timeout.context.program.as_deref().unwrap_or("A process");
            let times = if timeout.count > 1 { format!(" ({} times)", timeout.count) } else { String::new() };
            blocks.push(Block::Title(format!("{program} at the time-out{times}")));
            blocks.extend(stack_blocks(timeout, self.all_frames));
        }
        blocks.extend([self.place_blocks(), self.failure_blocks(), self.limit_blocks()].concat());
        blocks.extend(self.core.iter().map(|path| Block::Paragraph(format!("The core is in `{path}`."))));
        Document { title: "whycrash run".into(), blocks }
    }
}

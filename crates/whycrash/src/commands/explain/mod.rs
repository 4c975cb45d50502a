//! `whycrash explain`.

pub mod layout;
mod sources;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
pub use layout::{crash_blocks, headline};
use schemars::JsonSchema;
use serde::Serialize;
pub use sources::SourceArguments;
use whycrash_model::{Cpu, Report};

use crate::output::{self, Block, Document, Format, Printable};
use crate::pipeline::{self, Explainer, Options};

/// The frames that an `ndjson` record keeps.
const FRAMES_IN_RECORD: usize = 16;
/// The crashes that a terminal shows in full.
const CRASHES_IN_FULL: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// Cores, minidumps, logs or pasted text about one crash or several, and any binaries they name; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The crashed machine's CPU, where the evidence does not say: a model, a level, `native`, or a cpuinfo or lscpu file
    #[arg(long, value_parser = pipeline::read_cpu)]
    cpu: Option<Cpu>,
    /// Show every thread, and every frame
    #[arg(long)]
    all_threads: bool,
    /// The machine's name, for records that are collected from a fleet
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The form of the output
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    sources: SourceArguments,
}

/// What `whycrash explain` found.
#[derive(Serialize, JsonSchema)]
pub struct Explanation {
    /// The crashes, the first or main one first.
    crashes: Vec<Report>,
    #[serde(skip)]
    all_frames: bool,
    #[serde(skip)]
    is_terminal_text: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let (binaries, evidence): (Vec<_>, Vec<_>) =
        arguments.files.into_iter().partition(|path| pipeline::is_binary(path));
    if evidence.is_empty() {
        bail!(
            "{} is a program or library, not a crash. Add a core or a log, or check it with `whycrash audit`",
            binaries[0].display()
        );
    }
    let explainer = Explainer::new(Options {
        cpu: arguments.cpu,
        all_threads: arguments.all_threads,
        ..arguments.sources.options(binaries)?
    });
    let spinner = output::progress("Reading the evidence", None);
    let mut crashes = explainer.explain(&evidence)?;
    drop(spinner);
    for crash in &mut crashes {
        crash.context.host = arguments.host.clone().or(crash.context.host.take());
    }
    let found = !crashes.is_empty();
    if !found {
        let name = |path: &PathBuf| match path.metadata() {
            _ if path.as_os_str() == pipeline::STANDARD_INPUT => "standard input".to_owned(),
            Ok(file) if file.is_file() && file.len() == 0 => format!("{}, which is empty", path.display()),
            _ => path.display().to_string(),
        };
        output::warn(format_args!("found no crash in {}", evidence.iter().map(name).collect::<Vec<_>>().join("; ")));
    }
    let is_terminal_text = arguments.format == Format::Text;
    output::print(arguments.format, &Explanation { crashes, all_frames: arguments.all_threads, is_terminal_text })?;
    // Freeing thousands of parsed tables takes longer than leaving them to the exit.
    std::mem::forget(explainer);
    Ok(if found { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl From<Vec<Report>> for Explanation {
    fn from(crashes: Vec<Report>) -> Self {
        Self { crashes, all_frames: false, is_terminal_text: false }
    }
}

impl Printable for Explanation {
    fn records(&self) -> impl Iterator<Item = impl Serialize> {
        self.crashes.iter().map(record)
    }

    fn document(&self) -> Document {
        let in_full = if self.is_terminal_text && !self.all_frames { CRASHES_IN_FULL } else { usize::MAX };
        let (shown, rest) = self.crashes.split_at(self.crashes.len().min(in_full));
        let count = (self.crashes.len() > 1)
            .then(|| Block::Paragraph(format!("The input holds {} different crashes.", self.crashes.len())));
        let mut blocks: Vec<Block> =
            count.into_iter().chain(shown.iter().flat_map(|crash| crash_blocks(crash, self.all_frames))).collect();
        let row = |crash: &Report| vec![crash.count.to_string(), crash.diagnosis.cause.to_string(), headline(crash)];
        let heading = format!("{} more, which `--all-threads` shows in full and `whycrash triage` groups", rest.len());
        blocks.extend(Block::table(&["Count", "Cause", "Crash"], rest.iter().map(row).collect()).section(heading));
        Document { title: self.crashes.first().map_or_else(|| "No crash".to_owned(), headline), blocks }
    }
}

/// A report cut down to what triage needs.
pub fn record(crash: &Report) -> Report {
    let mut record = crash.clone();
    record.fault.disassembly.clear();
    record.threads.truncate(1);
    record.threads.iter_mut().for_each(|thread| thread.frames.truncate(FRAMES_IN_RECORD));
    record
}

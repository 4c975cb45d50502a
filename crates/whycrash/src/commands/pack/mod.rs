//! `whycrash pack`.

mod destination;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use indicatif::HumanBytes;
use serde::Serialize;
use whycrash_dump::pack::{Pack, Stacks, Text};
use whycrash_model::{Cpu, Crash};

use self::destination::Destination;
use super::explain::SourceArguments;
use crate::output::{self, Block, Document, Format, Printable};
use crate::pipeline::{self, Evidence, Explainer, Options};

#[derive(clap::Args)]
pub struct Arguments {
    /// The core, plain or compressed; - is standard input
    core: PathBuf,
    /// Programs or libraries that are not where the core says
    #[arg(value_name = "BINARY")]
    binaries: Vec<PathBuf>,
    /// Where to write the packed core, such as crash.core.zst; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Keep whole stacks and general registers, for a trusted reader who wants local variables
    #[arg(long)]
    keep_stacks: bool,
    /// Replace FILE if it exists
    #[arg(long)]
    force: bool,
    /// The crashed machine's CPU, where the core does not say: a model, a level, `native`, or a cpuinfo or lscpu file
    #[arg(long, value_parser = pipeline::read_cpu)]
    cpu: Option<Cpu>,
    /// The form of the list of what the file holds
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    sources: SourceArguments,
}

/// What `whycrash pack` wrote.
#[derive(Serialize)]
struct Packed<'a> {
    output: String,
    size: u64,
    original_size: u64,
    whole_stacks: bool,
    text: &'a Text,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let inputs: Vec<_> = arguments.binaries.iter().chain([&arguments.core]).map(PathBuf::as_path).collect();
    let destination = Destination::new(&arguments.output, &inputs, arguments.force)?;
    let sources = arguments.sources.options(arguments.binaries)?;
    // The report decides which values stay, so it must be the one that hides text.
    let explainer = Explainer::new(Options { cpu: arguments.cpu, all_threads: true, show_data: false, ..sources });
    let spinner = output::progress("Packing", None);
    let Evidence::Dump(dump) = Evidence::open(&arguments.core, explainer.modules(), &mut drop)? else {
        bail!("{} is not a core", arguments.core.display());
    };
    let mut crash = explainer.crash_in(&dump);
    explainer.investigate(&mut crash, Some(&dump));
    let stacks = if arguments.keep_stacks { Stacks::Whole } else { Stacks::Scrubbed };
    let pack = Pack::new(&dump, crash, stacks, &|crash: &Crash| explainer.report(crash))?;
    drop(spinner);
    let size = destination.write(|output| pack.write(output))?;

    if !pack.is_faithful {
        output::warn("the diagnosis rests on bytes that look like text, so that of the packed core differs from it");
    }
    let (output, original_size) = (destination.to_string(), dump.process().dumped().source().size());
    let packed = Packed { output, size, original_size, whole_stacks: arguments.keep_stacks, text: &pack.text };
    match destination {
        Destination::File { .. } => output::print(arguments.format, &packed)?,
        Destination::StandardOutput => {
            output::write(&mut io::BufWriter::new(anstream::stderr()), arguments.format, &packed, None)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Printable for Packed<'_> {
    fn document(&self) -> Document {
        let title =
            format!("Packed {} into {} ({})", HumanBytes(self.original_size), self.output, HumanBytes(self.size));
        let advice = match self.whole_stacks {
            true => {
                "It holds whole stacks, with any secrets on them, so give it only to someone you trust. It also holds this text."
            }
            false => {
                "It holds no environment, arguments, heap or stack buffers. Read the text that it does hold before you post it."
            }
        };
        let mut blocks = vec![Block::Title(title.clone()), Block::Paragraph(advice.to_owned())];
        let Text { messages, names, paths, source_files, functions } = self.text;
        for (heading, lines) in [
            ("Messages", messages.iter().cloned().collect()),
            ("Process and threads", vec![names.iter().map(String::as_str).collect::<Vec<_>>().join(", ")]),
            ("Modules and files", by_folder(paths)),
            ("Source files", by_folder(source_files)),
        ] {
            if lines.iter().any(|line| !line.is_empty()) {
                blocks.extend([Block::Heading(heading.to_owned()), Block::Code(lines)]);
            }
        }
        blocks.push(Block::Heading("Functions".to_owned()));
        blocks.push(Block::Paragraph(format!(
            "The names of the {} functions on its stacks. `whycrash explain --all-threads` shows them.",
            functions.len()
        )));
        Document { title, blocks }
    }
}

/// One line for each folder: `/usr/lib/{libc.so.6, libm.so.6}`.
fn by_folder(paths: &BTreeSet<String>) -> Vec<String> {
    let mut folders = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        folders.entry(folder).or_default().push(name);
    }
    let line = |(folder, names): (&str, Vec<&str>)| match names.len() == 1 || folder.is_empty() {
        true => format!("{folder}{}", names.join(", ")),
        false => format!("{folder}{{{}}}", names.join(", ")),
    };
    folders.into_iter().map(line).collect()
}

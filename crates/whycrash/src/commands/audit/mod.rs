//! `whycrash audit`.

mod ignore;
mod layout;
mod sarif;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::bail;
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use ignore::Ignore;
use serde::Serialize;
use whycrash_audit::{Audit, FileAudit, Options, Passed};
use whycrash_model::Cpu;

use crate::files::LocalFiles;
use crate::output::{self, Document, Format, Printable};
use crate::pipeline;

/// The findings that are described for each file, unless all are asked for.
const MOST_FINDINGS: usize = 100;
const SOME_FILE_FAILS: u8 = 1;
const UNREADABLE_INPUT: u8 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// Programs, libraries, folders, packages (wheel, jar, npm, conda, .deb, tar) or saved container images
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// A model, a level, `native`, or a cpuinfo or lscpu file [default: find the oldest level that each file runs on]
    #[arg(long, value_parser = pipeline::read_cpu)]
    cpu: Option<Cpu>,
    /// Do not let files whose paths end in PATTERN fail the audit, for this reason; * stands for any text
    #[arg(long, value_name = "PATTERN=REASON")]
    ignore: Vec<Ignore>,
    /// List every file and every finding
    #[arg(long)]
    all: bool,
    /// A folder of separate debug files, for function names and source lines
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
    /// The form of the output
    #[arg(long, value_parser = Form::parser(), default_value = "text")]
    format: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Usual(Format),
    Sarif,
}

impl Form {
    fn parser() -> impl TypedValueParser<Value = Self> {
        let sarif = PossibleValue::new("sarif").help("SARIF 2.1.0, for code scanning");
        let names = Format::value_variants().iter().filter_map(Format::to_possible_value).chain([sarif]);
        PossibleValuesParser::new(names).map(|name| Format::from_str(&name, false).map_or(Self::Sarif, Self::Usual))
    }
}

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    audit: Audit,
    #[serde(skip)]
    all: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Record<'a> {
    File {
        cpu: &'a Option<String>,
        #[serde(flatten)]
        file: &'a FileAudit,
    },
    Skipped {
        path: &'a str,
        skipped: &'a str,
    },
    Error {
        path: &'a str,
        error: &'a str,
    },
}

impl Printable for Outcome {
    fn records(&self) -> impl Iterator<Item = impl Serialize> {
        let files = self.audit.files.iter().map(|file| Record::File { cpu: &self.audit.cpu, file });
        let skipped =
            self.audit.skipped.iter().map(|Passed { path, reason }| Record::Skipped { path, skipped: reason });
        files
            .chain(skipped)
            .chain(self.audit.errors.iter().map(|Passed { path, reason }| Record::Error { path, error: reason }))
    }

    fn document(&self) -> Document {
        layout::document(&self.audit, self.all)
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let debug_files = Arc::new(LocalFiles::new(None, &arguments.symbols, &[])?);
    let options = Options {
        cpu: arguments.cpu,
        most_findings: if arguments.all { usize::MAX } else { MOST_FINDINGS },
        debug_files,
    };
    let progress = output::progress("Auditing", None);
    let mut audit = whycrash_audit::audit(&arguments.paths, &options, &|path| {
        progress.set_message(format!("Auditing {}", output::printable(path)))
    });
    drop(progress);

    audit.errors.iter().for_each(|error| output::warn(format_args!("{}: {}", error.path, error.reason)));
    if audit.files.is_empty() {
        match &audit.skipped[..] {
            [] => return Ok(ExitCode::from(UNREADABLE_INPUT)),
            [only] => bail!("nothing to audit in {}: {}", only.path, only.reason),
            [first, others @ ..] => bail!(
                "nothing to audit: {} is skipped ({}), and so are {} more",
                first.path,
                first.reason,
                others.len()
            ),
        }
    }
    for unused in ignore::apply(&arguments.ignore, &mut audit.files) {
        output::warn(format_args!("--ignore {unused} matches no file"));
    }
    let status = match audit.files.iter().any(FileAudit::fails) {
        _ if !audit.errors.is_empty() => UNREADABLE_INPUT,
        true => SOME_FILE_FAILS,
        false => 0,
    };
    let outcome = Outcome { audit, all: arguments.all };
    match arguments.format {
        Form::Usual(format) => output::print(format, &outcome),
        Form::Sarif => {
            output::print_with(|out| writeln!(out, "{}", output::to_json(&sarif::log(&outcome.audit), true)?))
        }
    }?;
    Ok(ExitCode::from(status))
}

//! Everything that whycrash prints. Text from an input is made harmless here, and nowhere else.

mod document;
mod html;
mod json;
mod markdown;
mod terminal;

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
pub use document::{Block, Document, Item, Tone, counted, printable};
use indicatif::{ProgressBar, ProgressStyle};
pub use json::{Versioned, to_json};
use serde::Serialize;
use tempfile::NamedTempFile;

/// The form of a command's result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For a terminal
    #[default]
    Text,
    /// One JSON document
    Json,
    /// One small JSON record on each line
    Ndjson,
    /// For pasting into a bug report
    Markdown,
    /// One self-contained page
    Html,
}

/// The result of a command. Its serialised form is the JSON document, to which `schema` is added.
pub trait Printable: Serialize {
    /// The lines of `--format ndjson`. By default the whole result is one.
    fn records(&self) -> impl Iterator<Item = impl Serialize> {
        std::iter::once(self)
    }

    /// The result as people read it.
    fn document(&self) -> Document;
}

/// Writes `result` to standard output.
pub fn print(format: Format, result: &impl Printable) -> anyhow::Result<()> {
    let width = console::Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    match format {
        // It has no colour, and looking for some takes as long as writing it.
        Format::Json | Format::Ndjson => print_to(io::stdout().lock(), |out| write(out, format, result, width)),
        _ => print_with(|out| write(out, format, result, width)),
    }
}

/// Lends standard output to `write`. Colour is kept only for a terminal, and a reader that has gone is no error.
pub fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    print_to(anstream::stdout().lock(), write)
}

fn print_to(stream: impl Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, stream);
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Writes `result`, wrapping text at `width` columns. Text has colour codes, so `out` is an `anstream` stream.
pub fn write(out: &mut dyn Write, format: Format, result: &impl Printable, width: Option<usize>) -> io::Result<()> {
    match format {
        Format::Text => terminal::write(out, &result.document(), width),
        Format::Markdown => markdown::write(out, &result.document()),
        Format::Html => html::write(out, &result.document()),
        Format::Json => writeln!(out, "{}", to_json(&Versioned::new(result), true)?),
        Format::Ndjson => {
            result.records().try_for_each(|record| writeln!(out, "{}", to_json(&Versioned::new(record), false)?))
        }
    }
}

/// A file that only its owner may read, and that can be renamed to `path` once it is whole.
pub fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    NamedTempFile::with_prefix_in(".whycrash-", folder)
}

/// Writes one line to standard error.
pub fn warn(message: impl Display) {
    // Nothing is left to do if standard error is closed.
    let _ = writeln!(io::stderr(), "whycrash: {}", printable(&message.to_string()));
}

/// A bar on standard error for `total` steps, or a spinner. It shows only on a terminal, and clears when dropped.
pub fn progress(message: &str, total: Option<u64>) -> ProgressBar {
    if !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{msg} {wide_bar} {pos}/{len} ({eta} left)"),
        None => (ProgressBar::new_spinner(), "{spinner} {msg} ({elapsed})"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = bar.with_style(style).with_message(printable(message).into_owned());
    bar.enable_steady_tick(Duration::from_millis(150));
    bar.with_finish(indicatif::ProgressFinish::AndClear)
}

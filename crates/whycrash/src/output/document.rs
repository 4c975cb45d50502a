//! A result laid out for people, before it becomes terminal text, Markdown or HTML.
//!
//! Every string may hold text from an input. The only markup is a pair of backticks around code, in prose.

use std::borrow::Cow;
use std::fmt::Display;

/// A result laid out for people.
#[derive(Clone, Debug, Default)]
pub struct Document {
    /// The name of the page, where the format has one.
    pub title: String,
    /// Its content.
    pub blocks: Vec<Block>,
}

/// A part of a document.
#[derive(Clone, Debug)]
pub enum Block {
    /// The first line about one crash, file or group.
    Title(String),
    /// The answer, such as `Cause (proven)` and the cause.
    Verdict {
        /// Its colour.
        tone: Tone,
        /// The coloured part.
        label: String,
        /// The rest.
        text: String,
    },
    /// A heading for the block that follows.
    Heading(String),
    /// Prose.
    Paragraph(String),
    /// A list with dashes.
    Bullets(Vec<Item>),
    /// A list with numbers.
    Steps(Vec<Item>),
    /// Cells in columns. They are not prose, so backticks mean nothing.
    Table {
        /// The column names, or none.
        header: Vec<String>,
        /// The cells of each row.
        rows: Vec<Vec<String>>,
    },
    /// Lines in a fixed-width font.
    Code(Vec<String>),
    /// A bar chart. Only HTML shows it.
    Chart {
        /// What is counted.
        title: String,
        /// Each bar's label and count.
        bars: Vec<(String, u64)>,
        /// Whether the bars stand side by side, as times do, rather than one under another.
        timeline: bool,
    },
    /// Content that starts folded in Markdown and HTML. A terminal leaves it out.
    Details {
        /// The line that unfolds it.
        summary: String,
        /// The content.
        blocks: Vec<Block>,
    },
}

impl Block {
    /// A table without column names.
    pub fn rows(rows: Vec<Vec<String>>) -> Self {
        Self::Table { header: Vec::new(), rows }
    }

    /// A table with these column names.
    pub fn table(header: &[&str], rows: Vec<Vec<String>>) -> Self {
        Self::Table { header: header.iter().map(|name| (*name).to_owned()).collect(), rows }
    }

    /// This block under `heading`, or nothing if it is a list, table or code with no entries.
    pub fn section(self, heading: impl Into<String>) -> Vec<Self> {
        let is_empty = match &self {
            Self::Bullets(items) | Self::Steps(items) => items.is_empty(),
            Self::Table { rows, .. } => rows.is_empty(),
            Self::Code(lines) => lines.is_empty(),
            _ => false,
        };
        if is_empty { Vec::new() } else { vec![Self::Heading(heading.into()), self] }
    }
}

/// `1 file`, `2 files` or `2 crashes`.
pub fn counted<Count: Display + PartialEq + From<u8>>(count: Count, noun: &str) -> String {
    let ending = if noun.ends_with("sh") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1.into() { "" } else { ending })
}

/// The colour of a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    /// Settled, or nothing wrong.
    Good,
    /// Not settled.
    Doubtful,
    /// Something is wrong.
    Bad,
}

/// An entry of a list.
#[derive(Clone, Debug, Default)]
pub struct Item {
    /// Its prose.
    pub text: String,
    /// A quiet note at its side, such as the source of a fact.
    pub aside: Option<String>,
    /// A web address.
    pub link: Option<String>,
}

impl Item {
    /// The link, if it leads to the web. That of a saved report could be a script or a tag.
    pub(super) fn web_link(&self) -> Option<&str> {
        self.link.as_deref().filter(|link| link.starts_with("https://") || link.starts_with("http://"))
    }
}

impl<T: Into<String>> From<T> for Item {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

/// Whether a terminal would act on `character`, or reorder the text around it.
pub(super) fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with each control character spelt out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(steers_terminal) {
        return text.into();
    }
    let spell = |character: char| match steers_terminal(character) {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    text.chars().map(spell).collect::<String>().into()
}

/// A run of prose.
pub(super) enum Span<'a> {
    Words(&'a str),
    Code(&'a str),
}

/// Splits prose at its pairs of backticks. One without a partner stays as it is.
pub(super) fn spans(mut prose: &str) -> Vec<Span<'_>> {
    let mut spans = Vec::new();
    while let Some((words, rest)) = prose.split_once('`')
        && let Some((code, rest)) = rest.split_once('`')
    {
        spans.extend([Span::Words(words), Span::Code(code)]);
        prose = rest;
    }
    spans.push(Span::Words(prose));
    spans
}

/// The lines of a table in a fixed-width font. Columns with nothing in them are left out.
pub(super) fn align(header: &[String], rows: &[Vec<String>]) -> Vec<String> {
    /// A longer cell pushes its own row out instead of every row.
    const WIDEST_COLUMN: usize = 56;
    let rows = || std::iter::once(header).filter(|header| !header.is_empty()).chain(rows.iter().map(Vec::as_slice));
    let width = |cell: &String| console::measure_text_width(&printable(cell));
    let columns = rows().map(<[String]>::len).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns)
        .map(|column| rows().filter_map(|row| row.get(column)).map(width).max().unwrap_or(0).min(WIDEST_COLUMN))
        .collect();
    let line = |row: &[String]| {
        let cells = row.iter().zip(&widths).filter(|(_, column)| **column > 0);
        let padded =
            cells.map(|(cell, column)| printable(cell) + Cow::from(" ".repeat(column.saturating_sub(width(cell)))));
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows().map(line).collect()
}

//! Documents as terminal text.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use console::measure_text_width;

use super::document::{Block, Document, Item, Span, Tone, align, printable, spans};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
/// Where nothing wraps, asides form a column only if the lines stay this short.
const COMFORTABLE_WIDTH: usize = 130;

pub(super) fn write(out: &mut dyn Write, document: &Document, width: Option<usize>) -> io::Result<()> {
    let mut previous: Option<&Block> = None;
    for block in document.blocks.iter().filter(|block| !matches!(block, Block::Chart { .. } | Block::Details { .. })) {
        let is_list = matches!(block, Block::Bullets(_) | Block::Steps(_) | Block::Table { .. } | Block::Code(_));
        let belongs_to_previous = match previous {
            None | Some(Block::Heading(_)) => true,
            Some(Block::Verdict { .. } | Block::Paragraph(_)) => is_list,
            Some(_) => false,
        };
        if !belongs_to_previous {
            writeln!(out)?;
        }
        write_block(out, block, width)?;
        previous = Some(block);
    }
    Ok(())
}

fn write_block(out: &mut dyn Write, block: &Block, width: Option<usize>) -> io::Result<()> {
    match block {
        Block::Title(text) | Block::Heading(text) => writeln!(out, "{BOLD}{}{BOLD:#}", printable(text)),
        Block::Verdict { tone, label, text } => {
            let colour = match tone {
                Tone::Good => AnsiColor::Green,
                Tone::Doubtful => AnsiColor::Yellow,
                Tone::Bad => AnsiColor::Red,
            };
            let style = colour.on_default().bold();
            writeln!(out, "{style}{}:{style:#} {BOLD}{}{BOLD:#}", printable(label), printable(text))
        }
        Block::Paragraph(text) => writeln!(out, "{}", wrap("", &printable(text), width)),
        Block::Bullets(items) => write_list(out, items, width, |_| "  - ".to_owned()),
        Block::Steps(items) => write_list(out, items, width, |index| format!("  {}. ", index + 1)),
        Block::Table { header, rows } => align(header, rows).iter().enumerate().try_for_each(|(index, line)| {
            let style = if index == 0 && !header.is_empty() { DIM } else { Style::new() };
            writeln!(out, "  {style}{line}{style:#}")
        }),
        Block::Code(lines) => lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line))),
        Block::Chart { .. } | Block::Details { .. } => Ok(()),
    }
}

fn write_list(
    out: &mut dyn Write,
    items: &[Item],
    width: Option<usize>,
    marker: fn(usize) -> String,
) -> io::Result<()> {
    let text = |item: &Item| {
        printable(&[Some(item.text.as_str()), item.link.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(" "))
            .into_owned()
    };
    let lines: Vec<String> =
        items.iter().enumerate().map(|(index, item)| wrap(&marker(index), &text(item), width)).collect();
    let end = |line: &str| measure_text_width(line.rsplit('\n').next().unwrap_or(line));
    let column = lines.iter().map(|line| end(line)).max().unwrap_or(0) + 2;
    let widest_aside = items.iter().filter_map(|item| item.aside.as_deref()).map(measure_text_width).max().unwrap_or(0);
    let column_fits = column + widest_aside <= width.unwrap_or(COMFORTABLE_WIDTH);
    for (line, item) in lines.iter().zip(items) {
        match item.aside.as_deref().map(printable) {
            None => writeln!(out, "{line}")?,
            Some(aside) if column_fits => {
                writeln!(out, "{line}{:gap$}{DIM}{aside}{DIM:#}", "", gap = column - end(line))?
            }
            Some(aside) => {
                let overflows = width.is_some_and(|width| end(line) + measure_text_width(&aside) + 4 > width);
                writeln!(out, "{line}{}{DIM}[{aside}]{DIM:#}", if overflows { "\n    " } else { "  " })?;
            }
        }
    }
    Ok(())
}

/// Breaks prose into lines under `marker`. Code is never broken, so that a command can be copied.
fn wrap(marker: &str, prose: &str, width: Option<usize>) -> String {
    let Some(width) = width else { return format!("{marker}{prose}") };
    let mut words = vec![String::new()];
    for span in spans(prose) {
        let pieces = match span {
            Span::Words(text) => text.split(' ').map(str::to_owned).collect(),
            Span::Code(code) => vec![format!("`{code}`")],
        };
        let mut pieces = pieces.into_iter();
        words.last_mut().expect("it starts with one word").extend(pieces.next());
        words.extend(pieces);
    }
    let (mut wrapped, mut used) = (marker.to_owned(), marker.len());
    for (index, word) in words.iter().enumerate() {
        let length = measure_text_width(word);
        if index > 0 && used + 1 + length > width {
            wrapped.push_str(&format!("\n{:indent$}", "", indent = marker.len()));
            used = marker.len();
        } else if index > 0 {
            wrapped.push(' ');
            used += 1;
        }
        wrapped.push_str(word);
        used += length;
    }
    wrapped
}

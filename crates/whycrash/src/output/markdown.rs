//! Documents as GitHub-flavoured Markdown.

use std::io::{self, Write};

use super::document::{Block, Document, Item, Span, align, printable, spans};

/// CommonMark takes no more digits for the number of a list's entry.
const LONGEST_LIST_NUMBER: usize = 9;

pub(super) fn write(out: &mut dyn Write, document: &Document) -> io::Result<()> {
    document.blocks.iter().try_for_each(|block| write_block(out, block))
}

fn write_block(out: &mut dyn Write, block: &Block) -> io::Result<()> {
    match block {
        Block::Title(text) => writeln!(out, "## {}", prose(text))?,
        Block::Verdict { label, text, .. } => writeln!(out, "**{}:** {}", prose(label), prose(text))?,
        Block::Heading(text) => writeln!(out, "### {}", prose(text))?,
        Block::Paragraph(text) => writeln!(out, "{}", prose(text))?,
        Block::Bullets(items) => items.iter().try_for_each(|item| writeln!(out, "- {}", entry(item)))?,
        Block::Steps(items) => {
            (1..).zip(items).try_for_each(|(number, item)| writeln!(out, "{number}. {}", entry(item)))?
        }
        Block::Table { header, rows } => write_fenced(out, &align(header, rows))?,
        Block::Code(lines) => write_fenced(out, lines)?,
        Block::Chart { .. } => return Ok(()),
        Block::Details { summary, blocks } => {
            writeln!(out, "<details><summary>{}</summary>\n", html_escape::encode_safe(&printable(summary)))?;
            blocks.iter().try_for_each(|block| write_block(out, block))?;
            writeln!(out, "</details>")?;
        }
    }
    writeln!(out)
}

fn write_fenced(out: &mut dyn Write, lines: &[String]) -> io::Result<()> {
    let longest_run = lines.iter().map(|line| longest_backtick_run(line)).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    writeln!(out, "{fence}text")?;
    lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    writeln!(out, "{fence}")
}

fn entry(item: &Item) -> String {
    let link = item.web_link().map(|link| format!(" <{}>", printable(link).replace(['<', '>', ' '], "")));
    let aside = item.aside.as_deref().map(|aside| format!(" ({})", code(&printable(aside))));
    prose(&item.text) + &link.unwrap_or_default() + &aside.unwrap_or_default()
}

fn prose(text: &str) -> String {
    let mut marked = String::new();
    for span in spans(printable(text).trim()) {
        match span {
            Span::Code(text) => push_code(&mut marked, text),
            Span::Words(text) => text.split_inclusive(' ').for_each(|word| push_word(&mut marked, word)),
        }
    }
    marked
}

fn push_word(marked: &mut String, word: &str) {
    // GitHub turns these into mentions and links even when they are escaped, but not inside code.
    if word.contains(['@', '#']) || word.contains("://") || word.to_ascii_lowercase().contains("www.") {
        push_code(marked, word.trim_end());
        marked.push_str(&word[word.trim_end().len()..]);
        return;
    }
    for character in word.chars() {
        let starts_block = "-+=.)".contains(character)
            && marked.len() <= LONGEST_LIST_NUMBER
            && marked.bytes().all(|byte| byte.is_ascii_digit());
        if starts_block || "\\`*_[]<>&|~$!".contains(character) {
            marked.push('\\');
        }
        marked.push(character);
    }
}

fn push_code(marked: &mut String, text: &str) {
    // Backticks that touch would form one longer run, which closes nothing.
    if marked.ends_with('`') {
        marked.push(' ');
    }
    marked.push_str(&code(text));
}

fn code(text: &str) -> String {
    match longest_backtick_run(text) {
        0 if text.trim().is_empty() => text.to_owned(),
        0 => format!("`{text}`"),
        run => format!("{0} {text} {0}", "`".repeat(run + 1)),
    }
}

fn longest_backtick_run(text: &str) -> usize {
    text.split(|character| character != '`').map(str::len).max().unwrap_or(0)
}

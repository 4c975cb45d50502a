//! Finds where a terminal or a mail program broke the lines of a paste.
//!
//! Such a paste has a margin: no line is wider, and lines of different kinds reach it.

use std::collections::HashSet;

use crate::line::Prefix;
use crate::parse::scan::Scan;

/// Terminals and mail programs commonly have these widths. Any other needs more evidence.
const COMMON_WIDTHS: [usize; 8] = [72, 76, 78, 80, 100, 120, 132, 160];
const PLAUSIBLE_WIDTHS: std::ops::RangeInclusive<usize> = 60..=300;

/// What is left of a line when its values are taken out. The rows of a table have the same shape.
fn shape(line: &str) -> String {
    line.chars().take(40).map(|character| if character.is_alphanumeric() { 'a' } else { character }).collect()
}

/// Whether `next` cannot be the start of a line of its own.
fn is_plainly_a_rest(next: &str) -> bool {
    let word = next.split_word().0;
    let is_label = word.ends_with(':') && word.len() > 2 || word.starts_with("0x") || word.contains('=');
    next.starts_with(|first: char| first.is_ascii_lowercase() || first.is_ascii_digit() || ".,:;)]+/_".contains(first))
        && !is_label
}

/// The offsets of the line feeds that are no ends of lines, in order.
pub(super) fn false_line_ends(text: &str) -> Vec<usize> {
    let width = |line: &str| line.chars().count();
    let Some(margin) = text.lines().map(width).max().filter(|margin| PLAUSIBLE_WIDTHS.contains(margin)) else {
        return Vec::new();
    };
    let mut breaks = Vec::new();
    let mut shapes = HashSet::new();
    let mut is_plain = false;
    let mut end = 0;
    for (whole, next) in text.split_inclusive('\n').zip(text.lines().skip(1)) {
        end += whole.len();
        let line = whole.trim_end_matches(['\r', '\n']);
        // Wrapping at words leaves the space at the end of the line.
        let is_full = width(line) == margin || line.ends_with(' ') && width(line) + width(next.until(" ")) >= margin;
        let is_rule = || line.contains_any(&["--------", "========", "********"]);
        let has_prefix = || line.split_word().0 == next.split_word().0 || !Prefix::of(next).stamp.is_empty();
        if is_full && !next.is_empty() && !is_rule() && !has_prefix() && shape(line) != shape(next) {
            breaks.push(end - 1);
            shapes.insert(shape(line));
            is_plain |= width(line) == margin && is_plainly_a_rest(next);
        }
    }
    let is_wrapped =
        if COMMON_WIDTHS.contains(&margin) { is_plain || shapes.len() >= 2 } else { is_plain && shapes.len() >= 3 };
    if is_wrapped { breaks } else { Vec::new() }
}

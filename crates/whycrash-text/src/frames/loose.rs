//! A frame in a layout of a program's own: a number, an address, a module, a function and a source line, in any order.

use whycrash_model::Address;

use super::{Listed, names, set_source};
use crate::parse::platform;
use crate::parse::scan::Scan;

const PUNCTUATION: [char; 9] = ['[', ']', '(', ')', '<', '>', ',', ':', '\''];
const FILLERS: [&str; 11] = ["", "at", "in", "from", "-", "@", "*", "|", "?", "??", "??:?"];
/// A frame's number is within this many words of the start of its line.
const WORDS_BEFORE_NUMBER: usize = 3;

/// Many other lines have such parts, so the caller must have a reason to expect a frame.
pub(super) fn parse(line: &str) -> Option<Listed> {
    let line = line.replace(" + ", "+");
    let (index, rest) = split_index(&line);
    let mut listed = Listed { index, ..Listed::default() };
    let mut call = Vec::new();
    for word in rest.split_whitespace().take(64) {
        let bare = word.trim_matches(PUNCTUATION);
        if bare.hex_digits().is_some_and(|digits| digits >= 8 || bare.starts_with("0x")) {
            listed.frame.pc = listed.frame.pc.or(bare.hex().map(Address));
        } else if is_module(bare) && listed.path.is_empty() {
            set_module(&mut listed, bare);
        } else if !(FILLERS.contains(&bare) || bare.contains('.') && set_source(&mut listed.frame, bare).is_some()) {
            call.push(word);
        }
    }
    let call = call.join(" ");
    let call = if call.starts_with(['(', '[']) { call.trim_matches(PUNCTUATION) } else { &call };
    let name = names::without_parameters(call).trim();
    if (name.contains([' ', '=']) || name.ends_with(':')) && !name.contains("::") {
        // Some add the instruction, or a note of their own.
        return (index.is_some() && listed.frame.module_offset.is_some()).then_some(listed);
    }
    listed.set_function(call);
    let frame = &listed.frame;
    let is_bare_address = frame.pc.is_some() && rest.trim().starts_with("0x") && rest.trim().hex_digits().is_some();
    let is_located = frame.module_offset.is_some() || frame.function_offset.is_some() || is_bare_address;
    let is_call = name.contains("::") || name.starts_with("_Z") || frame.function.is_some() && frame.line.is_some();
    (is_located
        || index.is_some() && (frame.pc.is_some() || is_call || frame.module.is_some())
        || frame.pc.is_some() && is_call)
        .then_some(listed)
}

/// Splits off `#3`, `#3:`, `[3]`, `3:`, `3.`, `3)` or `frame 3`.
fn split_index(line: &str) -> (Option<u32>, &str) {
    let (mut before, mut rest) = ("", line);
    for place in 0..WORDS_BEFORE_NUMBER {
        let word;
        (word, rest) = rest.split_word();
        let digits = word.trim_matches(['#', '[', ']', '(', ')', ':', '.']);
        let is_marked = place == 0 || word.starts_with(['#', '[']) || before.eq_ignore_ascii_case("frame");
        if let Some(index) = digits.parse().ok().filter(|_| is_marked && digits.len() <= 3) {
            return (Some(index), rest);
        }
        before = word;
    }
    (None, line)
}

/// Splits off a module's offset, which is in hex with or without `0x`.
fn split_offset(word: &str) -> (&str, Option<u64>) {
    let split = word.rsplit_once('+').filter(|(_, offset)| offset.hex_digits().is_some());
    split.map_or((word, None), |(path, offset)| (path, offset.hex()))
}

fn set_module(listed: &mut Listed, word: &str) {
    let (path, offset) = split_offset(word);
    listed.set_module(path);
    listed.frame.module_offset = offset.map(Address).filter(|_| listed.frame.module.is_some());
}

fn is_module(word: &str) -> bool {
    let path = split_offset(word).0;
    platform::os_of_module(path).is_some() || path.contains(".so") || path.starts_with('/') && !path.contains(':')
}

/// The first library or Windows program in a line, with the offset after it.
pub(crate) fn module_in(line: &str) -> Option<Listed> {
    let line = line.replace(" + ", "+").replace("]+", "+");
    let mut words = line.split_whitespace().map(|word| word.trim_end_matches('.').trim_matches(PUNCTUATION));
    let mut listed = Listed::default();
    set_module(&mut listed, words.find(|word| is_module(word) && (word.contains('+') || !word.starts_with('/')))?);
    Some(listed)
}

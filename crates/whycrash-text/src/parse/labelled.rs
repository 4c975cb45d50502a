//! Numbers whose meaning shows only in the words before them. All text here is in lower case.

use super::exceptions;
use super::scan::Scan;

/// The most words before a number that are its label.
const LABEL_WORDS: usize = 6;
/// No code is loaded this low, so an address below it is not that of an instruction.
const LOWEST_CODE: u64 = 0x1_0000;

/// What a label says that a number is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Meaning {
    /// The `si_code`.
    Code,
    Pc,
    /// The address of an access, with Windows' number for its kind.
    Accessed(u64),
    /// The address that the system gave with the signal or exception.
    Address,
}

/// The runs of letters, digits and underscores, each with its place.
pub(crate) fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    words.filter(|word| !word.is_empty()).map(move |word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

/// The numbers whose labels say what they are.
pub(crate) fn values(text: &str) -> impl Iterator<Item = (Meaning, u64)> {
    let mut label = Vec::new();
    words(text).filter_map(move |(start, word)| {
        // Lisp and Pascal have marks of their own for hex.
        let is_marked = word.starts_with("0x")
            || word.starts_with('x') && text[..start].ends_with('#')
            || text[..start].ends_with('$');
        let address = address(word, is_marked);
        if address.is_none() && !word.starts_with(|first: char| first.is_ascii_digit()) {
            label.push(word);
            return None;
        }
        let label = std::mem::take(&mut label);
        let label = &label[label.len().saturating_sub(LABEL_WORDS)..];
        let last = *label.last().filter(|_| !text[..start].trim_end().ends_with('+'))?;
        match address {
            _ if last.ends_with("code") && !text[..start].ends_with('-') => {
                Some((Meaning::Code, word.number().filter(|_| label.len() == 1 || !label.contains(&"exit"))?))
            }
            Some(address) => Some((meaning(label, address)?, address)),
            // C's `%#x` and some `%p` print null so.
            None => (word == "0" && last.contains("addr")).then_some((meaning(label, 0)?, 0)),
        }
    })
}

fn address(word: &str, is_marked: bool) -> Option<u64> {
    let digits = word.trim_start_matches('x');
    match word {
        "nil" | "null" | "nullptr" => Some(0),
        _ => digits.hex_digits().filter(|&count| count >= 8 || is_marked).and(digits.hex()),
    }
}

fn meaning(label: &[&str], address: u64) -> Option<Meaning> {
    const OF_CODE: [&str; 6] = ["pc", "ip", "rip", "eip", "caller", "counter"];
    const OF_OTHER_THINGS: [&str; 12] =
        ["base", "entry", "frame", "handler", "image", "load", "mac", "return", "size", "sp", "stack", "thread"];
    const VERBS: [&str; 13] = [
        "accessed",
        "accessing",
        "execute",
        "executing",
        "inaccessible",
        "read",
        "reading",
        "referenced",
        "referencing",
        "store",
        "write",
        "writing",
        "written",
    ];
    let (near, last) = (&label[label.len().saturating_sub(2)..], *label.last()?);
    let is_address = near.iter().any(|word| word.contains("addr") || matches!(*word, "cr2" | "far" | "location"));
    if near.iter().any(|word| OF_CODE.contains(word)) || last == "instruction" {
        Some(Meaning::Pc)
    } else if near.iter().any(|word| OF_OTHER_THINGS.contains(word)) {
        None
    } else if let Some(verb) = label.iter().rfind(|word| VERBS.contains(word)) {
        (is_address || VERBS.contains(&last) || matches!(last, "at" | "from" | "to" | "of" | "memory"))
            .then(|| Meaning::Accessed(exceptions::access_in(verb)))
    } else if last.starts_with_any(&["segv_", "bus_"]) {
        Some(Meaning::Address)
    } else if near == ["access", "to"] {
        Some(Meaning::Accessed(0))
    } else if last == "at" && !is_address {
        Some(if address < LOWEST_CODE || label.iter().any(|word| matches!(*word, "memory" | "dereference")) {
            Meaning::Address
        } else {
            Meaning::Pc
        })
    } else {
        is_address.then_some(Meaning::Address)
    }
}

//! Values out of JSON reports, which get pasted in part and cut off.

use serde_json::Value;

use super::scan::Scan;
use crate::draft::{Draft, Section, Step};

/// The most JSON text of one report that is read.
const MAX_DOCUMENT: usize = 8 << 20;

/// The first value that `key` has anywhere in `text`, or as much of it as is there.
pub(crate) fn value(text: &str, key: &str) -> Option<Value> {
    let quoted = format!("\"{key}\"");
    let mut values = text.match_indices(&quoted).map(|(start, _)| text[start + quoted.len()..].trim_start());
    let start = values.find_map(|rest| rest.strip_prefix(':'))?;
    let whole = serde_json::Deserializer::from_str(start).into_iter().next()?;
    whole.ok().or_else(|| serde_json::from_str(&close_brackets(start)?).ok())
}

/// The text up to its last complete object or array, with the brackets that are open there closed.
fn close_brackets(text: &str) -> Option<String> {
    const MAX_DEPTH: usize = 32;
    let (mut open, mut complete) = (String::new(), None);
    let (mut in_string, mut escaped) = (false, false);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' | b'[' if open.len() == MAX_DEPTH => break,
            b'{' => open.insert(0, '}'),
            b'[' => open.insert(0, ']'),
            b'}' | b']' if open.len() > 1 => {
                open.remove(0);
                complete = Some((index, open.clone()));
            }
            b'}' | b']' => break,
            _ => {}
        }
    }
    complete.map(|(end, closers)| format!("{}{closers}", &text[..=end]))
}

/// A number, which some reports write as a string.
pub(crate) fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.number())
}

/// The members of an array, or nothing.
pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A string's text, or nothing.
pub(crate) fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

/// Gathers the lines of a JSON report, and reads them when it ends.
pub(crate) struct Document {
    text: String,
    first_line: u64,
    read: fn(&mut Draft, &str),
}

impl Document {
    pub fn start(draft: &mut Draft, first: &str, read: fn(&mut Draft, &str)) {
        draft.follow(Self { text: first.to_owned(), first_line: draft.stream.line, read });
    }
}

impl Section for Document {
    fn read(&mut self, _: &mut Draft, line: &str) -> Step {
        let is_json =
            line.is_empty() || line.starts_with(|first: char| "\"{}[].".contains(first) || first.is_ascii_digit());
        if !is_json || self.text.len() > MAX_DOCUMENT {
            return Step::Ended;
        }
        self.text.push_str(line);
        Step::Took
    }

    fn close(&mut self, draft: &mut Draft) {
        draft.as_of_line(self.first_line, |draft| (self.read)(draft, &self.text));
    }
}

//! Evidence and next steps that hold whatever the cause is.

mod collection;
mod remarks;
mod runtimes;

use crate::case::Case;
use crate::finding::Finding;

pub(crate) fn complete(case: &Case, finding: Finding) -> Finding {
    let for_runtime = runtimes::steps(case, &finding.diagnosis);
    let to_collect = collection::steps(case, &finding.diagnosis);
    finding.with_notes(remarks::about(case)).steps(for_runtime).steps(to_collect)
}

/// `word` as one argument of a shell command, inside a code span.
pub(crate) fn quote(word: &str) -> String {
    // A backtick would end the span, and a leading dash would make a file name an option.
    let word = word.replace(|character: char| character == '`' || character.is_control(), "?");
    let word = if word.starts_with('-') && !word.starts_with("-X") { format!("./{word}") } else { word };
    shlex::try_quote(&word).map(String::from).unwrap_or_default()
}

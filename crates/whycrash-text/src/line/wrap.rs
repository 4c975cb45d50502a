//! Joins the lines that a debugger, a terminal or a mail program broke.

use super::Prefix;
use crate::parse::scan::Scan;

/// No line is joined to one that is longer than this.
const MAX_JOINED: usize = 8 << 10;

/// Holds each line back until the next shows whether it is whole.
#[derive(Default)]
pub(crate) struct Unwrapper {
    held: Option<(String, u64)>,
}

impl Unwrapper {
    /// Takes a line. Returns the one before it, with its number, if that is now whole.
    pub fn push(&mut self, line: &str, number: u64) -> Option<(String, u64)> {
        if let Some((held, _)) = self.held.as_mut().filter(|(held, _)| held.len() < MAX_JOINED)
            && let Some(continuation) = continuation(held, line)
        {
            held.push(' ');
            held.push_str(continuation);
            return None;
        }
        self.held.replace((line.to_owned(), number))
    }

    /// Gives up the line that is held back.
    pub fn take(&mut self) -> Option<(String, u64)> {
        self.held.take()
    }

    /// Whether the held line is plainly unfinished.
    pub fn expects_more(&self) -> bool {
        self.held.as_ref().is_some_and(|(held, _)| is_unfinished_trap(held))
    }
}

/// The part of `next` that goes on where `held` stops.
fn continuation<'a>(held: &str, next: &'a str) -> Option<&'a str> {
    if is_unfinished_trap(held) || is_unfinished_code(held) {
        let next = next.trim_start_matches(['>', ' ', '\t']);
        let word = next.split_word().0;
        let is_field = ["at", "ip", "sp", "error", "in", "opcode", "fault", "protection"].contains(&word)
            || ["ip:", "sp:", "error:"].iter().any(|field| word.starts_with(field))
            || word.trim_matches(['<', '>']).bytes().all(|byte| byte.is_ascii_hexdigit())
            || held.ends_with(" in");
        return (is_field && !word.is_empty()).then_some(next);
    }
    if !is_debugger_frame(held) {
        return None;
    }
    let body = next[Prefix::of(next).length..].trim();
    let is_open = held.matches('(').count() > held.matches(')').count() || held.ends_with(" in");
    let goes_on = ["at ", "from ", "("].iter().any(|opening| body.starts_with(opening)) && !body.starts_with("(gdb")
        || held.ends_with(" at")
        || held.ends_with(" from")
        || is_open
            && !is_debugger_frame(body)
            && (body.contains('=') || body.contains(')'))
            && !body.starts_with("(gdb");
    (goes_on && !body.is_empty() && !body.starts_with("(lldb")).then_some(body)
}

/// Whether it is a kernel's line about a fault that lacks the mapping at its end.
fn is_unfinished_trap(line: &str) -> bool {
    line.len() < 300
        && line.rfind(']').is_some_and(|end| {
            let rest = &line[end..];
            rest.starts_with("]: segfault") || rest.starts_with("] trap ") || rest.starts_with("] general protection")
        })
}

/// Whether it is a kernel's `Code:` line with fewer than its 64 bytes.
fn is_unfinished_code(line: &str) -> bool {
    line.len() < 300 && line.after("Code: ").is_some_and(|bytes| bytes.len() < 190 && bytes.get(2..3) == Some(" "))
}

fn is_debugger_frame(line: &str) -> bool {
    let numbered =
        line.after("#").and_then(|rest| rest.split_once(' ')).is_some_and(|(number, _)| number.parse::<u32>().is_ok());
    numbered || line.after("0x").is_some_and(|rest| rest.split_word().1.starts_with(" in "))
}

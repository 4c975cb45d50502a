//! What outlasts one piece: the place in the input, the log's prefix, and what people said in passing.

use std::rc::Rc;

use whycrash_model::{Arch, Crash, Fact, Observation, Signal};

use crate::formats::any_check;
use crate::line::{self, Prefix};
use crate::parse::scan::Scan;
use crate::parse::{platform, signals};

/// What precedes a report's first line is taken for a prefix up to this length.
const MAX_LEARNT_PREFIX: usize = 200;

#[derive(Default)]
pub(crate) struct Stream {
    pub input: Rc<str>,
    /// The number of the current line.
    pub line: u64,
    /// How many lines have been read. A record that holds several gives them all one number.
    pub lines_read: u64,
    pub stamp: String,
    pub host: String,
    pub pid: Option<u32>,
    /// The finished pieces, with the line numbers that give their order.
    pub finished: Vec<(u64, Crash)>,
    /// The number for the next finished piece, in place of that of its first line.
    pub rank_next: Option<u64>,
    /// The signal that prose last mentioned.
    pub mentioned_signal: Option<Fact<Signal>>,
    /// The last line of no known format that spoke of a failed check, and its number.
    pub complaint: Option<(u64, Observation)>,
    /// The architectures that prose mentioned.
    pub mentioned_archs: Vec<Arch>,
    /// Whether a crash was reported or mentioned a short while ago.
    pub is_near_crash: bool,
    learnt_prefix: String,
    /// The length of the current line's known prefixes.
    known_prefix: usize,
}

impl Stream {
    pub fn new(input: Rc<str>) -> Self {
        Self { input, ..Self::default() }
    }

    pub fn source(&self, line: u64) -> String {
        format!("{}:{line}", self.input)
    }

    /// Moves to a line. Returns where its body starts.
    pub fn enter_line(&mut self, text: &str, prefix: &Prefix<'_>, number: u64) -> usize {
        (self.line, self.pid, self.known_prefix) = (number, prefix.pid, prefix.length);
        self.lines_read += 1;
        prefix.stamp.clone_into(&mut self.stamp);
        prefix.host.clone_into(&mut self.host);
        let body = &text[prefix.length..];
        match line::match_learnt(&self.learnt_prefix, body).filter(|&length| length > 0) {
            Some(length) => prefix.length + length + Prefix::of(&body[length..]).length,
            None => prefix.length,
        }
    }

    /// Learns a prefix of no known kind from what precedes the first words of a report.
    pub fn learn_prefix(&mut self, lead: &str) {
        let unknown = lead.get(self.known_prefix..).unwrap_or("").trim_end_matches([' ', '\t', '#', '*', '`']);
        if unknown.len() <= MAX_LEARNT_PREFIX {
            unknown.trim_start().clone_into(&mut self.learnt_prefix);
        }
    }

    /// Takes the hints in a line that no format wrote.
    pub fn overhear(&mut self, line: &str) {
        if let Some(arch) = platform::arch_in(line).filter(|arch| !self.mentioned_archs.contains(arch)) {
            self.mentioned_archs.push(arch);
        }
        if let Some(complaint) = any_check::complaint(line.get(self.known_prefix..).unwrap_or(line).trim()) {
            self.complaint = Some((self.line, complaint));
        }
        if let Some(signal) = signals::mentioned_in(line) {
            self.mentioned_signal = Some(Fact::inferred(signal, self.source(self.line)));
            self.is_near_crash = true;
        } else if line.contains_any(&["crash", "Crash"]) {
            self.is_near_crash = true;
        }
    }

    /// Learns that the last report lies far behind.
    pub fn forget_crash(&mut self) {
        (self.mentioned_signal, self.is_near_crash) = (None, false);
    }
}

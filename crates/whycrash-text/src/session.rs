//! Hands each line to whatever can read it, and collects the pieces.

use std::rc::Rc;

use whycrash_model::{Crash, Merger};

use crate::draft::Draft;
use crate::formats::any_handler;
use crate::line::{self, Prefix, Unwrapper};
use crate::parse::{disassembly, hex_dump, mapping, registers};
use crate::{cue, frames};

/// After this many lines that nothing could read, a report has ended.
const PATIENCE: u32 = 300;
/// The most processes whose interleaved lines are kept apart at a time.
const MAX_SPEAKERS: usize = 64;
/// The most finished pieces that wait to be put in order.
const MAX_WAITING: usize = 256;

pub(crate) struct Session {
    name: Rc<str>,
    unwrapper: Unwrapper,
    /// A draft for each process that the log's prefixes tell apart.
    drafts: Vec<(String, Draft)>,
    /// Finished pieces, by the number of their first line.
    waiting: Vec<(u64, Crash)>,
    merger: Merger,
    patience: u32,
}

impl Session {
    pub fn new(name: &str) -> Self {
        let (drafts, waiting) = Default::default();
        Self {
            name: name.into(),
            unwrapper: Unwrapper::default(),
            drafts,
            waiting,
            merger: Merger::default(),
            patience: 0,
        }
    }

    /// Whether the next line may belong to a report.
    pub fn is_awake(&mut self) -> bool {
        if self.patience == 0 && !self.unwrapper.expects_more() {
            self.flush_line();
        }
        self.patience > 0 || self.unwrapper.expects_more()
    }

    /// Takes a line as the input has it.
    pub fn feed(&mut self, raw: &str, number: u64) {
        for text in line::clean(raw).split('\n') {
            if let Some((whole, first_number)) = self.unwrapper.push(text, number) {
                self.read(&whole, first_number);
            }
        }
    }

    fn flush_line(&mut self) {
        if let Some((whole, number)) = self.unwrapper.take() {
            self.read(&whole, number);
        }
    }

    /// Learns that the next line does not follow the last.
    pub fn skip(&mut self) {
        self.flush_line();
        self.close_drafts();
    }

    pub fn finish(mut self) -> Vec<Crash> {
        self.skip();
        self.merger.into_pieces()
    }

    fn close_drafts(&mut self) {
        for (_, draft) in &mut self.drafts {
            draft.close();
            self.waiting.append(&mut draft.stream.finished);
        }
        self.drafts.clear();
        self.release_waiting();
    }

    fn release_waiting(&mut self) {
        self.waiting.sort_by_key(|(first_line, _)| *first_line);
        self.waiting.drain(..).for_each(|(_, piece)| self.merger.push(piece));
    }

    fn read(&mut self, text: &str, number: u64) {
        let prefix = Prefix::of(text);
        let known = self.drafts.iter().position(|(speaker, _)| speaker == prefix.speaker);
        if known.is_none() && self.drafts.len() == MAX_SPEAKERS {
            self.close_drafts();
        }
        let index = known.unwrap_or_else(|| {
            self.drafts.push((prefix.speaker.to_owned(), Draft::new(Rc::clone(&self.name))));
            self.drafts.len() - 1
        });
        let draft = &mut self.drafts[index].1;
        let body_start = draft.stream.enter_line(text, &prefix, number);
        let taken = read_line(draft, text, body_start);
        draft.leave_line(text, taken.is_some());
        if taken.is_some_and(|opened| opened || draft.is_announced()) {
            self.patience = PATIENCE;
        } else if self.patience == 1 {
            self.patience = 0;
            self.drafts.iter_mut().for_each(|(_, draft)| draft.stream.forget_crash());
        } else {
            self.patience = self.patience.saturating_sub(1);
        }
        let finished = &mut self.drafts[index].1.stream.finished;
        if finished.len() + self.waiting.len() > MAX_WAITING {
            self.waiting.append(finished);
            self.release_waiting();
        }
    }
}

/// Returns whether the line opened a report, if anything read it.
fn read_line(draft: &mut Draft, line: &str, body_start: usize) -> Option<bool> {
    let body = line[body_start..].trim();
    if draft.continue_section(body) {
        return Some(false);
    }
    if body.is_empty() {
        return None;
    }
    // A debugger's frame shows arguments, which may hold any words at all.
    if frames::read_numbered(draft, body).is_some() {
        return Some(true);
    }
    cue::read(draft, line, body_start).or_else(|| {
        frames::read_plain(draft, body)
            .or_else(|| disassembly::read(draft, body))
            .or_else(|| mapping::read(draft, body))
            .or_else(|| hex_dump::read(draft, body))
            .or_else(|| any_handler::read(draft, body))
            .or_else(|| registers::read(draft, body))
            .or_else(|| disassembly::read_bare(draft, body))
            .or_else(|| frames::read_loose(draft, body))
            .map(|()| false)
    })
}

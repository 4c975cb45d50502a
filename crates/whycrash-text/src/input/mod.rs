//! Streams an input, and passes on only the lines around a crash.

mod blocks;
mod mapped;
mod margin;
mod sieve;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::{panic, thread};

use memchr::{memchr, memrchr};
use whycrash_binary::Bytes;
use whycrash_model::Crash;

use crate::session::Session;
use blocks::{Blocks, OVERLAP};
use mapped::Mapped;
pub(crate) use sieve::SHORTEST_LONG_CUE;
use sieve::Sieve;

/// An input's first bytes are read line by line, since a paste may begin anywhere in a report.
const PASTE_BYTES: usize = blocks::BLOCK;
/// Of a longer line outside a report, only the parts around cues are read.
const LONG_LINE: usize = 64 << 10;
/// The bytes of such a part that precede its cue.
const LEAD: usize = 256;

/// With so many blocks waiting for the thread that reads reports, the other searches the next for it.
const BACKLOG: usize = 4;

/// Reads the pieces of evidence in `input`.
pub(crate) fn read(input: impl Read, name: &str) -> io::Result<Vec<Crash>> {
    let mut blocks = Blocks::new(input);
    let first = blocks.next(Vec::new())?.unwrap_or_default();
    if blocks.has_ended && first.len() <= PASTE_BYTES {
        return Ok(read_paste(&String::from_utf8_lossy(&first), name));
    }
    read_log(Block::Read(first), |spare| Ok(blocks.next(spare)?.map(Block::Read)), name)
}

/// The same for a regular file. Most of a large one is mapped, since copying it would take a third of the time.
pub(crate) fn read_file(mut file: &File, name: &str) -> io::Result<Vec<Crash>> {
    file.rewind()?;
    let mut mapped = Mapped::new(file).fuse();
    let Some(first) = mapped.next() else { return read(file, name) };
    let mut rest = Blocks::new(file);
    let next = |spare| match mapped.next() {
        Some(block) => Ok(Some(Block::Mapped(block))),
        None => Ok(rest.next(spare)?.map(Block::Read)),
    };
    read_log(Block::Mapped(first), next, name)
}

enum Block {
    Read(Vec<u8>),
    Mapped(Bytes),
}

impl Block {
    fn text(&self) -> &[u8] {
        match self {
            Self::Read(text) => text,
            Self::Mapped(text) => text,
        }
    }
}

/// One thread gets the blocks from `next`, and the other reads the reports. Whichever has time searches a block for cues.
fn read_log(
    first: Block,
    mut next: impl FnMut(Vec<u8>) -> io::Result<Option<Block>>,
    name: &str,
) -> io::Result<Vec<Crash>> {
    let (sieve, backlog) = (&Sieve::for_text_like(first.text()), &AtomicUsize::new(0));
    let (full, to_search) = mpsc::sync_channel::<(Block, Option<Vec<usize>>)>(2 * BACKLOG);
    let (searched, empty) = mpsc::channel();
    thread::scope(|scope| {
        let searcher = thread::Builder::new().spawn_scoped(scope, move || {
            let mut log = Log { session: Session::new(name), number: 1, offset: 0 };
            for (block, cues) in to_search {
                log.feed(block.text(), &cues.unwrap_or_else(|| sieve.find_all(block.text())));
                backlog.fetch_sub(1, Ordering::Relaxed);
                if let Block::Read(memory) = block {
                    let _ = searched.send(memory);
                }
            }
            log.session.finish()
        })?;
        let pass_on = |block: Block| {
            let cues = (backlog.fetch_add(1, Ordering::Relaxed) >= BACKLOG).then(|| sieve.find_all(block.text()));
            full.send((block, cues)).is_ok()
        };
        let mut block = Some(first);
        while block.is_some_and(pass_on) {
            block = next(empty.try_recv().unwrap_or_default())?;
        }
        drop(full);
        Ok(searcher.join().unwrap_or_else(|reason| panic::resume_unwind(reason)))
    })
}

fn read_paste(text: &str, name: &str) -> Vec<Crash> {
    let mut session = Session::new(name);
    let mut false_ends = margin::false_line_ends(text).into_iter().peekable();
    let (mut line, mut first_number, mut end) = (String::new(), 1, 0);
    for (part, number) in text.split_inclusive('\n').zip(1..) {
        end += part.len();
        line.push_str(part.trim_end_matches(['\r', '\n']));
        if false_ends.next_if_eq(&(end - 1)).is_none() {
            session.feed(&line, first_number);
            line.clear();
            first_number = number + 1;
        }
    }
    session.finish()
}

struct Log {
    session: Session,
    /// The number of the next line.
    number: u64,
    /// The bytes of text before the next block.
    offset: usize,
}

impl Log {
    fn feed(&mut self, text: &[u8], cues: &[usize]) {
        let cues_from = |start: usize| &cues[cues.partition_point(|&cue| cue < start)..];
        let mut start = 0;
        while start < text.len() {
            let is_awake = self.offset.saturating_add(start) < PASTE_BYTES || self.session.is_awake();
            if !is_awake {
                let next = cues_from(start).first().map_or(text.len(), |&cue| {
                    memrchr(b'\n', &text[start..cue]).map_or(start, |newline| start + newline + 1)
                });
                if next > start {
                    self.session.skip();
                    self.number += bytecount::count(&text[start..next], b'\n') as u64;
                    start = next;
                }
            }
            let Some(end) = memchr(b'\n', &text[start..]).map(|newline| start + newline) else {
                // The cues near the end are read with the next block, which has what follows them.
                self.feed_excerpts(text, start, text.len().saturating_sub(OVERLAP - LEAD), cues_from(start));
                break;
            };
            if end - start > LONG_LINE && !self.session.is_awake() {
                self.feed_excerpts(&text[..end], start, end, cues_from(start));
            } else {
                self.feed_line(&text[start..end]);
            }
            self.number += 1;
            start = end + 1;
        }
        self.offset = self.offset.saturating_add(text.len());
    }

    fn feed_line(&mut self, line: &[u8]) {
        self.session.feed(&String::from_utf8_lossy(line), self.number);
    }

    /// Reads the parts of a line around those of `cues` that start before `limit`.
    fn feed_excerpts(&mut self, text: &[u8], line_start: usize, limit: usize, cues: &[usize]) {
        let mut read_up_to = line_start;
        for &cue in cues.iter().take_while(|&&cue| cue < limit) {
            // A cue near the end of one part begins the next, so that what follows it is not cut off.
            if cue + OVERLAP / 2 >= read_up_to {
                let start = cue.saturating_sub(LEAD).max(line_start);
                read_up_to = text.len().min(cue + OVERLAP - LEAD);
                self.feed_line(&text[start..read_up_to]);
            }
        }
    }
}

//! Streams an input, and passes on only the lines around a crash.

mod margin;
mod sieve;

use std::io::{self, ErrorKind, Read};

use memchr::{memchr, memchr_iter, memrchr};

use crate::session::Session;
use sieve::SIEVE;

/// Bytes read at a time. They stay in the cache while they are decoded and searched.
const CHUNK: usize = 128 << 10;
/// An input's first bytes are read line by line, since a paste may begin anywhere in a report.
const PASTE_BYTES: usize = 256 << 10;
/// Of a longer line, only the parts around cues are read.
const MAX_LINE: usize = 2 << 20;
/// The size of such a part before its cue, and after it.
const EXCERPT: (usize, usize) = (256, 8 << 10);

/// Gives `session` the lines of `input` that may hold facts.
pub(crate) fn feed(mut input: impl Read, session: &mut Session) -> io::Result<()> {
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let mut bytes = vec![0; CHUNK];
    let mut text = String::new();
    let mut lines = Lines { session, number: 1, offset: 0 };
    loop {
        let count = match input.read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        };
        let searched = if lines.offset == 0 { 0 } else { text.len() };
        text.reserve(decoder.max_utf8_buffer_length(count).unwrap_or(CHUNK));
        let _ = decoder.decode_to_string(&bytes[..count], &mut text, count == 0);
        // A paste is judged as a whole.
        if count != 0 && lines.offset + text.len() < PASTE_BYTES {
            continue;
        }
        let used = match memrchr(b'\n', &text.as_bytes()[searched..]) {
            _ if count == 0 && lines.offset == 0 => lines.feed_paste(&text),
            _ if count == 0 => lines.feed_whole(&text),
            Some(newline) => lines.feed_whole(&text[..=searched + newline]),
            None if text.len() > MAX_LINE => lines.feed_excerpts(&text),
            None => 0,
        };
        if count == 0 {
            return Ok(());
        }
        text.drain(..used);
    }
}

struct Lines<'a> {
    session: &'a mut Session,
    /// The number of the next line.
    number: u64,
    /// The bytes of text before it.
    offset: usize,
}

impl Lines<'_> {
    /// Reads all of a short input.
    fn feed_paste(&mut self, text: &str) -> usize {
        let mut false_ends = margin::false_line_ends(text).into_iter().peekable();
        let (mut line, mut first_number, mut end) = (String::new(), 1, 0);
        for (part, number) in text.split_inclusive('\n').zip(1..) {
            end += part.len();
            line.push_str(part.trim_end_matches(['\r', '\n']));
            if false_ends.next_if_eq(&(end - 1)).is_none() {
                self.session.feed(&line, first_number);
                line.clear();
                first_number = number + 1;
            }
        }
        text.len()
    }

    /// Reads whole lines. Returns the bytes used.
    fn feed_whole(&mut self, text: &str) -> usize {
        let bytes = text.as_bytes();
        let mut cues = None;
        let mut start = 0;
        while start < text.len() {
            if self.offset + start >= PASTE_BYTES && !self.session.is_awake() {
                let cues = cues.get_or_insert_with(|| SIEVE.find_all(text).into_iter());
                let next = match cues.find(|&cue| cue >= start) {
                    Some(cue) => memrchr(b'\n', &bytes[start..cue]).map_or(start, |newline| start + newline + 1),
                    None => text.len(),
                };
                if next > start {
                    self.session.skip();
                    self.number += memchr_iter(b'\n', &bytes[start..next]).count() as u64;
                    start = next;
                }
            }
            if start < text.len() {
                let end = memchr(b'\n', &bytes[start..]).map_or(text.len(), |newline| start + newline);
                self.session.feed(&text[start..end], self.number);
                self.number += 1;
                start = end + 1;
            }
        }
        self.offset = self.offset.saturating_add(text.len());
        text.len()
    }

    /// Reads the start of an endless line. Returns the bytes used.
    fn feed_excerpts(&mut self, text: &str) -> usize {
        let boundary = |place: usize| (0..=place.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
        let limit = text.len() - EXCERPT.1;
        let mut used = 0;
        for cue in SIEVE.find_all(text).into_iter().take_while(|&cue| cue < limit) {
            if cue >= used {
                let start = boundary(cue.saturating_sub(EXCERPT.0)).max(used);
                used = boundary(cue + EXCERPT.1);
                self.session.feed(&text[start..used], self.number);
            }
        }
        used = used.max(boundary(limit - EXCERPT.0));
        self.offset = self.offset.saturating_add(used);
        used
    }
}

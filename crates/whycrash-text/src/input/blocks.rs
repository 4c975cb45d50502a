//! Cuts an input into blocks that end with a line. They are UTF-8, but unchecked, since most of a log is never read.

use std::io::{self, ErrorKind, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use memchr::memrchr;

/// Bytes read at a time. They stay in the cache while they are searched.
pub(super) const BLOCK: usize = 256 << 10;
/// A longer line is cut into blocks.
pub(super) const MAX_LINE: usize = 2 << 20;
/// The bytes that two blocks of one line have in common.
pub(super) const OVERLAP: usize = 2 << 10;

pub(super) struct Blocks<Input> {
    input: DecodeReaderBytes<Input, Vec<u8>>,
    /// The start of the next block.
    rest: Vec<u8>,
    pub has_ended: bool,
}

impl<Input: Read> Blocks<Input> {
    pub fn new(input: Input) -> Self {
        let input = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self { input, rest: Vec::new(), has_ended: false }
    }

    /// The next block, in the memory of `text`. It ends with a line feed, unless its line goes on.
    pub fn next(&mut self, mut text: Vec<u8>) -> io::Result<Option<Vec<u8>>> {
        if self.has_ended {
            return Ok(None);
        }
        let mut start = self.rest.len();
        text.resize(start + BLOCK, 0);
        text[..start].copy_from_slice(&self.rest);
        loop {
            let count = self.fill(&mut text[start..])?;
            if count < BLOCK {
                self.has_ended = true;
                text.truncate(start + count);
                text.push(b'\n');
                return Ok(Some(text));
            }
            if let Some(newline) = memrchr(b'\n', &text[start..]) {
                text[start + newline + 1..].clone_into(&mut self.rest);
                text.truncate(start + newline + 1);
                return Ok(Some(text));
            }
            if text.len() > MAX_LINE {
                text[text.len() - OVERLAP..].clone_into(&mut self.rest);
                return Ok(Some(text));
            }
            start = text.len();
            text.resize(start + BLOCK, 0);
        }
    }

    /// Returns how much of `room` was filled, which is all of it unless the input ends.
    fn fill(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < room.len() {
            match self.input.read(&mut room[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }
}

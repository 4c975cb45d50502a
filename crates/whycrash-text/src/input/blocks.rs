//! Cuts an input into blocks of text that end with a line.

use std::io::{self, ErrorKind, Read};

use encoding_rs::Decoder;
use memchr::memrchr;

/// Bytes read at a time. They stay in the cache while they are decoded.
const CHUNK: usize = 128 << 10;
/// The least text in a block, unless the input ends.
pub(super) const BLOCK: usize = 256 << 10;
/// A longer line is cut into blocks.
const MAX_LINE: usize = 2 << 20;
/// The bytes that two blocks of one line have in common.
pub(super) const OVERLAP: usize = 2 << 10;

pub(super) struct Blocks<Input> {
    input: Input,
    decoder: Decoder,
    bytes: Vec<u8>,
    /// The start of the next block.
    rest: String,
    pub has_ended: bool,
}

/// The nearest start of a character at or before `place`.
pub(super) fn boundary(text: &str, place: usize) -> usize {
    (0..=place.min(text.len())).rfind(|&start| text.is_char_boundary(start)).unwrap_or(0)
}

impl<Input: Read> Blocks<Input> {
    pub fn new(input: Input) -> Self {
        let decoder = encoding_rs::UTF_8.new_decoder();
        Self { input, decoder, bytes: vec![0; CHUNK], rest: String::new(), has_ended: false }
    }

    /// The next block, in the memory of `text`. It ends with a line feed, unless its line goes on.
    pub fn next(&mut self, mut text: String) -> io::Result<String> {
        text.clone_from(&self.rest);
        let mut searched = 0;
        loop {
            let count = match self.input.read(&mut self.bytes) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            };
            self.has_ended = count == 0;
            text.reserve_exact(self.decoder.max_utf8_buffer_length(count).unwrap_or(CHUNK));
            let _ = self.decoder.decode_to_string(&self.bytes[..count], &mut text, self.has_ended);
            if self.has_ended {
                text.push('\n');
                return Ok(text);
            }
            if text.len() < BLOCK {
                continue;
            }
            if let Some(newline) = memrchr(b'\n', &text.as_bytes()[searched..]) {
                text[searched + newline + 1..].clone_into(&mut self.rest);
                text.truncate(searched + newline + 1);
                return Ok(text);
            }
            if text.len() > MAX_LINE {
                text[boundary(&text, text.len() - OVERLAP)..].clone_into(&mut self.rest);
                return Ok(text);
            }
            searched = text.len();
        }
    }
}

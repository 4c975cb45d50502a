//! Cuts a large file into blocks that end with a line, without copying them.

use std::fs::File;
use std::io::{Seek, SeekFrom};

use memchr::memchr;
use whycrash_binary::Bytes;

use super::blocks::{BLOCK, MAX_LINE};

/// The bytes that are mapped at a time. A smaller file, and the end of a larger one, are not worth mapping.
const WINDOW: usize = 16 << 20;

/// It ends at whatever it cannot give as it stands. The file's position is then where reading must go on.
pub(super) struct Mapped<'a> {
    file: &'a File,
    /// What is mapped of the bytes from `offset` on.
    window: Bytes,
    /// Where the next block starts.
    offset: u64,
}

impl<'a> Mapped<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, window: Bytes::new([]), offset: 0 }
    }
}

impl Iterator for Mapped<'_> {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        if self.window.len() < MAX_LINE {
            self.window = Bytes::map_part(self.file, self.offset, WINDOW).ok()?;
        }
        if self.offset == 0 && encoding_rs::Encoding::for_bom(&self.window).is_some() {
            return None;
        }
        let length = (BLOCK + memchr(b'\n', &self.window[BLOCK..MAX_LINE])? + 1) as u64;
        let block = self.window.part(0, length);
        self.file.seek(SeekFrom::Start(self.offset + length)).ok()?;
        (self.window, self.offset) = (self.window.part(length, u64::MAX), self.offset + length);
        Some(block)
    }
}

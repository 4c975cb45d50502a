//! Edits a little-endian 64-bit core, without the reader's help.

use std::path::{Path, PathBuf};

use whycrash_binary::compression::Compression;

pub const PT_LOAD: u64 = 1;
pub const PT_NOTE: u64 = 4;
const ENTRY_SIZE: usize = 56;

#[derive(Clone)]
pub struct RawCore(pub Vec<u8>);

/// A program header, and where it is in the file.
pub struct Segment {
    pub entry: usize,
    pub kind: u64,
    pub offset: usize,
    pub address: u64,
    pub file_size: usize,
}

impl RawCore {
    pub fn decompress(path: &Path) -> Self {
        Self(Compression::Zstd.decompress(&std::fs::read(path).unwrap(), u64::MAX).unwrap())
    }

    pub fn get(&self, offset: usize, size: usize) -> u64 {
        self.0[offset..offset + size].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    pub fn set(&mut self, offset: usize, size: usize, value: u64) {
        self.0[offset..offset + size].copy_from_slice(&value.to_le_bytes()[..size]);
    }

    pub fn segments(&self) -> Vec<Segment> {
        let entries = (0..self.get(56, 2) as usize).map(|index| self.get(32, 8) as usize + index * ENTRY_SIZE);
        let segment = |entry| Segment {
            entry,
            kind: self.get(entry, 4),
            offset: self.get(entry + 8, 8) as usize,
            address: self.get(entry + 16, 8),
            file_size: self.get(entry + 32, 8) as usize,
        };
        entries.map(segment).collect()
    }

    /// Where each note's header is, and where its content is.
    pub fn notes(&self) -> Vec<(usize, usize)> {
        let segment = self.segments().into_iter().find(|segment| segment.kind == PT_NOTE).unwrap();
        let content = |header: usize| header + 12 + (self.get(header, 4) as usize).next_multiple_of(4);
        let next = |&header: &usize| {
            let next = content(header) + (self.get(header + 4, 4) as usize).next_multiple_of(4);
            (next < segment.offset + segment.file_size).then_some(next)
        };
        std::iter::successors(Some(segment.offset), next).map(|header| (header, content(header))).collect()
    }

    /// The address of the byte at `offset`.
    pub fn address_of(&self, offset: usize) -> Option<u64> {
        let holds =
            |segment: &Segment| segment.kind == PT_LOAD && offset.wrapping_sub(segment.offset) < segment.file_size;
        self.segments().into_iter().find(holds).map(|segment| segment.address + (offset - segment.offset) as u64)
    }

    /// The offset of each copy of `bytes`.
    pub fn find(&self, bytes: &[u8]) -> Vec<usize> {
        self.0.windows(bytes.len()).enumerate().filter(|(_, window)| *window == bytes).map(|(at, _)| at).collect()
    }

    pub fn write(&self, folder: &Path) -> PathBuf {
        std::fs::write(folder.join("core"), &self.0).unwrap();
        folder.join("core")
    }
}

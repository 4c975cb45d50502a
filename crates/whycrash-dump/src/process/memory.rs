//! The memory that a dump holds.

use std::path::PathBuf;
use std::sync::Arc;

use whycrash_model::AddressRange;

use crate::Source;

/// A run of the process's memory that the dump's file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Its addresses.
    pub range: AddressRange,
    /// Where its first byte is in the file.
    pub file_offset: u64,
}

/// The memory that a dump holds, without any help from the files of its modules.
pub struct DumpedMemory {
    source: Arc<Source>,
    /// Sorted, disjoint and not empty.
    segments: Vec<Segment>,
}

impl DumpedMemory {
    /// Takes segments in any order. They may overlap, and may reach past the end of the file.
    pub fn new(source: Arc<Source>, mut claimed: Vec<Segment>) -> Self {
        claimed.sort_by_key(|segment| segment.range.start);
        let mut segments: Vec<Segment> = Vec::with_capacity(claimed.len());
        for Segment { range, file_offset } in claimed {
            let held = range.size().min(source.size().saturating_sub(file_offset));
            let start = segments.last().map_or(range.start, |last| last.range.end.max(range.start));
            let end = range.start + held;
            if start < end {
                let file_offset = file_offset + (start - range.start);
                segments.push(Segment { range: AddressRange { start, end }, file_offset });
            }
        }
        Self { source, segments }
    }

    /// The dump's file.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The folder of that file, where other files of the crashed machine may have been copied.
    pub(crate) fn folder(&self) -> Option<PathBuf> {
        Some(self.source.path.as_deref()?.parent()?.to_owned())
    }

    /// What is held, in the order of addresses.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The segment that holds `address`.
    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments_from(address).first().filter(|segment| segment.range.contains(address))
    }

    /// The segments that end after `address`.
    pub fn segments_from(&self, address: u64) -> &[Segment] {
        &self.segments[self.segments.partition_point(|segment| segment.range.end <= address)..]
    }

    /// Whether every byte of `range` is held.
    pub fn holds(&self, range: AddressRange) -> bool {
        let mut reached = range.start;
        for segment in self.segments_from(range.start) {
            if reached >= range.end || segment.range.start > reached {
                break;
            }
            reached = segment.range.end;
        }
        reached >= range.end
    }

    /// Fills `buffer` up to the first byte that is not held, and returns the number of bytes read.
    pub fn read_some(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut filled = 0;
        for segment in self.segments_from(address) {
            let position = address + filled as u64;
            if filled == buffer.len() || !segment.range.contains(position) {
                break;
            }
            let wanted = (segment.range.end - position).min((buffer.len() - filled) as u64) as usize;
            let offset = segment.file_offset + (position - segment.range.start);
            filled += self.source.read_at(offset, &mut buffer[filled..filled + wanted]);
        }
        filled
    }

    /// Up to `size` bytes at `address`, ending at the first that is not held.
    pub fn bytes(&self, address: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        let filled = self.read_some(address, &mut bytes);
        bytes.truncate(filled);
        bytes
    }
}

//! The parts of a core that an explanation seldom reads: the insides of large segments, away from every register.

use std::ops::Range;
use std::sync::Arc;

use whycrash_model::{Crash, file_name};

use super::{ElfCore, mappings, status};
use crate::{Source, runtimes};

/// What a program allocates at its start, such as its list of libraries, lies within this of a segment's ends.
const ENDS: u64 = 16 << 20;
/// This much on either side of a register's value is not bulk.
const SURROUNDINGS: u64 = 1 << 20;

impl ElfCore {
    /// The offsets of the bulk of the core that starts with `head`, in order and apart.
    pub(crate) fn bulk(head: &[u8]) -> Vec<Range<u64>> {
        let Ok(core) = Self::parse(Arc::new(Source::in_memory("", head.to_vec()))) else { return Vec::new() };
        let (threads, mappings) = (status::read(&core, &mut Crash::default()), mappings::read(&core));
        let mut files = mappings.iter().filter_map(|mapping| mapping.path.as_deref().map(file_name));
        // gdb writes the registers last, and a runtime's structures are all over its heap.
        if threads.is_empty() || files.any(runtimes::may_be_runtime) {
            return Vec::new();
        }
        let mut values: Vec<u64> =
            threads.iter().flat_map(|thread| thread.registers.general.values()).copied().collect();
        values.sort_unstable();
        let mut bulk = Vec::new();
        for segment in core.loads.iter().map(|load| load.dumped).filter(|segment| segment.range.size() > 2 * ENDS) {
            let offset_of = |address: u64| segment.file_offset.saturating_add(address - segment.range.start);
            let inside = &values[values.partition_point(|&value| value < segment.range.start + ENDS)..];
            let inside = inside.iter().take_while(|&&value| value < segment.range.end - ENDS);
            let mut start = segment.range.start + ENDS;
            for &value in inside.chain([&(segment.range.end - ENDS)]) {
                bulk.push(offset_of(start)..offset_of(value - SURROUNDINGS));
                start = value + SURROUNDINGS;
            }
        }
        bulk.retain(|range| !range.is_empty());
        bulk.sort_by_key(|range| range.start);
        bulk.dedup_by(|later, earlier| later.start < earlier.end);
        bulk
    }
}

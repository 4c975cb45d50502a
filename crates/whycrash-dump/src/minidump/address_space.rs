//! What memory the dump holds, and what was mapped where.

use minidump::format::{MemoryProtection, MemoryState, MemoryType};
use minidump::{MinidumpMemoryInfo, MinidumpMemoryInfoList, MinidumpThreadList};
use whycrash_model::{AddressRange, Crash, Mapping, MappingKind, Permissions};

use super::{StreamType, Streams};
use crate::Segment;

const DESCRIPTOR_SIZE: usize = 16;

/// The lists are read here, since the `minidump` crate drops all memory of a full dump that is cut short.
pub(super) fn segments(streams: &Streams) -> Vec<Segment> {
    let words = streams.words;
    let segment = |start, size, file_offset| Segment { range: AddressRange::sized(start, size), file_offset };
    let mut segments = Vec::new();

    // Some writers pad the 4-byte count, so the descriptors are found from the end.
    let list = streams.raw(StreamType::MemoryListStream).unwrap_or_default();
    segments.extend(list.rchunks_exact(DESCRIPTOR_SIZE).filter_map(|entry| {
        Some(segment(words.unsigned(entry, 0, 8)?, words.unsigned(entry, 8, 4)?, words.unsigned(entry, 12, 4)?))
    }));

    let full = streams.raw(StreamType::Memory64ListStream).unwrap_or_default();
    let mut position = words.unsigned(full, 8, 8).unwrap_or(0);
    segments.extend(full.chunks_exact(DESCRIPTOR_SIZE).skip(1).filter_map(|entry| {
        let found = segment(words.unsigned(entry, 0, 8)?, words.unsigned(entry, 8, 8)?, position);
        position = position.saturating_add(found.range.size());
        Some(found)
    }));

    let threads = streams.file.get_stream::<MinidumpThreadList>().map(|list| list.threads).unwrap_or_default();
    segments.extend(
        threads
            .iter()
            .map(|thread| thread.raw.stack)
            .map(|stack| segment(stack.start_of_memory_range, stack.memory.data_size.into(), stack.memory.rva.into())),
    );

    segments.retain(|segment| segment.file_offset != 0);
    // Windows extends the sign of a 32-bit address.
    if words.pointer_size == 4 {
        for Segment { range, .. } in &mut segments {
            *range = AddressRange::sized(streams.address(range.start), range.size());
        }
    }
    segments
}

impl Streams<'_> {
    /// An address as the process saw it. Every field has 64 bits, and Windows extends the sign of a shorter address.
    pub(super) fn address(&self, stored: u64) -> u64 {
        if self.words.pointer_size == 4 { stored & u64::from(u32::MAX) } else { stored }
    }
}

pub(super) fn add_mappings(streams: &Streams, facts: &mut Crash) {
    let listed: Vec<Option<Mapping>> = match streams.raw(StreamType::LinuxMaps) {
        Some(maps) => String::from_utf8_lossy(maps).trim_end_matches('\0').lines().map(linux_mapping).collect(),
        None => {
            let list = streams.file.get_stream::<MinidumpMemoryInfoList>().unwrap_or_default();
            let used = list.iter().filter(|region| !region.state.contains(MemoryState::MEM_FREE));
            used.map(|region| Some(windows_mapping(region, streams))).collect()
        }
    };
    let count = listed.len();
    let mut mappings: Vec<Mapping> = listed.into_iter().flatten().filter(|mapping| mapping.range.size() > 0).collect();
    mappings.sort_by_key(|mapping| mapping.range.start);
    mappings.dedup_by(|next, last| next.range.start < last.range.end);
    facts.all_mappings_known = count > 0 && mappings.len() == count;
    facts.mappings = mappings;
}

fn linux_mapping(line: &str) -> Option<Mapping> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let (letters, file_offset) = (fields.next()?, hex(fields.next()?)?);
    let name = fields.nth(2).unwrap_or_default().trim();
    let kind = match name {
        "[heap]" => MappingKind::Heap,
        _ if name.starts_with("[stack") => MappingKind::Stack,
        _ if name.starts_with('/') => MappingKind::File,
        _ => MappingKind::Other,
    };
    let [read, write, execute] = ['r', 'w', 'x'].map(|letter| letters.contains(letter));
    Some(Mapping {
        range: AddressRange { start: hex(start)?, end: hex(end)? },
        permissions: Some(Permissions { read, write, execute }),
        kind,
        path: (kind == MappingKind::File).then(|| name.to_owned()),
        file_offset: (kind == MappingKind::File).then_some(file_offset),
    })
}

fn windows_mapping(region: &MinidumpMemoryInfo, streams: &Streams) -> Mapping {
    let is_guard = region.protection.contains(MemoryProtection::PAGE_GUARD);
    let is_usable = region.state.contains(MemoryState::MEM_COMMIT) && !is_guard;
    let (write, execute) = (region.is_writable(), region.is_executable());
    let permissions = Permissions { read: region.is_readable() || write || execute, write, execute };
    Mapping {
        range: AddressRange::sized(streams.address(region.raw.base_address), region.raw.region_size),
        permissions: Some(if is_usable { permissions } else { Permissions::default() }),
        kind: if region.ty.contains(MemoryType::MEM_IMAGE) { MappingKind::File } else { MappingKind::Other },
        ..Mapping::default()
    }
}

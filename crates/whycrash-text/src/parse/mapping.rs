//! Memory maps: `/proc/pid/maps` as runtimes copy it, and gdb's `info proc mappings`.

use whycrash_model::{AddressRange, Mapping, MappingKind, Permissions};

use super::scan::Scan;
use crate::draft::Draft;

/// The most mappings of one process that are kept. It is Linux's default limit.
const MAX_MAPPINGS: usize = 65_530;

/// Reads `rwx`, with dashes for what is not permitted.
pub(crate) fn permissions(text: &str) -> Option<Permissions> {
    let [read @ (b'r' | b'-'), write @ (b'w' | b'-'), execute @ (b'x' | b'-'), ..] = *text.as_bytes() else {
        return None;
    };
    Some(Permissions { read: read == b'r', write: write == b'w', execute: execute == b'x' })
}

/// Reads `start-end`.
pub(crate) fn range(text: &str) -> Option<AddressRange> {
    let (start, end) = text.split_once('-')?;
    Some(AddressRange { start: start.hex()?, end: end.hex()? }).filter(|range| range.start < range.end)
}

pub(crate) fn read(draft: &mut Draft, line: &str) -> Option<()> {
    let mapping = proc_maps(line).or_else(|| gdb_mapping(line)).filter(|_| draft.is_announced())?;
    if let Some(path) = mapping.path.as_deref().filter(|path| !path.starts_with("/dev/")) {
        let is_code = mapping.permissions.is_none_or(|permissions| permissions.execute);
        draft.note_mapped_file(path, mapping.range, mapping.file_offset == Some(0), is_code);
    }
    if draft.crash.mappings.len() < MAX_MAPPINGS {
        draft.crash.mappings.push(mapping);
    }
    Some(())
}

fn mapping(range: AddressRange, permissions: Option<Permissions>, offset: &str, name: &str) -> Option<Mapping> {
    let name = name.trim().trim_end_matches(" (deleted)");
    let kind = match name {
        _ if name.starts_with('/') => MappingKind::File,
        _ if name.starts_with("[stack") => MappingKind::Stack,
        "[heap]" => MappingKind::Heap,
        _ => MappingKind::Other,
    };
    let path = (kind == MappingKind::File).then(|| name.to_owned());
    Some(Mapping { range, permissions, kind, file_offset: Some(offset.hex()?).filter(|_| path.is_some()), path })
}

fn proc_maps(line: &str) -> Option<Mapping> {
    let (addresses, rest) = line.split_word();
    let (flags, rest) = rest.split_word();
    let permissions = permissions(flags).filter(|_| flags.len() == 4)?;
    let (offset, rest) = rest.split_word();
    let name = rest.split_word().1.split_word().1;
    mapping(range(addresses)?, Some(permissions), offset, name)
}

fn gdb_mapping(line: &str) -> Option<Mapping> {
    let (start, rest) = line.strip_prefix("0x")?.split_word();
    let (end, rest) = rest.split_word();
    let (size, rest) = rest.split_word();
    let range = AddressRange { start: start.hex()?, end: end.hex()? };
    if size.hex()? != range.size() || range.size() == 0 {
        return None;
    }
    let (offset, rest) = rest.split_word();
    let permissions = permissions(rest.split_word().0);
    mapping(range, permissions, offset, if permissions.is_some() { rest.split_word().1 } else { rest })
}

//! The map of the address space, from the segments and the list of mapped files.

use whycrash_model::{AddressRange, Mapping, MappingKind};

use super::{ElfCore, auxiliary, note_type};
use crate::Process;

/// How far after the program Linux may start the heap.
const FARTHEST_HEAP: u64 = (1 << 30) + (32 << 20);

/// Every mapping, sorted and disjoint.
pub(super) fn read(core: &ElfCore) -> Vec<Mapping> {
    let mut files = mapped_files(core);
    files.sort_by_key(|file| file.range.start);
    let mut mappings: Vec<Mapping> = Vec::with_capacity(core.loads.len());
    let mut described = vec![false; files.len()];
    for load in &core.loads {
        let index = files.partition_point(|file| file.range.end <= load.range.start);
        let permissions = Some(load.permissions);
        match files.get(index).filter(|file| file.range.contains(load.range.start)) {
            // createdump may hold only pieces of a mapping.
            Some(_) if described[index] => {}
            Some(_) => {
                described[index] = true;
                files[index].permissions = permissions;
            }
            None => mappings.push(Mapping { range: load.range, permissions, ..Mapping::default() }),
        }
    }
    mappings.append(&mut files);
    mappings.sort_by_key(|mapping| mapping.range.start);
    let mut covered = 0;
    mappings.retain_mut(|mapping| {
        let skipped = covered - mapping.range.start.min(covered);
        mapping.range.start += skipped;
        mapping.file_offset = mapping.file_offset.map(|offset| offset.wrapping_add(skipped));
        covered = covered.max(mapping.range.end);
        mapping.range.size() > 0
    });
    mappings
}

/// `NT_FILE` has a count and a page size, then each mapping's start, end and offset in pages, and then the paths.
fn mapped_files(core: &ElfCore) -> Vec<Mapping> {
    let (bytes, words) = (core.first_note(note_type::FILE), core.words);
    let size = words.pointer_size;
    let parts = words
        .word(&bytes, 0)
        .and_then(|count| bytes.get(2 * size..)?.split_at_checked(usize::try_from(count).ok()?.checked_mul(3 * size)?));
    let (Some((entries, paths)), Some(page_size)) = (parts, words.word(&bytes, size)) else { return Vec::new() };
    let mapping = |(entry, path): (&[u8], &[u8])| {
        let path = String::from_utf8_lossy(path.strip_suffix(b" (deleted)").unwrap_or(path)).into_owned();
        Some(Mapping {
            range: AddressRange { start: words.word(entry, 0)?, end: words.word(entry, size)? },
            permissions: None,
            kind: MappingKind::File,
            path: Some(path),
            file_offset: words.word(entry, 2 * size)?.checked_mul(page_size),
        })
    };
    entries.chunks_exact(3 * size).zip(paths.split(|&byte| byte == 0)).filter_map(mapping).collect()
}

/// Marks the main stack and the heap. Other stacks are known only once their threads are unwound.
pub(super) fn classify(core: &ElfCore, process: &mut Process) {
    let program = core.auxiliary(auxiliary::PHDR).and_then(|address| process.module_at(address));
    let program_end = program.map(|program| program.range.end);
    let first_library =
        process.modules().iter().map(|module| module.range.start).find(|&start| Some(start) > program_end);
    let is_anonymous = |mapping: &Mapping| mapping.kind == MappingKind::Other && mapping.is_writable();
    let mappings = &mut process.facts.mappings;
    if let Some(on_stack) = core.auxiliary(auxiliary::EXECFN)
        && let Some(stack) = mappings.iter_mut().find(|mapping| mapping.range.contains(on_stack))
    {
        stack.kind = MappingKind::Stack;
    }
    if let Some(end) = program_end
        && let Some(next) = mappings.iter_mut().find(|mapping| mapping.range.start >= end)
        && is_anonymous(next)
        && next.range.start - end < FARTHEST_HEAP
        && first_library.is_none_or(|start| start.saturating_sub(next.range.end) > FARTHEST_HEAP)
    {
        next.kind = MappingKind::Heap;
    }
}

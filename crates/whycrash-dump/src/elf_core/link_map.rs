//! The dynamic loader's list of libraries, for cores that do not list their mapped files.

use rustc_hash::FxHashSet;

use super::{ElfCore, auxiliary};
use crate::Process;

/// The most libraries that are listed.
const MOST_ENTRIES: usize = 1 << 16;
/// The loader's data ends within this distance of its start, even with segments aligned to 2 MiB.
const LOADER_SIZE: u64 = 0x24_0000;
const MOST_LOADER_SEGMENTS: usize = 16;

/// The public fields of `struct link_map`.
pub(crate) struct Entry {
    pub address: u64,
    pub load_bias: u64,
    pub name: u64,
    pub dynamic_section: u64,
}

/// The program and then its libraries. Empty for a static program.
pub(crate) fn entries(core: &ElfCore, process: &Process) -> Vec<Entry> {
    let mut seen = FxHashSet::default();
    let mut next =
        r_debug(core, process).and_then(|list| process.pointer(list.checked_add(core.words.pointer_size as u64)?));
    std::iter::from_fn(|| {
        let address = next.filter(|&address| address != 0 && seen.insert(address))?;
        let bytes = process.bytes(address, 4 * core.words.pointer_size);
        let mut fields = core.words.each(&bytes);
        let entry = Entry { address, load_bias: fields.next()?, name: fields.next()?, dynamic_section: fields.next()? };
        next = fields.next();
        Some(entry)
    })
    .take(MOST_ENTRIES)
    .collect()
}

/// Finds `r_debug` in the loader's data by its content: a version, the list, a function of the loader, a state and
/// the loader's base. The usual way, through `DT_DEBUG`, needs program headers, which qemu may leave out.
pub(crate) fn r_debug(core: &ElfCore, process: &Process) -> Option<u64> {
    let base = core.auxiliary(auxiliary::BASE)?;
    let (words, size) = (core.words, core.words.pointer_size);
    let in_loader = |address: u64| address.wrapping_sub(base) < LOADER_SIZE;
    let mut data = core
        .loads
        .iter()
        .filter(|load| load.permissions.write && in_loader(load.range.start))
        .take(MOST_LOADER_SEGMENTS);
    data.find_map(|load| {
        let bytes = process.dumped().bytes(load.range.start, load.range.size().min(LOADER_SIZE) as usize);
        let is_r_debug = |&at: &usize| {
            words.word(&bytes, at + 4 * size) == Some(base)
                && matches!(words.u32(&bytes, at), Some(1 | 2))
                && words.word(&bytes, at + 2 * size).is_some_and(in_loader)
        };
        Some(load.range.start + (0..bytes.len()).step_by(size).find(is_r_debug)? as u64)
    })
}

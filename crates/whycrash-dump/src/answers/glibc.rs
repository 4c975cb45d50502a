//! glibc's own variables. They are found by their values, so neither the library's file nor its symbols are needed.

use whycrash_model::{Fact, Mapping, Observation, printable_bytes};

use crate::{LoadedModule, Process};

/// How much of the end of a module is searched. The C library is linked last, so its variables come last.
const MOST_SEARCHED: u64 = 1 << 20;

pub(super) fn module(process: &Process) -> Option<&LoadedModule> {
    process.modules().iter().find(|module| module.name().starts_with("libc.so") || module.name().starts_with("libc-2."))
}

/// The words in the writable end of `module`.
pub(super) fn variables<'a>(process: &'a Process, module: &LoadedModule) -> impl Iterator<Item = u64> + use<'a> {
    let module = module.range;
    let start = module.end.saturating_sub(MOST_SEARCHED).max(module.start) & !7;
    let segments =
        process.dumped().segments_from(start).iter().take_while(move |segment| segment.range.start < module.end);
    let is_variable = |start| process.mapping_at(start).is_some_and(Mapping::is_writable);
    segments.filter(move |segment| is_variable(segment.range.start)).flat_map(move |segment| {
        let from = segment.range.start.max(start);
        let bytes = process.dumped().bytes(from, segment.range.end.min(module.end).saturating_sub(from) as usize);
        process.words.each(&bytes).collect::<Vec<_>>()
    })
}

/// Since 2.34, `free` writes a random number into a block's second word, and keeps it in `tcache_key`.
pub(super) fn freed_mark(process: &Process, value: u64) -> Option<Fact<Observation>> {
    let bytes = value.to_le_bytes();
    let distinct = (0..bytes.len()).filter(|&index| !bytes[..index].contains(&bytes[index])).count();
    let looks_random = distinct >= 6 && value >> 48 != 0 && printable_bytes(&bytes) < bytes.len();
    (looks_random && variables(process, module(process)?).any(|word| word == value))
        .then(|| Fact::stated(Observation::FreedMark, "core: glibc's variables"))
}

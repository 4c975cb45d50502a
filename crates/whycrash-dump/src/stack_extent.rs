//! Which mapping is a thread's stack.

use whycrash_model::{AddressRange, Mapping, MappingKind};

use crate::{Process, ThreadState};

/// How far a stack pointer may have run past the end of its stack when no caller's frame shows where that is.
const FARTHEST_OVERRUN: u64 = 2 << 20;
/// A larger mapping without permissions is address space in reserve.
const LARGEST_GUARD: u64 = 2 << 20;

/// The stack in which these stack pointers lie, innermost first. After an overflow the first are outside it.
pub(crate) fn find(process: &Process, thread: &ThreadState, stack_pointers: &[u64]) -> Option<AddressRange> {
    if thread.stack.is_some() {
        return thread.stack;
    }
    // C libraries keep the thread pointer's block at the top of each stack that they allocate.
    let is_main = thread.id == process.facts.process.id.map(u64::from);
    let top = if is_main { process.start_data } else { thread.registers.get("fs_base") };
    let is_writable = |mapping: &&Mapping| mapping.is_writable();
    let holder = stack_pointers.iter().chain(&top).find_map(|&sp| process.mapping_at(sp).filter(is_writable));
    let sp = *stack_pointers.first()?;
    let above = || {
        let next = process.mappings_from(sp).iter().take(3).find(is_writable)?;
        (next.kind == MappingKind::Stack || next.range.start.saturating_sub(sp) <= FARTHEST_OVERRUN).then_some(next)
    };
    // A coroutine's stack is some unknown part of the heap or of a module's data.
    let is_own = |mapping: &&Mapping| {
        matches!(mapping.kind, MappingKind::Stack | MappingKind::Other)
            && process.module_at(mapping.range.start).is_none()
    };
    holder.or_else(above).filter(is_own).map(|mapping| mapping.range)
}

/// Marks the mapping of a stack, and the guard below it.
pub(crate) fn mark(mappings: &mut [Mapping], stack: AddressRange) {
    let index = mappings.partition_point(|mapping| mapping.range.end <= stack.start);
    if let Some(mapping) = mappings.get_mut(index).filter(|mapping| mapping.range == stack) {
        mapping.kind = MappingKind::Stack;
    }
    if let Some(below) = mappings[..index].last_mut()
        && below.range.end == stack.start
        && below.range.size() <= LARGEST_GUARD
        && below.kind == MappingKind::Other
        && below.permissions == Some(Default::default())
    {
        below.kind = MappingKind::StackGuard;
    }
}

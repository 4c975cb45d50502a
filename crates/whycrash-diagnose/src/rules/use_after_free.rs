use whycrash_model::{Cause, CheckerFinding, Fact, Mapping, MappingKind, Observation, Os};

use super::{Rule, checker};
use crate::case::Case;
use crate::case::values::{PAGE, poison_in};
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::UseAfterFree,
    meaning: "The program used memory after freeing it, or a variable after its scope had ended.",
    proven_by: &["A sanitizer or valgrind says so."],
    suggested_by: &[
        "The bad pointer is the pattern that an allocator writes into freed memory.",
        "The bad pointer is a link of glibc's lists of free blocks, or the key with which it marks them.",
        "The thread runs on a stack that has been unmapped.",
    ],
    check,
};

const SUMMARY: &str = "memory was used after it was freed";

fn check(case: &Case) -> Option<Finding> {
    let fix =
        format!("Keep the object alive until {} is done with it, or drop the pointer when it is freed.", case.place());
    if let Some(finding) = checker::reported(case, CheckerFinding::UseAfterFree, SUMMARY) {
        return Some(finding.step(fix));
    }
    case.memory_fault()?;
    if let Some(finding) = on_freed_stack(case) {
        return Some(finding);
    }
    let mark = case.observed(|observation| {
        let claim =
            "The bad pointer is the random key that glibc's `free` writes into the second word of a freed block.";
        (*observation == Observation::FreedMark).then(|| claim.to_owned())
    });
    let is_freed = |pointer: &Fact<u64>| poison_in(pointer.value).is_some_and(|poison| poison.freed);
    let (claim, pointer) = match &case.access {
        Some(access) => (access.claim(case), access.address.clone()),
        None if mark.is_some() => {
            let call = case.instruction.as_ref()?;
            (format!("`{}` faulted on its target.", call.value.text), call.with(0))
        }
        None => {
            let register = case.pointer_registers().find(|register| is_freed(&register.with(register.value.1)))?;
            (format!("{} holds {}.", register.value.0, case.show(register.value.1)), register.with(register.value.1))
        }
    };
    let sign = if is_freed(&pointer) { case.looks_of(&pointer) } else { Some(mark.or_else(|| free_list_link(case))?) };
    Some(
        Finding::likely(SUMMARY)
            .because(claim, &pointer)
            .with_notes(case.access.as_ref().and_then(|access| access.holder(case)))
            .with_notes(sign)
            .asking(case.access.iter().flat_map(|access| access.questions(case)))
            .step("Rebuild with `-fsanitize=address`, which shows where the block was freed.")
            .step(fix),
    )
}

fn on_freed_stack(case: &Case) -> Option<Finding> {
    let access = case.access.as_ref().filter(|_| case.has_lost_stack())?;
    Some(
        Finding::likely("the thread runs on a stack that has been unmapped")
            .because(access.claim(case), &access.address)
            .noting("That is at the stack pointer, where nothing is mapped, and no overflow leads there.", "memory map")
            .or(Cause::StackSmash, "a saved frame pointer or context was overwritten")
            .step("Find what frees the stack of a coroutine or thread that is still running, or resumes one that has ended."),
    )
}

/// Since 2.32, glibc's `free` overwrites a block's first word with its page number, XORed with the next free block.
fn free_list_link(case: &Case) -> Option<Fact<String>> {
    /// Smaller page numbers are ordinary integers too often, unless the heap is small and so matches few of them.
    const LOWEST_PAGE: u64 = 1 << 32;
    let access =
        case.access.as_ref().filter(|access| case.os() == Some(Os::Linux) && case.is_unmapped(access.address.value))?;
    let link = if case.fetch_failed() { case.crash.pc()? } else { access.pointer(case)?.1? };
    let is_telling =
        |heap: &Mapping| link >= LOWEST_PAGE || heap.is_writable() && heap.range.size() / 64 < link && link > PAGE;
    let heap = |address: u64| {
        case.crash.mapping_at(address).filter(|mapping| mapping.path.is_none() || mapping.kind == MappingKind::Heap)
    };
    let ends_list = link.checked_mul(PAGE).and_then(heap).is_some_and(is_telling);
    // The high bits of the link are those of the next block, and give each lower group if both share a page.
    let next = (0..4).fold(link, |next, _| link ^ next >> 12);
    let is_link = ends_list
        || link >= LOWEST_PAGE
            && next.is_multiple_of(16)
            && heap(next).is_some_and(|mapping| mapping.kind == MappingKind::Heap);
    is_link.then(|| {
        access
            .address
            .with("The value is a link that glibc's `free` writes into the start of a freed block.".to_owned())
    })
}

use whycrash_model::{Cause, CheckerFinding, Fact, MappingKind, Os};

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
        "The bad pointer is a link of glibc's lists of free blocks.",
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
    let is_freed = |pointer: &Fact<u64>| poison_in(pointer.value).is_some_and(|poison| poison.freed);
    let (claim, pointer) = match &case.access {
        Some(access) => (access.claim(case), access.address.clone()),
        None => {
            let register = case.pointer_registers().find(|register| is_freed(&register.with(register.value.1)))?;
            (format!("{} holds {}.", register.value.0, case.show(register.value.1)), register.with(register.value.1))
        }
    };
    let sign = if is_freed(&pointer) { case.looks_of(&pointer) } else { Some(free_list_link(case)?) };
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

/// Since 2.32, glibc's `free` overwrites a block's first word with its page number, XORed with the next free block.
fn free_list_link(case: &Case) -> Option<Fact<String>> {
    /// Smaller page numbers are ordinary integers too often.
    const LOWEST_PAGE: u64 = 1 << 32;
    let access =
        case.access.as_ref().filter(|access| case.os() == Some(Os::Linux) && case.is_unmapped(access.address.value))?;
    let link = access.pointer(case)?.1.filter(|link| *link >= LOWEST_PAGE)?;
    let heap = |address: u64| {
        case.crash.mapping_at(address).filter(|mapping| mapping.path.is_none() || mapping.kind == MappingKind::Heap)
    };
    let ends_list = link.checked_mul(PAGE).and_then(heap).is_some();
    // The high bits of the link are those of the next block, and give each lower group if both share a page.
    let next = (0..4).fold(link, |next, _| link ^ next >> 12);
    let is_link =
        ends_list || next.is_multiple_of(16) && heap(next).is_some_and(|mapping| mapping.kind == MappingKind::Heap);
    is_link.then(|| {
        access
            .address
            .with("The value is a link that glibc's `free` writes into the start of a freed block.".to_owned())
    })
}

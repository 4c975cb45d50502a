use whycrash_model::{Cause, CheckerFinding, Fact};

use super::{Rule, checker};
use crate::case::Case;
use crate::case::values::poison_in;
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::UseAfterFree,
    meaning: "The program used memory after freeing it, or a variable after its scope had ended.",
    proven_by: &["A sanitizer or valgrind says so."],
    suggested_by: &["The bad pointer is the pattern that an allocator writes into freed memory."],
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
    is_freed(&pointer).then(|| {
        Finding::likely(SUMMARY)
            .because(claim, &pointer)
            .with_notes(case.access.as_ref().and_then(|access| access.holder(case)))
            .with_notes(case.looks_of(&pointer))
            .asking(case.access.iter().flat_map(|access| access.questions(case)))
            .step("Rebuild with `-fsanitize=address`, which shows where the block was freed.")
            .step(fix)
    })
}

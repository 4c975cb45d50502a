use whycrash_model::{Access, Cause, FaultCode, Permissions, Question};

use super::Rule;
use crate::case::Case;
use crate::case::values::LOOP_STRIDE;
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::ProtectionViolation,
    meaning: "The address is mapped, but not for this kind of access: a write to a constant, or a touch of a guard or reserved page.",
    proven_by: &["The memory map shows that the mapping forbids the access."],
    suggested_by: &[
        "`SEGV_ACCERR` or its equivalent, with no memory map.",
        "The page permits nothing, and borders a block of data that the code may have run off.",
        "The page permits nothing, and Windows' page heap is on.",
    ],
    check,
};

fn check(case: &Case) -> Option<Finding> {
    case.memory_fault()?;
    let code = case.coded(FaultCode::AccessDenied);
    let unsettled = |code| {
        Finding::likely("the memory is mapped, but does not permit the access")
            .because("The system says that the address is mapped, and that the access is not allowed.", code)
            .or(Cause::StackOverflow, "the address is just below the thread's stack")
            .or(Cause::OutOfBounds, "the address is in the guard page after a buffer")
    };
    let general = format!(
        "Check what {} points at: a constant, a guard page, or memory that was reserved and never made usable.",
        case.place()
    );
    let Some(access) = &case.access else { return Some(unsettled(code?).step(general)) };
    let address = access.address.value;
    let mapping =
        case.crash.mapping_at(address).filter(|_| case.forbids(address, access.kind.unwrap_or(Access::Write)));
    let Some((mapping, permissions)) = mapping.and_then(|mapping| Some((mapping, mapping.permissions?))) else {
        return Some(
            unsettled(code?)
                .noting(access.claim(case), &access.address.source)
                .with_notes(access.holder(case))
                .step(general),
        );
    };
    let (summary, state) = match permissions {
        Permissions { read: false, .. } => ("an access to memory that permits none", "allows no access"),
        Permissions { execute: true, .. } => ("a write to code", "holds code, and is read-only"),
        Permissions { .. } => ("a write to read-only memory", "is read-only"),
    };
    let part = mapping
        .path
        .as_deref()
        .map_or("a mapping".to_owned(), |path| format!("a part of {}", whycrash_model::file_name(path)));
    let step = match permissions.read && case.crash.module_at(address).is_some() {
        true => format!(
            "{} writes to a constant, such as a string literal. Copy it to writable memory first.",
            case.place()
        ),
        false => general,
    };
    let finding = Finding::proven(summary);
    Some(
        if permissions.read { finding } else { unless_fence(case, address, finding) }
            .because(access.claim(case), &access.address)
            .noting(format!("{} is in {part} that {state}.", case.name_address(address)), "memory map")
            .with_notes(access.holder(case))
            .only_if(case.code != Some(FaultCode::Unmapped) && case.stack_pointer().is_some())
            .asking(access.questions(case))
            .asking([Question::Symbol(address)])
            .step(step),
    )
}

/// Allocators put pages that permit nothing around a block, and in the place of a freed one, to catch deeper faults.
fn unless_fence(case: &Case, address: u64, finding: Finding) -> Finding {
    let has_page_heap = case.crash.modules.iter().any(|module| module.name().eq_ignore_ascii_case("verifier.dll"));
    let is_beside_block =
        case.block_before_fence(address).is_some() || case.data_block_at(address.saturating_add(LOOP_STRIDE)).is_some();
    finding
        .only_if(!has_page_heap && !is_beside_block)
        .or(Cause::OutOfBounds, "the page is a guard, and the code was working through the block beside it")
        .or(Cause::UseAfterFree, "the page held a block that has been freed")
}

use whycrash_model::{Access, Cause, FaultCode, Permissions, Question};

use super::Rule;
use crate::case::Case;
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::ProtectionViolation,
    meaning: "The address is mapped, but not for this kind of access: a write to a constant, or a touch of a guard or reserved page.",
    proven_by: &["The memory map shows that the mapping forbids the access."],
    suggested_by: &["`SEGV_ACCERR` or its equivalent, with no memory map."],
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
    Some(
        Finding::proven(summary)
            .because(access.claim(case), &access.address)
            .noting(format!("{} is in {part} that {state}.", case.name_address(address)), "memory map")
            .with_notes(access.holder(case))
            .only_if(case.code != Some(FaultCode::Unmapped) && case.stack_pointer().is_some())
            .asking(access.questions(case))
            .asking([Question::Symbol(address)])
            .step(step),
    )
}

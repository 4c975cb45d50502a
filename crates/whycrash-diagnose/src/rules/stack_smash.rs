use whycrash_isa::InstructionKind;
use whycrash_model::{Arch, Cause, FaultCode, Observation};

use super::Rule;
use crate::case::Case;
use crate::case::frames::{Role, describe};
use crate::case::values::NULL_PAGE;
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::StackSmash,
    meaning: "Something wrote over a function's stack cookie or return address, usually past the end of a local buffer.",
    proven_by: &[
        "The stack protector's message, its function on the stack, or fast-fail subcode 2.",
        "A return instruction faulted on a return address that is not canonical, and that the code did not just put there.",
    ],
    suggested_by: &[
        "The pc is no code, and it came from a return address.",
        "The shadow stack rejected a return.",
        "The frame pointer is wild, where a function uses its variables or leaves.",
    ],
    check,
};

const COOKIE: &str = "a local buffer overflowed and overwrote the stack cookie";
const RETURN: &str = "a return address on the stack was overwritten";
const SANITIZE: &str = "Rebuild with `-fsanitize=address`, which stops at the write that overflows.";
const FAST_FAIL_STACK_COOKIE_CHECK_FAILURE: u64 = 2;
const FAST_FAIL_CONTROL_INVALID_RETURN_ADDRESS: u64 = 57;

fn check(case: &Case) -> Option<Finding> {
    if let Some(finding) = frame_pointer(case) {
        return Some(finding);
    }
    let returned_elsewhere = case.fetch_failed() || case.instruction.is_none() && case.memory_fault().is_some();
    let place = if returned_elsewhere { "the function that returned last".to_owned() } else { case.place() };
    Some(
        cookie(case)
            .or_else(|| return_address(case))?
            .step(format!("Check the size of each copy into a local buffer of {place}."))
            .step(SANITIZE),
    )
}

/// The saved frame pointer lies between a function's buffers and its return address, so a short overflow stops there.
fn frame_pointer(case: &Case) -> Option<Finding> {
    let access = case.access.as_ref().filter(|_| case.is_x86() && case.runtime.is_none())?;
    let (name, value) =
        access.pointer(case).filter(|(name, _)| Some(*name) == case.arch.and_then(Arch::frame_pointer))?;
    let value = value.filter(|value| case.is_non_canonical(*value) || case.is_unmapped(*value))?;
    let is_local = access.operand.as_ref().is_some_and(|operand| operand.displacement < 0 && operand.index.is_none());
    let is_frame = case.instruction.as_ref()?.value.mnemonic == "leave" || is_local && value >= NULL_PAGE;
    (is_frame && case.is_mapped(case.stack_pointer()?)).then(|| {
        Finding::likely("a saved frame pointer on the stack was overwritten")
            .because(access.claim(case), &access.address)
            .noting(
                format!("{name} is used as the frame pointer, and holds {}.", case.show(value)),
                &access.address.source,
            )
            .or(Cause::InvalidAddress, "the function keeps an ordinary pointer in that register")
            .step(format!(
                "Check the size of each copy into a local buffer of the function that {} called last.",
                case.place()
            ))
            .step(SANITIZE)
    })
}

fn cookie(case: &Case) -> Option<Finding> {
    let message = case.observed(|observation| match observation {
        Observation::StackCookieDamaged { message } => Some(format!("The stack protector says: {message}")),
        _ => None,
    });
    let frame = || {
        let frame = case.stopped_by(Role::StackCookieCheck)?;
        Some(frame.with(format!("{} runs only when the cookie has changed.", describe(frame.value))))
    };
    let subcode = || {
        let code = case.failed_fast(&[FAST_FAIL_STACK_COOKIE_CHECK_FAILURE])?;
        Some(code.with("Fast-fail subcode 2 means that the cookie has changed.".to_owned()))
    };
    let proof = message.or_else(frame).or_else(subcode)?;
    Some(Finding::proven(COOKIE).because(&proof.value, &proof))
}

fn return_address(case: &Case) -> Option<Finding> {
    let returning = case
        .instruction_of(InstructionKind::Return)
        .filter(|_| !case.fetch_failed() && case.failed_signal_frame().is_none());
    let shadow_stack = case.coded(FaultCode::ControlProtection).filter(|_| returning.is_some());
    if let Some(code) = shadow_stack.or(case.failed_fast(&[FAST_FAIL_CONTROL_INVALID_RETURN_ADDRESS])) {
        return Some(Finding::likely(RETURN).because("The shadow stack holds another return address.", code));
    }
    case.memory_fault().filter(|_| !case.has_lost_stack())?;
    if let Some(instruction) = returning.filter(|_| case.is_x86()) {
        if case.pushed_return_address().is_some() || case.buried_return_address().is_some() {
            return None;
        }
        let target = case.stack_pointer().and_then(|sp| case.pointer_at(sp));
        let finding = Finding::proven(RETURN).because("The fault is at a return instruction.", instruction);
        return Some(match target.filter(|target| case.is_non_canonical(target.value)) {
            Some(target) => finding
                .because(format!("It would return to {}, which is no valid address.", case.show(target.value)), &target)
                .with_notes(case.looks_of(&target)),
            None => finding.only_if(false).or(Cause::InvalidAddress, "the stack pointer itself is wrong"),
        });
    }
    let pc = case.crash.fault.pc.as_ref().filter(|_| case.fetch_failed())?;
    let claim = case.came_by_return(pc.value).filter(|_| !case.is_among_libraries(pc.value))?;
    let finding =
        Finding::likely(RETURN).because(format!("The pc is {}, where there is no code.", case.show(pc.value)), pc);
    Some(
        finding
            .because(claim.value, &claim)
            .with_notes(case.looks_of(pc))
            .or(Cause::BadJump, "a jump through a bad pointer leaves the same traces"),
    )
}

use whycrash_isa::InstructionKind;
use whycrash_model::{Cause, Fact, FaultCode, Observation, Trust};

use super::Rule;
use crate::case::Case;
use crate::case::frames::{Role, describe};
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::StackSmash,
    meaning: "Something wrote over a function's stack cookie or return address, usually past the end of a local buffer.",
    proven_by: &[
        "The stack protector's message, its function on the stack, or fast-fail subcode 2.",
        "A return instruction faulted on a return address that is not canonical.",
    ],
    suggested_by: &["The pc is no code, and it came from a return address.", "The shadow stack rejected a return."],
    check,
};

const COOKIE: &str = "a local buffer overflowed and overwrote the stack cookie";
const RETURN: &str = "a return address on the stack was overwritten";
const FAST_FAIL_STACK_COOKIE_CHECK_FAILURE: u64 = 2;
const FAST_FAIL_CONTROL_INVALID_RETURN_ADDRESS: u64 = 57;

fn check(case: &Case) -> Option<Finding> {
    let returned_elsewhere = case.instruction.is_none() && case.memory_fault().is_some();
    let place = if returned_elsewhere { "the function that returned last".to_owned() } else { case.place() };
    Some(
        cookie(case)
            .or_else(|| return_address(case))?
            .step(format!("Check the size of each copy into a local buffer of {place}."))
            .step("Rebuild with `-fsanitize=address`, which stops at the write that overflows."),
    )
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
    let returning = case.instruction_of(InstructionKind::Return).filter(|_| !case.fetch_failed());
    let shadow_stack = case.coded(FaultCode::ControlProtection).filter(|_| returning.is_some());
    if let Some(code) = shadow_stack.or(case.failed_fast(&[FAST_FAIL_CONTROL_INVALID_RETURN_ADDRESS])) {
        return Some(Finding::likely(RETURN).because("The shadow stack holds another return address.", code));
    }
    case.memory_fault()?;
    if let Some(instruction) = returning.filter(|_| case.is_x86()) {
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
    let claim = came_by_return(case, pc.value)?;
    let finding =
        Finding::likely(RETURN).because(format!("The pc is {}, where there is no code.", case.show(pc.value)), pc);
    Some(
        finding
            .because(claim.value, &claim)
            .with_notes(case.looks_of(pc))
            .or(Cause::BadJump, "a jump through a bad pointer leaves the same traces"),
    )
}

/// A call would have left its own return address in the link register, or on top of the stack.
fn came_by_return(case: &Case, pc: u64) -> Option<Fact<&'static str>> {
    let arch = case.arch?;
    if let Some(link) = arch.link_register() {
        // Branches drop the low bits, and aarch64 the top byte. A thread starts with a null link register.
        let same = (case.register(link)? ^ pc) << 8 >> 10 == 0 && pc != 0;
        let registers = case.crash.fault.registers.as_ref().filter(|_| same)?;
        return Some(registers.with("The link register holds the same value, so a return led there."));
    }
    let was_called = case.crash.frames().get(1).is_some_and(|caller| caller.trust == Trust::ReturnAddress);
    let popped = case.pointer_at(case.stack_pointer()?.wrapping_sub(arch.pointer_size() as u64))?;
    (popped.value == pc && !was_called)
        .then(|| popped.with("The same value was just popped off the stack, so a return led there."))
}

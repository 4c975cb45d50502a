use whycrash_model::{Access, Cause, FaultCode, Observation, Os};

use super::Rule;
use crate::case::frames::{Role, bare_name, describe};
use crate::case::values::{NULL_PAGE, PAGE};
use crate::case::{Case, FailedAccess};
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::NullDereference,
    meaning: "A load or store went through a null pointer, or through null plus the offset of a field.",
    proven_by: &["The failed access is in the first page, or its base register is null."],
    suggested_by: &[
        "The address is in the first 64 KiB, or just below zero.",
        "The address is zero on x86, and nothing rules out a general-protection fault.",
        "No address is known, and the method that faulted was called on null, or a runtime says that a pointer was null.",
    ],
    check,
};

/// Past this, an offset from null is more likely a wild index than a field.
const LARGEST_FIELD_OFFSET: u64 = 1 << 24;

fn check(case: &Case) -> Option<Finding> {
    let Some(access) = &case.access else { return without_address(case) };
    // A tag fault that is noticed late is given the address zero.
    if case.code == Some(FaultCode::MemoryTag) {
        return None;
    }
    let address = access.address.value;
    let pointer = access.pointer(case).and_then(|(_, value)| value);
    let has_index = access.operand.as_ref().is_some_and(|operand| operand.index.is_some() || operand.segment.is_some());
    let bits = case.arch.map_or(64, |arch| 8 * arch.pointer_size() as u32);
    let below_zero = address.wrapping_neg() << (64 - bits) >> (64 - bits);
    let is_near_null = address < NULL_PAGE || (2..=256).contains(&below_zero) && below_zero.is_multiple_of(4);
    // An offset from `MAP_FAILED` wraps round to the first page.
    if !(is_near_null || pointer == Some(0) && address < LARGEST_FIELD_OFFSET)
        || pointer == Some(u64::MAX) && !has_index
    {
        return None;
    }
    // Outside Windows, a general-protection fault can pass for a read of zero.
    let is_exact_on_x86 = case.code.is_some() || access.kind == Some(Access::Write) || case.os() == Some(Os::Windows);
    let is_in_register = access.pointer(case).is_some_and(|(name, _)| case.register(name).is_some());
    let may_be_placeholder = !is_exact_on_x86 && !is_in_register && (case.is_x86() || case.arch.is_none());
    let may_be_call = access.kind.is_none() && case.crash.pc().is_none() && case.top_frame().is_none();
    let settled = match pointer {
        _ if address == 0 && (may_be_placeholder || may_be_call) => false,
        Some(0) => !has_index || address < NULL_PAGE,
        // A small odd value is an integer that was taken for a pointer, more often than a field of null.
        Some(pointer) => pointer < PAGE && pointer.is_multiple_of(4),
        None => address < PAGE && (address.is_multiple_of(2) || address > 16),
    };
    let summary = match access.variable(case).filter(|_| pointer == Some(0)) {
        Some(variable) => format!("`{}` is null", variable.value),
        None if access.kind == Some(Access::Read) => "a read through a null pointer".to_owned(),
        None if access.kind == Some(Access::Write) => "a write through a null pointer".to_owned(),
        None => "an access through a null pointer".to_owned(),
    };
    let is_exact = case.arch != Some(whycrash_model::Arch::S390x);
    let offset = (is_exact && pointer.is_none() && (1..NULL_PAGE).contains(&address))
        .then(|| access.address.with(format!("That is null plus {address}, as for a field at that offset.")));
    Some(
        Finding::proven(summary)
            .because(access.claim(case), &access.address)
            .with_notes(access.holder(case))
            .with_notes(offset)
            .only_if(settled && case.code != Some(FaultCode::GeneralProtection))
            .or(Cause::InvalidAddress, "the pointer is a small integer, or the real address was not reported")
            .asking(access.questions(case))
            .step(fix(case, access)),
    )
}

fn without_address(case: &Case) -> Option<Finding> {
    let object = case.observed(|observation| match observation {
        Observation::NullObject { function, address } if case.is_in(function) && case.memory_fault().is_some() => {
            Some(format!("`{}` was called with `this` = {address:#x}.", bare_name(function)))
        }
        _ => None,
    });
    let message = case.caught_null().map(|message| message.with(format!("It says: {}", message.value)));
    let sign = object.filter(|_| case.code != Some(FaultCode::GeneralProtection)).or(message)?;
    Some(
        Finding::likely("an access through a null pointer")
            .because(&sign.value, &sign)
            .or(Cause::InvalidAddress, "the fault address is far from zero")
            .step(format!(
                "Find which pointer is null in {} or its caller: set it earlier, or handle that case.",
                case.place()
            )),
    )
}

fn fix(case: &Case, access: &FailedAccess) -> String {
    let place = case.place();
    match (case.inside(Role::MemoryRoutine), access.variable(case)) {
        (Some(routine), _) => {
            format!("Find why {place} passes a null pointer to {}, and handle that case.", describe(routine.value))
        }
        (None, Some(variable)) => {
            format!("Find why `{}` is null in {place}: set it earlier, or handle that case.", variable.value)
        }
        (None, None) => format!("Find which pointer is null in {place}: set it earlier, or handle that case."),
    }
}

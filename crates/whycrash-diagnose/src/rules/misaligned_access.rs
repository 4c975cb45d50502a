use whycrash_model::{Cause, FaultCode, Os};

use super::Rule;
use crate::case::Case;
use crate::case::values::NULL_PAGE;
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::MisalignedAccess,
    meaning: "The instruction needs its address to be a multiple of some size, and it is not.",
    proven_by: &[
        "The instruction needs an alignment that its address lacks.",
        "`BUS_ADRALN` where the system cannot be Apple's Arm, or Windows' misalignment code.",
    ],
    suggested_by: &[
        "A general-protection fault at an instruction that needs alignment, with no registers known.",
        "The misaligned address is also wild.",
    ],
    check,
};

const SUMMARY: &str = "the address is not aligned as the instruction needs";

fn check(case: &Case) -> Option<Finding> {
    let finding = match case.memory_fault() {
        Some(_) => by_operand(case).or_else(|| by_code(case))?,
        None => as_illegal_instruction(case)?,
    };
    let through_stack = case
        .access
        .as_ref()
        .and_then(|access| access.pointer(case))
        .is_some_and(|(name, _)| case.arch.is_some_and(|arch| name == arch.stack_pointer()));
    Some(finding.step(match through_stack {
        true => "The stack itself is misaligned. Look among the callers for assembly, generated code or a callback that breaks the calling convention.".to_owned(),
        false => format!("Align the data that {} uses (`alignas`, `aligned_alloc`), or copy it with `memcpy` instead of casting the pointer.", case.place()),
    }))
}

fn as_illegal_instruction(case: &Case) -> Option<Finding> {
    let (operand, instruction) = (case.misaligned_on_s390x()?, case.instruction.as_ref()?);
    let (address, alignment) = operand.value;
    let claim = format!(
        "`{}` needs a multiple of {alignment}, and its address is {}.",
        instruction.value.text,
        case.show(address)
    );
    Some(
        Finding::proven(SUMMARY)
            .because(claim, &operand)
            .because("s390x reports that as an illegal instruction.", instruction)
            .only_if(case.is_mapped(address))
            .or(Cause::InvalidAddress, "the pointer is garbage, and misaligned only by chance"),
    )
}

fn by_operand(case: &Case) -> Option<Finding> {
    let access = case.access.as_ref()?;
    let (alignment, address) = (access.lacking_alignment()?, access.address.value);
    let is_page_fault = matches!(case.code, Some(FaultCode::Unmapped | FaultCode::AccessDenied));
    if is_page_fault || case.is_non_canonical(address) || address < NULL_PAGE || case.is_unmapped(address) {
        return None;
    }
    let claim = format!("It needs a multiple of {alignment}, and the address is {} past one.", address % alignment);
    // A debugger's map leaves out little that a program may use.
    let is_off_map = case.crash.holds_private_data && !case.crash.mappings.is_empty() && !case.is_mapped(address);
    let finding = Finding::proven(SUMMARY)
        .because(access.claim(case), &access.address)
        .because(claim, case.instruction.as_ref()?)
        .only_if(!is_off_map)
        .or(Cause::InvalidAddress, "the pointer is garbage, and misaligned only by chance");
    let is_wild = case.as_text(address).is_some() || case.looks_of(&access.address).is_some() || address >> 63 == 1;
    Some(finding.with_notes(access.holder(case)).asking(access.questions(case)).only_if(!is_wild))
}

fn by_code(case: &Case) -> Option<Finding> {
    if let Some(code) = case.coded(FaultCode::Misaligned) {
        let access = case.access.as_ref();
        let is_wild = access.is_some_and(|access| {
            let address = access.address.value;
            address < NULL_PAGE || case.is_unmapped(address) || case.looks_of(&access.address).is_some()
        });
        let finding =
            Finding::proven(SUMMARY).because("The system's code for the fault is that of a misaligned address.", code);
        let finding = finding.with_notes(access.map(|access| access.address.with(access.claim(case))));
        return Some(
            finding
                // Apple's arm64 gives every bus error this code.
                .only_if(
                    access.is_some_and(|access| access.address.value % 16 != 0)
                        && !is_wild
                        && case.os().map_or(case.is_x86(), |os| os != Os::Macos),
                )
                .or(Cause::InvalidAddress, "the pointer is garbage, and misaligned only by chance"),
        );
    }
    let instruction = case
        .instruction
        .as_ref()
        .filter(|_| case.access.is_none() && matches!(case.code, None | Some(FaultCode::GeneralProtection)))?;
    let registers = case.crash.fault.registers.as_ref().map(|registers| &registers.value);
    let unplaced = instruction
        .value
        .memory
        .iter()
        .find(|operand| registers.is_none_or(|registers| operand.address(registers).is_none()))?;
    let claim =
        format!("`{}` faults unless its address is a multiple of {}.", instruction.value.text, unplaced.alignment?);
    Some(
        Finding::likely(SUMMARY)
            .because(claim, instruction)
            .or(Cause::InvalidAddress, "the address is aligned, but wild"),
    )
}

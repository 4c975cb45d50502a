use whycrash_model::{Activity, Arch, Cause, Fact, FaultCode, Observation, Os, RuntimeKind};

use super::Rule;
use super::null_dereference::LARGEST_FIELD_OFFSET;
use crate::case::frames::{Role, describe};
use crate::case::values::PAGE;
use crate::case::{Case, FailedAccess};
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::InvalidAddress,
    meaning: "A load or store went through a wild pointer: one that is uninitialised, stale, overwritten or miscalculated.",
    proven_by: &[
        "The failed access is unmapped, and far from null and from the stack pointer.",
        "The instruction's address is not canonical.",
    ],
    suggested_by: &[
        "The address is known, and the reason for the fault or the stack pointer is not.",
        "A general-protection fault, a memory-tag mismatch or a managed access violation, with no address.",
        "Linux could not write the frame of a signal's handler, or read it back.",
        "Go turned a fault into a panic.",
        "The fault is in a managed runtime, in `objc_msgSend` or the like, or in unnamed code of ntdll, where damage looks the same.",
    ],
    check,
};

const SUMMARY: &str = "an access through a wild pointer";

fn check(case: &Case) -> Option<Finding> {
    if let Some(code) = case.failed_signal_frame() {
        return Some(
            Finding::likely("the frame of a signal's handler could not be written, or read back")
                .because("The kernel sent the signal with no address, and the flags show that no instruction faulted.", code)
                .or(Cause::StackOverflow, "the alternate signal stack is too small")
                .or(Cause::StackSmash, "a handler overwrote its saved context")
                .step("Check that the memory given to `sigaltstack` is still mapped, is large enough and serves one thread, and that no handler damages its `ucontext_t`."),
        );
    }
    let finding = match &case.access {
        Some(access) => at_address(case, access)?,
        None => without_address(case)?,
    };
    if case.culprit().is_some_and(|frame| frame.value.is_managed()) {
        if case.runtime == Some(RuntimeKind::Python) {
            let step = format!(
                "Check the pointers that {} passes to C. With ctypes, set `argtypes` and `restype`: by default a pointer is cut to 32 bits.",
                case.place()
            );
            return Some(finding.step(step));
        }
        let step = format!(
            "Managed code gets a wild pointer only from `Unsafe`, a native call, freed off-heap memory or a JIT bug. Look for those in {}.",
            case.place()
        );
        return Some(finding.step(step));
    }
    if case.is_doing(Activity::Runtime) || case.is_doing(Activity::JitCompiler) {
        return Some(finding.or(Cause::UseAfterFree, "the pointer was read from a block that had been freed").step(
            "The fault is in the runtime's own code. Rule out damage from native or unsafe code, and try the runtime's newest update.",
        ));
    }
    if case.access.as_ref().and_then(|access| access.pointer(case)?.1) == Some(u64::MAX)
        && case.os() != Some(Os::Windows)
    {
        let step = format!(
            "Find the call that gave {} that pointer, and check its result: `mmap` returns `MAP_FAILED`, not null.",
            case.place()
        );
        return Some(finding.step(step));
    }
    let tool = match case.os() {
        Some(Os::Windows) => "Rebuild with `/fsanitize=address`, or turn on the page heap,",
        _ => "Rebuild with `-fsanitize=address`, or run under `valgrind`,",
    };
    Some(
        finding
            .or(Cause::UseAfterFree, "the pointer was read from a block that had been freed")
            .step(format!(
                "Trace where the pointer in {} comes from: it is uninitialised, stale, overwritten or miscalculated.",
                case.place()
            ))
            .step(format!("{tool} to catch the first bad access.")),
    )
}

fn at_address(case: &Case, access: &FailedAccess) -> Option<Finding> {
    let address = access.address.value;
    let pointer = access.address.with(
        access
            .pointer(case)
            .and_then(|(_, value)| value)
            .filter(|value| {
                *value == u64::MAX || access.operand.as_ref().is_some_and(|operand| operand.index.is_none())
            })
            .unwrap_or(address),
    );
    // A program that has given a last message may fault on purpose.
    let has_spoken = case.observed(|observation| matches!(observation, Observation::LastWords { .. }).then_some(()));
    let finding = Finding::proven(SUMMARY).because(access.claim(case), &access.address).only_if(has_spoken.is_none());
    // A run off the end of a mapping faults where a page starts.
    let may_have_run_off = address % PAGE < 64 && !case.crash.all_mappings_known;
    let has_stack = case.stack_pointer().is_some_and(|sp| !case.is_unmapped(sp)) && !is_local_variable(case, access);
    let finding = if case.is_non_canonical(address) {
        finding.noting("That address is not canonical: no x86-64 process can have it.", &access.address.source)
    } else if let Some(code) = case.coded(FaultCode::MemoryTag) {
        finding
            .because("The pointer's tag differs from the memory's, so it is stale or out of bounds.", code)
            .only_if(false)
    } else if case.code == Some(FaultCode::Unmapped) || case.is_unmapped(address) {
        let source = case.coded(FaultCode::Unmapped).map_or("memory map", |code| &code.source);
        let finding = finding.noting("Nothing is mapped there.", source).only_if(has_stack && !may_have_run_off);
        match may_be_field_of_null(case, access) {
            true => finding.only_if(false).or(Cause::NullDereference, "the instruction adds a large offset to null"),
            false => finding,
        }
    } else if case.code == Some(FaultCode::HardwareError) || case.is_mapped(address) && case.crash.all_mappings_known {
        return None;
    } else {
        finding.only_if(false)
    };
    let finding = if may_have_run_off {
        finding.or(Cause::OutOfBounds, "a buffer ends just before that address")
    } else {
        finding
    };
    let gap = || {
        let claim =
            "It is in a gap among the shared libraries, as a large block that was freed or an unloaded library leaves.";
        case.is_among_libraries(address).then(|| access.address.with(claim.to_owned()))
    };
    let looks = wild_index(case, access).or_else(|| case.looks_of(&pointer)).or_else(gap);
    Some(finding.with_notes(access.holder(case)).with_notes(looks).asking(access.questions(case)))
}

/// Where that is unmapped, the frame is too large or the stack is gone, even if no map shows it.
fn is_local_variable(case: &Case, access: &FailedAccess) -> bool {
    let stack_pointer = case.arch.map(Arch::stack_pointer);
    access.operand.as_ref().is_some_and(|operand| operand.index.is_none() && operand.base.as_deref() == stack_pointer)
}

/// Without the instruction, a low address is a pointer of its own only if a register holds it.
fn may_be_field_of_null(case: &Case, access: &FailedAccess) -> bool {
    let address = access.address.value;
    access.operand.is_none()
        && address < LARGEST_FIELD_OFFSET
        && !case.pointer_registers().any(|register| address.wrapping_sub(register.value.1) < PAGE)
}

/// The claim that the pointer is sound, and what was added to it is not.
fn wild_index(case: &Case, access: &FailedAccess) -> Option<Fact<String>> {
    let (base, pointer) = access.pointer(case)?;
    let index = access.operand.as_ref()?.index.as_deref().filter(|index| *index != base)?;
    let claim = format!(
        "That pointer is valid, so the index or length in {index}, {}, is not.",
        case.show(case.register(index)?)
    );
    case.crash
        .fault
        .registers
        .as_ref()
        .filter(|_| pointer.is_some_and(|pointer| case.is_mapped(pointer)))
        .map(|registers| registers.with(claim))
}

fn without_address(case: &Case) -> Option<Finding> {
    if let Some(name) = case.exception_type().filter(|name| name.value.ends_with("AccessViolationException")) {
        let claim = "The runtime reports an access violation, which it does only for an address that is not near null.";
        return Some(Finding::likely(SUMMARY).because(claim, &name));
    }
    if let Some(frame) = case.stopped_by(Role::FaultToPanic) {
        return Some(
            Finding::likely(SUMMARY)
                .because(format!("{} turns a fault into a panic.", describe(frame.value)), &frame)
                .or(Cause::NullDereference, "Go's message gives an address near zero"),
        );
    }
    case.memory_fault()?;
    let suspect = case.non_canonical_register();
    let Some(code) = case.coded(FaultCode::GeneralProtection) else {
        let code = case.coded(FaultCode::MemoryTag)?;
        return Some(
            Finding::likely(SUMMARY)
                .because("A pointer's tag differs from the memory's, so it is stale or out of bounds.", code),
        );
    };
    Some(
        Finding::likely(SUMMARY)
            .because("It is a general-protection fault, which has no address. A pointer that is not canonical is the usual reason.", code)
            .with_notes(suspect.into_iter().flat_map(|(claim, looks)| [Some(claim), looks]).flatten())
            .or(Cause::MisalignedAccess, "the instruction is an aligned vector move, such as `movaps`"),
    )
}

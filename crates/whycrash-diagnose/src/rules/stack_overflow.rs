use whycrash_isa::InstructionKind;
use whycrash_model::{
    Access, AddressRange, Arch, Cause, CheckerFinding, Fact, FaultCode, MappingKind, Observation, Os,
};

use super::{Rule, checker};
use crate::case::frames::{Role, cite, describe, role};
use crate::case::values::{NULL_PAGE, PAGE};
use crate::case::{Case, FailedAccess};
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::StackOverflow,
    meaning: "The thread used up its stack, by deep recursion or with a very large frame.",
    proven_by: &[
        "Windows, a runtime or a sanitizer says so.",
        "The failed access is in the stack's guard pages.",
        "The failed access is at the stack pointer, and at or past the end of the stack.",
    ],
    suggested_by: &[
        "The failed access is near the stack pointer, and the stack's extent is not known.",
        "The address or the stack pointer is not known, and the stack is very deep, nearly full or unreadable, or the instruction only touches the stack.",
        "The fault is in a routine that probes the stack, such as `__chkstk`.",
        "Linux could not deliver a signal, and the stack is nearly full.",
        "One function has moved the stack pointer gigabytes away from its stack.",
    ],
    check,
};

const SUMMARY: &str = "the stack ran out";
/// How far below the stack pointer code probes. HotSpot goes furthest, with 20 pages.
const PROBE_REACH: u64 = 0x2_0000;
/// How far inside a stack a runtime places its own guard pages.
const GUARD_ZONE: u64 = 0x1_0000;
const LARGEST_FRAME: u64 = 1 << 32;
const DEEP_RECURSION: u64 = 16;
/// `STATUS_STACK_OVERFLOW`, and the HRESULT that .NET gives for it.
const EXCEPTIONS: [u32; 2] = [0xC000_00FD, 0x8007_03E9];

fn check(case: &Case) -> Option<Finding> {
    let finding = [stated, no_room_for_signal, absurd_frame, by_access, in_probe].iter().find_map(|sign| sign(case))?;
    Some(match recursion(case) {
        Some(cycle) => finding.noting(format!("{} is on the stack {} times.", cycle.value.0, cycle.value.1), cycle.source).step(
            format!("Find why the recursion through {} does not end, or give it a limit.", cycle.value.0),
        ),
        None => finding.step(format!("Look for a large local array, `alloca` or recursion in {} and its callers.", case.place())),
    }
    .step(match case.os() {
        Some(Os::Windows) => "If the depth is legitimate, enlarge the stack: the linker's `/STACK`, or the size that a thread is created with.",
        _ => "If the depth is legitimate, enlarge the stack: `ulimit -s` for the main thread, or the size that a thread is created with.",
    }))
}

fn by_access(case: &Case) -> Option<Finding> {
    match &case.access {
        Some(_) if case.has_lost_stack() => None,
        Some(access) if case.stack_pointer().is_some() || access.address.value < NULL_PAGE => {
            at_end_of_stack(case, access)
        }
        Some(access) => {
            at_end_of_stack(case, access).or_else(|| by_circumstance(case).filter(|_| !case.fetch_failed()))
        }
        None => by_circumstance(case),
    }
}

/// A probe leaves the stack pointer where it was, so its fault can be any distance below that.
fn in_probe(case: &Case) -> Option<Finding> {
    let frame = case.top_frame().filter(|frame| role(frame) == Some(Role::StackProbe))?;
    case.memory_fault().filter(|_| case.access.as_ref().is_none_or(|access| access.address.value >= NULL_PAGE))?;
    let claim = format!("It faulted in {}, which tests whether the stack has room for a frame.", describe(frame));
    Some(Finding::likely(SUMMARY).because(claim, &cite(0, frame)))
}

fn stated(case: &Case) -> Option<Finding> {
    let message = case.observed(|observation| match observation {
        Observation::StackExhausted { message } => Some(message.as_str()),
        _ => None,
    });
    if let Some(message) = message.or(case.exception_type().filter(|name| name.value.contains("StackOverflow"))) {
        return Some(Finding::proven(SUMMARY).because(format!("The runtime says: {}", message.value), &message));
    }
    if let Some(code) = case.exception(&EXCEPTIONS) {
        return Some(
            Finding::proven(SUMMARY).because(format!("{} is the code for a stack overflow.", code.value), code),
        );
    }
    checker::reported(case, CheckerFinding::StackOverflow, SUMMARY).or_else(|| {
        let frame = case.stopped_by(Role::StackOverflow).or_else(|| case.go_threw_in("runtime.newstack"))?;
        Some(Finding::likely(SUMMARY).because(format!("{} ended the process.", describe(frame.value)), &frame))
    })
}

fn no_room_for_signal(case: &Case) -> Option<Finding> {
    /// With every register file of a recent x86 server, and room to spare.
    const LARGEST_SIGNAL_FRAME: u64 = 16 << 10;
    let code = case.failed_signal_frame()?;
    let stack = case.crash.crashed_thread()?.stack?;
    let left = case.stack_pointer()?.checked_sub(stack.start).filter(|left| *left < LARGEST_SIGNAL_FRAME)?;
    Some(
        Finding::likely(SUMMARY)
            .because("No instruction faulted: the kernel could not write the frame of a signal's handler.", code)
            .noting(format!("Only {left} bytes of the stack's {} KiB are left.", stack.size() / 1024), "memory map")
            .or(Cause::InvalidAddress, "the handler runs on an alternate stack that has been unmapped"),
    )
}

/// The caller is on the stack and the stack pointer is far from it, so the function itself has moved it.
fn absurd_frame(case: &Case) -> Option<Finding> {
    let (access, sp) = (case.access.as_ref()?, case.stack_pointer()?);
    let size = case.crash.crashed_thread()?.stack?.start.wrapping_sub(sp);
    let is_at_stack_pointer = access.kind == Some(Access::Write) && access.address.value.abs_diff(sp) < PAGE;
    let is_far = (LARGEST_FRAME..1 << 63).contains(&size) && sp >= NULL_PAGE && sp_is_bad(case);
    (is_at_stack_pointer && is_far && case.has_known_caller() && !case.has_lost_stack()).then(|| {
        Finding::likely(SUMMARY)
            .because(access.claim(case), &access.address)
            .noting(
                format!("The stack pointer is {} GiB below the stack, as after an absurd `alloca`.", size >> 30),
                "memory map",
            )
            .or(Cause::InvalidAddress, "the function switches stacks")
    })
}

fn at_end_of_stack(case: &Case, access: &FailedAccess) -> Option<Finding> {
    let address = access.address.value;
    let is_other_fault =
        matches!(case.code, Some(FaultCode::Misaligned | FaultCode::GeneralProtection | FaultCode::MemoryTag));
    let is_misaligned = case.code.is_none() && access.lacking_alignment().is_some();
    if is_other_fault
        || is_misaligned
        || strays_below_stack(case, access)
        || access.kind == Some(Access::Execute)
        || case.crash.pc() == Some(address)
        || address < NULL_PAGE
    {
        return None;
    }
    let finding = Finding::proven(SUMMARY).because(access.claim(case), &access.address);
    let distance = case.stack_pointer().map(|sp| address.wrapping_sub(sp) as i64);
    let is_near = distance.is_some_and(|distance| (-(PROBE_REACH as i64)..PAGE as i64).contains(&distance));
    if case.crash.mapping_at(address).is_some_and(|mapping| mapping.kind == MappingKind::StackGuard) {
        // A stray pointer, or an overrun of the mapping below, can hit another thread's guard.
        let finding = finding.noting("That address is in the guard pages at the end of a stack.", "memory map");
        return (is_near || distance.is_none() || sp_is_bad(case)).then(|| finding.only_if(is_near || sp_is_bad(case)));
    }
    let stack = stack_above(case, address);
    let in_guard_zone = stack.is_some_and(|stack| address.abs_diff(stack.start) <= GUARD_ZONE);
    let in_frame = sp_is_bad(case)
        && stack.is_some()
        && distance.is_some_and(|distance| (0..LARGEST_FRAME as i64).contains(&distance));
    if !(is_near || in_frame || in_guard_zone && distance.is_none()) || case.as_text(address).is_some() {
        return near_a_large_frame(case, access, distance?).then(|| finding.only_if(false));
    }
    // The stack grows down, so a fault where a page starts above the stack pointer is a run off its other end.
    if !sp_is_bad(case) && distance.is_some_and(|distance| distance > 0 && distance as u64 > address % PAGE) {
        return None;
    }
    let is_usable = case.is_mapped(address) && !case.forbids(address, Access::Write) && case.crash.all_mappings_known;
    if case.crash.all_mappings_known && stack.is_none() || is_usable && !in_guard_zone {
        return None;
    }
    let crosses_page = distance
        .filter(|_| case.stack_pointer().is_some_and(|sp| !case.is_unmapped(sp)))
        .is_some_and(|distance| distance < 0 && distance > -512 && PAGE - address % PAGE <= distance.unsigned_abs());
    let relation = distance.map(|distance| match distance {
        0 => "That address is the stack pointer.".to_owned(),
        ..0 => format!("That address is {} bytes below the stack pointer.", distance.unsigned_abs()),
        _ => format!("That address is in the frame, {distance} bytes above the stack pointer."),
    });
    let extent = stack.map(|stack| format!("The stack ends at {:#x}, after {} KiB.", stack.start, stack.size() / 1024));
    // With no caller on that stack, the thread may have been on a coroutine's, which lay below it and has been freed.
    let is_large_frame =
        stack.is_some() && sp_is_bad(case) && case.crash.frames().iter().filter(|frame| !frame.inlined).count() != 1;
    // Windows commits a stack page by page, so a stray access far below the stack pointer faults with room left.
    let may_be_stray = case.os() == Some(Os::Windows) && is_computed_far_below(case, access);
    let settled = distance.is_some() && (in_guard_zone || is_large_frame || crosses_page) && !may_be_stray;
    let notes = relation.into_iter().chain(extent).map(|claim| access.address.with(claim));
    Some(finding.with_notes(notes).only_if(settled && (access.reported || !is_usable)))
}

/// Whether an index or a pointer reached far below a sound stack pointer. Only a probe has a reason to.
fn strays_below_stack(case: &Case, access: &FailedAccess) -> bool {
    // Windows, managed runtimes and other architectures probe through any register.
    let probes_by_stack_pointer = case.is_x86() && case.os() == Some(Os::Linux) && case.runtime.is_none();
    probes_by_stack_pointer && is_computed_far_below(case, access)
}

fn is_computed_far_below(case: &Case, access: &FailedAccess) -> bool {
    let is_far_below = case.stack_pointer().is_some_and(|sp| sp.saturating_sub(access.address.value) > PAGE);
    let is_computed = access.operand.as_ref().is_some_and(|operand| {
        operand.index.is_some() && operand.scale > 1 || operand.base.as_deref() != case.arch.map(Arch::stack_pointer)
    });
    is_far_below && is_computed && !sp_is_bad(case)
}

fn sp_is_bad(case: &Case) -> bool {
    case.stack_pointer().is_some_and(|sp| case.is_unmapped(sp) || case.forbids(sp, Access::Write))
}

/// The stack that `address` lies at the low end of, or under.
fn stack_above(case: &Case, address: u64) -> Option<AddressRange> {
    let own = case.crash.crashed_thread().and_then(|thread| thread.stack);
    let mapped =
        case.crash.mappings.iter().filter(|mapping| mapping.kind == MappingKind::Stack).map(|mapping| mapping.range);
    // A thread's stack is an ordinary mapping, and is known as a stack only while the stack pointer is in it.
    let next_mapping = case.crash.mappings.iter().filter(|mapping| {
        let writable = mapping.permissions.is_some_and(|permissions| permissions.write) && mapping.path.is_none();
        writable && mapping.range.start.wrapping_sub(address) <= GUARD_ZONE && sp_is_bad(case)
    });
    let fits = |stack: &AddressRange| address < stack.end && stack.start.saturating_sub(address) < LARGEST_FRAME;
    own.filter(fits).or_else(|| {
        mapped.chain(next_mapping.map(|mapping| mapping.range)).filter(fits).min_by_key(|stack| stack.start)
    })
}

/// With no map, a store into a frame of several pages still looks like this.
fn near_a_large_frame(case: &Case, access: &FailedAccess, distance: i64) -> bool {
    let frame_registers = case.arch.map(|arch| [Some(arch.stack_pointer()), arch.frame_pointer()]).unwrap_or_default();
    let through_frame = access.pointer(case).is_some_and(|(name, _)| frame_registers.contains(&Some(name)));
    let is_store_above = access.kind == Some(Access::Write) && access.address.value % PAGE >= 64;
    !case.crash.all_mappings_known && (0..PROBE_REACH as i64).contains(&distance) && (through_frame || is_store_above)
}

fn by_circumstance(case: &Case) -> Option<Finding> {
    let signal = case.memory_fault().filter(|_| case.code != Some(FaultCode::GeneralProtection))?;
    let finding = Finding::likely(SUMMARY).or(Cause::InvalidAddress, "the fault address is far from the stack pointer");
    if recursion(case).is_some_and(|cycle| cycle.value.1 >= DEEP_RECURSION) {
        return Some(finding.because(format!("{} came deep in a recursion.", signal.value), signal));
    }
    if let Some(sign) = exhaustion(case) {
        return Some(finding.because(&sign.value, &sign));
    }
    let instruction = case.instruction.as_ref()?;
    let stack_pointer = case.arch?.stack_pointer();
    // A frame pointer can also be wild, but is then seldom just above a guard page.
    let is_at_guard = case.access.as_ref().is_some_and(|access| PAGE - access.address.value % PAGE <= 512);
    let frame_pointer =
        case.arch?.frame_pointer().filter(|_| is_at_guard && case.code == Some(FaultCode::AccessDenied));
    let operands = &instruction.value.memory;
    let only_stores_to_stack = !operands.is_empty()
        && operands.iter().all(|operand| {
            operand.access == Access::Write
                && operand.base.as_deref().is_some_and(|base| base == stack_pointer || Some(base) == frame_pointer)
                && operand.alignment.is_none()
                && operand.index.is_none()
        });
    let is_indirect_call = instruction.value.kind == InstructionKind::Call && instruction.value.target.is_none();
    (only_stores_to_stack && !is_indirect_call).then(|| {
        finding.because(format!("`{}` faulted, and it only writes to the stack.", instruction.value.text), instruction)
    })
}

/// A sign that little or none of the stack is left.
fn exhaustion(case: &Case) -> Option<Fact<String>> {
    let shown = case.observed(|observation| match observation {
        Observation::DeepStack { frames } => Some(format!("The stack is at least {frames} frames deep.")),
        Observation::FrameUnreadable { function, address } if case.is_in(function) && *address >= NULL_PAGE => {
            Some(format!("The function's own frame, at {}, cannot be read.", case.show(*address)))
        }
        _ => None,
    });
    shown.or_else(|| {
        let stack = case.crash.crashed_thread()?.stack?;
        let left =
            case.stack_pointer()?.checked_sub(stack.start).filter(|&left| left < PROBE_REACH.min(stack.size() / 8))?;
        let claim = format!("Only {} of the stack's {} KiB are left.", left / 1024, stack.size() / 1024);
        Some(case.crash.fault.registers.as_ref()?.with(claim))
    })
}

/// The innermost function that recurses, and how often.
fn recursion(case: &Case) -> Option<Fact<(String, u64)>> {
    let mut frames = case.crash.frames().iter().enumerate().take(48);
    frames.find_map(|(index, frame)| Some(cite(index, frame).with((describe(frame), frame.repeat?.times))))
}

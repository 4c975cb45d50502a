use whycrash_isa::InstructionKind;
use whycrash_model::{Cause, CheckerFinding, Observation, Os};

use super::{Rule, checker};
use crate::case::Case;
use crate::case::frames::{Role, bare_name, describe};
use crate::finding::Finding;
use crate::pattern::mentions;

pub(super) const RULE: Rule = Rule {
    cause: Cause::HeapCorruption,
    meaning: "The allocator found its records damaged, or was asked to free a block twice or one that it never gave out.",
    proven_by: &[
        "The allocator's message, or its reporting function on the stack.",
        "Windows' heap-corruption code.",
        "A sanitizer's or valgrind's report of a bad free.",
    ],
    suggested_by: &[
        "The allocator itself faulted, trapped or aborted.",
        "An assertion reports damaged allocator tags.",
    ],
    check,
};

const DAMAGED: &str = "the heap was damaged earlier, and the allocator noticed";
const BAD_FREE: &str = "a block was freed twice, or by the wrong call, or was never allocated";
const STATUS_HEAP_CORRUPTION: u32 = 0xC000_0374;

fn check(case: &Case) -> Option<Finding> {
    if let Some(finding) = checker::reported(case, CheckerFinding::BadFree, BAD_FREE) {
        return Some(finding.step(format!(
            "Give the block one owner, so that {} frees it once and with the matching call.",
            case.place()
        )));
    }
    let finding = reported(case).or_else(|| in_allocator(case))?;
    let noticed = case.culprit().map(|frame| {
        frame.with(format!("It was noticed under {}, which need not be where it was done.", describe(frame.value)))
    });
    Some(finding.with_notes(noticed).step(match case.os() {
        Some(Os::Windows) => "Turn on the page heap (`gflags /p /enable PROGRAM.exe /full`) or rebuild with `/fsanitize=address`: both stop at the first bad write or free.",
        _ => "Rebuild with `-fsanitize=address`, or run under `valgrind`: both stop at the first bad write or free.",
    }))
}

fn reported(case: &Case) -> Option<Finding> {
    let complaint = case.observed(|observation| match observation {
        Observation::AllocatorComplaint { message } => Some(message.as_str()),
        _ => None,
    });
    if let Some(message) = complaint {
        let is_bad_free = mentions(message.value, &["double free detected", "invalid pointer", "was not allocated"]);
        let summary = if is_bad_free { BAD_FREE } else { DAMAGED };
        return Some(Finding::proven(summary).because(format!("The allocator says: {}", message.value), &message));
    }
    if let Some(code) = case.exception(&[STATUS_HEAP_CORRUPTION]) {
        return Some(
            Finding::proven(DAMAGED).because(format!("{} is the code for heap corruption.", code.value), code),
        );
    }
    if let Some(frame) = case.stopped_by(Role::HeapCheck) {
        // Apple's allocator reports a failed allocation through the same functions.
        let settled = frame.value.function.as_deref().is_some_and(|name| !bare_name(name).ends_with("report"));
        let claim = format!("{} runs when one of the allocator's checks fails.", describe(frame.value));
        return Some(Finding::proven(DAMAGED).because(claim, &frame).only_if(settled));
    }
    let phrases = [
        "memorycorruption",
        "memtag",
        "heap corruption",
        "_crtisvalidheappointer",
        "is_block_type_valid",
        "double free",
    ];
    let message = case.check_about(&phrases)?;
    Some(
        Finding::likely(DAMAGED)
            .because(format!("A check of a block's guard data failed: {}", message.value), &message),
    )
}

fn in_allocator(case: &Case) -> Option<Finding> {
    let frame = case.inside(Role::Allocator)?;
    let name = describe(frame.value);
    if let Some(signal) = case.memory_fault() {
        let finding = Finding::likely(DAMAGED).because(format!("{} came from inside {name}.", signal.value), &frame);
        let access = case.access.as_ref().map(|access| access.address.with(access.claim(case)));
        return Some(
            finding
                .with_notes(access)
                .or(Cause::InvalidAddress, "the pointer that was passed to it was never a heap block"),
        );
    }
    // `operator new` also ends the process when memory runs out.
    let is_other_reason =
        [Role::Throw, Role::Terminate, Role::OutOfMemory].iter().any(|role| case.stopped_by(*role).is_some());

    // Apple's allocator stops with a trap.
    let trapped = case.instruction_of(InstructionKind::Trap).is_some() && case.is_in_module("libsystem_malloc*");
    let gave_up = (case.stopped_by(Role::Abort).is_some() || trapped) && !is_other_reason && !case.has_last_words();
    gave_up.then(|| Finding::likely(DAMAGED).because(format!("The process ended itself inside {name}."), &frame))
}

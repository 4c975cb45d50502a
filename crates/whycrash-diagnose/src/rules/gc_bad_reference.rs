use whycrash_model::{Activity, Cause, Fact, FaultCode, HeapObject, Observation, Question, RuntimeKind};

use super::Rule;
use crate::case::Case;
use crate::case::frames::{bare_name, cite, describe};
use crate::case::values::NULL_PAGE;
use crate::finding::Finding;
use crate::pattern::matches_any;

pub(super) const RULE: Rule = Rule {
    cause: Cause::GcBadReference,
    meaning: "A garbage collector met a reference that is no valid object. The collector nearly always only finds the damage.",
    proven_by: &["The collector or its checker says that it rejected a reference."],
    suggested_by: &[
        "A load or store faulted, or a crash handler was entered, during a collection.",
        "An assertion about an object failed during a collection.",
    ],
    check,
};

const SUMMARY: &str = "the garbage collector met a reference that is no valid object";
/// The first word of every OpenJ9 class.
const CLASS_EYECATCHER: u64 = 0x9966_9966;
const JIT_FRAME_WALKERS: &str = "jitWalkFrame jitWalkStackFrames jitWalkRegisterMap walkJITFrameSlots *OopMapSet::oops_do* *frame::oops_code_blob_do *GcInfoDecoder::*";

fn check(case: &Case) -> Option<Finding> {
    let mut finding = rejected(case).or_else(|| collector_failed(case))?;
    let slot = interior_slot(case);
    let jit_walker = case.crash.frames().iter().enumerate().take(12).find(|(_, frame)| {
        frame.function.as_deref().is_some_and(|function| matches_any(JIT_FRAME_WALKERS, &bare_name(function)))
    });
    if let Some(slot) = &slot {
        finding = finding.with_notes(slot.iter().cloned());
    } else {
        finding = finding.with_notes(case.pointer_registers().filter_map(|register| {
            let place = place_in_object(case, register.value.1)?;
            Some(place.with(format!("{} {}.", register.value.0, place.value)))
        }));
    }
    if let Some((index, frame)) = jit_walker {
        let claim = format!(
            "It was scanning the slots of a JIT frame, in {}, so compiled code supplied the reference.",
            describe(frame)
        );
        finding = finding.noting(claim, cite(index, frame).source);
    }
    let blames_jit = jit_walker.is_some() || slot.is_some();
    // One collector function meets the damage of many bugs.
    let origin = match &case.access {
        _ if blames_jit => "JIT frame",
        Some(access) if access.address.value < NULL_PAGE => "null class",
        Some(_) => "wild reference",
        None if case.code == Some(FaultCode::GeneralProtection) => "wild reference",
        None => "",
    };
    finding.detail = Some(origin.to_owned()).filter(|origin| !origin.is_empty());
    let registers = case.pointer_registers().map(|register| register.value.1).filter(|value| *value >= NULL_PAGE);
    Some(finding.asking(registers.map(Question::Object)).step(match blames_jit {
        true => "Report it to the runtime's JIT team with the dump: a compiled frame declared something to be an object that is not one.",
        false => "Look for what damaged the heap before the collector ran: native or unsafe code, an agent, the JIT, or faulty RAM.",
    }))
}

fn rejected(case: &Case) -> Option<Finding> {
    let rejection = case.observed(|observation| match observation {
        Observation::ReferenceRejected { message, method, .. } => Some((message, method)),
        _ => None,
    })?;
    let (message, method) = rejection.value;
    let held = method
        .as_ref()
        .map(|method| rejection.with(format!("The reference is in a frame of `{}`.", bare_name(method))));
    Some(
        Finding::proven(SUMMARY).because(format!("The collector's check says: {message}"), &rejection).with_notes(held),
    )
}

fn collector_failed(case: &Case) -> Option<Finding> {
    let about_object = [
        "is_oop",
        "not an oop",
        "eyecatcher",
        "99669966",
        "bad pointer",
        "pointer to free object",
        "marked free object",
        "is_klass",
        "invalid object",
        "bad object",
        "pmt->validate",
    ];
    if let Some(message) = case.check_about(&about_object) {
        let finding =
            Finding::likely(SUMMARY).because(format!("A check of an object failed: {}", message.value), &message);
        return case
            .runtime
            .is_some()
            .then(|| finding.or(Cause::Assertion, "the object is valid, and the check itself is wrong"));
    }
    let activity = case.activity.as_ref().filter(|activity| activity.value == Activity::Gc)?;
    // A stack may show that a handler interrupted the collector, and not for which signal.
    let was_interrupted = case.crash.fault.signal.is_none()
        && !case.has_last_words()
        && case.crash.crashed_thread().is_some_and(|thread| !thread.handler_frames.is_empty());
    if case.memory_fault().is_none() && !was_interrupted {
        return None;
    }
    let phase = case.crash.runtime.phase.as_ref().map(|phase| format!(" ({phase})")).unwrap_or_default();
    let mut finding = Finding::likely(SUMMARY)
        .because(format!("The thread faulted while it was collecting garbage{phase}."), activity);
    if let Some(access) = &case.access {
        let reading = if access.address.value < NULL_PAGE {
            " That is what reading the class of a non-object looks like."
        } else {
            ""
        };
        finding = finding
            .noting(access.claim(case) + reading, &access.address.source)
            .with_notes(case.looks_of(&access.address));
    } else {
        finding = finding.with_notes(case.non_canonical_register().map(|register| register.0));
    }
    let eyecatcher = case.pointer_registers().find(|register| register.value.1 == CLASS_EYECATCHER);
    let class_check = eyecatcher.filter(|_| case.runtime == Some(RuntimeKind::Openj9)).map(|register| {
        register.with(format!(
            "{} holds 0x99669966, the mark of a class, so it was checking an object's class.",
            register.value.0
        ))
    });
    Some(
        finding
            .with_notes(class_check)
            .or(Cause::InvalidAddress, "the bad address came from the collector's own tables, not from an object"),
    )
}

/// The claims about a register that is declared to hold an object, and points inside one.
fn interior_slot(case: &Case) -> Option<[Fact<String>; 2]> {
    let mut slots = case.all_observed(|observation| match observation {
        Observation::ReferenceSlot { value, register, method } => Some((*value, register, method)),
        Observation::ReferenceRejected { value: Some(value), register: Some(register), method, .. } => {
            Some((*value, register, method))
        }
        _ => None,
    });
    slots.find_map(|slot| {
        let (value, register, method) = slot.value;
        let place = place_in_object(case, value)?;
        let frame = method.as_ref().map(|method| format!(" in `{}`", bare_name(method))).unwrap_or_default();
        Some([
            place.with(format!("{register}{frame} {}.", place.value)),
            slot.with(format!("The frame's register map calls {register} an object all the same.")),
        ])
    })
}

fn place_in_object(case: &Case, address: u64) -> Option<Fact<String>> {
    case.observed(|observation| match observation {
        Observation::Object(HeapObject { range, type_name, data })
            if range.contains(address) && address != range.start =>
        {
            let part = if *data == Some(address) { ", at its data" } else { "" };
            Some(format!("points {} bytes inside a {type_name}{part}", address - range.start))
        }
        _ => None,
    })
}

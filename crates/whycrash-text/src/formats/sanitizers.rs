//! The reports of AddressSanitizer and its relatives.

use whycrash_model::{Access, CheckerFinding, FaultCode, ListedInstruction, Observation, Signal};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer, Role, message};
use crate::frames::{names, roles, set_source};
use crate::parse::exceptions;
use crate::parse::scan::Scan;

pub(super) const CUES: &[Cue] = &[
    opening("Sanitizer: ", report),
    opening("Sanitizer failed to allocate", report),
    opening("ERROR: AddressSanitizer ", first_releases),
    opening(": runtime error: ", undefined_behaviour),
    detail("READ of size ", |draft, _| access(draft, Access::Read)),
    detail("WRITE of size ", |draft, _| access(draft, Access::Write)),
    detail("caused by a READ ", |draft, _| access(draft, Access::Read)),
    detail("caused by a WRITE ", |draft, _| access(draft, Access::Write)),
    detail("dereference of a high value address", no_address),
    detail("PC is at a non-executable region", |draft, _| access(draft, Access::Execute)),
    detail("instruction bytes at pc: ", instruction),
    detail("Cause: ", tag_mismatch),
    detail("freed by thread", |draft, _| heading(draft, Role::Freed)),
    detail("allocated by thread", |draft, _| heading(draft, Role::Allocated)),
    detail(" created by ", |draft, _| heading(draft, Role::Ignored)),
    detail("is located in stack of", |draft, _| heading(draft, Role::Ignored)),
];

/// What an error's name says was found. `None` if the process goes on after it.
pub(super) fn finding(name: &str) -> Option<CheckerFinding> {
    const OUT_OF_BOUNDS: [&str; 6] =
        ["buffer-", "container-overflow", "global-overflow", "intra-object", "negative-size", "tail-overwritten"];
    Some(match name {
        "stack-overflow" => CheckerFinding::StackOverflow,
        _ if name.contains_any(&["detected", "data-race", "lock-order", "leak", "byte(s)", "undefined-behavior"]) => {
            return None;
        }
        _ if name.contains("use-after-poison") => CheckerFinding::Other,
        _ if name.contains("use-after-") => CheckerFinding::UseAfterFree,
        _ if name.contains_any(&OUT_OF_BOUNDS) => CheckerFinding::OutOfBounds,
        _ if name.contains_any(&["free", "dealloc-mismatch", "delete-type"]) => CheckerFinding::BadFree,
        _ if name.contains_any(&["out-of-memory", "allocation-size", "failed-to-allocate", "rss-limit"]) => {
            CheckerFinding::OutOfMemory
        }
        _ => CheckerFinding::Other,
    })
}

/// Records a checker's finding. Its stacks are added when the piece ends.
pub(super) fn observe(draft: &mut Draft, tool: &str, finding: CheckerFinding, text: &str) {
    let (freed_by, allocated_by) = Default::default();
    draft.observe(Observation::Checker {
        tool: message(tool),
        finding,
        message: message(text),
        freed_by,
        allocated_by,
    });
    draft.epilogue = Some(|draft| {
        let intercepted = leave_out_interceptors(draft);
        for fact in &mut draft.crash.observations {
            if let Observation::Checker { message, freed_by, allocated_by, .. } = &mut fact.value {
                message.extend(intercepted.iter().map(|function| format!(", in {function}")));
                *freed_by = draft.stacks.frames_of(Role::Freed).to_vec();
                *allocated_by = draft.stacks.frames_of(Role::Allocated).to_vec();
            }
        }
    });
}

/// Makes the stack begin at the program's call. Returns the function that it called.
fn leave_out_interceptors(draft: &mut Draft) -> Option<String> {
    let frames = draft.stacks.frames_of(Role::Crashed);
    let count = frames.iter().position(|frame| !roles::is_interceptor(frame))?;
    let called = frames[..count].last()?.function.clone();
    draft.stacks.drop_innermost(Role::Crashed, count);
    Some(called?.trim_start_matches('_').trim_start_matches("interceptor_").to_owned())
}

fn report(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (level, family) = hit.before.rsplit_once(' ').filter(|_| !hit.is_in_source_code())?;
    let is_summary = level.ends_with("SUMMARY:");
    (is_summary || level.ends_with("ERROR:") || level.ends_with("WARNING:")).then_some(())?;
    let is_known = draft.producer == Producer::Sanitizer && !draft.has_seen("summary");
    let text = hit.onward.trim_start_matches("Sanitizer").trim_start_matches(':').trim();
    if !(is_summary && is_known) {
        draft.begin(Producer::Sanitizer);
        draft.stream.learn_prefix(hit.lead().until("==").until("WARNING").until("SUMMARY").until("ERROR"));
        draft.crash.process.id = hit.line.decimal_after("==").or_else(|| text.decimal_after("(pid="));
        draft.stacks.start(Role::Crashed);
        error(draft, &format!("{family}Sanitizer"), text);
    }
    if is_summary {
        draft.mark_seen("summary");
        if draft.stacks.frames_of(Role::Crashed).is_empty() {
            draft.site.function = text.after(" in ").and_then(names::function);
        }
    }
    Some(())
}

/// GCC 4.8 and early Clang print no colon after the tool's name.
fn first_releases(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    hit.after.contains(" on address ").then(|| draft.begin(Producer::Sanitizer))?;
    draft.stacks.start(Role::Crashed);
    error(draft, "AddressSanitizer", hit.after);
    Some(())
}

fn error(draft: &mut Draft, tool: &str, text: &str) {
    let name = text.split_word().0.trim_end_matches(':');
    let address = text.hex_after("address ");
    draft.set_pc(text.hex_after("(pc "));
    draft.stack_pointer = text.after("(pc ").and_then(|state| draft.stated(state.hex_after(" sp ")?));
    if let Some(code) = exceptions::code_named(name).filter(|_| name != "stack-overflow") {
        draft.set_exception(code, &[]);
        draft.crash.fault.address =
            address.filter(|_| name == "access-violation").and_then(|address| draft.stated(address));
    } else if let Some(signal) = Signal::from_name(name) {
        draft.set_siginfo(signal, None, address);
    } else {
        let words = text.until(" on ").until(" at ").until(" (").until(" /").until(" in ").replace(' ', "-");
        let found = finding(&words.to_ascii_lowercase());
        // ThreadSanitizer's warnings about locks and signals end no process.
        match found.filter(|&found| found != CheckerFinding::Other || tool != "ThreadSanitizer") {
            Some(finding) => observe(draft, tool, finding, text.until(" at pc").until(" (pc")),
            None => draft.is_harmless = true,
        }
        // Code that was built without the sanitizer sets off this check falsely.
        if name == "container-overflow" || name == "stack-overflow" && is_past_top(draft, address) {
            draft.doubt_last_observation();
        }
        draft.crash.fault.address = address.and_then(|address| draft.stated(address));
    }
}

/// Any fault up to 64 KiB above the stack pointer is called a stack overflow, even a run off the stack's other end.
fn is_past_top(draft: &Draft, address: Option<u64>) -> bool {
    let pointer = draft.stack_pointer.as_ref().map(|pointer| pointer.value);
    address.zip(pointer).is_some_and(|(address, pointer)| address > pointer && address % 4096 < 64)
}

/// HWAddressSanitizer guesses what a mismatch of tags was, and puts its best guess first.
fn tag_mismatch(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let guess = draft.within(Producer::Sanitizer).and(finding(hit.after.trim()))?;
    let Observation::Checker { finding: found @ CheckerFinding::Other, .. } = draft.last_observation()? else {
        return None;
    };
    *found = guess;
    draft.doubt_last_observation();
    Some(())
}

fn instruction(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let bytes = hex::decode(hit.after.replace(' ', "")).ok().filter(|bytes| bytes.len() == 16)?;
    draft.within(Producer::Sanitizer).map(|()| draft.crash.instruction = draft.stated(ListedInstruction::Bytes(bytes)))
}

/// UndefinedBehaviorSanitizer lets the program go on, so only an error that damages memory counts.
fn undefined_behaviour(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    hit.before.ends_with(|last: char| last.is_ascii_digit()).then_some(())?;
    draft.begin(Producer::Sanitizer);
    draft.stacks.start(Role::Crashed);
    draft.is_harmless = !hit.after.contains_any(&["out of bounds", "insufficient space"]);
    set_source(&mut draft.site, hit.before.last_word());
    observe(draft, "UndefinedBehaviorSanitizer", CheckerFinding::OutOfBounds, hit.after);
    Some(())
}

fn access(draft: &mut Draft, access: Access) -> Option<()> {
    draft.within(Producer::Sanitizer).map(|()| draft.crash.fault.access = draft.stated(access))
}

fn no_address(draft: &mut Draft, _: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Sanitizer)?;
    (draft.crash.fault.address, draft.crash.fault.access) = (None, None);
    draft.set_code(FaultCode::GeneralProtection);
    Some(())
}

fn heading(draft: &mut Draft, role: Role) -> Option<()> {
    draft.within(Producer::Sanitizer).map(|()| _ = draft.stacks.start(role))
}

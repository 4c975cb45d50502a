//! The reports of AddressSanitizer and its relatives.

use whycrash_model::{Access, CheckerFinding, FaultCode, Observation, Signal};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer, Role, message};
use crate::frames::{names, set_source};
use crate::parse::scan::Scan;
use crate::parse::signals;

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
    detail("freed by thread", |draft, _| heading(draft, Role::Freed)),
    detail("allocated by thread", |draft, _| heading(draft, Role::Allocated)),
    detail(" created by ", |draft, _| heading(draft, Role::Ignored)),
    detail("is located in stack of", |draft, _| heading(draft, Role::Ignored)),
];

/// What an error's name says was found. `None` if the process goes on after it.
pub(super) fn finding(name: &str) -> Option<CheckerFinding> {
    Some(match name {
        "stack-overflow" => CheckerFinding::StackOverflow,
        _ if name.contains_any(&["detected", "data-race", "lock-order", "leak", "byte(s)", "undefined-behavior"]) => {
            return None;
        }
        _ if name.contains("use-after-poison") => CheckerFinding::Other,
        _ if name.contains("use-after-") => CheckerFinding::UseAfterFree,
        _ if name.contains_any(&["buffer-", "container-overflow", "intra-object", "negative-size"]) => {
            CheckerFinding::OutOfBounds
        }
        _ if name.contains_any(&["free", "dealloc-mismatch", "delete-type"]) => CheckerFinding::BadFree,
        _ if name.contains_any(&["out-of-memory", "allocat", "rss-limit"]) => CheckerFinding::OutOfMemory,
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
        for fact in &mut draft.crash.observations {
            if let Observation::Checker { freed_by, allocated_by, .. } = &mut fact.value {
                *freed_by = draft.stacks.frames_of(Role::Freed).to_vec();
                *allocated_by = draft.stacks.frames_of(Role::Allocated).to_vec();
            }
        }
    });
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
    if let Some(code) = signals::windows_code(name).filter(|_| name != "stack-overflow") {
        draft.set_exception(code, &[]);
        draft.crash.fault.address =
            address.filter(|_| name == "access-violation").and_then(|address| draft.stated(address));
    } else if let Some(signal) = Signal::from_name(name) {
        draft.set_siginfo(signal, None, address);
    } else {
        let words = text.until(" on ").until(" at ").until(" (").until(" /").until(" in ").replace(' ', "-");
        match finding(&words) {
            Some(finding) => observe(draft, tool, finding, text.until(" at pc").until(" (pc")),
            None => draft.is_harmless = true,
        }
        draft.crash.fault.address = address.and_then(|address| draft.stated(address));
    }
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

//! The bug report of Redis and its forks.

use whycrash_model::{FaultCode, Signal};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer};
use crate::parse::scan::Scan;
use crate::parse::signals;

pub(super) const CUES: &[Cue] = &[
    opening(" crashed by signal: ", signal),
    opening("Guru Meditation: ", panic),
    opening("' is not true", assertion),
    detail("Accessing address: ", address),
    detail(" caused by address: ", address),
    detail("Killed by PID: ", sender),
    detail("Crashed running the inst", |draft, hit| within(draft).map(|_| draft.set_pc(hit.after.hex_after("at: ")))),
];

/// The signal, if this reader has read it.
fn within(draft: &Draft) -> Option<Signal> {
    draft.signal().filter(|_| draft.has_seen("server's report"))
}

/// `crashed by signal: 11, si_code: 1`.
fn signal(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let signal = signals::of_fault(hit.after.decimal().filter(|_| !hit.is_prose())?);
    // Older releases end a failed check with a fault.
    if draft.has_seen("server's check") {
        return Some(());
    }
    draft.begin(Producer::Message);
    draft.mark_seen("server's report");
    // Zero is also what macOS gives where it has no code. A sender is named on a later line.
    let number = hit.after.after("si_code: ").and_then(|code| code.trim().parse().ok()).filter(|&code| code != 0);
    draft.set_siginfo(signal, number.and_then(|number| FaultCode::from_linux(signal, number)), None);
    Some(())
}

fn address(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    within(draft).map(|signal| draft.set_siginfo(signal, None, hit.after.pointer()))
}

fn sender(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    within(draft)?;
    draft.set_code(FaultCode::Sent { sender: hit.after.decimal() });
    draft.crash.fault.address = None;
    Some(())
}

/// `==> file.c:12 'condition' is not true`.
fn assertion(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let text = hit.body.after("==> ").filter(|_| !hit.is_in_source_code())?;
    failed_check(draft, text, text.split_word().0);
    Some(())
}

/// `Guru Meditation: message #file.c:12`.
fn panic(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (text, location) = hit.after.rsplit_once(" #").filter(|(_, location)| location.contains(".c:"))?;
    failed_check(draft, text, location);
    Some(())
}

fn failed_check(draft: &mut Draft, text: &str, location: &str) {
    draft.begin(Producer::Message);
    draft.mark_seen("server's check");
    draft.observe_failed_check(text, Some(location));
}

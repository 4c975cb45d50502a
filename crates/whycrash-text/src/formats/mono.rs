//! Mono's native crash report.

use whycrash_model::{Observation, RuntimeKind, Signal};

use super::dotnet;
use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer, Role, Step, message};
use crate::parse::scan::Scan;
use crate::parse::{hex_dump, signals};

pub(super) const CUES: &[Cue] = &[
    opening(" while executing native code", signal),
    opening("Assertion at ", assertion),
    opening("Assertion: should not be reached at ", assertion),
    opening("FATAL UNHANDLED EXCEPTION: ", unhandled),
    opening("Stack overflow in unmanaged: IP: ", stack_overflow),
    opening("Stack overflow: IP: ", stack_overflow),
    opening("Memory around native instruction pointer (", memory),
    opening("Native Crash Reporting", banner),
    detail("Native stacktrace:", native_stack),
    detail("Stacktrace:", managed_stack),
];

const MONO: Producer = Producer::Runtime(RuntimeKind::Mono);

fn banner(draft: &mut Draft, _: &Hit<'_>) -> Option<()> {
    draft.join_before_signal(MONO);
    draft.is_fatal = true;
    Some(())
}

/// Older releases print this line after the stacks, and newer ones before.
fn signal(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let signal = hit.before.after("Got a").and_then(|name| signals::leading(name.trim_start_matches('n')));
    signal.map(|signal| {
        draft.join_before_signal(MONO);
        draft.set_signal(signal);
    })
}

fn assertion(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let location = hit.after.split_word().0.trim_end_matches(',');
    (location.contains_any(&[".c:", ".h:", ".cpp:"]) && !hit.is_in_source_code()).then(|| {
        draft.begin(MONO);
        draft.imply_signal(Signal::Abrt);
        draft.observe_failed_check(hit.onward, Some(location));
    })
}

fn unhandled(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    // The same exception has just been printed with its stack.
    if draft.has_last_words() && draft.producer == Producer::Message {
        (draft.producer, draft.crash.runtime.kind) = (MONO, Some(RuntimeKind::Mono));
        return Some(());
    }
    draft.begin(MONO);
    dotnet::exception(draft, hit.after)
}

fn stack_overflow(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.join_before_signal(MONO);
    draft.observe(Observation::StackExhausted { message: message(hit.onward.until(": IP")) });
    Some(())
}

/// The first row of the dump is on the heading's line.
fn memory(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.join(MONO);
    draft.set_pc(hit.after.hex());
    hex_dump::read(draft, hit.after.after("):")?).or(Some(()))
}

fn native_stack(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    hit.after.is_empty().then(|| {
        draft.join(MONO);
        draft.stacks.start(Role::Crashed);
    })
}

fn managed_stack(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    (hit.after.is_empty() && (hit.before.starts_with("Managed") || hit.before.is_empty())).then_some(())?;
    let mut is_first = true;
    draft.follow(move |draft: &mut Draft, line: &str| {
        let is_mono = line.starts_with("at ") && line.contains_any(&["<0x", "[0x", "<IL "]);
        if !is_mono {
            return if line.is_empty() || line.starts_with("===") && is_first { Step::Took } else { Step::Ended };
        }
        if std::mem::take(&mut is_first) {
            draft.join(MONO);
            draft.stacks.start(Role::Unlabelled);
        }
        dotnet::managed_frame(line).into_iter().for_each(|listed| draft.push_frame(listed));
        Step::Took
    });
    Some(())
}

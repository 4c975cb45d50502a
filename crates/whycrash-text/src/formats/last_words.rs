//! The messages with which C and C++ libraries abort. The model knows them, since dumps hold them too.

use whycrash_model::{Observation, Signal};

use crate::cue::{Cue, Hit, detail, look, opening};
use crate::draft::{Draft, Producer, message};
use crate::input::SHORTEST_LONG_CUE;
use crate::parse::scan::Scan;

pub(super) fn cues() -> Vec<Cue> {
    let opens = |mark: &str| mark.len() >= SHORTEST_LONG_CUE || mark.contains("ASSERT");
    let marked = Observation::abort_message_marks().map(|text| Cue { text, read: said, opens: opens(text) });
    // The mark of these is too short to look for in a whole log.
    let of_malloc = ["malloc(): c", "malloc(): i", "malloc(): l", "malloc(): m", "malloc(): s", "malloc(): u"];
    marked.chain(of_malloc.map(|text| opening(text, look))).chain([detail("what():", what)]).collect()
}

fn said(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let observation = Observation::from_abort_message(&message(hit.body)).filter(|_| !hit.is_in_source_code())?;
    // Chromium logs a check at this level when it carries on.
    if hit.cue.contains("Check failed") && hit.lead().contains(":ERROR:") {
        return None;
    }
    let is_mentioned =
        hit.is_prose() && !hit.before.is_empty() && !matches!(observation, Observation::CheckFailed { .. });
    if is_mentioned && !hit.before.contains(['`', '"', '\'', ':']) {
        return None;
    }
    // libstdc++ prints this after the message of a pure virtual call.
    if draft.producer == Producer::Message
        && draft.has_last_words()
        && hit.onward.starts_with("terminate called without")
    {
        return Some(());
    }
    let is_quoted = matches!(draft.producer, Producer::Apple | Producer::Android) && draft.stacks.is_empty();
    if !is_quoted {
        draft.begin(Producer::Message);
    }
    // Microsoft's libraries, and a loader that rejects the CPU, end a process in other ways.
    if !hit.body.contains_any(&[":\\", "HEAP CORRUPTION", "c0000374", "Run-Time", "Stack cookie", "CPU does not"]) {
        draft.imply_signal(Signal::Abrt);
    }
    draft.observe(observation);
    draft.crash.observations.last_mut().map(|fact| fact.inferred = is_mentioned)
}

fn what(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let Observation::UncaughtException { message: what, .. } = draft.last_observation()? else { return None };
    what.get_or_insert_with(|| message(hit.after));
    Some(())
}

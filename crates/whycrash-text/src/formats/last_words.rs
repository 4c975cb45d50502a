//! The messages with which C and C++ libraries abort. The model knows them, since dumps hold them too.

use whycrash_model::{Observation, Signal};

use crate::cue::{Cue, Hit, detail, look, opening};
use crate::draft::{Draft, Producer, message};
use crate::input::SHORTEST_LONG_CUE;
use crate::parse::scan::Scan;

/// About this many characters of the end of a long message are kept.
const END_OF_LONG_MESSAGE: usize = 40;

pub(super) fn cues() -> Vec<Cue> {
    let opens = |mark: &str| mark.len() >= SHORTEST_LONG_CUE || mark.contains("ASSERT");
    let marked = Observation::abort_message_marks().map(|text| Cue { text, read: said, opens: opens(text) });
    // The mark of these is too short to look for in a whole log.
    let of_malloc = ["malloc(): c", "malloc(): i", "malloc(): l", "malloc(): m", "malloc(): s", "malloc(): u"];
    marked.chain(of_malloc.map(|text| opening(text, look))).chain([detail("what():", what)]).collect()
}

fn said(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let observation =
        Observation::from_abort_message(&without_middle(hit.body)).filter(|_| !hit.is_in_source_code())?;
    // Chromium logs a check at this level when it carries on.
    if hit.cue.contains("Check failed") && hit.lead().contains(":ERROR:") {
        return None;
    }
    let is_about_heap = matches!(observation, Observation::AllocatorComplaint { .. }) && hit.is_paragraph();
    let is_mentioned = (hit.is_prose() || is_about_heap)
        && !hit.before.is_empty()
        && !matches!(observation, Observation::CheckFailed { .. });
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
    // Microsoft's libraries, a loader that rejects the CPU and old Android's allocator end a process in other ways.
    const OTHER_WAYS: [&str; 9] =
        [":\\", "HEAP ", "c0000374", "Run-Time", "Stack cookie", "CPU does not", " dlfree", " dlmalloc", " dlrealloc"];
    if !hit.body.contains_any(&OTHER_WAYS) {
        draft.imply_signal(Signal::Abrt);
    }
    draft.observe(observation);
    draft.crash.observations.last_mut().map(|fact| fact.inferred = is_mentioned)
}

/// A long assertion is known by its end too.
fn without_middle(line: &str) -> String {
    let start = message(line);
    let end = line.char_indices().nth_back(END_OF_LONG_MESSAGE).filter(|_| start.len() < line.trim().len());
    end.map_or(start.clone(), |(end, _)| {
        let kept = start.chars().count().saturating_sub(END_OF_LONG_MESSAGE + 2);
        format!("{}…{}", start.chars().take(kept).collect::<String>(), &line[end..])
    })
}

fn what(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let Observation::UncaughtException { message: what, .. } = draft.last_observation()? else { return None };
    what.get_or_insert_with(|| message(hit.after));
    Some(())
}

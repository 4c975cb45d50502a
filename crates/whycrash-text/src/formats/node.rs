//! The fatal errors of Node.js and V8.

use whycrash_model::{Observation, RuntimeKind, Signal};

use crate::cue::{Cue, Hit, opening};
use crate::draft::{Draft, Producer, Role, Step, message};
use crate::parse::scan::Scan;

pub(super) const CUES: &[Cue] = &[
    opening("Fatal error in ", v8_error),
    opening("FATAL ERROR: ", node_error),
    opening("Fatal JavaScript ", out_of_memory),
    opening("Fatal javascript OOM", out_of_memory),
    opening("Fatal process out of memory", out_of_memory),
    opening("Fatal process OOM", out_of_memory),
    opening("#  Assertion failed: ", assertion),
    opening("- Native stack trace -", native_stack),
];

const NODE: Producer = Producer::Runtime(RuntimeKind::Node);

/// `# Fatal error in file, line 7`, or in a function of the API, with the reason on the next line.
fn v8_error(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let location = match hit.after.split_once(", line ") {
        _ if hit.is_in_source_code() => return None,
        Some((file, line)) => Some(format!("{file}:{}", line.decimal::<u32>()?)).filter(|_| !file.is_empty()),
        None if hit.lead().ends_with("# ") && hit.after.contains("::") => None,
        None => return None,
    };
    draft.begin_at(NODE, hit);
    draft.observe_failed_check("Fatal error", location.as_deref());
    draft.follow(move |draft: &mut Draft, line: &str| {
        let reason = line.trim_start_matches('#').trim();
        if !reason.is_empty() {
            draft.crash.observations.clear();
            record(draft, reason, location.as_deref());
        }
        if line.is_empty() { Step::Took } else { Step::TookLast }
    });
    Some(())
}

fn record(draft: &mut Draft, reason: &str, location: Option<&str>) {
    if reason.contains_any(&["out of memory", " OOM", "Allocation failed"]) {
        draft.observe(Observation::AllocationFailed { message: message(reason) });
    } else {
        draft.observe_failed_check(reason, location);
    }
}

fn node_error(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let is_node = hit.after.contains_any(&["Allocation failed - ", "v8::", "napi_", "HandleScope"]);
    (is_node && !hit.is_in_source_code()).then(|| {
        draft.begin_at(NODE, hit);
        record(draft, hit.onward, None);
    })
}

fn out_of_memory(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    if draft.producer != NODE || !draft.stacks.is_empty() {
        draft.begin_at(NODE, hit);
    }
    record(draft, hit.onward, None);
    Some(())
}

fn assertion(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.begin(NODE);
    draft.observe_failed_check(hit.onward.trim_start_matches('#'), None);
    Some(())
}

fn native_stack(draft: &mut Draft, _: &Hit<'_>) -> Option<()> {
    draft.join(NODE);
    if !draft.has_last_words() {
        draft.imply_signal(Signal::Abrt);
    }
    draft.stacks.start(Role::Crashed);
    Some(())
}

//! R's signal handler.

use whycrash_model::{Observation, Signal};

use crate::cue::{Cue, Hit, opening};
use crate::draft::{Draft, Producer, message};
use crate::parse::scan::Scan;

pub(super) const CUES: &[Cue] = &[
    opening("* caught segfault ", |draft, hit| caught(draft, hit, Signal::Segv)),
    opening("* caught bus error ", |draft, hit| caught(draft, hit, Signal::Bus)),
    opening("* caught illegal operation ", |draft, hit| caught(draft, hit, Signal::Ill)),
    opening("Error: segfault from C stack overflow", stack_overflow),
];

/// R says this of any fault within 16 MiB of its stack.
fn stack_overflow(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    (!hit.is_in_source_code()).then(|| draft.begin(Producer::Message))?;
    draft.suspect(Observation::StackExhausted { message: message(hit.onward) });
    Some(())
}

/// The next line is `address 0x8, cause 'memory not mapped'`.
fn caught(draft: &mut Draft, hit: &Hit<'_>, signal: Signal) -> Option<()> {
    (!hit.is_in_source_code()).then(|| draft.begin(Producer::Message))?;
    draft.set_signal(signal);
    draft.follow_once(move |draft, line| {
        let (address, cause) = line.strip_prefix("address ")?.split_once(", cause ")?;
        draft.set_described_siginfo(signal, cause, address.pointer());
        Some(())
    });
    Some(())
}

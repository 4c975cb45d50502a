//! Linux's audit records of a fatal signal, and of a call that seccomp refused.

use whycrash_model::{FaultCode, Signal};

use crate::cue::{Cue, Hit, opening};
use crate::draft::{Draft, Producer};
use crate::parse::scan::Scan;
use crate::parse::signals;

pub(super) const CUES: &[Cue] = &[
    opening("ANOM_ABEND ", audit),
    opening("type=1701 audit", audit),
    opening("type=1326 audit", audit),
    opening("SECCOMP auid", audit),
    opening("type=SECCOMP", audit),
];

fn audit(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let signal =
        Some(Signal::from_linux(hit.after.decimal_after(" sig=")?)).filter(|&signal| signals::is_fatal(signal))?;
    draft.begin(Producer::Notice);
    draft.crash.process.id = hit.after.decimal_after(" pid=");
    draft.set_program(hit.after.between("comm=\"", "\"").unwrap_or(""));
    let syscall = hit.after.decimal_after(" syscall=");
    draft.set_siginfo(signal, syscall.map(|_| FaultCode::Seccomp { syscall }), None);
    Some(())
}

//! The signals in a trace of system calls.

use whycrash_model::{FaultCode, Os};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer};
use crate::parse::scan::Scan;
use crate::parse::signals;

pub(super) const CUES: &[Cue] = &[
    opening("+++ killed by ", killed),
    // In a large log, the signal's name is what draws attention to this line.
    detail("--- SIG", delivered),
    detail("kill(", sent),
    detail("sigreturn(", survived),
    detail("+++ exited with ", survived),
];

fn pid(hit: &Hit<'_>) -> Option<u32> {
    hit.line.decimal_after("[pid ").or_else(|| hit.line.split_word().0.parse().ok())
}

/// Only the call shows that the process which a signal names as its sender is the traced one.
fn sent(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    signals::named_in(hit.after).filter(|&signal| signals::is_fatal(signal) && hit.after.contains(" = "))?;
    if draft.producer != Producer::Strace || draft.is_harmless {
        draft.begin(Producer::Strace);
        draft.is_harmless = true;
    }
    draft.crash.process.id = hit.after.decimal();
    Some(())
}

fn delivered(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let signal =
        signals::named_in(hit.onward).filter(|&signal| signals::is_fatal(signal) && hit.after.contains(['{', '(']))?;
    let sender = hit.after.decimal_after("si_pid=");
    let code = match signals::code_in(signal, hit.after.after("si_code=").unwrap_or("")) {
        Some(FaultCode::Seccomp { .. }) => Some(FaultCode::Seccomp { syscall: hit.after.decimal_after("si_syscall=") }),
        code => signals::with_sender(code, sender),
    };
    let is_under_way = draft.producer == Producer::Strace;
    if is_under_way && !draft.is_harmless && draft.signal().is_some() && code.is_some_and(FaultCode::is_software) {
        draft.crash.fault.final_signal = Some(signal).filter(|&signal| Some(signal) != draft.signal());
        return Some(());
    }
    if !is_under_way || draft.signal().is_some() {
        draft.begin(Producer::Strace);
    }
    draft.is_harmless = false;
    (draft.crash.os, draft.crash.process.id) = (Some(Os::Linux), draft.crash.process.id.or(pid(hit)));
    draft.set_siginfo(signal, code, hit.after.after("si_addr=").and_then(Scan::pointer));
    Some(())
}

fn survived(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Strace)?;
    let is_same_process = pid(hit).is_none() || pid(hit) == draft.crash.process.id;
    // A handler may report the fault and exit, but then not with success.
    draft.is_harmless |=
        is_same_process && !draft.has_seen("kill") && (hit.cue == "sigreturn(" || hit.after.starts_with('0'));
    Some(())
}

fn killed(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let signal = signals::leading(hit.after).filter(|&signal| signals::is_fatal(signal))?;
    // Every thread of the process gets such a line.
    if draft.producer != Producer::Strace || ![draft.signal(), draft.crash.fault.final_signal].contains(&Some(signal)) {
        draft.begin(Producer::Strace);
        draft.set_signal(signal);
        draft.crash.process.id = pid(hit);
    }
    draft.mark_seen("kill");
    draft.is_harmless = false;
    Some(())
}

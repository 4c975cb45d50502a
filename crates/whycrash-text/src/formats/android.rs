//! Android's tombstones, in a file or in logcat.

use whycrash_model::{Arch, FaultCode, ListedInstruction, Observation, Os, Signal};

use super::sanitizers;
use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer, Role, Step, message};
use crate::parse::scan::Scan;
use crate::parse::{signals, time};

pub(super) const CUES: &[Cue] = &[
    opening("*** *** *** *** *** *** *** *** *** *** *** *** *** *** *** ***", banner),
    opening("Fatal signal ", fatal_signal),
    opening("), fault addr ", signal),
    opening("Abort message: ", abort_message),
    detail("), code ", signal),
    detail("ABI: '", abi),
    detail(", tid: ", task),
    detail("Timestamp: ", |draft, hit| within(draft).map(|()| draft.crash.process.time = time::parse(hit.after))),
    detail("Cause: ", cause),
    detail("backtrace:", backtrace),
    detail("deallocated by thread", |draft, _| within(draft).map(|()| _ = draft.stacks.start(Role::Freed))),
    detail("allocated by thread", |draft, _| within(draft).map(|()| _ = draft.stacks.start(Role::Allocated))),
    detail("--- --- --- --- ---", |draft, _| within(draft).map(|()| draft.past_fault = true)),
];

fn within(draft: &Draft) -> Option<()> {
    draft.within(Producer::Android)
}

fn join(draft: &mut Draft) {
    draft.join(Producer::Android);
    draft.crash.os = Some(Os::Android);
}

fn banner(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.begin_at(Producer::Android, hit);
    Some(())
}

fn abi(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let arch = Arch::from_name(hit.after.until("'"))?;
    join(draft);
    draft.crash.arch = Some(arch);
    Some(())
}

fn task(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let program = hit.after.between(">>> ", " <<<")?;
    join(draft);
    let (id, name) = (hit.after.decimal(), hit.after.between("name: ", " >>>"));
    if draft.past_fault {
        let thread = draft.stacks.start(Role::Bystander);
        (thread.id, thread.name) = (id, name.map(message));
    } else {
        draft.crash.process.id = hit.before.decimal_after("pid: ");
        draft.set_program(program.split_word().0);
        draft.set_thread(id, name);
    }
    Some(())
}

/// Reads `11 (SIGSEGV), code 1 (SEGV_MAPERR), fault addr 0x0`, or the older `11 (SIGSEGV) at 0x0 (code=1)`.
fn siginfo(draft: &mut Draft, signal: Signal, text: &str) {
    let number = text.after("code").and_then(|code| code.trim_start_matches([' ', '=']).split([' ', ',', ')']).next());
    let sender = text.decimal_after("from pid ");
    let code = match number.and_then(|number| FaultCode::from_linux(signal, number.parse().ok()?)) {
        // Bionic's `abort` queues its signal, and the sender is left out when it is the process itself.
        Some(FaultCode::Sent { .. }) if text.contains("SI_QUEUE") && sender.is_none() => {
            Some(FaultCode::Raised { sender })
        }
        code => signals::with_sender(code, sender),
    };
    draft.set_siginfo(signal, code, text.hex_after("fault addr ").or_else(|| text.hex_after(") at ")));
    if let Some(word) = text.hex_after("(*pc=").filter(|_| draft.crash.arch == Some(Arch::Aarch64)) {
        draft.crash.instruction = draft.stated(ListedInstruction::Bytes((word as u32).to_le_bytes().to_vec()));
    }
}

fn signal(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let text = hit
        .body
        .after("signal ")
        .filter(|text| text.decimal::<u8>().is_some() && !hit.before.contains("Fatal signal"))?;
    let signal = signals::leading(text.after(" (")?)?;
    if hit.cue == "), code " || draft.lines_since("signal") != Some(0) {
        draft.join_before_signal(Producer::Android);
        draft.mark_seen("signal");
        join(draft);
        siginfo(draft, signal, text);
    }
    Some(())
}

fn fatal_signal(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let signal = hit.after.decimal::<u8>().and(signals::leading(hit.after.after(" (")?))?;
    draft.begin(Producer::Notice);
    draft.crash.os = Some(Os::Android);
    siginfo(draft, signal, hit.after);
    draft.crash.process.id = hit.after.decimal_after("), pid ");
    if let Some(task) = hit.after.after(" in tid ").or_else(|| hit.after.after(", thread ")) {
        draft.set_thread(task.decimal(), task.between("(", ")"));
    }
    Some(())
}

fn abort_message(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    join(draft);
    draft.imply_signal(Signal::Abrt);
    let text = message(hit.after.trim().trim_matches('\''));
    match Observation::from_abort_message(&text) {
        Some(observation) => draft.observe(observation),
        None if text.contains_any(&["Check failed", "JNI DETECTED ERROR", "JNI ERROR", "ssert", "CHECK"]) => {
            draft.observe_failed_check(&text, None);
        }
        None => draft.observe(Observation::LastWords { message: text }),
    }
    Some(())
}

/// Most causes that the system gives are guesses from the address, which the rules make for themselves.
fn cause(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    within(draft)?;
    if hit.after.starts_with("seccomp") {
        let syscall = hit.after.decimal_after("system call ").filter(|&number| number != 0);
        draft.set_code(FaultCode::Seccomp { syscall });
    } else if hit.after.contains("stack overflow") {
        draft.suspect(Observation::StackExhausted { message: message(hit.after) });
    } else if let Some((tool, finding)) = hit.after.strip_prefix('[').and_then(|rest| rest.split_once("]: ")) {
        let finding = sanitizers::finding(&finding.until(",").to_ascii_lowercase().replace(' ', "-"))?;
        sanitizers::observe(draft, tool, finding, hit.after);
    }
    Some(())
}

/// The raw stack that follows it has frame numbers of its own.
fn backtrace(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    within(draft).filter(|()| hit.after.is_empty() && hit.before.is_empty())?;
    if !draft.past_fault {
        draft.stacks.start(Role::Crashed);
    }
    let mut in_raw_stack = false;
    draft.follow(move |_: &mut Draft, line: &str| {
        in_raw_stack |= line == "stack:";
        match in_raw_stack {
            true if line.ends_with(':') && line != "stack:" => Step::Ended,
            true if line.starts_with(['#', '.']) || line.split_word().0.hex_digits().is_some() => Step::Took,
            _ => Step::Passed,
        }
    });
    Some(())
}

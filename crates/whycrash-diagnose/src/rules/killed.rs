use whycrash_model::{Cause, FaultCode, Frame, Observation, Signal, Trust};

use super::Rule;
use crate::case::Case;
use crate::case::frames::{Role, cite, describe, is_in_system, is_sleeping};
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::Killed,
    meaning: "The program did not fault. Another process, a watchdog, a resource limit or a seccomp filter ended it.",
    proven_by: &["The signal names a sender other than the process itself.", "SIGSYS with `SYS_SECCOMP`."],
    suggested_by: &[
        "A signal that no instruction raises, such as SIGKILL or SIGTERM.",
        "A signal from `kill` with no sender known.",
        "A report shows that the thread which took the signal was only waiting.",
        "The process sent the signal to a thread of its own that was only waiting.",
        "A watchdog's message, or a signal from a timer or I/O request of the process's own.",
    ],
    check,
};

const SECCOMP: &str = "a seccomp filter forbade a system call";

fn check(case: &Case) -> Option<Finding> {
    seccomp(case)
        .or_else(|| sent(case))
        .or_else(|| terminated(case))
        .or_else(|| notified(case))
        .or_else(|| by_signal(case))
        .or_else(|| asleep(case))
        .or_else(|| raised_at_sleeper(case))
}

fn seccomp(case: &Case) -> Option<Finding> {
    let fix = "Allow the call in the filter (the container's profile, or systemd's `SystemCallFilter=`), or use a build that does not make it.";
    let signal = case.crash.fault.signal.as_ref().filter(|signal| signal.value == Signal::Sys)?;
    let finding = match &case.crash.fault.code {
        Some(code) => {
            let FaultCode::Seccomp { syscall } = code.value else { return None };
            let call = syscall.map_or("a system call".to_owned(), |number| format!("system call {number}"));
            Finding::proven(SECCOMP).because(format!("The kernel says that seccomp refused {call}."), code).detail(call)
        }
        None => Finding::likely(SECCOMP).because("SIGSYS nearly always comes from seccomp.", signal),
    };
    Some(finding.step(fix))
}

fn sent(case: &Case) -> Option<Finding> {
    let (signal, code) =
        (case.crash.fault.signal.as_ref()?, case.crash.fault.code.as_ref().filter(|_| case.is_software_signal())?);
    let own = case.crash.process.id;
    let is_raising = case.stopped_by(Role::Raise).is_some() || case.stopped_by(Role::Abort).is_some();
    let sender = match code.value {
        FaultCode::Sent { sender } if sender.is_none() || sender != own => sender,
        FaultCode::Raised { sender: Some(sender) } if own.is_some_and(|own| own != sender) => Some(sender),
        _ => return None,
    };
    // Some tools give a thread's id, or an id from another namespace, where the process's own is expected.
    if is_raising
        || sender.is_some_and(|sender| case.crash.threads.iter().any(|thread| thread.id == Some(sender.into())))
    {
        return None;
    }
    // Apple's kernels give every `abort` this code, and some tools give it when they know none.
    if sender.is_none() && (signal.value.is_hardware() || signal.value == Signal::Abrt) {
        return None;
    }
    let who = match sender {
        None | Some(0) => "another process".to_owned(),
        Some(sender) => format!("process {sender}"),
    };
    Some(
        Finding::proven(format!("another process sent {}", signal.value))
            .because(format!("The signal came from {who}, not from an instruction."), code)
            .only_if(own.is_some() && sender.is_some())
            .or(Cause::Abort, "the sender is the process itself")
            .detail(signal.value.to_string())
            .step(format!("Find out why {who} sent it. A watchdog or time-out does so when a program hangs, and then the stacks show where.")),
    )
}

fn terminated(case: &Case) -> Option<Finding> {
    let message = case.observed(|observation| match observation {
        Observation::Terminated { message } => Some(message),
        _ => None,
    })?;
    let finding = Finding::likely("a watchdog or policy ended the process")
        .because(format!("The system says: {}", message.value), &message);
    Some(finding.step("Find what broke the limit or policy that the message names. For a watchdog, the stacks show where the program hung."))
}

fn notified(case: &Case) -> Option<Finding> {
    let (signal, code) = (case.crash.fault.signal()?, case.coded(FaultCode::Notification)?);
    Some(Finding::likely(format!("a timer or I/O request of its own sent {signal}"))
.because("The signal came from a timer, a message queue or I/O, not from an instruction.", code)
.detail(signal.to_string())
.step("Find the `timer_create`, `mq_notify` or `F_SETSIG` call that asks for it. For a watchdog, the stacks show where the program hung."))
}

/// Watchdogs send SIGABRT, to get a core.
fn asleep(case: &Case) -> Option<Finding> {
    let may_be_sent = case.crash.fault.signal.as_ref().is_none_or(|signal| signal.value == Signal::Abrt)
        && case.code.is_none()
        && !case.has_last_words();
    let is_inner =
        |frame: &Frame| frame.function.as_deref().map_or(is_in_system(frame), |name| name.contains("syscall_cancel"));
    let (index, frame) = case.crash.frames().iter().enumerate().take(4).find(|(_, frame)| !is_inner(frame))?;
    (may_be_sent && is_sleeping(frame) && frame.trust == Trust::Reported).then(|| {
        Finding::likely("a signal from outside ended it")
            .because(format!("The thread was only waiting, in {}.", describe(frame)), &cite(index, frame))
            .or(Cause::Abort, "another thread is in `abort`")
            .step("Look for a watchdog's or supervisor's message at that time, such as systemd's `Watchdog timeout`.")
    })
}

/// `abort` and `raise` stay on the stack of the thread that takes their signal.
fn raised_at_sleeper(case: &Case) -> Option<Finding> {
    let code = case.crash.fault.code.as_ref().filter(|code| matches!(code.value, FaultCode::Raised { .. }))?;
    let signal = case.crash.fault.signal().filter(|signal| signal.is_hardware() || *signal == Signal::Abrt)?;
    let is_waiting =
        |frame: &Frame| is_sleeping(frame) || frame.function.as_deref().is_some_and(|name| name.contains("futex"));
    let library = &case.crash.frames()[..case.library_depth()];
    let (index, frame) = library
        .iter()
        .enumerate()
        .take(4)
        .find(|(_, frame)| is_waiting(frame) && !matches!(frame.trust, Trust::Scan | Trust::Reported))?;
    (case.stopped_by(Role::Raise).is_none() && case.stopped_by(Role::Abort).is_none()).then(|| {
        Finding::likely(format!("{signal} was sent to a thread that was only waiting"))
            .because(format!("The thread was in {}, not in `abort` or `raise`.", describe(frame)), &cite(index, frame))
            .because("The process sent it itself: from another thread, or from a handler that passed on a signal from outside.", code)
            .detail(signal.to_string())
            .step("Look for a watchdog, in the other threads (`--all-threads`) or in the supervisor's log. The stacks show where the program hung.")
    })
}

fn by_signal(case: &Case) -> Option<Finding> {
    let signal = case.crash.fault.signal.as_ref()?;
    let (reason, step) = match signal.value {
        Signal::Kill => (
            "something killed it",
            "See whether the kernel did it for memory: `journalctl -k | whycrash -`. Otherwise look at its supervisor's time-outs and health checks.",
        ),
        Signal::Term | Signal::Int | Signal::Hup | Signal::Quit => (
            "something asked it to stop",
            "Look at the log of what started it: a supervisor, a CI time-out, or a terminal that closed.",
        ),
        Signal::Pipe => (
            "it wrote to a pipe or socket that had been closed",
            "Ignore SIGPIPE and handle `EPIPE`. A debugger stops at SIGPIPE even where the program ignores it.",
        ),
        Signal::Xcpu => {
            ("it used up its limit of CPU time", "Raise the limit (`ulimit -t`), or find why it ran so long.")
        }
        Signal::Xfsz => {
            ("it wrote past its limit of file size", "Raise the limit (`ulimit -f`), or find why the file grew.")
        }
        Signal::Alrm | Signal::Numbered(_) => {
            ("it had no handler for a signal", "Find what sends the signal, or install a handler for it.")
        }
        _ => return None,
    };
    let finding = Finding::likely(reason)
        .because(format!("No instruction raises {}.", signal.value), signal)
        .detail(signal.value.to_string())
        .step(step);
    Some(if signal.value == Signal::Kill {
        finding.or(Cause::OutOfMemory, "the kernel's log has an OOM-killer line for it")
    } else {
        finding
    })
}

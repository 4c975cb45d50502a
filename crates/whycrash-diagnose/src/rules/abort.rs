use whycrash_model::{Cause, FrameKind, Question, Signal, Trust};

use super::Rule;
use crate::case::Case;
use crate::case::frames::{Role, cite, describe, is_in_system};
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::Abort,
    meaning: "The program called `abort`, and neither a message nor its stack shows a deeper reason.",
    proven_by: &["A stack that whycrash unwound shows a named function of the program's own calling `abort`."],
    suggested_by: &[
        "SIGABRT, or fast-fail subcode 7, with no such stack.",
        "The destructor of a `std::thread` under `std::terminate`.",
        "`std::terminate` with no exception in the dump.",
    ],
    check,
};

const SUMMARY: &str = "the program called `abort`";
const STATUS_FATAL_APP_EXIT: u32 = 0x4000_0015;
pub(super) const FAST_FAIL_FATAL_APP_EXIT: u64 = 7;

fn check(case: &Case) -> Option<Finding> {
    if let Some(destructor) = case.unjoined_thread() {
        return Some(
            Finding::likely("a `std::thread` was destroyed without being joined")
                .because("Its destructor called `std::terminate`.", &destructor)
                .or(Cause::UncaughtException, "an exception left the scope before the `join`")
                .step(format!(
                    "Join or detach the thread of {} on every path, or make it a `std::jthread`.",
                    case.place()
                )),
        );
    }
    if let Some(sign) = case.terminated_without_exception() {
        return Some(
            Finding::likely("`std::terminate` was called with no exception")
                .because("The thread is in `std::terminate`, and no exception is on its stack or in its thread-local variables.", &sign)
                .or(Cause::UncaughtException, "an exception was on its way out of a `noexcept` function")
                .step(format!("Look in {} for a call of `std::terminate`, a `throw;` outside a `catch` block, or a `std::thread` that is not joined.", case.place())),
        );
    }
    let frames = case.crash.frames();
    let handler = frames.iter().position(|frame| frame.kind == FrameKind::SignalTrampoline).map(|index| {
        cite(index, &frames[index]).with("It ran in a signal handler, so the signal may be the real cause.".to_owned())
    });
    let finding = match (case.stopped_by(Role::Abort), case.culprit()) {
        (Some(abort), Some(caller)) => {
            let depth = case.library_depth();
            let is_direct = depth > 0 && std::ptr::eq(&frames[depth - 1], abort.value) && !is_in_system(caller.value);
            // Another tool's stack comes without the memory in which a last message would be.
            let is_own_stack = caller.value.trust != Trust::Reported;
            // In a stripped program, the caller may be a runtime's panic or assertion routine.
            let is_named = caller.value.function.is_some();
            Finding::proven(SUMMARY)
                .because(format!("`abort` was called under {}.", describe(caller.value)), &caller)
                .only_if(is_direct && is_own_stack && is_named && handler.is_none())
                // An allocator's own way to give up has a deeper reason.
                .only_if(case.call_to(Role::Allocator).is_none())
                .with_notes(handler)
        }
        (abort, _) => {
            let signal = case
                .crash
                .fault
                .signal
                .as_ref()
                .filter(|signal| signal.value == Signal::Abrt)
                .or(case.exception(&[STATUS_FATAL_APP_EXIT]));
            let sign = (signal.map(|signal| signal.with(format!("{} is what `abort` raises.", signal.value))))
                .or_else(|| {
                    Some(
                        case.failed_fast(&[FAST_FAIL_FATAL_APP_EXIT])?
                            .with("Fast-fail subcode 7 is what `abort` raises.".to_owned()),
                    )
                })
                .or_else(|| Some(case.halted_in_glibc()?.with("The instruction is the `hlt` that `abort` runs where its signal cannot kill, as in process 1.".to_owned())))
.or_else(|| Some(abort?.with("`abort` is on the stack.".to_owned())))?;
            Finding::likely(SUMMARY).because(&sign.value, &sign)
        }
    };
    Some(
        finding
            .or(Cause::Assertion, "a message about a failed check comes just before")
            .or(Cause::UncaughtException, "`terminate called` comes just before")
            .or(Cause::HeapCorruption, "a message from `malloc` or `free` comes just before")
            .asking([Question::ThrownException])
            .step(format!(
                "Read the last lines that it wrote to standard error, and the condition under which {} gives up.",
                case.place()
            )),
    )
}

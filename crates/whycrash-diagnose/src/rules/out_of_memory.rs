use whycrash_model::{Cause, CheckerFinding, Fact, Observation};

use super::{Rule, checker};
use crate::case::Case;
use crate::case::frames::{Role, describe};
use crate::case::values::NULL_PAGE;
use crate::finding::Finding;
use crate::pattern::{matches_any, mentions};

pub(super) const RULE: Rule = Rule {
    cause: Cause::OutOfMemory,
    meaning: "An allocation failed, or the kernel killed the process to get memory back.",
    proven_by: &[
        "The kernel's or a container manager's report of the kill.",
        "The process says that an allocation failed, and then ends itself.",
    ],
    suggested_by: &[
        "An uncaught `std::bad_alloc` or the like.",
        "A function or exception code that reports a failed allocation.",
        "`abort` under the handler of `std::set_new_handler`.",
        "A failed allocation and then a null dereference.",
    ],
    check,
};

const FAILED: &str = "an allocation failed for lack of memory";
/// `STATUS_NO_MEMORY`, `STATUS_COMMITMENT_LIMIT`, `E_OUTOFMEMORY`, and the code that Chromium raises.
const EXCEPTIONS: [u32; 4] = [0xC000_0017, 0xC000_012D, 0x8007_000E, 0xE000_0008];

fn check(case: &Case) -> Option<Finding> {
    let killed = case.observed(|observation| match observation {
        Observation::KilledForMemory { message } => Some(message),
        _ => None,
    });
    let watch = "Watch its memory over time. Steady growth is a leak, which a heap profiler can place.";
    if let Some(message) = killed {
        let finding = Finding::proven("the process was killed for using too much memory")
            .because(format!("The system says: {}", message.value), &message);
        let step = match mentions(message.value, &["cgroup", "oomkilled", "memcg"]) {
            true => "Raise the container's memory limit, or size the program's heaps and caches to fit under it.",
            false => "Give the machine more memory or swap, or size the program's heaps and caches to fit.",
        };
        return Some(finding.step(step).step(watch));
    }
    let finding = checker::reported(case, CheckerFinding::OutOfMemory, FAILED).or_else(|| allocation_failed(case))?;
    Some(finding.step("Check the size that was asked for: an absurd one is a bug in its calculation. Otherwise raise the limit that it met (`ulimit -v`, the container's, the runtime's heap).").step(watch))
}

fn allocation_failed(case: &Case) -> Option<Finding> {
    let message = case.observed(|observation| match observation {
        Observation::AllocationFailed { message } => Some(message.as_str()),
        _ => None,
    });
    let is_far_from_null = case.access.as_ref().is_some_and(|access| access.address.value >= NULL_PAGE);
    if let Some(message) = message.filter(|_| !is_far_from_null) {
        let finding = Finding::proven(FAILED).because(format!("The process says: {}", message.value), &message);
        return Some(finding.only_if(case.may_have_stopped_itself()));
    }
    let phrases = ["out of memory", "memory allocation of", "cannot allocate memory", "memory exhausted"];
    let check = case.check_about(&phrases).map(|message| message.with(format!("The process says: {}", message.value)));
    let thrown = || {
        let name =
            case.exception_type().filter(|name| matches_any("*bad_alloc* *OutOfMemory* MemoryError", name.value))?;
        Some(name.with(format!("Nothing caught a `{}`.", name.value)))
    };
    let code =
        || case.exception(&EXCEPTIONS).map(|code| code.with(format!("{} is raised when memory runs out.", code.value)));
    let frame = || {
        case.stopped_by(Role::OutOfMemory)
            .or_else(|| case.go_threw_in("runtime.sysMap* runtime.*.allocLarge"))
            .map(|frame| frame.with(format!("{} reports a failed allocation.", describe(frame.value))))
    };
    let handler = || {
        let claim = "It aborted in the handler that `operator new` calls when an allocation fails.";
        Some(case.in_new_handler()?.with(claim.to_owned()))
    };
    let sign: Fact<String> = check.or_else(thrown).or_else(code).or_else(frame).or_else(handler)?;
    Some(Finding::likely(FAILED).because(&sign.value, &sign))
}

use whycrash_model::{Cause, FaultCode, Observation, Os, Question};

use super::Rule;
use crate::case::Case;
use crate::case::frames::{Role, describe, role};
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::UncaughtException,
    meaning: "A C++ or managed exception was thrown, and nothing caught it.",
    proven_by: &[
        "The runtime's message that names the exception.",
        "`std::terminate` above a throw on the stack.",
        "The exception code of C++, .NET, WinRT or Delphi.",
    ],
    suggested_by: &[
        "`std::terminate` on the stack with no throw.",
        "The message is followed by a fault, or the terminate handler faults.",
        "The program's own code called `std::terminate` while it had an exception.",
    ],
    check,
};

const EXCEPTIONS: [(u32, &str); 6] = [
    (0xE06D_7363, "C++"),
    (0x2047_4343, "MinGW C++"),
    (0xE043_4352, ".NET"),
    (0xE043_4F4D, ".NET"),
    (0xC000_027B, "WinRT"),
    (0x0EED_FADE, "Delphi"),
];

fn check(case: &Case) -> Option<Finding> {
    let name = case.exception_type().map(|name| name.value);
    // These only report a fault, which the rules for faults explain.
    let wraps_fault =
        name.is_some_and(|name| name.ends_with("AccessViolationException") || name.ends_with(".SEHException"));
    let was_fault = case.access.is_some() || case.code == Some(FaultCode::IntegerDivide);
    if let Some(finding) = under_faulting_handler(case, name) {
        return Some(finding);
    }
    if case.terminated_without_exception().is_some() {
        return None;
    }
    if wraps_fault || case.refused_cpu().is_some() || !case.may_have_stopped_itself() && was_fault {
        return None;
    }
    // In a `catch` block, `std::terminate` names the exception that was caught, whatever its own reason.
    if has_other_reason(case) && case.stopped_by(Role::Throw).is_none() {
        return None;
    }
    let summary = summary_for(name);
    let finding = stated(case, &summary).or_else(|| on_stack(case, &summary))?;
    let finding = match case.terminated_by() {
        Some(caller) => finding
            .only_if(false)
            .noting(format!("{} called `std::terminate` itself.", describe(caller)), "the stack")
            .or(Cause::Abort, "that call is in a `catch` block, and means to give up"),
        None => finding,
    };
    let thrower = case.culprit().filter(|_| case.stopped_by(Role::Throw).is_some() || case.runtime.is_some());
    let step = match &thrower {
        Some(frame) => {
            format!("Fix what makes {} throw, or catch the exception in one of its callers.", describe(frame.value))
        }
        None if case.os() == Some(Os::Windows) => {
            "Fix what is thrown, or catch it. A debugger can stop at the throw: `sxe eh` in WinDbg.".to_owned()
        }
        None => "Fix what is thrown, or catch it. A debugger can stop at the throw: `catch throw` in gdb.".to_owned(),
    };
    let finding = finding.step(step).asking(name.is_none().then_some(Question::ThrownException));
    Some(match name {
        Some(name) => finding.detail(name),
        None => finding,
    })
}

fn under_faulting_handler(case: &Case, name: Option<&str>) -> Option<Finding> {
    let signal = case.memory_fault()?;
    let (terminate, caller) = case.call_to(Role::Terminate)?;
    let (_, thrower) = case.call_to(Role::Throw).filter(|_| role(caller) == Some(Role::Throw))?;
    let finding = Finding::likely(summary_for(name))
        .because(format!("A throw found no handler, and called {}.", describe(terminate.value)), &terminate)
        .because(format!("{} came later, from the terminate handler.", signal.value), signal)
        .step(format!("Fix what makes {} throw, or catch the exception in one of its callers.", describe(thrower)))
        .step(format!("Fix the terminate handler too: it faults in {}.", case.place()));
    Some(finding.asking([Question::ThrownException]))
}

fn has_other_reason(case: &Case) -> bool {
    case.stopped_by(Role::PureVirtual).or(case.unjoined_thread()).is_some()
}

fn summary_for(name: Option<&str>) -> String {
    name.map_or_else(|| "nothing caught an exception".to_owned(), |name| format!("nothing caught a `{name}`"))
}

fn stated(case: &Case, summary: &str) -> Option<Finding> {
    let exception = case.observed(|observation| match observation {
        Observation::UncaughtException { type_name, message } => {
            let name = type_name.as_ref().map_or("an exception".to_owned(), |name| format!("`{name}`"));
            Some(format!(
                "No handler took {name}{}",
                message.as_ref().map_or(".".to_owned(), |message| format!(": {message}"))
            ))
        }
        _ => None,
    });
    let code = || {
        EXCEPTIONS.iter().find_map(|(code, language)| {
            case.exception(&[*code])
                .map(|code| code.with(format!("{} is the code of a {language} exception.", code.value)))
        })
    };
    let proof = exception.or_else(code)?;
    Some(Finding::proven(summary).because(&proof.value, &proof).only_if(case.may_have_stopped_itself()))
}

fn on_stack(case: &Case, summary: &str) -> Option<Finding> {
    let terminate = case.stopped_by(Role::Terminate);
    let Some(throw) = case.stopped_by(Role::Throw) else {
        let frame = terminate.filter(|_| !has_other_reason(case))?;
        let finding = Finding::likely(summary).because(format!("{} ended the process.", describe(frame.value)), &frame);
        return Some(finding.or(
            Cause::Abort,
            "`std::terminate` had another reason: a pure virtual call, or a `std::thread` that was never joined",
        ));
    };
    let finding = Finding::proven(summary)
        .because(format!("The process ended inside {}, so no handler was found.", describe(throw.value)), &throw);
    (terminate.is_some() || case.stopped_by(Role::Abort).is_some()).then(|| finding.only_if(terminate.is_some()))
}

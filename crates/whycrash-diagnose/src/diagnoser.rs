//! Picks the deepest cause, and completes it with known issues and advice.

use whycrash_model::{Cause, Certainty, Crash, Question, Report};

use crate::case::Case;
use crate::finding::Finding;
use crate::{KnownIssues, RULES, advice, report};

/// Turns crashes into reports.
#[derive(Default)]
pub struct Diagnoser {
    /// The public bugs to compare each crash with.
    pub known_issues: KnownIssues,
    /// Whether values from a dump are shown even if they look like text.
    pub show_data: bool,
    /// Whether reports list the registers and the modules.
    pub lists_state: bool,
}

impl Diagnoser {
    /// The diagnosis of `crash`, with everything else that users are shown.
    pub fn report(&self, crash: &Crash) -> Report {
        let case = Case::new(crash, self.show_data);
        let mut finding = advice::complete(&case, self.known_issues.apply(&case, deepest(&case)));
        if finding.diagnosis.certainty == Certainty::Proven {
            finding.diagnosis.alternatives.clear();
        }
        let mut report = report::assemble(&case, finding);
        if self.lists_state {
            report::add_registers_and_modules(&case, &mut report);
        }
        report
    }
}

/// What would sharpen the diagnosis of `crash`. The answers belong in its observations.
pub fn questions(crash: &Crash) -> Vec<Question> {
    deepest(&Case::new(crash, false)).questions
}

fn deepest(case: &Case) -> Finding {
    let (rule, mut finding) =
        RULES.iter().find_map(|rule| Some((rule, (rule.check)(case)?))).expect("the last rule takes every crash");
    finding.diagnosis.cause = rule.cause;
    if matches!(rule.cause, Cause::NullDereference | Cause::InvalidAddress)
        && let Some((cause, sign)) = behind_bad_pointer(case)
    {
        finding = finding.only_if(false).or(cause, sign);
    }
    // Every rule reads the signal, so a guessed one proves nothing.
    finding.only_if(!case.crash.fault.signal.as_ref().is_some_and(|signal| signal.inferred))
}

/// The deeper cause that a bad pointer may have in code that manages memory or objects, and what would show it.
fn behind_bad_pointer(case: &Case) -> Option<(Cause, &'static str)> {
    if case.may_be_bad_object() {
        Some((Cause::GcBadReference, "the runtime took the pointer from a damaged object"))
    } else if case.may_be_in_windows_heap() {
        Some((Cause::HeapCorruption, "ntdll's symbols put the fault in a function of the heap"))
    } else if case.is_using_counted_object() {
        Some((Cause::UseAfterFree, "the object had been released, which `NSZombieEnabled=YES` shows"))
    } else {
        None
    }
}

//! Stacks that are very deep, very many, or endless.

use whycrash_model::Cause;

use super::explainer_for;
use crate::support::corpus::C_OPTIMISED;
use crate::support::{self, Dumper};
use crate::{functions, has_gap, report};

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_million_frames_are_one_cycle() {
    let report = report(&explainer_for(C_OPTIMISED), &C_OPTIMISED.core("million_frames"));
    assert_eq!(report.diagnosis.cause, Cause::NullDereference);
    assert_eq!(functions(&report)[..4], ["null_store", "descend", "descend", "deep_thread"]);
    assert_eq!(report.threads[0].frames[2].repeat.unwrap().times, 1_000_000);
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn ten_thousand_threads_are_all_unwound() {
    let report = report(&explainer_for(C_OPTIMISED), &C_OPTIMISED.core("many_threads"));
    let is_idle = |frame: &whycrash_model::Frame| frame.function.as_deref() == Some("idle");
    assert_eq!(report.threads.iter().filter(|thread| thread.frames.iter().any(is_idle)).count(), 10_000);
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn unwind_rules_that_go_round_in_a_circle_end() {
    let program = support::compile("cc", &support::test_file("support/programs/cyclic_rules.c"), &[]);
    let explainer = explainer_for(C_OPTIMISED);
    let stuck = report(&explainer, &support::core_of(&program, &["stuck"], Dumper::native()));
    assert!(functions(&stuck).len() <= 3, "{:?}", functions(&stuck));
    let climbing = report(&explainer, &support::core_of(&program, &["climbing"], Dumper::native()));
    assert!(functions(&climbing).len() <= 8 && !has_gap(&climbing, "too deep"), "{:?}", functions(&climbing));
}

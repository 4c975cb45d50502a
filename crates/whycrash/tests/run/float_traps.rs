//! Who unmasked a floating-point exception.

use crate::watching::{build, watch};

/// The diagnosis and the gaps, as text.
fn diagnosis(options: &[&str], scenario: &str) -> String {
    let watched = watch(options, &[&build("float_traps", &[]), scenario]);
    assert_eq!(watched.crash()["diagnosis"]["cause"], "fp-trap");
    format!("{} {}", watched.crash()["diagnosis"], watched.crash()["gaps"])
}

#[test]
fn the_call_and_its_caller_are_named() {
    for (scenario, by, caller) in [
        ("library", "feenableexcept", "by_library"),
        ("thread", "feenableexcept", "by_library"),
        ("environment", "fesetenv", "by_environment"),
        ("instruction", "ldmxcsr", "by_instruction"),
        ("control-word", "fldcw", "by_control_word"),
    ] {
        let diagnosis = diagnosis(&[], scenario);
        assert!(diagnosis.contains(by) && diagnosis.contains(caller), "{scenario}: {diagnosis}");
    }
    assert!(diagnosis(&["--cpu", "core2"], "library").contains("by_library"));
}

#[test]
fn code_that_cleans_up_after_itself_is_not_blamed() {
    let diagnosis = diagnosis(&[], "among-others");
    assert!(diagnosis.contains("by_library"), "{diagnosis}");
    for innocent in ["tidy", "another_exception", "hold_and_restore"] {
        assert!(!diagnosis.contains(innocent), "{diagnosis}");
    }
}

#[test]
fn a_hot_instruction_is_watched_only_on_request() {
    let by_default = diagnosis(&[], "hot");
    assert!(by_default.contains("--every-fp-change") && !by_default.contains("set_mode"), "{by_default}");
    assert!(diagnosis(&["--every-fp-change"], "hot").contains("set_mode"));
}

#[test]
fn with_the_default_masks_nothing_traps() {
    watch(&[], &[build("float_traps", &[])]).assert_no_crash(0);
}

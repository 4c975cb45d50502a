//! Crashes whose instruction is not to blame.

use crate::support::{self, Dumper};

fn verdict(way: &str, dumper: Dumper) -> String {
    let flags = ["-O1", "-fcf-protection=none", "-Wl,-z,noseparate-code"];
    let program = support::compile("cc", &support::test_file("support/programs/strays.c"), &flags);
    let diagnosis = &support::explain(&support::core_of(&program, &[way], dumper), &[])["diagnosis"];
    format!("{} {}", diagnosis["certainty"].as_str().unwrap(), diagnosis["cause"].as_str().unwrap())
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn bytes_that_only_read_as_a_trap_are_a_bad_jump() {
    assert_eq!(verdict("data", Dumper::native()), "likely bad-jump");
    assert_eq!(verdict("middle", Dumper::native()), "likely bad-jump");
    assert_eq!(verdict("trap", Dumper::native()), "proven deliberate-trap");
    assert_eq!(verdict("after-data", Dumper::native()), "proven deliberate-trap");
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_signal_that_was_sent_to_a_handler_is_no_fault() {
    let sent = verdict("sent", Dumper::native());
    assert!(!sent.ends_with("integer-divide"), "{sent}");
    assert_eq!(verdict("divided", Dumper::native()), "proven integer-divide");
}

#[test]
#[ignore = "needs qemu-user"]
fn a_missing_feature_is_found_beneath_a_handler_with_no_siginfo() {
    assert!(verdict("avx", Dumper::Qemu { arch: "x86_64", cpu: "Nehalem" }).ends_with("unsupported-instruction"));
}

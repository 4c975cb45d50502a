use whycrash_diagnose::Triage;
use whycrash_model::*;

use crate::builder::{Facts, fault, signal};

fn null_in(frames: &[&str]) -> Facts {
    fault(Signal::Segv, FaultCode::Unmapped, 0x18).stack(frames)
}

fn signature(frames: &[&str]) -> String {
    null_in(frames).report().signature
}

fn bucket_sizes(crashes: &[Facts]) -> Vec<u64> {
    let mut triage = Triage::default();
    crashes.iter().for_each(|facts| triage.add(facts.report(), vec![]));
    triage.buckets().iter().map(|bucket| bucket.count).collect()
}

#[test]
fn helpers_and_callers_do_not_count() {
    let plain = signature(&["libc.so.6!__memmove_avx_unaligned_erms", "copy_name", "main"]);
    assert_eq!(plain, signature(&["libc.so.6!", "std::char_traits<char>::copy(char*)", "copy_name.part.0", "worker"]));
    assert_ne!(plain, signature(&["libc.so.6!__memmove_avx_unaligned_erms", "copy_title", "main"]));
}

#[test]
fn a_recursion_has_one_signature_wherever_it_ends() {
    let overflow = |first: &[&str]| {
        signal(Signal::Segv).stack(&[first, &["value", "list"].repeat(20)].concat()).report().signature
    };
    assert_eq!(overflow(&[]), overflow(&["token", "list"]));
}

#[test]
fn a_crash_without_names_joins_its_only_twin() {
    let at = |function, offset| {
        null_in(&[function]).with(|crash| crash.threads[0].frames[0].module_offset = Some(Address(offset)))
    };
    assert_eq!(bucket_sizes(&[at("load", 0x100), at("save", 0x200), at("", 0x200)]), [2, 1]);
    assert_eq!(bucket_sizes(&[at("load", 0x100), at("save", 0x200), at("", 0x300)]), [1, 1, 1]);
    assert_eq!(bucket_sizes(&[at("load", 0x100), at("libother.so!", 0x100)]), [1, 1]);
}

#[test]
fn a_function_that_gives_up_for_its_caller_is_passed_over() {
    let aborted = |helper| signal(Signal::Abrt).stack(&["libc.so.6!abort", helper, "load", "main"]).report().signature;
    for helper in ["die", "util::throw_error(char const*)", "libtensor.so!tensor_abort"] {
        assert_eq!(aborted(helper), "abort | load");
    }
    assert_eq!(aborted("libdb.so!txn_abort"), "abort | txn_abort");
    assert_eq!(signature(&["log_error", "load"]), "null-dereference | log_error");
}

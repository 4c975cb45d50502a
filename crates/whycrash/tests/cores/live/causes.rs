//! Every crash of the corpus gets its cause.

use whycrash_model::{Cause, Certainty, Report};

use super::explainer_for;
use crate::support::SECRET;
use crate::support::corpus::{self, Case, Variant};
use crate::{report, without_files};

/// What is wrong with the report on a core whose files are all there.
fn fault_in(case: &Case, report: &Report) -> Option<String> {
    let diagnosis = &report.diagnosis;
    // A signal from outside goes to any thread.
    let threads = if case.cause == "killed" { &report.threads } else { &report.threads[..1] };
    let mut functions = threads.iter().flat_map(|thread| &thread.frames).filter_map(|frame| frame.function.as_deref());
    // qemu reports a bad return at its target, when the function has gone.
    let has_name = case.variant.is_stripped() || case.scenario == "smash_return" && case.variant.guest().is_some();
    if diagnosis.cause.to_string() != case.cause {
        Some(format!("{} ({}), not {}", diagnosis.cause, diagnosis.certainty, case.cause))
    } else if !has_name && !functions.any(|function| function.contains(case.scenario)) {
        Some("its function is not on the stack".into())
    } else if serde_json::to_string(report).unwrap().contains(SECRET) {
        Some("the report holds the secret".into())
    } else {
        None
    }
}

fn check(variant: Variant) {
    let with_files = explainer_for(variant);
    let without_files = without_files();
    let mut faults = Vec::new();
    for case in variant.cases() {
        faults.extend(fault_in(&case, &report(&with_files, &case.core())).map(|fault| format!("{case}: {fault}")));
        let blind = report(&without_files, &case.core()).diagnosis;
        // The name of `std::bad_alloc` is in a file, and without it that is just an uncaught exception.
        let is_shallower = (case.cause, blind.cause) == ("out-of-memory", Cause::UncaughtException);
        if blind.certainty == Certainty::Proven && blind.cause.to_string() != case.cause && !is_shallower {
            faults.push(format!("{case}: without its files, {} is called proven", blind.cause));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

macro_rules! variants {
    ($reason:literal: $($test:ident $variant:ident),* $(,)?) => {$(
        #[test]
        #[ignore = $reason]
        fn $test() {
            check(corpus::$variant);
        }
    )*};
}

variants! {
    "needs kernel cores or gdb":
    c_plain C_PLAIN,
    c_optimised C_OPTIMISED,
    c_stripped C_STRIPPED,
    c_static C_STATIC,
    c_static_stripped C_STATIC_STRIPPED,
    c_threaded C_THREADED,
    cpp_plain CPP_PLAIN,
    cpp_optimised CPP_OPTIMISED,
    cpp_static_stripped CPP_STATIC_STRIPPED,
    rust_plain RUST_PLAIN,
    rust_optimised RUST_OPTIMISED,
}

variants! { "needs gdb": c_gcore C_GCORE }

variants! {
    "needs qemu-user and cross compilers":
    qemu_x86_64 QEMU_X86_64,
    qemu_aarch64 QEMU_AARCH64,
    qemu_aarch64_static QEMU_AARCH64_STATIC,
    qemu_s390x QEMU_S390X,
    qemu_ppc64le QEMU_PPC64LE,
}

//! What is read from a core besides its cause.

use std::process::{Command, Stdio};

use whycrash_dump::{Dump, Threads};
use whycrash_model::{Cause, Certainty, Crash, Inspector, MappingKind, Observation, Question, Trust};

use super::explainer_for;
use crate::support::corpus::{self, Variant};
use crate::support::{self, SECRET};
use crate::{functions, report};

fn open(variant: Variant, scenario: &str) -> (Dump, Crash) {
    let dump = Dump::open(&variant.core(scenario), explainer_for(variant).modules()).unwrap();
    let crash = dump.crash(Threads::All);
    (dump, crash)
}

fn ask(variant: Variant, scenario: &str, question: Question) -> Vec<Observation> {
    let (dump, crash) = open(variant, scenario);
    dump.answer(&crash, &question).into_iter().map(|fact| fact.value).collect()
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn every_thread_is_unwound_and_has_its_own_stack() {
    let (_, crash) = open(corpus::C_THREADED, "null_load");
    let has = |name: &str| {
        crash
            .threads
            .iter()
            .filter(|thread| thread.frames.iter().any(|frame| frame.function.as_deref() == Some(name)))
            .count()
    };
    assert_eq!((has("worker"), has("idle"), has("main"), crash.threads[0].crashed), (1, 2, 1, true));
    assert!(
        crash
            .threads
            .iter()
            .flat_map(|thread| &thread.frames)
            .all(|frame| matches!(frame.trust, Trust::Context | Trust::Cfi))
    );
    let stack = crash.threads[0].stack.unwrap();
    assert!(stack.contains(crash.fault.register("rsp").unwrap()));
    let guard = crash.mapping_at(stack.start - 1).map(|guard| guard.kind);
    assert!(guard == Some(MappingKind::StackGuard) || !crash.all_mappings_known);
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_call_to_null_is_left_by_its_return_address() {
    let (_, crash) = open(corpus::C_OPTIMISED, "handled_null_call");
    let trusts: Vec<Trust> = crash.frames().iter().map(|frame| frame.trust).collect();
    assert_eq!(trusts[..3], [Trust::SignalFrame, Trust::ReturnAddress, Trust::Cfi]);
    assert!(crash.threads[0].handler_frames.iter().any(|frame| frame.function.as_deref() == Some("abort_handler")));
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn code_without_tables_is_unwound_by_frame_pointers_or_by_searching() {
    let without_tables = |flags| Variant { flags, ..corpus::C_PLAIN };
    for (variant, trust) in [
        (without_tables(&["-O0", "-fno-asynchronous-unwind-tables"]), Trust::FramePointer),
        (without_tables(&["-O1", "-fomit-frame-pointer", "-fno-asynchronous-unwind-tables"]), Trust::Scan),
    ] {
        let report = report(&explainer_for(variant), &variant.core("handler_aborts"));
        assert_eq!(functions(&report)[..4], ["read_timeout", "null_load", "handler_aborts", "main"]);
        assert_eq!(report.threads[0].frames[3].trust, trust);
    }
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn the_thrown_type_is_named_even_without_symbols() {
    for (variant, scenario, name) in [
        (corpus::CPP_OPTIMISED, "uncaught_standard", "std::out_of_range"),
        (corpus::CPP_OPTIMISED, "rethrown", "shop::OutOfStock"),
        (corpus::CPP_STATIC_STRIPPED, "uncaught_own", "shop::OutOfStock"),
    ] {
        let thrown = Observation::UncaughtException { type_name: Some(name.into()), message: None };
        assert_eq!(ask(variant, scenario, Question::ThrownException), [thrown]);
    }
    assert_eq!(ask(corpus::C_PLAIN, "plain_abort", Question::ThrownException), []);
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn whoever_can_unmask_exceptions_is_named() {
    let changer = Observation::CanChangeFloatMask { module: "crashes".into(), by: "feenableexcept".into() };
    for variant in [corpus::C_STRIPPED, corpus::C_STATIC] {
        assert_eq!(ask(variant, "float_trap", Question::FloatMaskChangers), std::slice::from_ref(&changer));
    }
    assert_eq!(ask(corpus::CPP_PLAIN, "null_object", Question::FloatMaskChangers), []);
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn changed_code_and_a_shrunken_file_are_measured() {
    let changed = ask(corpus::C_PLAIN, "damaged_code", Question::CodeIntegrity);
    assert!(
        matches!(&changed[..], [Observation::CodeChanged { in_memory, .. }] if in_memory == &[6; 4]),
        "{changed:?}"
    );
    assert_eq!(ask(corpus::C_PLAIN, "trap", Question::CodeIntegrity), []);

    let (dump, crash) = open(corpus::C_PLAIN, "shrunken_file");
    let path = crash.mapping_at(crash.fault.address.as_ref().unwrap().value).unwrap().path.clone().unwrap();
    assert_eq!(
        dump.answer(&crash, &Question::FileSize(path.clone()))[0].value,
        Observation::FileSize { path, size: 100 }
    );
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn the_null_field_is_named_and_the_facts_hold_no_secret() {
    for variant in [corpus::C_PLAIN, corpus::C_OPTIMISED] {
        let diagnosis = report(&explainer_for(variant), &variant.core("null_load")).diagnosis;
        assert!(
            diagnosis.certainty == Certainty::Proven && diagnosis.summary.contains("conn->config"),
            "{diagnosis:?}"
        );
        let (_, crash) = open(variant, "null_load");
        assert!(!serde_json::to_string(&crash).unwrap().contains(SECRET));
        assert!(crash.memory.iter().all(|(_, bytes)| !String::from_utf8_lossy(bytes).contains(SECRET)));
    }
}

#[test]
#[ignore = "needs gdb"]
fn a_core_of_a_running_process_is_no_crash() {
    let folder = tempfile::tempdir().unwrap();
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch", "-ex", "set startup-with-shell off", "-ex", "catch syscall exit_group", "-ex", "run"]);
    gdb.args(["-ex", "generate-core-file core"]).arg(corpus::C_PLAIN.program());
    support::run_tool(gdb.current_dir(folder.path()).stdin(Stdio::null()));
    let report = report(&explainer_for(corpus::C_PLAIN), &folder.path().join("core"));
    assert_eq!(report.diagnosis.cause, Cause::Unknown, "{report:?}");
    assert!(functions(&report).iter().any(|function| function.contains("exit")));
}

#[test]
#[ignore = "needs qemu-user"]
fn the_cpu_is_the_emulated_one_and_not_the_host() {
    let report = report(&explainer_for(corpus::QEMU_X86_64), &corpus::QEMU_X86_64.core("new_instruction"));
    assert!(report.context.cpu.unwrap().contains("Nehalem"));
    assert_eq!((report.diagnosis.missing_features[0].name(), report.diagnosis.certainty), ("avx", Certainty::Proven));
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_virtual_call_on_a_deleted_object_is_a_use_after_free() {
    let crash = crate::support::explain(&crate::support::corpus::CPP_OPTIMISED.core("deleted_object"), &[]);
    assert_eq!(crash["diagnosis"]["cause"], "use-after-free", "{crash:#}");
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn the_message_of_an_abort_that_was_survived_proves_nothing() {
    let program = support::compile("cc", &support::test_file("support/programs/survivor.c"), &["-g"]);
    for (scenario, certainty) in [("die", "proven"), ("survive", "likely")] {
        let crash = support::explain(&support::core_of(&program, &[scenario], support::Dumper::native()), &[]);
        assert_eq!(crash["diagnosis"]["certainty"], certainty, "{crash:#}");
    }
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_look_alike_gets_its_own_cause() {
    for (variant, scenario, cause) in [
        (corpus::C_OPTIMISED, "freed_field", Cause::UseAfterFree),
        (corpus::C_OPTIMISED, "reporter_aborts", Cause::NullDereference),
        (corpus::C_OPTIMISED, "no_room_for_signal", Cause::StackOverflow),
        (corpus::CPP_PLAIN, "terminate_in_catch", Cause::UncaughtException),
        (corpus::CPP_PLAIN, "rethrow_nothing", Cause::Abort),
    ] {
        let diagnosis = report(&explainer_for(variant), &variant.core(scenario)).diagnosis;
        assert_eq!((diagnosis.cause, diagnosis.certainty), (cause, Certainty::Likely), "{scenario}");
    }
    assert_eq!(ask(corpus::C_OPTIMISED, "freed_field", Question::FreedMark(0x7a68_b8fa_4148_faf5)), []);
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_freed_stack_did_not_overflow() {
    let variant = corpus::C_OPTIMISED;
    let diagnosis = report(&explainer_for(variant), &variant.core("freed_stack")).diagnosis;
    // gdb's cores do not list every mapping.
    let is_known = open(variant, "freed_stack").1.all_mappings_known;
    assert!(
        diagnosis.certainty == Certainty::Likely && (diagnosis.cause == Cause::UseAfterFree || !is_known),
        "{diagnosis:#?}"
    );
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_stripped_rust_program_shows_where_it_panicked() {
    let stripped = Variant { flags: &["-O", "-Cpanic=abort", "-Cstrip=symbols"], ..corpus::RUST_OPTIMISED };
    let diagnosis = |scenario| report(&explainer_for(stripped), &stripped.core(scenario)).diagnosis;
    let panicked = diagnosis("unwrap_none");
    assert_eq!((panicked.cause, panicked.certainty), (Cause::Assertion, Certainty::Likely));
    assert!(panicked.next_steps[0].contains("panics.rs:12"), "{panicked:#?}");
    for scenario in ["plain_abort", "allocation_fails"] {
        let aborted = diagnosis(scenario);
        assert_eq!((aborted.cause, aborted.certainty), (Cause::Abort, Certainty::Likely), "{scenario}");
    }
}

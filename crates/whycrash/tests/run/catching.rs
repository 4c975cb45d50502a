//! Which faults are crashes, and what is reported of them.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{self, corpus, functions};
use crate::watching::{Watched, build, watch, whycrash_run};

fn scenario(name: &str) -> Watched {
    watch(&[], &[&build("faults", &[]), name])
}

#[track_caller]
fn assert_null_store(watched: &Watched) {
    let crash = watched.crash();
    assert_eq!(crash["signal"], "SIGSEGV", "{watched:#?}");
    assert_eq!(crash["fault"]["function"], "store_through_null", "{watched:#?}");
    assert_eq!(crash["diagnosis"]["cause"], "null-dereference", "{watched:#?}");
}

#[test]
fn the_original_fault_is_reported_whatever_its_handler_does() {
    for (name, status) in [
        ("unhandled", 139),
        ("handler-exits", 7),
        ("handler-exits-on-own-stack", 7),
        ("handler-exits-with-zero", 0),
        ("handler-aborts", 134),
        ("handler-raises", 139),
        ("handler-raises-at-once", 139),
        ("handler-returns", 139),
        ("handler-faults", 139),
        ("handler-kills", 137),
        ("two-handlers", 7),
        ("reporter-thread", 134),
    ] {
        println!("{name}");
        let watched = scenario(name);
        assert_null_store(&watched);
        assert_eq!(watched.status, status);
    }
}

#[test]
fn a_handler_cannot_spoil_the_stack() {
    let watched = scenario("handler-wipes-stack");
    assert_eq!(functions(&watched.crash()["threads"][0])[..3], ["store_through_null", "wiped_caller", "main"]);
}

#[test]
fn a_fault_that_is_survived_is_no_crash() {
    for name in ["survives-jump", "survives-jump-keeping-mask", "survives-jump-from-own-stack", "survives-return"] {
        println!("{name}");
        scenario(name).assert_no_crash(3);
    }
}

#[test]
fn a_survived_fault_does_not_hide_a_later_crash() {
    assert_null_store(&scenario("survives-then-faults"));
    let watched = scenario("survives-then-aborts");
    assert_eq!(watched.crash()["signal"], "SIGABRT");
    assert!(functions(&watched.crash()["threads"][0]).contains(&"give_up"));
}

#[test]
fn any_thread_may_crash() {
    for (name, threads) in [("thread", 2), ("thread-after-main", 1)] {
        let watched = watch(&["--all-threads"], &[&build("faults", &[]), name]);
        assert_null_store(&watched);
        assert_eq!(watched.crash()["threads"][0]["name"], "worker");
        assert_eq!(watched.crash()["threads"].as_array().unwrap().len(), threads);
    }
}

#[test]
fn a_descendant_may_crash_while_the_command_succeeds() {
    let script = format!("'{}' child; exit 0", build("faults", &[]));
    let watched = watch(&[], &["sh", "-c", &script]);
    assert_null_store(&watched);
    assert_eq!(
        (watched.status, watched.report["runs"].as_u64(), watched.report["crashed"].as_u64()),
        (0, Some(1), Some(1))
    );
}

#[test]
fn each_kind_of_crash_gets_the_cause_that_its_core_would() {
    let program = corpus::C_PLAIN.program();
    // SIGQUIT leaves a core, but is no fault or abort.
    let wrong = corpus::C_PLAIN.cases().filter(|case| case.scenario != "sent_quit").filter_map(|case| {
        let watched = watch(&[], &[program.to_str().unwrap(), case.scenario, support::SECRET]);
        assert!(!watched.report.to_string().contains(support::SECRET));
        let cause = &watched.report["crashes"][0]["diagnosis"]["cause"];
        (cause != case.cause).then(|| format!("{}: {cause}", case.scenario))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_static_program_is_read_too() {
    assert_null_store(&watch(&[], &[&build("faults", &["-static"]), "handler-exits"]));
}

#[test]
fn seccomp_kills_without_a_signal_stop() {
    let watched = watch(&[], &[&build("manners", &[]), "forbidden-call"]);
    assert_eq!(watched.crash()["signal"], "SIGSYS");
    assert_eq!(watched.crash()["diagnosis"]["cause"], "killed");
    assert!(functions(&watched.crash()["threads"][0]).contains(&"main"));
}

#[test]
fn being_terminated_is_no_crash() {
    watch(&[], &["sh", "-c", "kill -TERM $$"]).assert_no_crash(143);
}

#[test]
fn the_report_goes_to_standard_error() {
    let output = whycrash_run(&[], &[&build("faults", &[]), "handler-exits"]).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.stdout.is_empty());
    assert!(stderr.starts_with("signal 11\n") && stderr.contains("store_through_null"), "{stderr}");
}

fn saved_core(folder: &tempfile::TempDir) -> String {
    let core = folder.path().join("saved").to_str().unwrap().to_owned();
    watch(&["--core", &core], &[&build("faults", &[]), "handler-wipes-stack"]).crash();
    core
}

#[test]
fn a_saved_core_holds_the_original_fault_and_is_private() {
    let folder = tempfile::tempdir().unwrap();
    let core = saved_core(&folder);
    assert_eq!(
        functions(&support::explain(core.as_ref(), &[])["threads"][0])[..2],
        ["store_through_null", "wiped_caller"]
    );
    assert_eq!(std::fs::metadata(&core).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn without_a_crash_there_is_no_core() {
    let folder = tempfile::tempdir().unwrap();
    watch(&["--core", folder.path().join("core").to_str().unwrap()], &["true"]).assert_no_crash(0);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
#[ignore = "needs gdb"]
fn gdb_opens_a_saved_core() {
    let folder = tempfile::tempdir().unwrap();
    let arguments =
        ["-nx", "-batch", "-ex", "bt", "-ex", "info sharedlibrary", &build("faults", &[]), &saved_core(&folder)];
    let listing = String::from_utf8(Command::new("gdb").args(arguments).output().unwrap().stdout).unwrap();
    for expected in ["SIGSEGV", "store_through_null", "wiped_caller", "libc.so"] {
        assert!(listing.contains(expected), "{listing}");
    }
}

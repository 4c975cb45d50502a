//! `--cpu`. These tests imitate Core 2, which lacks what every host has.

use serde_json::json;

use crate::watching::{Watched, build, watch, whycrash_run};

fn as_core2(arguments: &[&str]) -> Watched {
    watch(&["--cpu", "core2"], &[&[&*build("older_cpu", &[])], arguments].concat())
}

#[track_caller]
fn assert_lacks_popcnt(watched: &Watched, function: &str) {
    let crash = watched.crash();
    assert_eq!((&crash["signal"], &crash["fault"]["function"]), (&json!("SIGILL"), &json!(function)), "{crash:#}");
    assert!(crash["fault"]["instruction"].as_str().unwrap().starts_with("popcnt"), "{crash:#}");
    assert_eq!(crash["diagnosis"]["cause"], "unsupported-instruction");
    assert_eq!(crash["diagnosis"]["missing_features"], json!(["popcnt"]));
}

#[test]
fn cpuid_and_cpuinfo_answer_as_that_cpu() {
    let program = build("older_cpu", &[]);
    assert_eq!(watch(&[], &[&program, "describe"]).stdout, "cpuid=1 cpuinfo=1 baseline=1 handler=1\n");
    let through_a_shell = watch(&["--cpu", "core2"], &["sh", "-c", &format!("'{program}' describe; true")]);
    assert_eq!(through_a_shell.stdout, "cpuid=0 cpuinfo=0 baseline=1 handler=1\n");
}

#[test]
fn xgetbv_shows_no_newer_state() {
    assert_eq!(watch(&["--cpu", "haswell"], &[&build("older_cpu", &[]), "state"]).stdout, "0\n");
}

#[test]
fn the_layout_of_signal_frames_can_still_be_asked_for() {
    assert_eq!(as_core2(&["layout"]).stdout, watch(&[], &[&build("older_cpu", &[]), "layout"]).stdout);
}

#[test]
fn a_variable_that_overrides_dispatch_is_named_without_its_value() {
    let mut command = whycrash_run(&["--cpu", "core2", "--format", "json"], &["true"]);
    let report = String::from_utf8(command.env("OPENBLAS_CORETYPE", "SkylakeX").output().unwrap().stderr).unwrap();
    assert!(report.contains("OPENBLAS_CORETYPE is set") && !report.contains("SkylakeX"), "{report}");
}

#[test]
fn generated_code_is_steered_or_the_report_says_that_it_cannot_be() {
    let watched = as_core2(&["generated"]);
    let limits = watched.report["limits"].to_string();
    assert_eq!(watched.stdout, if limits.contains("no CPUID faulting") { "1\n" } else { "0\n" });
    assert!(limits.contains("made code at run time"), "{limits}");
    assert!(!as_core2(&["guarded"]).report["limits"].to_string().contains("made code at run time"));
}

#[test]
fn an_unguarded_instruction_crashes_and_is_shown() {
    for name in ["unguarded", "ignoring"] {
        let watched = as_core2(&[name]);
        assert_lacks_popcnt(&watched, "count_bits");
        assert_eq!(watched.status, 132);
    }
    assert_lacks_popcnt(&watch(&["--cpu", "core2"], &[&build("older_cpu", &["-static"]), "unguarded"]), "count_bits");
}

#[test]
fn a_guard_and_a_probe_both_work() {
    as_core2(&["guarded"]).assert_no_crash(0);
    let probed = as_core2(&["probe"]);
    probed.assert_no_crash(0);
    assert_eq!(probed.stdout, "absent\n");
}

#[test]
fn data_among_the_code_is_left_alone() {
    for options in [&[][..], &["-no-pie", "-fno-pie"], &["-s"]] {
        let watched = watch(&["--cpu", "core2"], &[&build("older_cpu", options), "table"]);
        assert_eq!(watched.stdout, "f3 0f f3 f3 f3\n", "{options:?}");
    }
}

#[test]
fn code_is_found_behind_a_jump_table_and_without_symbols() {
    assert_lacks_popcnt(&as_core2(&["case"]), "in_a_case");
    let bare = build("older_cpu", &["-s", "-fno-asynchronous-unwind-tables"]);
    for name in ["case", "unguarded"] {
        assert_eq!(watch(&["--cpu", "core2"], &[&bare, name]).crash()["signal"], "SIGILL");
    }
}

#[test]
fn a_library_is_checked_before_any_of_it_runs() {
    let library = build("resolver", &["-shared", "-fPIC"]);
    assert_lacks_popcnt(&as_core2(&["load", &library]), "choose");
    assert_lacks_popcnt(&watch(&["--cpu", "core2"], &["env", &format!("LD_PRELOAD={library}"), "true"]), "choose");
}

#[test]
fn keep_going_lists_every_place() {
    let watched = watch(&["--cpu", "core2", "--keep-going"], &[&build("older_cpu", &[]), "unguarded"]);
    assert_eq!((&*watched.stdout, watched.status), ("done\n", 0));
    let places = watched.report["places"].as_array().unwrap().iter();
    let places: Vec<_> =
        places.map(|place| json!([place["function"], place["instructions"], place["missing_features"]])).collect();
    assert_eq!(places, [json!(["count_bits", 2, ["popcnt"]]), json!(["checksum", 1, ["sse4_2"]])]);
    assert_eq!(watched.report["crashes"].as_array().unwrap().len(), 2);
}

#[test]
fn system_calls_are_not_interrupted_by_the_watch() {
    watch(&["--cpu", "core2"], &[&build("manners", &[]), "interrupted-calls"]).assert_no_crash(0);
}

#[test]
fn a_feature_that_the_host_lacks_is_named() {
    // No processor has both AMD's FMA4 and Intel's AVX-512.
    let limits = ["bdver1", "skylake-avx512"].map(|cpu| watch(&["--cpu", cpu], &["true"]).report["limits"].to_string());
    assert!(limits.concat().contains("cannot add"), "{limits:?}");
}

#[test]
fn leftover_processes_are_killed_since_they_need_the_tracer() {
    let watched = watch(&["--cpu", "core2"], &["sh", "-c", "sleep 100 & echo $!"]);
    assert!(watched.stderr.contains("outlived the command"), "{watched:?}");
    assert_eq!(crate::watching::state(watched.stdout.trim().parse().unwrap()), None);
}

//! `--repeat` and `--timeout`.

use std::fs;

use crate::support::functions;
use crate::watching::{build, eventually, send, state, watch, whycrash_run};

/// A script that does the next of `actions` each time it is run, and then starts again.
fn in_turn(folder: &tempfile::TempDir, actions: &[&str]) -> String {
    let cases: String = actions.iter().enumerate().map(|(turn, action)| format!("{turn}) {action};; ")).collect();
    let (counter, faults, turns) = (folder.path().join("counter"), build("faults", &[]), actions.len());
    let counter = counter.display();
    format!(
        "faults='{faults}'; n=$(cat '{counter}' 2> /dev/null || echo 0); echo $((n + 1)) > '{counter}'; \
         echo turn $n; case $((n % {turns})) in {cases} esac"
    )
}

#[test]
fn crashes_are_grouped_and_failing_output_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let script = in_turn(&folder, &["true", "$faults unhandled", "$faults abort", "$faults handler-exits", "exit 4"]);
    let logs = folder.path().join("logs");
    let watched = watch(&["--repeat", "10", "--output-dir", logs.to_str().unwrap()], &["sh", "-c", &script]);
    let report = &watched.report;
    assert_eq!((watched.status, report["runs"].as_u64(), report["crashed"].as_u64()), (1, Some(10), Some(6)));
    let crashes = report["crashes"].as_array().unwrap().iter();
    let groups: Vec<_> =
        crashes.map(|crash| (crash["signal"].as_str().unwrap(), crash["count"].as_u64().unwrap())).collect();
    assert_eq!(groups, [("SIGSEGV", 4), ("SIGABRT", 2)]);
    assert_eq!(fs::read_dir(&logs).unwrap().count(), 8);
    assert_eq!(fs::read_to_string(logs.join("run-4.log")).unwrap(), "turn 3\nsignal 11\n");
    assert_eq!(report["crash_rate"]["observed"], 0.6);
}

#[test]
fn a_clean_series_bounds_the_rate_and_leaves_no_files() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = whycrash_run(&["--repeat", "140", "--jobs", "4"], &["true"]);
    let output = command.env("TMPDIR", folder.path()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("0 of 140: the rate is below 2.2%"), "{output:?}");
    assert_eq!((output.status.code(), fs::read_dir(&folder).unwrap().count()), (Some(0), 0));
}

#[test]
fn jobs_run_at_the_same_time() {
    let script = "touch started-$$; until [ $(ls started-* | wc -l) = 3 ]; do sleep 0.02; done";
    let watched = watch(&["--repeat", "3", "--jobs", "3", "--timeout", "30"], &["sh", "-c", script]);
    watched.assert_no_crash(0);
    assert_eq!(watched.report["runs"], 3);
}

#[test]
fn until_crash_stops_at_the_first() {
    let folder = tempfile::tempdir().unwrap();
    let watched = watch(&["--until-crash"], &["sh", "-c", &in_turn(&folder, &["true", "false", "$faults unhandled"])]);
    assert_eq!(
        (watched.status, watched.report["runs"].as_u64(), watched.report["crashed"].as_u64()),
        (1, Some(3), Some(1))
    );
}

#[test]
fn an_interrupted_series_reports_the_runs_that_finished() {
    let folder = tempfile::tempdir().unwrap();
    let (report, marker) = (folder.path().join("report"), folder.path().join("pid"));
    let hang = format!("echo $$ > '{0}.new'; mv '{0}.new' '{0}'; exec sleep 100", marker.display());
    let options = ["--repeat", "5", "--report", report.to_str().unwrap()];
    let mut child = whycrash_run(&options, &["sh", "-c", &in_turn(&folder, &["true", "true", &hang])]).spawn().unwrap();
    eventually("the third run started", || marker.exists());
    send("TERM", child.id());
    assert_eq!(child.wait().unwrap().code(), Some(143));
    assert!(fs::read_to_string(report).unwrap().contains("0 of 2"));
    assert_eq!(state(fs::read_to_string(marker).unwrap().trim().parse().unwrap()), None);
}

#[test]
fn a_time_out_shows_every_thread() {
    let watched = watch(&["--timeout", "2s"], &[&build("manners", &[]), "hang"]);
    watched.assert_no_crash(137);
    let threads = &watched.report["timeouts"][0]["threads"];
    assert!(
        functions(&threads[0]).contains(&"main") && functions(&threads[1]).contains(&"wait_forever"),
        "{threads:#}"
    );
    assert_eq!(state(watched.stdout.trim().parse().unwrap()), None);
}

#[test]
fn a_handler_that_hangs_is_reported_as_its_crash() {
    let watched = watch(&["--timeout", "2s"], &[&build("faults", &[]), "handler-hangs"]);
    assert_eq!(watched.crash()["fault"]["function"], "store_through_null");
}

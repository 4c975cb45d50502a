//! What triage reads, and what it makes of files that it cannot use.

use std::process::Command;

use crate::support::{run_tool, whycrash};
use crate::{buckets, counts, journal_line, triage, write};

fn folder_of_logs() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for number in 0..5 {
        write(folder.path(), &format!("runs/{number}/journal.txt"), journal_line(number % 2, number, "build1"));
    }
    folder
}

#[test]
fn files_without_a_crash_are_named_and_do_not_stop_the_run() {
    let folder = folder_of_logs();
    write(folder.path(), "notes.txt", "all tests passed\n");
    write(folder.path(), "cut.core", b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x04\0\x3e\0");
    let found = triage([folder.path()]);
    assert_eq!(counts(&found), [3, 2]);
    let skipped: Vec<_> = found["skipped"]
        .as_array()
        .unwrap()
        .iter()
        .map(|file| file["path"].as_str().unwrap().rsplit('/').next().unwrap())
        .collect();
    assert_eq!(skipped, ["cut.core", "notes.txt"]);
    assert_eq!(
        (&buckets(&found)[0]["first_seen"], &buckets(&found)[0]["last_seen"]),
        (&1_740_787_800.into(), &1_741_147_800.into())
    );
}

#[test]
fn an_archive_gives_what_its_folder_gives() {
    let (folder, elsewhere) = (folder_of_logs(), tempfile::tempdir().unwrap());
    let archive = elsewhere.path().join("runs.tar.gz");
    run_tool(Command::new("tar").arg("czf").arg(&archive).arg("-C").arg(folder.path()).arg("runs"));
    assert_eq!(counts(&triage([&archive])), [3, 2]);
}

#[test]
fn saved_reports_stand_for_their_crashes() {
    let (folder, saved) = (folder_of_logs(), tempfile::tempdir().unwrap());
    let explained = |format: &str, number: u32| {
        let log = folder.path().join(format!("runs/{number}/journal.txt"));
        whycrash(["--format", format, log.to_str().unwrap()]).stdout
    };
    write(saved.path(), "one.json", explained("json", 0));
    let damaged = b"{\"schema\":1,\"signal\":\"SIGS\n".to_vec();
    write(
        saved.path(),
        "fleet.ndjson",
        [explained("ndjson", 1), damaged, explained("ndjson", 2), explained("ndjson", 3), explained("ndjson", 4)]
            .concat(),
    );
    let found = triage([saved.path()]);
    assert_eq!(counts(&found), [3, 2]);
    assert!(found["skipped"][0]["reason"].as_str().unwrap().contains("line 2"), "{found}");
}

#[test]
fn a_baseline_leaves_only_new_buckets() {
    let (folder, saved) = (folder_of_logs(), tempfile::tempdir().unwrap());
    write(saved.path(), "baseline.json", triage([folder.path()]).to_string());
    let baseline = saved.path().join("baseline.json");
    let compare = || {
        whycrash([
            "triage",
            "--format",
            "json",
            "--baseline",
            baseline.to_str().unwrap(),
            folder.path().to_str().unwrap(),
        ])
    };
    assert_eq!(compare().status.code(), Some(0));
    write(folder.path(), "new.txt", journal_line(7, 9, "build1"));
    let output = compare();
    assert_eq!((output.status.code(), counts(&serde_json::from_slice(&output.stdout).unwrap())), (Some(3), vec![1]));
}

#[test]
fn the_exit_status_tells_no_crash_from_a_missing_path() {
    let empty = tempfile::tempdir().unwrap();
    assert_eq!(whycrash(["triage", empty.path().to_str().unwrap()]).status.code(), Some(1));
    assert_eq!(whycrash(["triage", empty.path().join("absent").to_str().unwrap()]).status.code(), Some(2));
}

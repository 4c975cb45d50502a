//! Patterns across many machines.

use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::support::{run_tool, test_file, whycrash};
use crate::{buckets, journal_line, triage, write};

/// Each crash's bug and host. Bug 0 happens on two of the 31 hosts, and the others anywhere.
fn fleet() -> (Vec<u64>, Vec<String>) {
    let planted = (0..14).map(|number| (0, format!("node{}", 4 + number % 2 * 13)));
    planted.chain((0..124).map(|number| (1 + number % 3, format!("node{}", number % 31)))).unzip()
}

pub fn folder_of(bugs: &[u64], hosts: &[String]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (number, (bug, host)) in (0..).zip(bugs.iter().zip(hosts)) {
        write(folder.path(), &format!("{number}.log"), journal_line(*bug, number, host));
    }
    folder
}

pub fn planted_folder() -> tempfile::TempDir {
    let (bugs, hosts) = fleet();
    folder_of(&bugs, &hosts)
}

fn correlations(found: &Value) -> Vec<&str> {
    let all = buckets(found).iter().flat_map(|bucket| bucket["correlations"].as_array().unwrap());
    all.map(|correlation| correlation["description"].as_str().unwrap()).collect()
}

#[test]
fn a_bug_of_two_hosts_is_found() {
    let found = triage([planted_folder().path()]);
    assert_eq!(correlations(&found), ["all 14 are on 2 of 31 hosts (node17, node4), against 8 of 124 other crashes"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn shuffled_hosts_give_no_pattern(hosts in Just(fleet().1).prop_shuffle()) {
        let found = triage([folder_of(&fleet().0, &hosts).path()]);
        prop_assert_eq!(correlations(&found), [""; 0]);
    }
}

#[test]
fn a_library_that_only_one_bucket_loads_is_found() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "one.log", journal_line(0, 0, "node"));
    let mut record: Value = serde_json::from_slice(
        &whycrash(["--format", "ndjson", folder.path().join("one.log").to_str().unwrap()]).stdout,
    )
    .unwrap();
    let records = (0..40).map(|number| {
        (record["signature"], record["kinship"]) = (format!("bug {}", number % 4).into(), serde_json::json!({}));
        record["context"]["libraries"] =
            if number % 4 == 0 { vec!["libz.so", "libtrace.so"] } else { vec!["libz.so"] }.into();
        format!("{record}\n")
    });
    write(folder.path(), "one.log", records.collect::<String>());
    assert_eq!(
        correlations(&triage([folder.path()])),
        ["all 10 have libtrace.so loaded, against 0 of 30 other crashes"]
    );
}

#[test]
#[ignore = "needs PySpark and a JDK"]
fn heavy_the_spark_job_gives_the_same_buckets() {
    let folder = planted_folder();
    let program = crate::support::compile("cc", &test_file("triage/planted.c"), &["-w", "-g", "-pthread", "-lm"]);
    let stripped = crate::support::compile("cc", &test_file("triage/planted.c"), &["-w", "-s", "-pthread", "-lm"]);
    for (index, (program, bug)) in [(&program, "0"), (&stripped, "0"), (&program, "8")].into_iter().enumerate() {
        let core = crate::support::core_of(program, &[bug, "request"], crate::support::Dumper::native());
        std::fs::copy(core, folder.path().join(format!("core.{index}"))).unwrap();
    }
    write(folder.path(), "notes.txt", "no crash here\n");
    let python = std::env::var("PYSPARK_PYTHON").expect("PYSPARK_PYTHON names a Python that has PySpark");
    let mut job = Command::new(python);
    job.arg(test_file("../../../contrib/spark_triage.py"))
        .arg(folder.path())
        .env("WHYCRASH", env!("CARGO_BIN_EXE_whycrash"));
    let from_spark: Value = serde_json::from_slice(&run_tool(job.env("SPARK_LOCAL_IP", "127.0.0.1"))).unwrap();
    let summary = |found: &Value| {
        buckets(found).iter().map(|bucket| (bucket["signatures"].clone(), bucket["count"].clone())).collect::<Vec<_>>()
    };
    assert_eq!(summary(&from_spark), summary(&triage([folder.path()])));
}

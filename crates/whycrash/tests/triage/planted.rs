//! Real cores of planted bugs, each crashed in several ways.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::support::{Dumper, compile, core_of, explain, functions, test_file};
use crate::{buckets, triage};

const BUGS: usize = 18;
const WAYS: [(&[&str], &str); 8] = [
    (&["-O0", "-g"], "request"),
    (&["-O2", "-g"], "timer"),
    (&["-O2", "-g"], "thread"),
    (&["-O1", "-g", "-DEDITED"], "handled"),
    (&["-O3"], "request"),
    (&["-O2", "-g", "-static"], "timer"),
    (&["-O2", "-s"], "request"),
    (&["-O0", "-s"], "thread"),
];

/// The F-measure over all pairs of crashes, each given as its bug and the group that it was put in.
fn pairwise_f(crashes: &[(usize, String)]) -> f64 {
    let pairs = || {
        crashes
            .iter()
            .enumerate()
            .flat_map(|(index, one)| crashes[..index].iter().map(move |other| (one.0 == other.0, one.1 == other.1)))
    };
    let count = |wanted| pairs().filter(|pair| *pair == wanted).count() as f64;
    2.0 * count((true, true)) / (2.0 * count((true, true)) + count((true, false)) + count((false, true)))
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn planted_bugs_get_one_bucket_each() {
    let mut cores: Vec<(usize, PathBuf)> = Vec::new();
    for (flags, way) in WAYS {
        let program = compile(
            "cc",
            &test_file("triage/planted.c"),
            &[flags, &["-w", "-U_FORTIFY_SOURCE", "-fstack-protector-explicit", "-pthread", "-lm"]].concat(),
        );
        cores.extend((0..BUGS).map(|bug| (bug, core_of(&program, &[&bug.to_string(), way], Dumper::native()))));
    }
    let found = triage(cores.iter().map(|core| &core.1));
    let mut bucket_of = HashMap::new();
    for bucket in buckets(&found) {
        bucket_of.extend(
            bucket["members"]
                .as_array()
                .unwrap()
                .iter()
                .map(|member| (member.as_str().unwrap(), bucket["signature"].to_string())),
        );
    }
    let ours: Vec<_> = cores.iter().map(|(bug, core)| (*bug, bucket_of[core.to_str().unwrap()].clone())).collect();
    let top_frames =
        |core| functions(&explain(core, &[])["threads"][0]).into_iter().take(3).collect::<Vec<_>>().join(" ");
    let hashed: Vec<_> = cores.iter().map(|(bug, core)| (*bug, top_frames(core))).collect();
    println!("pairwise F: whycrash {:.3}, top three frames {:.3}", pairwise_f(&ours), pairwise_f(&hashed));
    assert!(
        pairwise_f(&ours) >= 0.95,
        "{:#?}",
        buckets(&found).iter().map(|bucket| bucket["signatures"].to_string()).collect::<Vec<_>>()
    );
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_core_and_the_journal_line_of_its_crash_count_once() {
    let program = compile("cc", &test_file("triage/planted.c"), &["-w", "-pthread", "-lm"]);
    let core = core_of(&program, &["0", "request"], Dumper::native());
    let crash = explain(&core, &[]);
    let (pid, pc) = (crash["context"]["pid"].as_u64().unwrap(), &crash["fault"]["pc"].as_str().unwrap()[2..]);
    let folder = tempfile::tempdir().unwrap();
    for (pid, expected) in [(pid, 1), (pid + 1, 2)] {
        crate::write(
            folder.path(),
            "journal.txt",
            format!("planted[{pid}]: segfault at 10 ip {pc} sp 00007ffc10203040 error 4\n"),
        );
        assert_eq!(triage([&core, folder.path()])["total"], expected);
    }
}

//! Damaged, endless and repetitive input.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use whycrash_model::Signal;

use crate::{crashes, samples};

const TRAP: &str = "traps: app[7] trap invalid opcode ip:401000 sp:7ffd00001000 error:0 in app[400000+2000]";

#[test]
fn nothing_and_binary_data_are_no_crash() {
    assert_eq!(crashes(""), []);
    assert_eq!(crashes((0..=255).cycle().take(50_000).collect::<Vec<u8>>()), []);
}

#[test]
fn a_crash_is_found_in_an_endless_line() {
    let filler = "é progress ".repeat(250_000);
    let found = crashes(format!("{filler}{TRAP} {filler}"));
    assert_eq!(found.len(), 1);
    assert_eq!(found[0].fault.signal.as_ref().unwrap().value, Signal::Ill);
}

#[test]
fn lines_are_counted_through_what_is_skipped() {
    let found = crashes(format!("{}{TRAP}\n", "a line of no interest at all\n".repeat(30_000)));
    assert_eq!(found[0].fault.signal.as_ref().unwrap().source, "log:30001");
}

#[test]
fn repeats_are_counted_and_not_held() {
    let log: String = (0..2000).map(|run| TRAP.replace("[7]", &format!("[{run}]")) + "\n").collect();
    assert!(whycrash_text::read(log.as_bytes(), "log").unwrap().len() < 100);
    let found = crashes(&log);
    assert_eq!((found.len(), found[0].repeats), (1, 1999));
}

#[test]
fn a_report_may_be_cut_or_damaged_anywhere() {
    const INTRUDERS: [&str; 12] =
        ["", "\n", "é", "段", "ffffffffffffffff", "99999999999999999999", "(", ")", "[", "0x", " ", "\""];
    let samples: Vec<_> = samples::all().collect();
    let config = Config { cases: 3000, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let edits = proptest::collection::vec((any::<prop::sample::Index>(), 0..24_usize, 0..INTRUDERS.len()), 1..6);
    let result = runner.run(&(0..samples.len(), edits), |(sample, edits)| {
        let mut bytes = samples[sample].text.as_bytes().to_vec();
        for (place, removed, intruder) in edits {
            let start = place.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + removed), INTRUDERS[intruder].bytes());
        }
        prop_assert!(crashes(&bytes).iter().all(|crash| crash.is_crash() && crash.inputs == ["log"]));
        Ok(())
    });
    result.unwrap();
}

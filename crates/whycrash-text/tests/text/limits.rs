//! Damaged, endless and repetitive input.

use std::io::Write;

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
fn a_large_file_is_read_whole_across_its_windows() {
    let (mut text, mut lines, filler) = (Vec::new(), Vec::new(), "a line of no interest at all, ".repeat(9) + "\n");
    for number in 1..=34 {
        let room = (number << 20) - 60 - text.len();
        text.extend(&filler.repeat(room / filler.len() + 1).as_bytes()[..room]);
        lines.push(format!("log:{}", bytecount::count(&text, b'\n') + 2));
        let report = "Program received signal SIGSEGV, Segmentation fault.\n#0  0x00401000 in work";
        text.extend(format!("\n{report}_{number} () at app.c:{number}\n").bytes());
    }
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&text).unwrap();
    let found = whycrash_text::read_file(&file, "log").unwrap();
    let sources: Vec<_> = found.iter().map(|crash| crash.fault.signal.clone().unwrap().source).collect();
    assert_eq!(sources, lines);
    assert!(found.iter().all(|crash| crash.threads[0].frames.len() == 1));
}

#[test]
fn a_large_file_with_a_byte_order_mark_is_decoded() {
    let text = format!("\u{feff}{TRAP}\n{}", ("~".repeat(999) + "\n").repeat(9000));
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    assert_eq!(whycrash_text::read_file(&file, "log").unwrap()[0].fault.signal.as_ref().unwrap().value, Signal::Ill);
}

#[test]
fn a_large_file_is_read_on_past_an_endless_line() {
    let mut file = tempfile::tempfile().unwrap();
    write!(file, "{}{}\n{TRAP}\n", "a line\n".repeat(100_000), "~".repeat(17 << 20)).unwrap();
    assert_eq!(whycrash_text::read_file(&file, "log").unwrap()[0].fault.signal.as_ref().unwrap().source, "log:100002");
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

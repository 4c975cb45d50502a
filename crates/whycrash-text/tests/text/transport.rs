//! What logs, terminals and people do to a report does not change its facts.

use std::io::Read;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use whycrash_model::merge;

use crate::{crashes, samples};

const PREFIXES: [&str; 14] = [
    "2024-05-01T12:00:00.1234567Z ",
    "[2024-05-01T12:00:00.123Z] ",
    "12:00:00  ",
    "01-May-2024 12:00:00 | ",
    "web-1  | ",
    "2024-05-01T12:00:00.123456789Z stderr F ",
    "[pod/web-0/app] ",
    "    [javac] ",
    " [ERR] ",
    "[1,0]<stderr>:",
    "05-01 12:00:00.123  4000  4001 I app     : ",
    "> ",
    "> > ",
    "|| ",
];

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

fn assert_unchanged<Bytes: AsRef<[u8]>>(change: impl Fn(&str) -> Bytes) {
    let mistakes: Vec<String> =
        samples::all().flat_map(|sample| sample.mistakes(&crashes(change(sample.text)))).collect();
    assert!(mistakes.is_empty(), "{mistakes:#?}");
}

fn coloured(text: &str) -> String {
    each_line(text, |line| format!("\x1b[1;31m{}\x1b[0m", line.replace(": ", ":\x1b[33m ")))
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn container_records(text: &str) -> String {
    each_line(text, |line| serde_json::json!({ "log": format!("{line}\n"), "stream": "stderr" }).to_string())
}

/// Breaks lines at the last column of a terminal.
fn hard_wrapped(text: &str, width: usize) -> String {
    each_line(text, |line| {
        line.chars().collect::<Vec<_>>().chunks(width).map(String::from_iter).collect::<Vec<_>>().join("\n")
    })
}

#[test]
fn prefixes() {
    for prefix in PREFIXES {
        println!("{prefix}");
        assert_unchanged(|text| each_line(text, |line| format!("{prefix}{line}")));
    }
}

#[test]
fn colour_line_ends_and_encodings() {
    assert_unchanged(coloured);
    assert_unchanged(|text| text.replace('\n', "\r\n"));
    assert_unchanged(|text| text.replace('\n', "\r"));
    assert_unchanged(|text| format!("\u{feff}{text}"));
    assert_unchanged(utf16);
}

#[test]
fn records_of_a_container() {
    assert_unchanged(container_records);
}

#[test]
fn markdown_and_html() {
    assert_unchanged(|text| format!("It happens every day.\n\n```text\n{text}\n```\n\nThanks."));
    assert_unchanged(|text| format!("`{}`", text.trim()));
    assert_unchanged(|text| text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;"));
    assert_unchanged(|text| text.replace("  ", "\u{a0} "));
    assert_unchanged(|text| {
        each_line(text, |line| {
            if line.contains('\\') { line.to_owned() } else { line.replace('_', "\\_").replace('[', "\\[") }
        })
    });
}

#[test]
fn lines_wrapped_by_a_terminal() {
    for width in [80, 100, 120] {
        println!("{width}");
        let command = "$ ./configure --with-everything && make all check ".repeat(6);
        assert_unchanged(|text| hard_wrapped(&format!("{command}\n{text}"), width));
    }
}

#[test]
fn in_the_middle_of_a_large_log() {
    let noise = format!("2024-05-01T12:00:00Z INFO request {}\n", "7".repeat(4000)).repeat(70);
    // These begin with no line that a crash is known by, as only a paste does.
    let is_fragment = |title: &str| {
        [
            "PEDA",
            "a marked line in inline code",
            "numbers that became links",
            ".NET Core 2 fails fast",
            "WinDbg at an unreadable operand",
            "a check that ends in a trap",
        ]
        .contains(&title)
            || title.starts_with("pasted: ")
    };
    let mut mistakes = Vec::new();
    for sample in samples::all().filter(|sample| !is_fragment(sample.title)) {
        mistakes.extend(sample.mistakes(&crashes(format!(
            "{noise}{}\n{}",
            sample.text,
            noise.lines().next().unwrap()
        ))));
    }
    assert!(mistakes.is_empty(), "{mistakes:#?}");
}

/// Hands out a few bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        (&mut self.0).take(self.1 as u64).read(buffer)
    }
}

#[test]
fn any_mix_through_a_pipe() {
    let samples: Vec<_> = samples::all().collect();
    let config = Config { cases: 200, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let choices = (0..samples.len(), 0..PREFIXES.len(), any::<[bool; 4]>(), 1..200_usize);
    let result = runner.run(&choices, |(sample, prefix, [colour, records, crlf, wide], chunk)| {
        let mut text = each_line(samples[sample].text, |line| format!("{}{line}", PREFIXES[prefix]));
        for (wanted, change) in [
            (colour, coloured as fn(&str) -> String),
            (records, container_records),
            (crlf, |text| text.replace('\n', "\r\n")),
        ] {
            text = if wanted { change(&text) } else { text };
        }
        let bytes = if wide { utf16(&text) } else { text.into_bytes() };
        let found = merge(whycrash_text::read(Trickle(&bytes, chunk), "log").unwrap());
        prop_assert_eq!(samples[sample].mistakes(&found), [""; 0]);
        Ok(())
    });
    result.unwrap();
}

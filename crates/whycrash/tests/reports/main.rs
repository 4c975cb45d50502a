//! The command line and the forms of its output.

#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use support::{test_file, whycrash};

const SEGFAULT: &str =
    "shop[4100]: segfault at 18 ip 0000560000001234 sp 00007ffc10203040 error 4 in shop[560000001000+4000]\n";
const HOSTILE: &str = "x\u{1b}]0;title\u{7}\u{9b}2J\u{202e} <b>[link](https://example.org) @everyone ``` \n# *loud*";

fn piped(arguments: &[&str], input: &[u8]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_whycrash"));
    let mut child =
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

fn printed(arguments: &[&str], input: &str) -> String {
    String::from_utf8(piped(arguments, input.as_bytes()).stdout).unwrap()
}

/// A saved report in which every name and message is hostile.
fn hostile(format: &str) -> String {
    let frame =
        json!({ "function": HOSTILE, "module": HOSTILE, "file": HOSTILE, "repeat": { "frames": 0, "times": 0 } });
    let links = [HOSTILE, "script", "javascript:alert(1)"].map(|url| json!({ "title": HOSTILE, "url": url }));
    let diagnosis = json!({ "summary": HOSTILE, "evidence": [{ "claim": HOSTILE, "source": HOSTILE }], "next_steps": [HOSTILE], "known_issues": links });
    let crash = json!({ "signature": HOSTILE, "diagnosis": diagnosis, "threads": [{ "crashed": true, "name": HOSTILE, "frames": [frame] }] });
    printed(&["--format", format, "-"], &format!(r#"{{"schema":1,"crashes":[{crash}]}}"#))
}

#[test]
fn no_format_passes_on_a_control_character() {
    for format in ["text", "json", "ndjson", "markdown", "html"] {
        let report = hostile(format);
        assert!(
            report.contains("title") && !report.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}']),
            "{format}: {report:?}"
        );
    }
    assert_eq!(serde_json::from_str::<Value>(&hostile("json")).unwrap()["crashes"][0]["signature"], HOSTILE);
}

#[test]
fn markdown_from_an_input_stays_text() {
    use pulldown_cmark::{Event, Parser, Tag};
    let report = hostile("markdown");
    let mut in_code = false;
    for event in Parser::new_ext(&report, pulldown_cmark::Options::all()) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => in_code = true,
            Event::End(pulldown_cmark::TagEnd::CodeBlock) => in_code = false,
            Event::Start(Tag::Link { .. } | Tag::Emphasis) | Event::Html(_) | Event::InlineHtml(_) => {
                panic!("{event:?} in {report}")
            }
            Event::Text(text) => {
                assert!(in_code || !text.contains("@everyone") && !text.contains("https://"), "{report}")
            }
            _ => {}
        }
    }
}

#[test]
fn html_from_an_input_stays_text() {
    let page = hostile("html");
    assert!(page.contains("&lt;b&gt;[link]") && !page.contains("<b>[link]") && !page.contains("href"), "{page}");
}

#[test]
fn a_long_number_in_markdown_takes_one_pass() {
    let summary = "1".repeat(1 << 18) + &".".repeat(1 << 18);
    let saved = format!(r#"{{"schema":1,"crashes":[{{"signature":"s","diagnosis":{{"summary":"{summary}"}}}}]}}"#);
    assert!(printed(&["--format", "markdown", "-"], &saved).contains(&summary));
}

#[test]
fn colour_is_only_for_a_terminal() {
    let run = |variables: &[(&str, &str)]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_whycrash"));
        command
            .arg(test_file("reports/record-v1.ndjson"))
            .env_clear()
            .envs(variables.iter().copied())
            .output()
            .unwrap()
            .stdout
    };
    assert!(!run(&[]).contains(&0x1b));
    assert!(run(&[("CLICOLOR_FORCE", "1")]).contains(&0x1b));
    assert!(!run(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]).contains(&0x1b));
}

/// Every field of `saved` is in `current`, with the same value.
fn is_kept(saved: &Value, current: &Value) -> bool {
    match (saved, current) {
        (Value::Object(fields), _) => fields.iter().all(|(name, value)| is_kept(value, &current[name])),
        (Value::Array(items), Value::Array(others)) => {
            items.len() == others.len() && items.iter().zip(others).all(|(item, other)| is_kept(item, other))
        }
        _ => saved == current,
    }
}

#[test]
fn a_record_of_schema_1_opens_whole() {
    let saved = std::fs::read_to_string(test_file("reports/record-v1.ndjson")).unwrap();
    let current = printed(&["--format", "ndjson", "-"], &saved);
    assert_eq!(saved.lines().count(), current.lines().count());
    for (saved, current) in saved.lines().zip(current.lines()) {
        assert!(
            is_kept(&serde_json::from_str(saved).unwrap(), &serde_json::from_str(current).unwrap()),
            "{saved}\n{current}"
        );
    }
}

#[test]
fn a_newer_schema_is_refused() {
    let output = piped(&["-"], br#"{"schema":2,"crashes":[]}"#);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("needs a newer whycrash"));
}

#[test]
fn unusable_input_is_named_with_its_trouble() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, content: &[u8]| {
        std::fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name)
    };
    for (path, status, trouble) in [
        (file("empty", b""), 1, "is empty"),
        (file("quiet.log", b"all is well\n"), 1, "found no crash"),
        (file("photo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"), 2, "neither text"),
        (folder.path().join("absent"), 2, "cannot read"),
        (folder.path().to_owned(), 2, "a folder"),
        (env!("CARGO_BIN_EXE_whycrash").into(), 2, "whycrash audit"),
    ] {
        let output = whycrash([&path]);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{message}");
        assert!(message.contains(trouble) && message.contains(path.to_str().unwrap()), "{message}");
    }
}

#[test]
fn text_with_no_crash_is_still_a_json_document() {
    assert_eq!(
        serde_json::from_str::<Value>(&printed(&["--format", "json", "-"], "fine\n")).unwrap(),
        json!({ "schema": 1, "crashes": [] })
    );
}

#[test]
fn a_compressed_log_is_read() {
    let output = piped(&["-"], &zstd::encode_all(SEGFAULT.as_bytes(), 1).unwrap());
    assert!(String::from_utf8_lossy(&output.stdout).contains("null pointer"));
}

#[test]
fn zeros_without_end_are_refused() {
    let bomb = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&bomb, zstd::encode_all(&[0; 1 << 20][..], 1).unwrap().repeat(8 << 10)).unwrap();
    for (path, trouble) in [(bomb.path(), "limit of 1073741824"), ("/dev/zero".as_ref(), "neither text")] {
        let output = whycrash([path]);
        assert!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(trouble),
            "{output:?}"
        );
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    let run = |stdout: Stdio| {
        Command::new(env!("CARGO_BIN_EXE_whycrash"))
            .arg(test_file("reports/record-v1.ndjson"))
            .stdout(stdout)
            .output()
            .unwrap()
    };
    let closed = run(std::io::pipe().unwrap().1.into());
    assert_eq!((closed.status.code(), closed.stderr.len()), (Some(0), 0));
    let full = run(std::fs::File::create("/dev/full").unwrap().into());
    assert_eq!(full.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&full.stderr).contains("No space left"));
}

#[test]
fn the_cpu_option_settles_what_the_text_leaves_open() {
    let trap =
        "traps: shop[4100] trap invalid opcode ip:560000001234 sp:7ffc10203040 error:0 in shop[560000001000+4000]\n";
    assert!(printed(&["-"], trap).contains("Cause (undetermined)"));
    assert!(printed(&["--cpu", "core2", "-"], trap).contains("Cause (likely): an instruction needs a feature"));
    assert!(printed(&["--cpu", "cortex-a53", "-"], trap).contains("so it was not used"));
}

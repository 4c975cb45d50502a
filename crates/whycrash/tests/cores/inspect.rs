//! `whycrash inspect`.

use std::path::Path;

use serde_json::Value;

use crate::raw_core::RawCore;
use crate::{example, fixture, support};

fn inspect(core: &Path, words: &[&str]) -> Value {
    let output = support::whycrash(["inspect", "--format", "json", core.to_str().unwrap()].iter().chain(words));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn in_example(address: &str) -> Value {
    inspect(&example("core.zst"), &[address])
}

#[test]
fn code_has_a_symbol_a_line_and_a_disassembly() {
    let code = in_example("rip");
    assert_eq!((&code["kind"], &code["symbol"]["name"]), (&"code".into(), &"deadline_for".into()));
    assert_eq!((&code["module"]["name"], &code["frames"][0]["line"]), (&"server".into(), &23.into()));
    let line = code["disassembly"].as_array().unwrap().iter().find(|line| line["address"] == code["address"]).unwrap();
    assert_eq!(line["text"], "mov edx, dword ptr [rax+0xc]");
}

#[test]
fn every_spelling_gives_the_same_address() {
    let code = in_example("$RIP");
    let field = |path: &str| code.pointer(path).unwrap().as_str().unwrap();
    let (high, low) = field("/address")[2..].split_at(4);
    for spelling in [
        format!("0000{high}`{low}"),
        format!("server+{}", field("/module/offset")),
        format!("deadline_for + {}", field("/symbol/offset")),
    ] {
        assert_eq!(in_example(&spelling)["address"], code["address"], "{spelling}");
    }
}

#[test]
fn stacks_heaps_and_holes_are_told_apart() {
    let stack = in_example("rsp+8");
    assert!(stack["kind"] == "stack" && stack["thread"].is_u64(), "{stack}");
    let heap = in_example("rdi");
    assert_eq!(heap["kind"], "heap");
    assert!(heap["memory"][2]["bytes"].as_str().unwrap().starts_with("03 00 00 00"), "{heap}");
    let hole = in_example(heap["mappings"][0]["end"].as_str().unwrap());
    assert_eq!(hole["summary"], "not mapped: it is just past the end of the heap");
    assert_eq!(in_example("0x18")["summary"], "not mapped: it is null plus 24");
    assert_eq!(in_example("0xffffffffffffffff")["kind"], "unmapped");
}

#[test]
fn text_is_hidden_unless_it_is_asked_for() {
    let path = fixture("x86_64-double_free.zst");
    let core = RawCore::decompress(&path);
    let argument = format!("{:#x}", core.address_of(*core.find(b"double_free\0").last().unwrap()).unwrap());
    let text = |words: &[&str]| {
        let rows = inspect(&path, words)["memory"].take();
        rows.as_array().unwrap().iter().map(|row| row["text"].as_str().unwrap().to_owned()).collect::<String>()
    };
    assert!(text(&[&argument, "--show-data"]).contains("double_free"));
    assert!(text(&[&argument]).contains(".***********."));
}

#[test]
fn a_word_that_is_no_address_is_bad_usage() {
    let output = support::whycrash(["inspect", example("core.zst").to_str().unwrap(), "nowhere"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr).unwrap().contains("`nowhere`"));
}

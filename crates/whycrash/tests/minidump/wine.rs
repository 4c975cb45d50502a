//! Dumps that wine wrote of `fixtures/crasher.cpp`. `fixtures/make` makes them again.

use std::fs;
use std::path::Path;

use serde_json::Value;
use whycrash_binary::compression::Compression;
use whycrash_binary::{Bytes, FoundFile, ObjectFile};

use crate::builder::{BASE, Builder, Processor, WINDOWS, cause, frames, mentions, pack};
use crate::support::{explain, functions, run_tool, test_file};

pub fn fixture(name: &str) -> Vec<u8> {
    unpack(&test_file("minidump/fixtures"), name)
}

fn unpack(folder: &Path, name: &str) -> Vec<u8> {
    Compression::Zstd.decompress(&fs::read(folder.join(format!("{name}.zst"))).unwrap(), u64::MAX).unwrap()
}

fn explain_in(fixtures: &Path, failure: &str, files: &[&str]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|name| fs::write(folder.path().join(name), unpack(fixtures, name)).unwrap());
    explain(&fixtures.join(format!("{failure}.dmp.zst")), &["--symbols", folder.path().to_str().unwrap()])
}

fn explain_with(failure: &str, files: &[&str]) -> Value {
    explain_in(&test_file("minidump/fixtures"), failure, files)
}

const BOTH: &[&str] = &["crasher.exe", "crasher.pdb"];

/// Each failure, its cause, the function in which it happens, and something that its report must say.
const FAILURES: [(&str, &str, &str, &str); 5] = [
    ("null", "null-dereference", "shop::Order::set_quantity", "mov dword ptr [rcx+8], edx"),
    ("float", "fp-trap", "shop::average", "0x1d84"),
    ("feature", "unsupported-instruction", "shop::rotate_prices", "xop"),
    ("overflow", "stack-overflow", "shop::count_parts", "0xC00000FD"),
    ("throw", "uncaught-exception", "shop::reserve", "shop::OutOfStock"),
];

fn check_failures(fixtures: &Path) {
    for (failure, expected, function, detail) in FAILURES {
        let crash = explain_in(fixtures, failure, BOTH);
        assert!(cause(&crash) == expected && mentions(&crash["diagnosis"], detail), "{failure}: {crash:#}");
        let mut named = functions(&crash["threads"][0]);
        named.retain(|name| *name != "??");
        assert!(named[0] == function && named.ends_with(&["shop::serve", "start"]), "{failure}: {named:?}");
    }
}

#[test]
fn each_failure_gets_its_cause_and_frames() {
    check_failures(&test_file("minidump/fixtures"));
}

#[test]
#[ignore = "needs wine, clang, lld and llvm"]
fn heavy_the_script_makes_fixtures_that_pass() {
    let folder = tempfile::tempdir().unwrap();
    run_tool(std::process::Command::new(test_file("minidump/fixtures/make")).arg(folder.path()));
    check_failures(folder.path());
}

#[test]
fn the_pdb_gives_lines_inlined_calls_and_variables() {
    let line_of =
        |text: &str| include_str!("fixtures/crasher.cpp").lines().position(|line| line.contains(text)).unwrap() + 1;
    let crash = explain_with("null", BOTH);
    let found = frames(&crash);
    assert_eq!(found[0], format!("shop::Order::set_quantity crasher.cpp:{}", line_of("quantity = wanted")));
    assert_eq!(found[2], format!("shop::serve crasher.cpp:{}", line_of("is(\"null\")")));
    assert_eq!(found[4], "kernel32.dll");
    assert_eq!(crash["diagnosis"]["summary"], "`this` is null");
    assert_eq!(crash["threads"][0]["frames"][0]["inlined"], true);
    assert_eq!(crash["threads"][0]["frames"][3]["trust"], "cfi");
}

#[test]
fn the_dump_alone_gives_the_cause() {
    for (failure, expected, ..) in FAILURES {
        // Wine leaves out the code at the fault, which Windows keeps.
        let expected = if failure == "feature" { "unknown" } else { expected };
        assert_eq!(cause(&explain_with(failure, &[])), expected);
    }
}

#[test]
fn the_executable_alone_unwinds_and_names_nothing() {
    let found = frames(&explain_with("float", &["crasher.exe"]));
    assert_eq!(found, ["crasher.exe", "crasher.exe", "crasher.exe", "kernel32.dll"]);
}

/// The fixture's time stamp and size, and the record that identifies its PDB. Wine's dumps lack that record.
pub fn identity() -> ((u64, u64), Vec<u8>) {
    let file = fixture("crasher.exe");
    let record = file.windows(4).position(|bytes| bytes == b"RSDS").unwrap();
    let field = |at: usize| u32::from_le_bytes(*file[usize::from(file[0x3c]) + at..].first_chunk().unwrap()).into();
    ((field(8), field(80)), file[record..][..24 + "crasher.pdb\0".len()].to_vec())
}

/// A dump of the fixture's floating-point trap, as Windows would write it.
pub fn with_pdb_record(change: impl Fn(&mut Vec<u8>), stack: &[u64]) -> Builder {
    let (stamp, mut record) = identity();
    change(&mut record);
    let pc = BASE + offset_in_real_dump(0);
    let dump = Builder::new(WINDOWS, Processor::X64, pc).module_with("crasher.exe", BASE, stamp, &record);
    dump.stack(stack).exception(0xc000_008e, 0, pc, &[])
}

pub fn offset_in_real_dump(frame: usize) -> u64 {
    let crash = explain_with("float", BOTH);
    u64::from_str_radix(&crash["threads"][0]["frames"][frame]["module_offset"].as_str().unwrap()[2..], 16).unwrap()
}

#[test]
fn the_pdb_alone_names_frames_if_its_age_is_right() {
    let function =
        |dump: Builder| dump.explain_with(&[("crasher.pdb", &fixture("crasher.pdb"))])["fault"]["function"].take();
    assert_eq!(function(with_pdb_record(|_| {}, &[0])), "shop::average");
    assert_eq!(function(with_pdb_record(|record| record[20] += 1, &[0])), Value::Null);
}

#[test]
fn a_full_memory_dump_needs_no_executable() {
    let file = ObjectFile::parse(&FoundFile { path: "crasher.exe".into(), bytes: Bytes::new(fixture("crasher.exe")) })
        .remove(0);
    let mut image = file.bytes()[..0x400].to_vec();
    for segment in file.segments() {
        image.resize(segment.offsets.start as usize, 0);
        image.extend_from_slice(file.bytes_at(segment.offsets.start));
    }
    let mut dump = with_pdb_record(|_| {}, &[BASE + offset_in_real_dump(1)]);
    let place = dump.append(&image) >> 32;
    let crash = dump.stream(9, &pack(&[(1, 8), (place, 8), (BASE, 8), (image.len() as u64, 8)])).explain();
    assert_eq!(crash["fault"]["instruction"], "divsd xmm0, xmm1");
    assert_eq!(crash["threads"][0]["frames"][1]["trust"], "cfi");
}

#[test]
fn a_requested_dump_is_no_crash() {
    let crash = explain_with("requested", BOTH);
    assert!(crash["signal"].is_null() && mentions(&crash, "on request"), "{crash:#}");
    assert!(functions(&crash["threads"][0]).contains(&"wait_for_dump"));
}

#[test]
fn unnamed_system_frames_bring_the_option_that_names_them() {
    let option = "--symbol-server https://msdl.microsoft.com/download/symbols";
    assert!(mentions(&explain_with("throw", BOTH), option));
    assert!(!mentions(&explain_with("null", BOTH), option));
}

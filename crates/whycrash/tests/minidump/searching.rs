//! Stacks that no unwind table covers.

use crate::breakpad::symbols;
use crate::builder::{BASE, Builder, LINUX, MACOS, Processor, STACK, WINDOWS};
use crate::support::functions;

const SYSTEM: u64 = 0x100_0000;
const KERNEL32: u64 = 0x200_0000;

/// The callers that are found on a stack, in a dump that comes with no files.
fn callers(system: u32, stack: &[u64]) -> Vec<u64> {
    let mut dump = Builder::new(system, Processor::X64, BASE + 0x1009).stack(stack);
    dump =
        match system {
            LINUX => dump
                .module("/opt/shop")
                .stream(0x4767_0009, b"400000-410000 r-xp 0 0:0 1 /opt/shop\n700000-702000 rw-p 0 0:0 0\n"),
            MACOS => dump.module("/opt/shop").module_with("/usr/lib/dyld", SYSTEM, (1, 0x1_0000), &[]),
            _ => dump
                .module("C:\\shop.exe")
                .module_with("C:\\Windows\\ntdll.dll", SYSTEM, (1, 0x1_0000), &[])
                .module_with("C:\\Windows\\KERNEL32.DLL", KERNEL32, (1, 0x1_0000), &[]),
        };
    // The frame pointer is in use for something else.
    let crash = dump.frame_pointer(1).explain();
    let frames = crash["threads"][0]["frames"].as_array().unwrap();
    frames[1..].iter().map(|frame| u64::from_str_radix(&frame["pc"].as_str().unwrap()[2..], 16).unwrap()).collect()
}

/// A stack with each word where a call could have left it.
fn aligned(words: &[u64]) -> Vec<u64> {
    words.iter().flat_map(|&word| [0, word]).collect()
}

#[test]
fn a_blind_search_passes_over_aligned_pointers_and_the_saved_pc() {
    let stack = aligned(&[BASE + 0x2010, BASE + 0x8008, BASE + 0x1009, BASE + 0x3004]);
    assert_eq!(callers(WINDOWS, &stack), [BASE + 0x3004]);
    // The list of mappings shows that the second is code.
    assert_eq!(callers(LINUX, &stack), [BASE + 0x8008, BASE + 0x3004]);
}

#[test]
fn a_search_ends_with_the_frames_that_start_a_windows_thread() {
    let (thunk, start, junk) = (KERNEL32 + 0x54e0, SYSTEM + 0x4858, BASE + 0x2001);
    assert_eq!(callers(WINDOWS, &aligned(&[thunk, junk, 0, start, junk])), [thunk, start]);
    // Neither with a larger frame, nor far from the top of the stack, do these two start the thread.
    assert_eq!(callers(WINDOWS, &aligned(&[thunk + 1, 0, 0, 0, start + 1, junk])), [thunk + 1, start + 1, junk]);
    let deep = [aligned(&[thunk + 1, 0, 0, start + 1, junk]), vec![0; 600]].concat();
    assert_eq!(callers(WINDOWS, &deep), [thunk + 1, start + 1, junk]);
}

#[test]
fn a_search_ends_in_the_loader_of_macos() {
    let (main, start, junk) = (BASE + 0x2001, SYSTEM + 0x7f29, SYSTEM + 0x8995);
    assert_eq!(callers(MACOS, &aligned(&[main, main + 1, start, junk])), [main, main + 1, start]);
}

#[test]
fn a_search_passes_over_what_cannot_be_a_return_address() {
    let records = "FUNC 1000 40 0 inner\nFUNC 1040 40 0 callback\nFUNC 2000 40 0 stale\nFUNC 3000 40 0 outer\n";
    // The module's header, its data, a function pointer, a word where no call can have left one, and the real one.
    let stack = [0, BASE + 0x80, 0, BASE + 0x8000, 0, BASE + 0x1040, BASE + 0x2010, BASE + 0x3010];
    let crash = Builder::new(WINDOWS, Processor::X64, BASE + 0x1008).module("C:\\shop.exe").stack(&stack);
    let text = symbols("windows", records);
    let crash = crash.exception(0xc000_0005, 0, 0, &[0, 0]).explain_with(&[("shop.sym", text.as_bytes())]);
    assert_eq!(functions(&crash["threads"][0]), ["inner", "outer"]);
}

#[test]
fn a_search_in_32_bit_code_gets_back_on_the_chain() {
    let decoy = BASE + 0x4021;
    let stack = [0, STACK + 16, BASE + 0x2015, decoy, STACK + 28, BASE + 0x3010, decoy, 0, BASE + 0x5010];
    let crash = Builder::new(WINDOWS, Processor::X86, BASE + 0x1008).module("C:\\shop.exe").stack(&stack);
    let crash = crash.exception(0xc000_0005, 0, 0, &[0, 0]).explain();
    let offsets = crash["threads"][0]["frames"].as_array().unwrap().iter().map(|frame| &frame["module_offset"]);
    assert_eq!(offsets.collect::<Vec<_>>(), ["0x1008", "0x2015", "0x3010", "0x5010"]);
}

#[test]
fn a_search_passes_over_generated_code_that_the_dump_lacks() {
    let maps = b"400000-410000 r-xp 0 0:0 1 /opt/shop\n700000-701000 rw-p 0 0:0 0\n900000-901000 rwxp 0 0:0 0\n";
    let crash = Builder::new(LINUX, Processor::X64, BASE + 0x1008).module("/opt/shop").stream(0x4767_0009, maps);
    let crash = crash.stack(&[0, 0x90_0041, 0, BASE + 0x2015]).exception(11, 1, 0, &[]).explain();
    assert_eq!(crash["threads"][0]["frames"][1]["module_offset"], "0x2015");
}

#[test]
fn a_search_finds_the_entry_point_although_its_rule_leads_nowhere() {
    let found = |name: &str| {
        let records = format!(
            "FUNC 1000 40 0 inner\nFUNC 2000 40 0 {name}\nSTACK CFI INIT 2000 40 .cfa: $rsp 8 + .ra: .cfa -8 + ^\n"
        );
        let crash =
            Builder::new(LINUX, Processor::X64, BASE + 0x1008).module("/opt/shop").stack(&[0, BASE + 0x2029, STACK]);
        let crash = crash.exception(11, 1, 0, &[]).explain_with(&[("shop.sym", symbols("Linux", &records).as_bytes())]);
        functions(&crash["threads"][0]).join(" ")
    };
    assert_eq!([found("_start"), found("stale")], ["inner _start", "inner"]);
}

//! Names and unwind rules from `.sym` files.

use crate::builder::{BASE, Builder, DEBUG_ID, LINUX, Processor, STACK, WINDOWS, frames, mentions};

pub fn symbols(system: &str, records: &str) -> String {
    format!("MODULE {system} x86_64 {DEBUG_ID} shop\n{records}")
}

pub const RECORDS: &str = "\
FILE 0 /src/shop.cc
FILE 7 /src/with space.h
INLINE_ORIGIN 0 Cart::total() const
INLINE_ORIGIN 1 Price::operator()(int)
FUNC 2000 40 0 main
2000 20 50 0
2020 20 51 0
FUNC m 1000 40 0 (anonymous namespace)::pay(void (*)(int), char const*)
INLINE 0 12 0 0 1004 4 1010 20
INLINE 1 30 7 1 1018 8
1000 18 10 0
1018 8 99 7
PUBLIC 3000 0 _ZN4shop5startEv
STACK CFI INIT 1000 40 .cfa: $rsp 8 + .ra: .cfa -8 + ^
STACK CFI 1001 .cfa: $rsp 16 + $rbp: .cfa -16 + ^
STACK CFI 1008 .cfa: $rsp 32 +
STACK CFI 1030 .cfa: $rsp 8 +
STACK CFI INIT 2000 40 .cfa: $rbp 16 + .ra: .cfa -8 + ^
STACK CFI INIT 3000 20 .cfa: $rsp 8 + .ra: .undef
STACK CFI INIT 3020 20 .cfa: $rsp 8 + .ra: .undef
";

pub const FRAMES: [&str; 5] = [
    "Price::operator() with space.h:99",
    "Cart::total with space.h:30",
    "(anonymous namespace)::pay shop.cc:12",
    "main shop.cc:50",
    "shop::start",
];

/// The first word would mislead a search, and `main` can be left only with the frame pointer that `pay` saved.
pub fn linux_crash(pc: u64) -> Builder {
    let stack = [BASE + 0x2030, 0, STACK + 40, BASE + 0x2020, 0, 0, BASE + 0x3010, BASE + 0x2010];
    Builder::new(LINUX, Processor::X64, BASE + pc).module("/opt/shop").stack(&stack).exception(11, 1, 8, &[])
}

fn frames_with(crash: Builder, text: &str) -> Vec<String> {
    frames(&crash.explain_with(&[("shop.sym", text.as_bytes())]))
}

#[test]
fn names_inlined_calls_and_follows_the_rules() {
    assert_eq!(frames_with(linux_crash(0x101a), &symbols("Linux", RECORDS)), FRAMES);
}

#[test]
fn a_file_saved_on_windows_gives_the_same_frames() {
    let text = format!("\u{feff}{}", symbols("Linux", RECORDS).replace('\n', "\r\n"));
    assert_eq!(frames_with(linux_crash(0x101a), text.trim_end()), FRAMES);
}

#[test]
fn reads_the_first_version_of_inline_records() {
    let records =
        "FILE 0 a.cc\nINLINE_ORIGIN 4 0 inner(int)\nFUNC 1000 40 0 outer\nINLINE 0 12 4 1010 20\n1010 20 3 0\n";
    assert_eq!(frames_with(linux_crash(0x101a), &symbols("Linux", records))[..2], ["inner a.cc:3", "outer"]);
}

#[test]
fn a_public_name_ends_where_another_function_starts() {
    assert_eq!(frames_with(linux_crash(0x301f), &symbols("Linux", RECORDS)), ["shop::start"]);
    assert_eq!(frames_with(linux_crash(0x3020), &symbols("Linux", RECORDS)), ["shop"]);
}

#[test]
fn the_file_of_another_build_is_not_used() {
    let other = symbols("Linux", RECORDS).replace(DEBUG_ID, &DEBUG_ID.replace('A', "B"));
    let crash = linux_crash(0x101a).explain_with(&[("shop.sym", other.as_bytes())]);
    assert_eq!(frames(&crash)[0], "shop");
    assert!(mentions(&crash, "another build"), "{crash:#}");
}

#[test]
fn arm64_rules_drop_authentication_codes() {
    let records = "FUNC 1000 40 0 leaf\nFUNC 2000 40 0 middle\nFUNC 3000 40 0 outer\n\
        STACK CFI INIT 1000 40 .cfa: sp 0 + .ra: x30\n\
        STACK CFI INIT 2000 40 .cfa: x29 16 + .ra: .cfa -8 + ^ x29: .cfa -16 + ^\n\
        STACK CFI INIT 3000 40 .cfa: sp 0 + .ra: .undef\n";
    let crash = Builder::new(LINUX, Processor::Arm64, BASE + 0x1004).context_field(248, BASE + 0x2010);
    let crash = crash.frame_pointer(STACK + 16).module("/opt/shop").stack(&[0, 0, 0, 0x5a << 48 | (BASE + 0x3010)]);
    assert_eq!(frames_with(crash.exception(11, 1, 0, &[]), &symbols("Linux", records)), ["leaf", "middle", "outer"]);
}

#[test]
fn x86_frame_data_skips_the_parameters_of_the_callee() {
    let records = "FUNC 1000 40 8 first\nFUNC 2000 40 0 second\nFUNC 3000 40 0 third\nFUNC 4000 40 0 fourth\n\
        STACK WIN 4 1000 40 0 0 8 0 0 0 1 $T0 .raSearch = $eip $T0 ^ = $esp $T0 4 + =\n\
        STACK WIN 4 1004 30 0 0 8 4 4 0 1 $T0 .raSearch =$eip $T0 ^ = $esp $T0 4 + = $22 $T0 4 - ^ = $20 $unknown =\n\
        STACK WIN 0 2000 40 0 0 0 0 4 0 0 0\n\
        STACK WIN 4 3000 40 0 0 0 0 0 0 1 $T0 $ebp = $eip $T0 4 + ^ = $ebp $T0 ^ = $esp $T0 8 + =\n";
    let decoy = BASE + 0x4020;
    // A pushed argument, a local, the saved ebp and the return address; two parameters, a local and the next one.
    let stack = [1, 2, STACK + 36, BASE + 0x2010, decoy, decoy, decoy, BASE + 0x3010, decoy, 0, BASE + 0x4010];
    let crash = Builder::new(WINDOWS, Processor::X86, BASE + 0x1008).module("C:\\shop.exe").stack(&stack);
    let found = frames_with(crash.exception(0xc000_0005, 0, 0, &[0, 0]), &symbols("windows", records));
    assert_eq!(found, ["first", "second", "third", "fourth"]);
}

//! Dumps whose few facts point to one cause and allow another, each beside one that leaves no doubt.

use crate::builder::{BASE, Builder, MACOS, Processor, STACK, WINDOWS, cause};

const PC: u64 = BASE + 0x1000;
const ACCESS_VIOLATION: u32 = 0xc000_0005;
const BREAKPOINT: u32 = 0x8000_0003;
const ILLEGAL_INSTRUCTION: u32 = 0xc000_001d;
/// `mov eax, [rax]`
const LOAD: &[u8] = &[0x8b, 0x00];
const INT3: &[u8] = &[0xcc, 0x90];
const NOP: &[u8] = &[0x90, 0x90];

fn windows(module: &str, code: &[u8]) -> Builder {
    Builder::new(WINDOWS, Processor::X64, PC).module(module).memory(PC, code).stack(&[0; 8])
}

fn macos(processor: Processor, module: &str, code: &[u8]) -> Builder {
    Builder::new(MACOS, processor, PC).module(module).memory(PC, code).stack(&[0; 8])
}

fn verdict(dump: Builder) -> String {
    let crash = dump.explain();
    format!("{} {}", crash["diagnosis"]["certainty"].as_str().unwrap(), cause(&crash))
}

#[test]
fn a_breakpoint_in_ntdll_may_be_a_debuggers_or_the_heaps() {
    let in_module = |module| verdict(windows(module, INT3).exception(BREAKPOINT, 0, PC, &[0]));
    assert_eq!(in_module("ntdll.dll"), "likely deliberate-trap");
    assert_eq!(in_module("shop.exe"), "proven deliberate-trap");
}

#[test]
fn a_fault_in_unnamed_code_of_ntdll_may_be_the_heaps() {
    let in_module = |module| verdict(windows(module, LOAD).exception(ACCESS_VIOLATION, 0, PC, &[0, 0]));
    assert_eq!(in_module("ntdll.dll"), "likely null-dereference");
    assert_eq!(in_module("shop.exe"), "proven null-dereference");
}

#[test]
fn an_exception_that_a_call_raised_proves_no_access() {
    let at = |code| verdict(windows("KERNELBASE.dll", code).exception(ACCESS_VIOLATION, 0, PC, &[0, 0]));
    assert_eq!(at(NOP), "likely null-dereference");
    assert_eq!(at(LOAD), "proven null-dereference");
}

#[test]
fn not_every_integer_overflow_is_a_division() {
    let at = |module, code| verdict(windows(module, code).exception(0xc000_0095, 0, PC, &[]));
    assert_eq!(at("KERNELBASE.dll", &[]), "likely integer-divide");
    assert_eq!(at("shop.exe", NOP), "likely integer-divide");
    assert_eq!(at("shop.exe", &[]), "proven integer-divide");
    assert_eq!(at("shop.exe", &[0xf7, 0xf9]), "proven integer-divide");
}

#[test]
fn the_instruction_of_a_handler_proves_nothing() {
    let recorded_at =
        |address| verdict(windows("shop.exe", &[0x0f, 0x0b]).exception(ILLEGAL_INSTRUCTION, 0, address, &[]));
    assert_eq!(recorded_at(PC + 0x800), "likely deliberate-trap");
    assert_eq!(recorded_at(PC), "proven deliberate-trap");
    let at_access = windows("shop.exe", INT3).exception(ACCESS_VIOLATION, 0, PC, &[1, 0x5000_0100]);
    assert_eq!(verdict(at_access), "likely deliberate-trap");
}

#[test]
fn a_pc_of_zero_with_no_return_address_may_come_from_a_cleared_stack() {
    let above = |word| {
        let dump = Builder::new(WINDOWS, Processor::X64, 0).module("shop.exe").stack(&[word, 0, 0, 0]);
        verdict(dump.exception(ACCESS_VIOLATION, 0, 0, &[8, 0]))
    };
    assert_eq!(above(0), "likely bad-jump");
    assert_eq!(above(PC + 5), "proven bad-jump");
}

#[test]
fn a_fill_pattern_is_misaligned_only_by_chance() {
    const EAX: usize = 176;
    let through = |pointer| {
        let dump = Builder::new(WINDOWS, Processor::X86, PC).module("shop.exe").memory(PC, &[0x0f, 0x28, 0x00]);
        verdict(dump.context_field(EAX, pointer).exception(ACCESS_VIOLATION, 0, PC, &[0, u64::MAX]))
    };
    assert_eq!(through(0xcdcd_cdcd), "likely misaligned-access");
    assert_eq!(through(STACK + 8), "proven misaligned-access");
}

#[test]
fn an_instruction_that_the_cpu_decoded_is_not_missing() {
    /// `vmovaps xmm0, [rbp]`
    const AVX: &[u8] = &[0xc5, 0xf8, 0x28, 0x45, 0x00];
    let for_reason = |reason| verdict(macos(Processor::X64, "/opt/shop", AVX).exception(2, reason, PC, &[]));
    assert_eq!(for_reason(12), "undetermined unknown");
    assert_eq!(for_reason(1), "proven unsupported-instruction");
    let xsetbv = |code| verdict(windows("shop.exe", &[0x0f, 0x01, 0xd1]).exception(code, 0, PC, &[]));
    assert_eq!(xsetbv(0xc000_0096), "likely unsupported-instruction");
    assert_eq!(xsetbv(ILLEGAL_INSTRUCTION), "proven unsupported-instruction");
}

#[test]
fn an_internal_error_of_dotnet_only_notices_what_went_wrong() {
    let of_code = |code| verdict(windows("shop.exe", NOP).exception(code, 0, PC, &[]));
    assert_eq!(of_code(0x8013_1506), "likely assertion");
    assert_eq!(of_code(0x8013_1623), "proven assertion");
}

#[test]
fn apples_libraries_trap_for_deeper_reasons() {
    let brk = |module, code: u32| {
        let instruction = (0xd420_0000 | code << 5).to_le_bytes();
        verdict(macos(Processor::Arm64, module, &instruction).exception(6, 1, PC, &[]))
    };
    assert_eq!(brk("/usr/lib/system/libsystem_malloc.dylib", 1), "likely heap-corruption");
    assert_eq!(brk("/usr/lib/system/libsystem_c.dylib", 1), "likely deliberate-trap");
    assert_eq!(brk("/opt/shop", 0xc471), "likely deliberate-trap");
    assert_eq!(brk("/opt/shop", 1), "proven deliberate-trap");
}

use whycrash_model::Cause::*;
use whycrash_model::*;

use crate::builder::{Facts, SP, exception, fault, signal};

const HEAP: u64 = 0x7f00_1000_0000;

fn unmapped(address: u64) -> Facts {
    fault(Signal::Segv, FaultCode::Unmapped, address)
}

fn general_protection(instruction: &str, rdi: u64) -> Facts {
    signal(Signal::Segv).code(FaultCode::GeneralProtection).instruction(instruction).register("rdi", rdi)
}

#[test]
fn a_null_pointer_is_named_by_its_variable() {
    let variable = Observation::Variable { register: "rax".into(), expression: "conn->config".into() };
    unmapped(0x18)
        .instruction("mov edx, [rax+0x18]")
        .register("rax", 0)
        .observed(variable)
        .proves(NullDereference)
        .mentions("`conn->config` is null");
}

#[test]
fn a_large_offset_is_null_only_from_a_null_base() {
    unmapped(0x2_0040).instruction("mov edx, [rax+0x20040]").proves(NullDereference);
    unmapped(0x2_0040).instruction("mov edx, [rax+0x40]").proves(InvalidAddress);
}

#[test]
fn address_zero_may_be_a_placeholder() {
    signal(Signal::Segv).address(0).suggests(NullDereference);
    signal(Signal::Segv).address(0).instruction("mov eax, [rdi]").register("rdi", 1 << 60).proves(InvalidAddress);
    exception(0xC000_0005, &[0, u64::MAX]).suggests(InvalidAddress);
}

#[test]
fn a_misaligned_address_is_told_from_one_that_is_not_canonical() {
    general_protection("movaps xmm0, [rdi]", HEAP + 8).proves(MisalignedAccess);
    general_protection("movaps xmm0, [rdi]", (1 << 60) + 8).proves(InvalidAddress);
    general_protection("movups xmm0, [rdi]", HEAP + 8).suggests(InvalidAddress);
    fault(Signal::Bus, FaultCode::Misaligned, HEAP + 1).on_linux().proves(MisalignedAccess);
}

#[test]
fn a_bad_pointer_says_what_it_looks_like() {
    general_protection("mov eax, [rdi]", u64::from_le_bytes(*b"/usr/lib")).mentions("/usr/lib");
    unmapped(HEAP ^ 1 << 44).usual_mappings().mapping(HEAP, 0x1000, "rw", MappingKind::Heap).mentions("one bit off");
    assert!(
        !unmapped(HEAP ^ 3 << 44)
            .usual_mappings()
            .mapping(HEAP, 0x1000, "rw", MappingKind::Heap)
            .text()
            .contains("one bit")
    );
}

#[test]
fn only_a_pattern_of_freed_memory_suggests_use_after_free() {
    general_protection("mov eax, [rdi+8]", 0xdddd_dddd_dddd_dddd).suggests(UseAfterFree);
    general_protection("mov eax, [rdi+8]", 0xcdcd_cdcd_cdcd_cdcd)
        .proves(InvalidAddress)
        .mentions("uninitialised memory");
}

#[test]
fn a_wild_address_is_not_proven_while_it_could_be_the_stack() {
    unmapped(HEAP + 0x234).proves(InvalidAddress);
    signal(Signal::Segv).code(FaultCode::Unmapped).address(HEAP + 0x234).suggests(InvalidAddress);
}

#[test]
fn a_fault_just_below_the_stack_pointer_is_a_stack_overflow() {
    let page = SP - SP % 0x1000;
    unmapped(page - 8).register("rsp", page).proves(StackOverflow);
    unmapped(page - 0x4000).register("rsp", page).suggests(StackOverflow);
    unmapped(page - 0x100_0234).register("rsp", page).proves(InvalidAddress);
}

#[test]
fn a_run_off_the_top_of_the_stack_is_no_stack_overflow() {
    let top = 0x7ffc_0020_0000;
    unmapped(top).register("rsp", top - 0x800).usual_mappings().suggests(OutOfBounds);
}

#[test]
fn deep_recursion_suggests_a_stack_overflow_only_without_an_address() {
    signal(Signal::Segv).stack(&["walk"; 40]).suggests(StackOverflow).mentions("40 times");
    signal(Signal::Segv).stack(&["walk"; 5]).leaves_open();
    unmapped(8).stack(&["walk"; 40]).proves(NullDereference);
}

#[test]
fn a_return_to_garbage_is_a_stack_smash() {
    let returning = signal(Signal::Segv).code(FaultCode::GeneralProtection).instruction("ret").register("rsp", SP);
    returning.clone().memory(SP, b"AAAAAAAA").proves(StackSmash);
    returning.suggests(StackSmash);
    unmapped(0x12_3450).pc(0x12_3450).memory(SP - 8, &0x12_3450_u64.to_le_bytes()).suggests(StackSmash);
    unmapped(0x12_3450).pc(0x12_3450).memory(SP - 8, &[0; 8]).suggests(BadJump);
}

#[test]
fn a_write_to_a_read_only_mapping_is_proven_by_the_map() {
    let denied = || fault(Signal::Segv, FaultCode::AccessDenied, HEAP + 0x40).instruction("mov [rdi], eax");
    denied().usual_mappings().mapping(HEAP, 0x1000, "r", MappingKind::Other).proves(ProtectionViolation);
    denied().suggests(ProtectionViolation);
}

#[test]
fn the_first_byte_after_a_buffer_is_out_of_bounds() {
    let near = |address| unmapped(address).usual_mappings().mapping(HEAP, 0x4000, "rw", MappingKind::Other);
    near(HEAP + 0x4000).suggests(OutOfBounds);
    near(HEAP + 0x4800).proves(InvalidAddress);
}

#[test]
fn sigbus_needs_its_code_and_a_file() {
    let unbacked = || fault(Signal::Bus, FaultCode::NoBacking, HEAP + 0x1001);
    let shrunk = Observation::FileSize { path: "/data/index.db".into(), size: 10 };
    unbacked()
        .usual_mappings()
        .mapping(HEAP, 0x4000, "r", MappingKind::File)
        .observed(shrunk)
        .proves(MappedFileError)
        .mentions("only 10 bytes");
    unbacked().suggests(MappedFileError);
    signal(Signal::Bus).arch(Arch::Aarch64).leaves_open();
}

#[test]
fn a_fault_in_the_allocator_suggests_heap_corruption() {
    unmapped(HEAP + 0x234).stack(&["libc.so.6!_int_malloc", "libc.so.6!malloc", "grow"]).suggests(HeapCorruption);
    unmapped(HEAP + 0x234).stack(&["on_alloc", "libc.so.6!malloc", "grow"]).proves(InvalidAddress);
}

#[test]
fn an_offset_from_a_failed_mapping_is_not_null() {
    let read = |rax: u64| unmapped(rax.wrapping_add(0x411)).instruction("mov al, [rax+0x411]").register("rax", rax);
    read(u64::MAX).proves(InvalidAddress).mentions("`mmap`");
    read(0).proves(NullDereference);
}

#[test]
fn a_wild_index_is_not_blamed_on_its_pointer() {
    let read = |rdi: u64, rdx: u64| {
        general_protection("mov al, [rdi+rdx]", rdi).register("rdx", rdx).mapping(HEAP, 0x1000, "rw", MappingKind::Heap)
    };
    assert!(!read(HEAP, 1 << 63).proves(InvalidAddress).mentions("index or length in rdx").text().contains("one bit"));
    assert!(!read(1 << 63, 8).proves(InvalidAddress).text().contains("index or length"));
}

#[test]
fn a_link_of_the_free_list_is_a_use_after_free() {
    let read = |rax: u64| {
        let facts = unmapped(rax + 16).instruction("mov rax, [rax+16]").register("rax", rax).usual_mappings();
        facts.mapping(HEAP, 0x2_0000, "rw", MappingKind::Heap).with(|crash| crash.os = Some(Os::Linux))
    };
    read(HEAP >> 12).suggests(UseAfterFree);
    read(HEAP >> 12 ^ (HEAP + 0x2a0)).suggests(UseAfterFree);
    read(HEAP >> 11).proves(InvalidAddress);
    read(HEAP >> 12 ^ (HEAP + 0x2a8)).proves(InvalidAddress);
}

#[test]
fn a_return_in_memory_that_may_not_be_run_did_not_run() {
    let called = fault(Signal::Segv, FaultCode::AccessDenied, SP + 64).pc(SP + 64).memory(SP + 64, &[0xc3; 16]);
    called.usual_mappings().suggests(BadJump);
}

#[test]
fn the_caller_of_a_library_is_named() {
    let caller = |frames: &[&str]| unmapped(0).stack(frames).report().fault.caller;
    assert_eq!(caller(&["libc.so.6!strlen", "greet", "main"]).as_deref(), Some("greet"));
    assert_eq!(caller(&["greet", "main"]), None);
    assert_eq!(caller(&["libc.so.6!strlen", "libc.so.6!__libc_start_main", "_start"]), None);
}

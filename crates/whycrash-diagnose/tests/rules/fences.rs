//! Accesses to the inaccessible pages beside a block of data or under a stack.

use whycrash_model::Cause::*;
use whycrash_model::*;

use crate::builder::{Facts, PC, SP, exception, fault};

const BLOCK: u64 = 0x7f00_0000_0000;
const FENCE: u64 = BLOCK + 0x4000;

fn denied(address: u64) -> Facts {
    fault(Signal::Segv, FaultCode::AccessDenied, address).usual_mappings().mapping(
        FENCE,
        0x1000,
        "",
        MappingKind::Other,
    )
}

fn through_pointer(address: u64) -> Facts {
    denied(address).instruction("mov [rdi], eax").register("rdi", address)
}

#[test]
fn an_index_from_a_block_into_its_fence_is_an_overrun() {
    let from = |base: u64| {
        let crash = denied(FENCE + 0x400).mapping(BLOCK, 0x4000, "rw", MappingKind::Other);
        crash.instruction("mov [rdi+rsi], eax").register("rdi", base).register("rsi", FENCE + 0x400 - base)
    };
    from(BLOCK).suggests(OutOfBounds);
    from(FENCE).suggests(ProtectionViolation);
}

#[test]
fn a_page_that_borders_a_block_may_be_its_fence() {
    through_pointer(FENCE + 0x400).mapping(BLOCK, 0x4000, "rw", MappingKind::Other).suggests(ProtectionViolation);
    through_pointer(FENCE + 0x400).mapping(BLOCK, 0x3000, "rw", MappingKind::Other).proves(ProtectionViolation);
    let before_block = |address| through_pointer(address).mapping(FENCE + 0x1000, 0x4000, "rw", MappingKind::Other);
    before_block(FENCE + 0xffc).suggests(ProtectionViolation);
    before_block(FENCE).proves(ProtectionViolation);
}

#[test]
fn the_page_heap_forbids_freed_blocks() {
    let with_module = |path: &str| {
        through_pointer(FENCE).with(|crash| crash.modules.push(Module { path: path.into(), ..Module::default() }))
    };
    with_module("verifier.dll").suggests(ProtectionViolation).mentions("use-after-free");
    with_module("version.dll").proves(ProtectionViolation);
}

#[test]
fn a_probe_faults_far_below_the_stack_pointer() {
    let crash = fault(Signal::Segv, FaultCode::Unmapped, SP - 0x80_0008);
    crash.clone().stack(&["libsystem_pthread.dylib!___chkstk_darwin", "render"]).suggests(StackOverflow);
    crash.stack(&["render"]).proves(InvalidAddress);
}

#[test]
fn a_slot_of_a_huge_frame_is_no_wild_pointer() {
    let crash = fault(Signal::Segv, FaultCode::Unmapped, SP + 0x40_0000).register("rdi", SP);
    crash.clone().instruction("mov [rsp+0x400000], eax").suggests(InvalidAddress);
    crash.instruction("mov [rdi+0x400000], eax").proves(InvalidAddress);
}

#[test]
fn on_windows_a_stray_access_under_the_stack_faults_with_room_left() {
    let by = |instruction| {
        let crash = exception(0xc000_0005, &[1, SP - 0x8000]).arch(Arch::X86_64).pc(PC).instruction(instruction);
        let committed = AddressRange::sized(SP - 0x1800, 0x4000);
        crash.register("rsp", SP).register("rdi", SP).with(|crash| crash.crashed_thread_mut().stack = Some(committed))
    };
    by("mov [rdi-0x8000], eax").suggests(StackOverflow);
    by("mov [rsp-0x8000], eax").proves(StackOverflow);
}

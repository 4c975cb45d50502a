//! Crashes whose instruction tells of one cause, where the way to it tells of another.

use whycrash_model::Cause::*;
use whycrash_model::*;

use crate::builder::{Facts, PC, SP, fault, signal};

const UD2: [u8; 2] = [0x0f, 0x0b];
const VZEROUPPER: [u8; 3] = [0xc5, 0xf8, 0x77];
const RET: u8 = 0xc3;
const TEXT: u64 = u64::from_le_bytes(*b"too long");

fn illegal(code: &[u8]) -> Facts {
    signal(Signal::Ill).pc(PC).memory(PC, code).cpu("nehalem").stack(&["!", "main"])
}

fn without_module(facts: Facts) -> Facts {
    facts.with(|crash| crash.crashed_thread_mut().frames[0].module = None)
}

/// A return to text, after the instructions in `epilogue`.
fn returning(epilogue: &[u8], sp: u64) -> Facts {
    let facts = signal(Signal::Segv).code(FaultCode::GeneralProtection).pc(PC + 32).register("rsp", sp);
    facts.memory(PC + 32 - epilogue.len() as u64, &[epilogue, &[RET]].concat()).memory(sp, &TEXT.to_le_bytes())
}

#[test]
fn data_that_reads_as_an_instruction_proves_nothing() {
    for (code, cause) in [(&UD2[..], DeliberateTrap), (&VZEROUPPER, UnsupportedInstruction)] {
        let facts = illegal(code).proves(cause);
        assert!(whycrash_diagnose::questions(&facts.0).contains(&Question::CodeIntegrity));
        facts.clone().observed(Observation::PcInData { section: ".rodata".into() }).suggests(BadJump);
        facts.clone().observed(Observation::PcInsideInstruction { start: PC - 2 }).suggests(BadJump);
        without_module(facts.clone()).mapping(PC, 0x1000, "rwx", MappingKind::Other).proves(cause);
        without_module(facts).mapping(PC, 0x1000, "rwx", MappingKind::Stack).suggests(BadJump);
    }
}

#[test]
fn a_trap_that_the_program_does_not_hold_is_not_its_own() {
    let trapped = |code: &[u8]| signal(Signal::Trap).pc(PC + 1).memory(PC, code).stack(&["!", "main"]);
    without_module(trapped(&[0xcc; 32])).suggests(BadJump);
    without_module(trapped(&[0xcc, RET])).proves(DeliberateTrap);
    let patched = Observation::CodeChanged { address: PC, in_memory: vec![0xcc], in_file: vec![0x55] };
    trapped(&[0xcc, 0x89, 0xe5]).proves(DeliberateTrap).observed(patched).suggests(BadJump);
    trapped(&[RET, 0x55]).code(FaultCode::Breakpoint).leaves_open();
    trapped(&[0xf1, 0x55]).code(FaultCode::Breakpoint).suggests(DeliberateTrap);
}

#[test]
fn a_return_that_serves_as_a_jump_is_no_stack_smash() {
    let (store_rax, push_rcx, pop_rbx) = ([0x48, 0x89, 0x04, 0x24], 0x51, 0x5b);
    returning(&store_rax, SP).proves(BadJump).mentions("no return address");
    returning(&[push_rcx, 0x31, 0xc0], SP + 8).suggests(BadJump);
    returning(&[push_rcx, pop_rbx], SP + 8).proves(StackSmash);
    returning(&[&store_rax[..], &[0x48, 0x83, 0xc4, 0x18]].concat(), SP + 8).proves(StackSmash);
}

#[test]
fn a_missing_pop_is_no_stack_smash() {
    let app = Module { path: "app".into(), range: Some(AddressRange::sized(PC, 0x1000)), ..Module::default() };
    let above = |sp: u64, word: u64| {
        returning(&[0x90], sp).memory(sp + 8, &word.to_le_bytes()).with(|crash| crash.modules.push(app.clone()))
    };
    above(SP, PC + 0x100).suggests(BadJump).mentions("one word too many");
    above(SP, TEXT).proves(StackSmash);
    above(SP + 8, PC + 0x100).proves(StackSmash);
}

#[test]
fn branch_protection_is_no_missing_feature() {
    let refused = |cpu, state| {
        let facts = signal(Signal::Ill).arch(Arch::Aarch64).instruction("ldaddal w1, w0, [x0]").stack(&["increment"]);
        facts.cpu(cpu).register("pstate", state)
    };
    refused("neoverse-n1", 0x800).suggests(BadJump).mentions("bti c");
    refused("neoverse-n1", 0).suggests(UnsupportedInstruction);
    refused("cortex-a53", 0x800).proves(UnsupportedInstruction);
}

#[test]
fn s390x_refuses_a_misaligned_atomic_as_illegal() {
    let atomic = |address| {
        let facts = signal(Signal::Ill).arch(Arch::S390x).instruction("laa %r2,%r2,0(%r1)").stack(&["count"]);
        facts.usual_mappings().register("r1", address)
    };
    atomic(SP + 1).proves(MisalignedAccess);
    atomic(0x5000_0001).suggests(MisalignedAccess);
    atomic(SP).proves(UnsupportedInstruction);
}

#[test]
fn a_feature_that_qemu_showed_to_the_process_is_not_proven_missing() {
    let emulated = |cpu| illegal(&VZEROUPPER).cpu(cpu).observed(Observation::Emulated { by: "qemu".into() });
    let in_dump = |crash: &mut Crash| crash.holds_private_data = true;
    emulated("haswell").proves(UnsupportedInstruction).with(in_dump).suggests(UnsupportedInstruction);
    emulated("nehalem").with(in_dump).proves(UnsupportedInstruction);
}

#[test]
fn without_the_instruction_the_registers_tell_which_pointer_it_was() {
    let at = |address, rax| fault(Signal::Segv, FaultCode::Unmapped, address).usual_mappings().register("rax", rax);
    at(0x10_0000, 0).suggests(InvalidAddress).mentions("large offset to null");
    at(0x10_0008, 0x10_0000).proves(InvalidAddress);
    at(0x17, u64::MAX).suggests(NullDereference);
    at(0x17, 0).proves(NullDereference);
    at(0x18, u64::MAX).proves(NullDereference);
}

#[test]
fn a_misaligned_pc_on_aarch64_is_a_bad_jump() {
    let at = |pc| signal(Signal::Bus).arch(Arch::Aarch64).pc(pc).stack(&["resume", "main"]);
    at(PC + 1).suggests(BadJump);
    at(PC).leaves_open();
}

//! What Linux leaves in `si_addr` when it has no address must not pass for a null pointer.

use whycrash_model::Cause::*;
use whycrash_model::*;

use crate::builder::{Facts, PC, SP, signal};

fn delivered(kind: Signal, code: &str, si_addr: u64) -> Facts {
    let fault = Fault::from_siginfo(kind, FaultCode::from_name(kind, code), Some(si_addr), "test");
    signal(kind).with(|crash| crash.fault = fault).pc(PC).stack(&["work", "main"])
}

#[test]
fn a_signal_from_a_timer_or_io_is_no_fault() {
    for kind in [Signal::Segv, Signal::Bus, Signal::Ill, Signal::Fpe, Signal::Trap, Signal::Abrt, Signal::Sys] {
        delivered(kind, "SI_SIGIO", 0x41).suggests(Killed).mentions("timer");
    }
    assert!((-5..=-2).all(|code| FaultCode::from_linux(Signal::Segv, code) == Some(FaultCode::Notification)));
    delivered(Signal::Segv, "SEGV_MAPERR", 0x41).proves(NullDereference);
}

#[test]
fn a_late_tag_check_blames_no_instruction() {
    let late = delivered(Signal::Segv, "SEGV_MTEAERR", 0).arch(Arch::Aarch64).instruction("ldr x0, [x1]");
    assert_eq!(late.register("x1", 0).suggests(InvalidAddress).report().fault.address, None);
}

#[test]
fn an_alignment_check_has_the_address_of_its_operand() {
    let facts = delivered(Signal::Bus, "BUS_ADRALN", 0).instruction("mov eax, dword ptr [rdi]");
    assert_eq!(facts.register("rdi", SP + 1).proves(MisalignedAccess).report().fault.address, Some(Address(SP + 1)));
}

#[test]
fn a_control_protection_fault_has_no_address() {
    assert_eq!(delivered(Signal::Segv, "SEGV_CPERR", 0).report().fault.address, None);
}

#[test]
fn an_address_that_may_be_a_senders_id_needs_the_instruction() {
    let doubted = || {
        let facts = signal(Signal::Segv).address(0x2a4).pc(PC).stack(&["work", "main"]);
        facts.with(|crash| crash.fault.address.iter_mut().for_each(|address| address.inferred = true))
    };
    doubted().suggests(NullDereference);
    doubted().instruction("mov eax, dword ptr [rdi+0x2a4]").register("rdi", 0).proves(NullDereference);
}

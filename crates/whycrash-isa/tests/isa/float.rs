//! Floating-point control words.

use whycrash_isa::FloatException::{DivideByZero, Inexact, Invalid, Overflow};
use whycrash_isa::{Arch, DataException, FloatState, Registers};

#[test]
fn a_new_process_has_nothing_unmasked() {
    let states = [
        FloatState::from_mxcsr(0x1f80),
        FloatState::from_x87(0x37f, 0),
        FloatState::from_fpcr(0, 0),
        FloatState::from_fpc(0),
        FloatState::from_fpscr(0),
    ];
    for state in states {
        assert_eq!((state.unmasked, state.flagged, state.flush_to_zero), (vec![], vec![], false));
    }
}

#[test]
fn the_exception_that_traps_is_unmasked_and_flagged() {
    let sse = FloatState::from_mxcsr(0x1924);
    assert_eq!(
        (&sse.unmasked[..], &sse.flagged[..]),
        (&[Invalid, DivideByZero, Overflow][..], &[DivideByZero, Inexact][..])
    );
    let others = [
        FloatState::from_x87(0x37b, 0xb084),
        FloatState::from_fpcr(0x200, 0x12),
        FloatState::from_fpc(0x4000_4000),
        FloatState::from_fpscr(0xc400_0010),
    ];
    for state in others.into_iter().chain([sse]) {
        assert_eq!(state.trapping(), [DivideByZero], "{}", state.register);
    }
}

#[test]
fn flush_to_zero_is_seen() {
    assert!(FloatState::from_mxcsr(0x9fc0).flush_to_zero && FloatState::from_fpcr(1 << 24, 0).flush_to_zero);
}

#[test]
fn s390x_raises_data_exceptions_that_are_not_about_floats() {
    assert_eq!(DataException::from_fpc(0xff00), Some(DataException::Trap));
    assert_eq!(DataException::from_fpc(0xfe00), Some(DataException::VectorDisabled));
    assert_eq!(DataException::from_fpc(0x0008_0000), None);
    assert_eq!(FloatState::from_fpc(0xff00).flagged, []);
}

#[test]
fn only_known_registers_give_a_state() {
    let mut registers = Registers::default();
    assert_eq!(FloatState::of(Arch::X86_64, &registers), []);
    registers.set("mxcsr", 0x1d84);
    assert_eq!(FloatState::of(Arch::X86_64, &registers), [FloatState::from_mxcsr(0x1d84)]);
}

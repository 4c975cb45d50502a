//! Windows exception records, in the model's terms. The codes are those of `ntstatus.h`.

use whycrash_isa::{Access, Registers};

use crate::{Fact, Fault, FaultCode, FloatException, Signal};

const GUARD_PAGE_VIOLATION: u32 = 0x8000_0001;
const ACCESS_VIOLATION: u32 = 0xC000_0005;
const IN_PAGE_ERROR: u32 = 0xC000_0006;
const FAST_FAIL: u32 = 0xC000_0409;

const fn float(exception: FloatException) -> Option<FaultCode> {
    Some(FaultCode::Float(Some(exception)))
}

/// The exceptions that the processor raises, with the POSIX signal for the same event.
const HARDWARE: &[(u32, Signal, Option<FaultCode>)] = &[
    (0x4000_001F, Signal::Trap, Some(FaultCode::Breakpoint)),
    (GUARD_PAGE_VIOLATION, Signal::Segv, Some(FaultCode::AccessDenied)),
    (0x8000_0002, Signal::Bus, Some(FaultCode::Misaligned)),
    (0x8000_0003, Signal::Trap, Some(FaultCode::Breakpoint)),
    (ACCESS_VIOLATION, Signal::Segv, None),
    (IN_PAGE_ERROR, Signal::Bus, Some(FaultCode::NoBacking)),
    (0xC000_001D, Signal::Ill, Some(FaultCode::InvalidOpcode)),
    (0xC000_008D, Signal::Fpe, float(FloatException::Denormal)),
    (0xC000_008E, Signal::Fpe, float(FloatException::DivideByZero)),
    (0xC000_008F, Signal::Fpe, float(FloatException::Inexact)),
    (0xC000_0090, Signal::Fpe, float(FloatException::Invalid)),
    (0xC000_0091, Signal::Fpe, float(FloatException::Overflow)),
    (0xC000_0092, Signal::Fpe, float(FloatException::Invalid)),
    (0xC000_0093, Signal::Fpe, float(FloatException::Underflow)),
    (0xC000_0094, Signal::Fpe, Some(FaultCode::IntegerDivide)),
    (0xC000_0095, Signal::Fpe, Some(FaultCode::IntegerOverflow)),
    (0xC000_0096, Signal::Ill, Some(FaultCode::PrivilegedInstruction)),
    (0xC000_02B4, Signal::Fpe, Some(FaultCode::Float(None))),
    (0xC000_02B5, Signal::Fpe, Some(FaultCode::Float(None))),
];

pub(crate) fn posix_equivalent(code: u32) -> Option<Signal> {
    HARDWARE.iter().find(|row| row.0 == code).map(|row| row.1)
}

impl Fault {
    /// The fault that an exception code and its parameters describe. Pass no parameters if they are not known.
    pub fn from_windows(code: u32, parameters: &[u64], source: &str) -> Self {
        let mut fault = Self { signal: Some(Fact::stated(Signal::Windows(code), source)), ..Self::default() };
        let mut reason = HARDWARE.iter().find(|row| row.0 == code).and_then(|row| row.2);
        match (code, parameters) {
            (FAST_FAIL, _) => reason = Some(FaultCode::FastFail { subcode: parameters.first().copied() }),
            // A general-protection fault has no address, so Windows reports a read of all ones.
            (ACCESS_VIOLATION, [0, u64::MAX, ..]) => reason = Some(FaultCode::GeneralProtection),
            (ACCESS_VIOLATION | IN_PAGE_ERROR | GUARD_PAGE_VIOLATION, [access, address, ..]) => {
                let access = match access {
                    0 => Some(Access::Read),
                    1 => Some(Access::Write),
                    8 => Some(Access::Execute),
                    _ => None,
                };
                fault.access = access.map(|access| Fact::stated(access, source));
                fault.address = Some(Fact::stated(*address, source));
            }
            // Wine's source shows that an SSE fault passes zero and MXCSR. Microsoft does not document it.
            (_, [0, mxcsr @ 1..=0xffff]) if matches!(reason, Some(FaultCode::Float(_))) => {
                let mut registers = Registers::default();
                registers.set("mxcsr", *mxcsr);
                fault.registers = Some(Fact::inferred(registers, format!("{source}, exception parameter 2")));
            }
            _ => {}
        }
        fault.code = reason.map(|reason| Fact::stated(reason, source));
        fault
    }
}

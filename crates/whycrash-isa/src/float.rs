//! Floating-point control and status words.

use std::fmt;

use FloatException::{Denormal, DivideByZero, Inexact, Invalid, Overflow, Underflow};
use serde::{Deserialize, Serialize};

use crate::{Arch, Registers};

/// A floating-point exception.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FloatException {
    /// An operation with no answer, such as 0/0, or a use of a signalling NaN.
    Invalid,
    /// A denormal operand.
    Denormal,
    /// A finite number divided by zero.
    DivideByZero,
    /// A result too large for its format.
    Overflow,
    /// A result too small for its format.
    Underflow,
    /// A rounded result.
    Inexact,
}

impl fmt::Display for FloatException {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Invalid => "invalid operation",
            Denormal => "denormal operand",
            DivideByZero => "divide-by-zero",
            Overflow => "overflow",
            Underflow => "underflow",
            Inexact => "inexact result",
        })
    }
}

/// The bit of each exception within a field.
type Layout = &'static [(FloatException, u32)];
const X86: Layout = &[(Invalid, 0), (Denormal, 1), (DivideByZero, 2), (Overflow, 3), (Underflow, 4), (Inexact, 5)];
const ARM: Layout = &[(Invalid, 0), (Denormal, 7), (DivideByZero, 1), (Overflow, 2), (Underflow, 3), (Inexact, 4)];
const S390X: Layout = &[(Invalid, 7), (DivideByZero, 6), (Overflow, 5), (Underflow, 4), (Inexact, 3)];
const POWER: Layout = &[(Invalid, 7), (DivideByZero, 4), (Overflow, 6), (Underflow, 5), (Inexact, 3)];

fn exceptions(layout: Layout, field: u64) -> Vec<FloatException> {
    layout.iter().filter(|(_, bit)| field >> bit & 1 == 1).map(|(exception, _)| *exception).collect()
}

/// The mode of one floating-point unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FloatState {
    /// What people call its control register.
    pub register: &'static str,
    /// The control register's value.
    pub value: u64,
    /// The exceptions that trap. A program starts with none.
    pub unmasked: Vec<FloatException>,
    /// The exceptions that have happened since the flags were last cleared.
    pub flagged: Vec<FloatException>,
    /// Whether denormal results or operands become zero.
    pub flush_to_zero: bool,
}

impl FloatState {
    /// The state of each unit whose control register is known. On x86, SSE comes before x87.
    pub fn of(arch: Arch, registers: &Registers) -> Vec<Self> {
        let status = |name| registers.get(name).unwrap_or(0);
        let states = match arch {
            Arch::X86_64 | Arch::X86 => [
                registers.get("mxcsr").map(Self::from_mxcsr),
                registers.get("fcw").map(|control| Self::from_x87(control, status("fsw"))),
            ],
            Arch::Aarch64 => [registers.get("fpcr").map(|control| Self::from_fpcr(control, status("fpsr"))), None],
            Arch::Arm => {
                [registers.get("fpscr").map(|both| Self { register: "FPSCR", ..Self::from_fpcr(both, both) }), None]
            }
            Arch::S390x => [registers.get("fpc").map(Self::from_fpc), None],
            Arch::Ppc64le | Arch::Ppc64 => [registers.get("fpscr").map(Self::from_fpscr), None],
            Arch::Riscv64 => [None, None],
        };
        states.into_iter().flatten().collect()
    }

    /// Reads SSE's control and status register.
    pub fn from_mxcsr(value: u64) -> Self {
        let (unmasked, flagged) = (exceptions(X86, !value >> 7), exceptions(X86, value));
        Self { register: "MXCSR", value, unmasked, flagged, flush_to_zero: value & 0x8040 != 0 }
    }

    /// Reads the x87 control and status words.
    pub fn from_x87(control: u64, status: u64) -> Self {
        let (unmasked, flagged) = (exceptions(X86, !control), exceptions(X86, status));
        Self { register: "the x87 control word", value: control, unmasked, flagged, flush_to_zero: false }
    }

    /// Reads aarch64's control and status registers.
    pub fn from_fpcr(control: u64, status: u64) -> Self {
        let (unmasked, flagged) = (exceptions(ARM, control >> 8), exceptions(ARM, status));
        Self { register: "FPCR", value: control, unmasked, flagged, flush_to_zero: control >> 24 & 1 == 1 }
    }

    /// Reads s390x's control register. An exception that traps is recorded in its code, and counts as flagged.
    pub fn from_fpc(value: u64) -> Self {
        let mut flagged = exceptions(S390X, value >> 16);
        if let Some(DataException::Float(trapped)) = DataException::from_fpc(value) {
            flagged.extend((!flagged.contains(&trapped)).then_some(trapped));
        }
        Self { register: "FPC", value, unmasked: exceptions(S390X, value >> 24), flagged, flush_to_zero: false }
    }

    /// Reads POWER's status and control register.
    pub fn from_fpscr(value: u64) -> Self {
        let (unmasked, flagged) = (exceptions(POWER, value), exceptions(POWER, value >> 22));
        Self { register: "FPSCR", value, unmasked, flagged, flush_to_zero: value & 0x4 != 0 }
    }

    /// The exceptions that are both unmasked and flagged: those that can have raised the signal.
    pub fn trapping(&self) -> Vec<FloatException> {
        self.unmasked.iter().copied().filter(|exception| self.flagged.contains(exception)).collect()
    }
}

/// Why s390x raised a data exception, which Linux delivers as SIGFPE whatever the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataException {
    /// An unmasked IEEE exception.
    Float(FloatException),
    /// A compare-and-trap or load-and-trap instruction fired.
    Trap,
    /// A vector instruction ran while the vector registers were switched off.
    VectorDisabled,
}

impl DataException {
    /// Reads the data-exception code in the floating-point control register.
    pub fn from_fpc(value: u64) -> Option<Self> {
        match value >> 8 & 0xff {
            0xff => Some(Self::Trap),
            0xfe => Some(Self::VectorDisabled),
            code => exceptions(S390X, code).first().copied().map(Self::Float),
        }
    }
}

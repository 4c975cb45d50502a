//! A small language for what instructions do to integers, enough to follow a feature bit to the branch that tests it.

use whycrash_binary::image::{Format, Image};
use whycrash_isa::Arch;

/// A register that no architecture has, for intermediate results.
pub const SCRATCH: u8 = 32;
/// How many registers operations can name, with two for intermediate results.
pub const REGISTERS: usize = 34;

/// The bits of a value of `width` bytes.
pub fn mask_of(width: u8) -> u64 {
    u64::MAX >> (64 - 8 * u32::from(width.clamp(1, 8)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(u8),
    Constant(u64),
    Memory { base: Option<u8>, offset: u64, indexed: bool },
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    And,
    Or,
    Xor,
    Add,
    ShiftLeft,
    ShiftRight,
    /// The result depends on both operands in a way that is not followed.
    Other,
}

/// A question about the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Zero(bool),
    Negative(bool),
    Carry(bool),
    Other,
}

/// Widths are in bytes. A narrow result clears the rest of its register.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Move {
        to: Operand,
        from: Operand,
        width: u8,
    },
    Compute {
        to: Operand,
        arithmetic: Arithmetic,
        left: Operand,
        right: Operand,
        width: u8,
    },
    /// Sets the flags from a result. After a single-bit test the carry flag is that bit.
    Test {
        value: Operand,
        width: u8,
        carries: bool,
    },
    Compare {
        left: Operand,
        right: Operand,
        width: u8,
    },
    Select {
        to: Operand,
        condition: Condition,
        then: Operand,
        otherwise: Operand,
        width: u8,
    },
    /// The condition under which the instruction's branch is taken.
    Branch(Condition),
    /// The target of the instruction's indirect call or jump.
    Transfer(Operand),
    Cpuid,
    Xgetbv,
    /// Loads something about the processor whose bits are not followed.
    Probe(Operand),
}

/// How functions call each other.
#[derive(Clone, Copy, Debug)]
pub struct Convention {
    pub arguments: &'static [u8],
    pub results: [u8; 2],
    pub stack_pointer: u8,
}

impl Convention {
    /// `None` where data flow is not followed.
    pub fn of(image: &Image<'_>) -> Option<Self> {
        match (image.arch, image.format) {
            (Arch::X86_64, Format::Pe) => Some(Self { arguments: &[1, 2, 8, 9], results: [0, 2], stack_pointer: 4 }),
            (Arch::X86_64, _) => Some(Self { arguments: &[7, 6, 2, 1, 8, 9], results: [0, 2], stack_pointer: 4 }),
            (Arch::Aarch64, _) => {
                Some(Self { arguments: &[0, 1, 2, 3, 4, 5, 6, 7], results: [0, 1], stack_pointer: 31 })
            }
            _ => None,
        }
    }
}

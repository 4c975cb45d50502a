//! One instruction, in terms that hold for every architecture.

use serde::{Deserialize, Serialize};

use crate::{Feature, Registers};

/// A decoded instruction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instruction {
    /// Its assembly text.
    pub text: String,
    /// Its mnemonic in lower case, without prefixes or an AT&T size suffix.
    pub mnemonic: String,
    /// Its length in bytes, unless it was given only as text.
    pub length: Option<usize>,
    /// What it does, as far as that bears on how it can fault.
    pub kind: InstructionKind,
    /// Every feature without which it faults, the most specific first. Empty for a baseline instruction.
    /// If it was given only as text, these are the ones that every encoding of that text needs.
    pub features: Vec<Feature>,
    /// Its explicit operands, destination first.
    pub operands: Vec<Operand>,
    /// The memory that it touches, implicit stack and string accesses included.
    pub memory: Vec<MemoryOperand>,
    /// Where a direct call or branch goes.
    pub target: Option<u64>,
    /// Whether it can change the floating-point exception masks, the rounding mode or flush-to-zero.
    pub sets_float_mode: bool,
    /// The feature without which it gives a wrong result instead of faulting: `lzcnt` runs as `bsr`.
    pub misread_without: Option<Feature>,
}

/// What an instruction does, as far as that bears on how it can fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InstructionKind {
    /// It exists to stop the program: `ud2`, `int3`, `brk`, `udf` with a code, compare-and-trap.
    Trap,
    /// The bytes are no instruction on any CPU, or a word of zeros where that is undefined.
    Invalid,
    /// The bytes may belong to an extension that is newer than the decoder.
    Unrecognised,
    /// Only the kernel may run it.
    Privileged,
    /// Integer division.
    IntegerDivide,
    /// Floating-point arithmetic, comparison or conversion, which can raise a floating-point exception.
    FloatingPoint,
    /// A call.
    Call,
    /// A jump or branch.
    Jump,
    /// A return.
    Return,
    /// A system call.
    Syscall,
    /// Anything else.
    #[default]
    Other,
}

/// An explicit operand.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A register, or its low `size` bytes: `esi` is the low 4 bytes of `rsi`, and `d0` the low 8 of `v0`.
    Register {
        /// The canonical name, as in [`Registers`](crate::Registers).
        name: String,
        /// Bytes used.
        size: usize,
    },
    /// A constant or a branch target.
    Immediate(u64),
    /// One of [`Instruction::memory`].
    Memory,
}

/// The kind of a memory access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    /// A load.
    #[default]
    Read,
    /// A store, or a load and a store.
    Write,
    /// An instruction fetch.
    Execute,
}

/// A place in memory that an instruction touches: `segment + base + index * scale + displacement`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemoryOperand {
    /// The canonical name of the register that holds the segment's base: `fs_base` or `gs_base`.
    pub segment: Option<String>,
    /// The canonical name of the base register. A pc-relative operand has none, and an absolute displacement.
    pub base: Option<String>,
    /// The canonical name of the index register.
    pub index: Option<String>,
    /// How much of the index register counts.
    pub index_width: IndexWidth,
    /// Whether the sum wraps at 32 bits before the segment is added.
    pub wraps_at_32_bits: bool,
    /// The factor of the index.
    pub scale: u64,
    /// The constant part.
    pub displacement: i64,
    /// Bytes touched, if known.
    pub size: Option<usize>,
    /// Whether it is read or written.
    pub access: Access,
    /// The alignment without which the instruction faults, if it needs any.
    pub alignment: Option<u64>,
}

/// The part of an index register that goes into an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IndexWidth {
    /// All of it.
    #[default]
    Whole,
    /// Its low 32 bits.
    Unsigned32,
    /// Its low 32 bits, sign-extended.
    Signed32,
    /// The offset is not one general register: a gather, a multiple of the vector length, or an unknown pc.
    Unknown,
}

impl MemoryOperand {
    /// The address, if every register that goes into it is known.
    pub fn address(&self, registers: &Registers) -> Option<u64> {
        let value = |name: &Option<String>| name.as_ref().map_or(Some(0), |name| registers.get(name));
        let index = value(&self.index)?;
        let index = match self.index_width {
            IndexWidth::Whole => index,
            IndexWidth::Unsigned32 => u64::from(index as u32),
            IndexWidth::Signed32 => i64::from(index as i32) as u64,
            IndexWidth::Unknown => return None,
        };
        let sum =
            value(&self.base)?.wrapping_add(index.wrapping_mul(self.scale)).wrapping_add_signed(self.displacement);
        let offset = if self.wraps_at_32_bits { u64::from(sum as u32) } else { sum };
        Some(value(&self.segment)?.wrapping_add(offset))
    }
}

//! Instruction decoding, registers, CPU features and CPU models.
//!
//! Each architecture has a folder with a decoder, a reader of assembly text, and two tables: `features.txt` and
//! `models.txt`. Everything outside those folders holds for all architectures.

pub mod aarch64;
mod arch;
mod catalog;
mod cpu;
mod decode;
mod disassembler;
mod feature;
mod feature_set;
mod float;
mod instruction;
mod listing;
mod ppc64;
mod register_names;
mod registers;
mod s390x;
mod surroundings;
mod table;
pub mod x86;

pub use arch::Arch;
pub use catalog::{FeatureInfo, Model};
pub use cpu::{Cpu, CpuBasis, CpuidLeaf, CpuidRegister, Support, UnknownCpu};
pub use decode::{Encoding, LONGEST_INSTRUCTION, Validity, decode, encoding};
pub use feature::Feature;
pub use feature_set::{FeatureSet, Hwcap};
pub use float::{DataException, FloatException, FloatState};
pub use instruction::{Access, IndexWidth, Instruction, InstructionKind, MemoryOperand, Operand};
pub use registers::Registers;
pub use surroundings::{call_before, decode_before, disassemble_around, looks_like_data};

//! Instruction decoding, registers, CPU features and CPU models.

mod arch;
mod cpu;
mod feature;
mod instruction;
mod registers;

pub use arch::Arch;
pub use cpu::{Cpu, CpuBasis, Support};
pub use feature::Feature;
pub use instruction::{Access, Instruction, InstructionKind, MemoryOperand, Operand};
pub use registers::Registers;

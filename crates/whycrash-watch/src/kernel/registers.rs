//! A thread's general registers, as `ptrace` and cores lay them out.

use super::IS_X86_64;

/// Places in x86-64's `user_regs_struct`.
pub mod x86 {
    pub const RBP: usize = 4;
    pub const RBX: usize = 5;
    pub const RAX: usize = 10;
    pub const RCX: usize = 11;
    pub const RDX: usize = 12;
    pub const RSI: usize = 13;
    pub const RDI: usize = 14;
    pub const ORIG_RAX: usize = 15;
    pub const RIP: usize = 16;
    pub const RSP: usize = 19;
    pub const COUNT: usize = 27;
}

/// Places in aarch64's `user_pt_regs`.
mod aarch64 {
    pub const FRAME_POINTER: usize = 29;
    pub const SP: usize = 31;
    pub const PC: usize = 32;
    pub const COUNT: usize = 34;
}

/// The general registers of one thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GeneralRegisters(pub Vec<u8>);

impl GeneralRegisters {
    /// Whether they are those of a 64-bit program. A 32-bit one has another layout.
    pub fn is_native(&self) -> bool {
        self.0.len() == 8 * if IS_X86_64 { x86::COUNT } else { aarch64::COUNT }
    }

    pub fn values(&self) -> impl Iterator<Item = u64> {
        self.0.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word))
    }

    /// The register at this place, or 0 if there is none.
    pub fn get(&self, place: usize) -> u64 {
        self.values().nth(place).unwrap_or(0)
    }

    pub fn set(&mut self, place: usize, value: u64) {
        if let Some(word) = self.0.as_chunks_mut().0.get_mut(place) {
            *word = value.to_ne_bytes();
        }
    }

    pub fn pc(&self) -> u64 {
        self.get(if IS_X86_64 { x86::RIP } else { aarch64::PC })
    }

    pub fn stack_pointer(&self) -> u64 {
        self.get(if IS_X86_64 { x86::RSP } else { aarch64::SP })
    }

    pub fn frame_pointer(&self) -> u64 {
        self.get(if IS_X86_64 { x86::RBP } else { aarch64::FRAME_POINTER })
    }

    /// The stack pointer and the pc, which the signal frames of both architectures hold side by side.
    pub fn position(&self) -> [u64; 2] {
        [self.stack_pointer(), self.pc()]
    }
}

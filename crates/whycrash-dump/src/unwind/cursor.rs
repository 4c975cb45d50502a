//! The registers of one frame.

use whycrash_binary::FrameRegisters;
use whycrash_isa::{Arch, Registers};

/// The registers of one frame, as far as unwinding has recovered them.
#[derive(Clone, Debug)]
pub struct Cursor {
    /// Whether the pc is that of the current instruction, and no return address.
    pub exact: bool,
    pub(super) arch: Arch,
    pub(super) registers: FrameRegisters,
    /// Whether the stack pointer is only a lower bound. aarch64's frame records lie anywhere in their frames.
    pub(super) rough_sp: bool,
}

impl Cursor {
    /// The innermost frame of a thread with these registers. `None` without a pc.
    pub fn new(arch: Arch, registers: &Registers) -> Option<Self> {
        let mut cursor = Self::at(arch, FrameRegisters::new(registers.get(arch.program_counter())?), true);
        registers.general.iter().for_each(|(name, value)| cursor.set(name, *value));
        // s390x saves general registers in floating-point ones.
        for (name, bytes) in registers.vector.iter().filter(|_| arch == Arch::S390x) {
            cursor.set(name, bytes.first_chunk().map(|bytes| u64::from_le_bytes(*bytes)));
        }
        Some(cursor)
    }

    pub(super) fn at(arch: Arch, registers: FrameRegisters, exact: bool) -> Self {
        Self { exact, arch, registers, rough_sp: false }
    }

    /// A caller of this frame, of which only the return address, stack pointer and frame pointer are known.
    pub fn caller(&self, pc: u64, sp: u64, fp: Option<u64>) -> Self {
        let mut caller = Self::at(self.arch, FrameRegisters::new(pc), false);
        caller.registers.set(FrameRegisters::stack_pointer_number(self.arch), sp);
        if let Some(name) = self.arch.frame_pointer() {
            caller.set(name, fp);
        }
        caller
    }

    /// The current instruction if [`exact`](Self::exact), and else the return address.
    pub fn pc(&self) -> u64 {
        self.registers.pc
    }

    /// An address inside the instruction that is under way: for a return address, the byte before it.
    pub fn lookup_pc(&self) -> u64 {
        self.pc().saturating_sub(u64::from(!self.exact))
    }

    /// The stack pointer, or zero if it is unknown.
    pub fn sp(&self) -> u64 {
        self.registers.get(FrameRegisters::stack_pointer_number(self.arch)).unwrap_or(0)
    }

    /// The frame pointer.
    pub fn fp(&self) -> Option<u64> {
        self.get(self.arch.frame_pointer()?)
    }

    /// The register with this canonical name.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.registers.get(self.arch.dwarf_number(name)?)
    }

    /// Records the register with this canonical name, or with `None` forgets it.
    pub fn set(&mut self, name: &str, value: impl Into<Option<u64>>) {
        if let Some(number) = self.arch.dwarf_number(name) {
            self.registers.set(number, value);
        }
    }
}

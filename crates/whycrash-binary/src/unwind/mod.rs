//! One step from a frame to its caller, by a module's unwind tables. The walk and its fallbacks are the caller's.

mod convention;
mod rule;
mod table;

use std::ops::Range;

use whycrash_isa::Arch;

pub(crate) use self::table::CallFrameTable;

/// A source of unwind rules: DWARF call frame information, PE unwind codes, compact unwind or a Breakpad file.
pub trait Unwinder: Send + Sync {
    /// Steps out of `frame`. `None` if no rule covers it, or the rule needs a register or memory that is not known.
    fn step(&self, frame: &UnwindFrame<'_>) -> Option<Step>;

    /// The offsets of the function that covers `offset`. This works in stripped files too.
    fn function_at(&self, _offset: u64) -> Option<Range<u64>> {
        None
    }

    /// DWARF's canonical frame address at `offset`, as a register's number and the bytes to add to its value.
    fn frame_address_at(&self, _offset: u64) -> Option<(u16, i64)> {
        None
    }
}

/// Fills the buffer with the process's memory at an address, and tells whether all of it is known.
pub type ReadMemory<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

/// The frame to step out of.
#[derive(Clone, Copy)]
pub struct UnwindFrame<'a> {
    /// The architecture of the process.
    pub arch: Arch,
    /// The address at which the module is loaded.
    pub base: u64,
    /// The offset whose rule applies: that of the pc, less one if the pc is a return address.
    pub offset: u64,
    /// The frame's registers.
    pub registers: &'a FrameRegisters,
    /// The process's memory.
    pub memory: ReadMemory<'a>,
    /// Whether a word may be a return address. The frame data of 32-bit Windows code asks for a search.
    pub is_return_address: &'a dyn Fn(u64) -> bool,
}

impl UnwindFrame<'_> {
    /// The pointer that is stored at `address`.
    pub fn read_pointer(&self, address: u64) -> Option<u64> {
        self.read_integer(address, self.arch.pointer_size())
    }

    /// The unsigned integer of `size` bytes that is stored at `address`.
    pub fn read_integer(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        let wanted = bytes.get_mut(..size)?;
        if !(self.memory)(address, wanted) {
            return None;
        }
        if self.arch.is_big_endian() {
            wanted.reverse();
        }
        Some(u64::from_le_bytes(bytes))
    }
}

/// Where a step leads.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "nearly every step has a caller, and a box would cost each an allocation")]
pub enum Step {
    /// To the frame's caller.
    Caller(Caller),
    /// Nowhere: the tables mark the frame as the first of its thread.
    Outermost,
}

/// The frame that a step arrives at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// Its pc, without authentication bits; its stack pointer; and the registers that the callee saved or left alone.
    pub registers: FrameRegisters,
    /// Whether the frame that was left is a signal trampoline. The pc is then exact, and no return address.
    pub interrupted: bool,
}

/// POWER's signal frames keep the pc in column 67, the highest that unwinding needs.
const COLUMNS: usize = 68;

/// The pc, and the known integer registers by their DWARF numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameRegisters {
    /// The program counter.
    pub pc: u64,
    values: [u64; COLUMNS],
    known: u128,
}

impl FrameRegisters {
    /// A frame of which only the pc is known so far.
    pub fn new(pc: u64) -> Self {
        Self { pc, values: [0; COLUMNS], known: 0 }
    }

    /// The value of the register with this DWARF number.
    pub fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 == 1)
    }

    /// Records a register's value, or with `None` forgets it. Numbers that unwinding never needs are ignored.
    pub fn set(&mut self, number: u16, value: impl Into<Option<u64>>) {
        let value = value.into();
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u128::from(value.is_some()) << number;
        }
    }

    /// The number and value of each known register.
    pub fn iter(&self) -> impl Iterator<Item = (u16, u64)> {
        (0..COLUMNS as u16).filter_map(|number| Some((number, self.get(number)?)))
    }

    /// The DWARF number of the stack pointer.
    pub fn stack_pointer_number(arch: Arch) -> u16 {
        convention::Convention::of(arch).stack_pointer
    }

    /// The registers of a caller at `pc`, as far as the calling convention makes a callee preserve them.
    pub fn preserved(&self, arch: Arch, pc: u64) -> Self {
        let mut caller = Self::new(pc);
        for number in convention::Convention::of(arch).preserved.iter().cloned().flatten() {
            caller.set(number, self.get(number));
        }
        caller
    }

    pub(crate) fn is_preserved(arch: Arch, number: u16) -> bool {
        convention::Convention::of(arch).preserved.iter().any(|numbers| numbers.contains(&number))
    }
}

//! The state of one thread at one moment, cheap enough to take at a fault that may turn out harmless.

use whycrash_dump::elf_core::note_type;

use crate::kernel::procfs::{self, Area, Memory};
use crate::kernel::ptrace::{SignalInfo, Tracee};
use crate::kernel::registers::{GeneralRegisters, x86};
use crate::kernel::{IS_X86_64, PAGE_SIZE};

/// Leaf functions keep data below the stack pointer.
const RED_ZONE: u64 = 128;
/// How much of the stack is copied. A handler is unlikely to touch the frames beyond.
const FULL_STACK: u64 = 256 << 10;
const BRIEF_STACK: u64 = 4 << 10;
/// How much is copied on either side of each address that a register holds.
const AROUND_POINTER: u64 = 512;

const OTHER_REGISTER_SETS: &[u32] = match IS_X86_64 {
    true => &[note_type::FPREGSET, note_type::X86_XSTATE],
    false => &[note_type::FPREGSET, note_type::ARM_TLS, note_type::ARM_PAC_MASK],
};

/// The registers of a thread.
#[derive(Clone)]
pub struct ThreadState {
    pub thread: Tracee,
    pub registers: GeneralRegisters,
    /// Each with the type of its note in a core.
    pub other_sets: Vec<(u32, Vec<u8>)>,
    pub blocked_signals: u64,
}

impl ThreadState {
    /// `None` unless it is stopped, and runs a 64-bit program.
    pub fn of(thread: Tracee) -> Option<Self> {
        let registers = thread.registers().filter(GeneralRegisters::is_native)?;
        let other_sets = OTHER_REGISTER_SETS.iter().filter_map(|&kind| Some((kind, thread.register_set(kind)?)));
        Some(Self { thread, registers, other_sets: other_sets.collect(), blocked_signals: thread.signal_mask()? })
    }

    /// The x87 and SSE state, as FXSAVE lays it out.
    pub fn float_registers(&self) -> &[u8] {
        self.other_sets.iter().find(|(kind, _)| *kind == note_type::FPREGSET).map_or(&[], |(_, bytes)| bytes)
    }
}

/// A thread's registers, and the memory that a handler or later calls may overwrite.
pub struct Snapshot {
    pub state: ThreadState,
    /// The signal that it was about to get.
    pub signal: Option<SignalInfo>,
    /// The mappings. Empty in a brief snapshot.
    pub areas: Vec<Area>,
    /// Copies of memory, by address.
    pub copies: Vec<(u64, Vec<u8>)>,
}

impl Snapshot {
    /// The registers alone.
    pub fn new(state: ThreadState, signal: Option<SignalInfo>) -> Self {
        Self { state, signal, areas: Vec::new(), copies: Vec::new() }
    }

    /// The stack of an x86-64 thread that has just run the instruction at `address`, which changed no general register.
    pub fn of_call(thread: Tracee, memory: &Memory, address: u64) -> Option<Self> {
        let mut snapshot = Self::new(ThreadState::of(thread)?, None);
        snapshot.state.registers.set(x86::RIP, address);
        snapshot.copy_fully(memory);
        Some(snapshot)
    }

    pub fn copy_top_of_stack(&mut self, memory: &Memory) {
        let start = self.state.registers.stack_pointer().saturating_sub(RED_ZONE);
        self.copies.push((start, memory.read(start, BRIEF_STACK as usize)));
    }

    /// Copies the mappings, the stack, and what the registers point at, the code at the pc included.
    pub fn copy_fully(&mut self, memory: &Memory) {
        self.areas = procfs::areas(self.state.thread.0);
        let stack = self.state.registers.stack_pointer();
        let around = self.state.registers.values().map(|value| (value, AROUND_POINTER, AROUND_POINTER));
        // After an overflow, the stack pointer lies just outside its stack.
        let stacks = [(stack.saturating_add(PAGE_SIZE), PAGE_SIZE + RED_ZONE, FULL_STACK)];
        for (address, below, above) in around.chain(stacks) {
            let index = self.areas.partition_point(|area| area.range.end <= address);
            if let Some(area) = self.areas.get(index).filter(|area| area.range.contains(address) && area.is_plain()) {
                let start = address.saturating_sub(below).max(area.range.start);
                let end = address.saturating_add(above).min(area.range.end);
                self.copies.push((start, memory.read(start, (end - start) as usize)));
            }
        }
        self.copy_top_of_stack(memory);
    }

    /// Whether the processor raised its signal, and no program sent it.
    pub fn is_hardware_fault(&self) -> bool {
        self.signal.is_some_and(|signal| signal.sender().is_none())
    }
}

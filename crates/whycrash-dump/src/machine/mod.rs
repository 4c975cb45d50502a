//! What differs between architectures: how Linux saves registers, and how calls use the stack.
//!
//! A new architecture is one file with a [`Machine`], and one line in [`Machine::of`].

mod aarch64;
mod other;
mod ppc64;
mod s390x;
mod x86;

use whycrash_isa::{Arch, Registers};

use crate::Words;
pub(crate) use x86::{X86Trap, read_fxsave, xcr0_in_xsave};

/// How many bytes from its start hold all that is read of a signal frame.
pub(crate) const SIGNAL_FRAME_SIZE: usize = 4096;

/// The facts of one architecture.
pub(crate) struct Machine {
    /// The canonical name of each word of `NT_PRSTATUS`'s register set. Words without a name are skipped.
    pub status_registers: &'static [&'static str],
    /// Adds the floating-point registers in a thread's note of the given type.
    pub read_float_note: fn(kind: u32, bytes: &[u8], words: Words, registers: &mut Registers),
    /// How frames are chained in code that keeps a chain.
    pub chain: Chain,
    /// The second and third argument of a system call, which survive it.
    pub syscall_arguments: [&'static str; 2],
    /// Whether these bytes end in a system call instruction.
    pub ends_in_syscall: fn(code: &[u8], words: Words) -> bool,
    /// Whether these bytes start with the code to which a signal handler returns.
    pub is_trampoline: fn(code: &[u8], words: Words) -> bool,
    /// Reads a signal frame from the stack bytes at `address`, the stack pointer of the trampoline.
    pub signal_frame: fn(bytes: &[u8], address: u64, words: Words) -> Option<SignalFrame>,
}

/// How frames are chained.
#[derive(Clone, Copy)]
pub(crate) enum Chain {
    /// The frame pointer points at a record of the caller's frame pointer and the return address.
    Records,
    /// The stack pointer points at the caller's, in whose frame the return address is saved at this offset.
    Back(u64),
    /// There is no convention.
    None,
}

/// The state that the kernel saved before it ran a signal handler.
#[derive(Clone, Debug, Default)]
pub(crate) struct SignalFrame {
    /// The registers of the interrupted code.
    pub registers: Registers,
    /// The place of the `siginfo_t`. It holds leftovers unless the handler was installed with `SA_SIGINFO`.
    pub info: Vec<u8>,
    /// The signal's number, where the frame holds it whatever the handler's flags.
    pub signal: Option<u32>,
    /// The signals that the interrupted code had blocked.
    pub blocked_signals: u64,
    /// The last processor exception that made the kernel signal this thread.
    pub trap: Option<X86Trap>,
}

impl Machine {
    pub fn of(arch: Arch) -> &'static Self {
        match arch {
            Arch::X86_64 => &x86::X86_64,
            Arch::X86 => &x86::X86,
            Arch::Aarch64 => &aarch64::AARCH64,
            Arch::S390x => &s390x::S390X,
            Arch::Ppc64le | Arch::Ppc64 => &ppc64::PPC64,
            Arch::Arm => &other::ARM,
            Arch::Riscv64 => &other::RISCV64,
        }
    }
}

/// Gives each word of `bytes` the name at its position.
pub(crate) fn name_words(names: &[&str], bytes: &[u8], words: Words) -> Registers {
    let named = names.iter().zip(words.each(bytes)).filter(|(name, _)| !name.is_empty());
    Registers { general: named.map(|(name, value)| ((*name).to_owned(), value)).collect(), ..Registers::default() }
}

/// Adds a bank of equally large registers, named `prefix` and a number.
fn add_bank(prefix: &str, bytes: Option<&[u8]>, size: usize, words: Words, registers: &mut Registers) {
    for (number, stored) in bytes.unwrap_or_default().chunks_exact(size).enumerate() {
        let mut value = stored.to_vec();
        if words.big_endian {
            value.reverse();
        }
        registers.vector.insert(format!("{prefix}{number}"), value);
    }
}

/// Adds a control register, if it was read.
fn add_control(name: &str, value: Option<u64>, registers: &mut Registers) {
    if let Some(value) = value {
        registers.set(name, value);
    }
}

/// The last instruction of code whose instructions are all four bytes long.
fn last_word(code: &[u8], words: Words) -> Option<u32> {
    words.u32(code, code.len().checked_sub(4)?)
}

const SIGINFO_SIZE: usize = 128;

//! aarch64. The layouts are those of Linux's `arch/arm64/include/uapi/asm/sigcontext.h`.

use whycrash_isa::Registers;

use super::{Chain, Machine, SIGINFO_SIZE, SignalFrame, add_bank, add_control, last_word, name_words};
use crate::Words;
use crate::elf_core::note_type;

pub(super) static AARCH64: Machine = Machine {
    status_registers: &REGISTERS,
    read_float_note,
    chain: Chain::Records,
    syscall_arguments: ["x1", "x2"],
    ends_in_syscall: |code, words| last_word(code, words) == Some(SVC),
    is_trampoline: |code, words| words.u32(code, 0) == Some(MOV_X8_RT_SIGRETURN) && words.u32(code, 4) == Some(SVC),
    signal_frame,
};

const REGISTERS: [&str; 34] = [
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17",
    "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "x30", "sp", "pc", "pstate",
];

const SVC: u32 = 0xd400_0001;
const MOV_X8_RT_SIGRETURN: u32 = 0xd280_1168;

/// Offsets in `struct rt_sigframe`, which starts with the `siginfo_t`.
mod frame {
    pub const LINK: usize = 136;
    pub const SIGNAL_MASK: usize = 168;
    pub const REGISTERS: usize = 312;
    /// The first of the records that follow the general registers is always the floating-point state.
    pub const FLOAT_RECORD: usize = 592;
}

const FLOAT_RECORD_MAGIC: u32 = 0x4650_8001;
const FLOAT_RECORD_SIZE: u32 = 528;

fn read_float_note(kind: u32, bytes: &[u8], words: Words, registers: &mut Registers) {
    if kind == note_type::FPREGSET {
        add_bank("v", bytes.get(..512), 16, words, registers);
        add_control("fpsr", words.unsigned(bytes, 512, 4), registers);
        add_control("fpcr", words.unsigned(bytes, 516, 4), registers);
    }
}

fn signal_frame(bytes: &[u8], _: u64, words: Words) -> Option<SignalFrame> {
    let record = bytes.get(frame::FLOAT_RECORD..)?;
    if words.u32(record, 0)? != FLOAT_RECORD_MAGIC
        || words.u32(record, 4)? != FLOAT_RECORD_SIZE
        || words.word(bytes, frame::LINK)? != 0
    {
        return None;
    }
    let mut registers = name_words(&REGISTERS, &bytes[frame::REGISTERS..], words);
    add_control("fpsr", words.unsigned(record, 8, 4), &mut registers);
    add_control("fpcr", words.unsigned(record, 12, 4), &mut registers);
    add_bank("v", record.get(16..FLOAT_RECORD_SIZE as usize), 16, words, &mut registers);
    Some(SignalFrame {
        registers,
        info: bytes[..SIGINFO_SIZE].to_vec(),
        blocked_signals: words.word(bytes, frame::SIGNAL_MASK)?,
        ..SignalFrame::default()
    })
}

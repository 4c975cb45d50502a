//! 64-bit POWER. The layouts are those of Linux's `arch/powerpc/kernel/signal_64.c`.

use whycrash_isa::Registers;

use super::{Chain, Machine, SIGINFO_SIZE, SignalFrame, add_bank, add_control, last_word, name_words};
use crate::Words;
use crate::elf_core::note_type;

pub(super) static PPC64: Machine = Machine {
    status_registers: &REGISTERS,
    read_float_note,
    chain: Chain::Back(16),
    syscall_arguments: ["r4", "r5"],
    ends_in_syscall: |code, words| matches!(last_word(code, words), Some(SC | SCV)),
    is_trampoline,
    signal_frame,
};

const REGISTERS: [&str; 37] = [
    "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "r16", "r17",
    "r18", "r19", "r20", "r21", "r22", "r23", "r24", "r25", "r26", "r27", "r28", "r29", "r30", "r31", "pc", "msr", "",
    "ctr", "lr",
];

const SC: u32 = 0x4400_0002;
const SCV: u32 = 0x4400_0001;
const LI_R0_RT_SIGRETURN: u32 = 0x3800_00ac;

/// How far above the trampoline's stack pointer the kernel, and qemu, put the `struct ucontext`.
const CONTEXT_OFFSETS: [usize; 2] = [128, 144];

/// Where qemu puts the `siginfo_t`, from the context. It leaves the pointers to them unset.
const QEMU_INFO: usize = 1752;

/// Offsets in `struct ucontext`.
mod ucontext {
    pub const SIGNAL_MASK: usize = 40;
    pub const SIGNAL: usize = 200;
    pub const POINTER_TO_REGISTERS: usize = 224;
    pub const REGISTERS: usize = 232;
    pub const FLOAT_STATE: usize = 616;
}

fn read_float_note(kind: u32, bytes: &[u8], words: Words, registers: &mut Registers) {
    if kind == note_type::FPREGSET {
        add_bank("f", bytes.get(..256), 8, words, registers);
        add_control("fpscr", words.word(bytes, 256), registers);
    }
}

/// The kernel's trampoline first pops a frame, and qemu's does not.
fn is_trampoline(code: &[u8], words: Words) -> bool {
    [0, 4].iter().any(|&at| words.u32(code, at) == Some(LI_R0_RT_SIGRETURN) && words.u32(code, at + 4) == Some(SC))
}

fn signal_frame(bytes: &[u8], address: u64, words: Words) -> Option<SignalFrame> {
    let points_at = |from: usize, to: usize| words.word(bytes, from) == Some(address.wrapping_add(to as u64));
    let is_context = |&start: &usize| points_at(start + ucontext::POINTER_TO_REGISTERS, start + ucontext::REGISTERS);
    let start = CONTEXT_OFFSETS.into_iter().find(is_context)?;
    let context = &bytes[start..];
    let mut registers = name_words(&REGISTERS, &context[ucontext::REGISTERS..], words);
    read_float_note(note_type::FPREGSET, context.get(ucontext::FLOAT_STATE..)?, words, &mut registers);
    // The distance to the `siginfo_t` depends on the kernel's configuration. Pointers to it and to the context
    // come just before it.
    let info = (start..bytes.len()).step_by(8).find(|&at| points_at(at, at + 16) && points_at(at + 8, start));
    let info = info.map_or(start + QEMU_INFO, |pointers| pointers + 16);
    Some(SignalFrame {
        registers,
        info: bytes.get(info..info + SIGINFO_SIZE).unwrap_or_default().to_vec(),
        signal: words.u32(context, ucontext::SIGNAL),
        blocked_signals: words.word(context, ucontext::SIGNAL_MASK)?,
        ..SignalFrame::default()
    })
}

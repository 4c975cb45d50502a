//! s390x. The layouts are those of Linux's `arch/s390/kernel/signal.c`.

use whycrash_isa::Registers;

use super::{Chain, Machine, SIGINFO_SIZE, SignalFrame, add_bank, add_control, name_words};
use crate::Words;
use crate::elf_core::note_type;

pub(super) static S390X: Machine = Machine {
    status_registers: &REGISTERS,
    read_float_note,
    chain: Chain::Back(112),
    syscall_arguments: ["r3", "r4"],
    ends_in_syscall: |code, _| matches!(code, [.., SVC, _]),
    is_trampoline: |code, _| matches!(code, [SVC, SIGRETURN | RT_SIGRETURN, ..]),
    signal_frame,
};

/// The program status word's mask comes first.
const REGISTERS: [&str; 18] =
    ["", "pc", "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"];

const SVC: u8 = 0x0a;
const SIGRETURN: u8 = 119;
const RT_SIGRETURN: u8 = 173;

/// Offsets in `_sigregs`.
mod saved {
    pub const STACK_POINTER: usize = 136;
    pub const FLOAT_STATE: usize = 208;
    pub const SIZE: usize = 344;
}

/// Offsets in `struct sigframe`, for handlers without `SA_SIGINFO`.
mod plain_frame {
    pub const SIGNAL_MASK: usize = 160;
    pub const POINTER_TO_SAVED: usize = 168;
    pub const SAVED: usize = 176;
}

/// Offsets in `struct rt_sigframe`.
mod rt_frame {
    pub const INFO: usize = 168;
    pub const SAVED: usize = 336;
}

/// The bits of the status word's mask for problem state and 64-bit addressing.
const USER_MODE: u64 = 0x0001_0001_8000_0000;

fn read_float_note(kind: u32, bytes: &[u8], words: Words, registers: &mut Registers) {
    match kind {
        note_type::FPREGSET => {
            add_control("fpc", words.unsigned(bytes, 0, 4), registers);
            add_bank("f", bytes.get(8..136), 8, words, registers);
        }
        note_type::S390_LAST_BREAK => add_control("bea", words.word(bytes, 0), registers),
        _ => {}
    }
}

fn signal_frame(bytes: &[u8], address: u64, words: Words) -> Option<SignalFrame> {
    let word = |offset| words.word(bytes, offset);
    let is_plain = word(plain_frame::POINTER_TO_SAVED)? == address.wrapping_add(plain_frame::SAVED as u64);
    let start = if is_plain { plain_frame::SAVED } else { rt_frame::SAVED };
    // Both kinds of frame start with a back chain to the interrupted stack.
    if word(start)? & USER_MODE != USER_MODE || word(start + saved::STACK_POINTER)? != word(0)? {
        return None;
    }
    let mut frame = SignalFrame { registers: name_words(&REGISTERS, &bytes[start..], words), ..SignalFrame::default() };
    read_float_note(note_type::FPREGSET, bytes.get(start + saved::FLOAT_STATE..)?, words, &mut frame.registers);
    if is_plain {
        frame.signal = words.u32(bytes, start + saved::SIZE);
        frame.blocked_signals = word(plain_frame::SIGNAL_MASK)?;
    } else {
        frame.info = bytes[rt_frame::INFO..][..SIGINFO_SIZE].to_vec();
        frame.signal = words.u32(&frame.info, 0);
        frame.blocked_signals = word(start + saved::SIZE)?;
    }
    Some(frame)
}

//! x86-64 and x86. The layouts are those of Linux's `arch/x86/include/uapi/asm/sigcontext.h`.

use whycrash_isa::Registers;

use super::{Chain, Machine, SIGINFO_SIZE, SignalFrame, add_bank, add_control, name_words};
use crate::Words;
use crate::elf_core::note_type;

pub(super) static X86_64: Machine = Machine {
    status_registers: &[
        "r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi", "rdi", "",
        "rip", "", "eflags", "rsp", "", "fs_base", "gs_base",
    ],
    read_float_note,
    chain: Chain::Records,
    syscall_arguments: ["rsi", "rdx"],
    ends_in_syscall: |code, _| code.ends_with(&[0x0f, 0x05]),
    is_trampoline: |code, _| TRAMPOLINES.iter().any(|trampoline| code.starts_with(trampoline)),
    signal_frame,
};

pub(super) static X86: Machine = Machine {
    status_registers: &[
        "ebx", "ecx", "edx", "esi", "edi", "ebp", "eax", "", "", "", "", "", "eip", "", "eflags", "esp",
    ],
    read_float_note,
    chain: Chain::Records,
    syscall_arguments: ["ecx", "edx"],
    ends_in_syscall: |code, _| code.ends_with(&[0xcd, 0x80]),
    is_trampoline: |_, _| false,
    signal_frame: |_, _, _| None,
};

/// `mov $15, %rax; syscall`, in both encodings.
const TRAMPOLINES: [&[u8]; 2] = [&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05], &[0xb8, 15, 0, 0, 0, 0x0f, 0x05]];

const NT_PRXFPREG: u32 = 0x46e6_2b7f;

const CONTEXT_REGISTERS: [&str; 18] = [
    "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx", "rsp",
    "rip", "eflags",
];

/// Offsets in `struct ucontext`.
mod ucontext {
    pub const LINK: usize = 8;
    pub const REGISTERS: usize = 40;
    pub const SELECTORS: usize = 184;
    pub const ERROR_CODE: usize = 192;
    pub const TRAP_NUMBER: usize = 200;
    pub const CR2: usize = 216;
    pub const FLOAT_STATE: usize = 224;
    pub const SIGNAL_MASK: usize = 296;
    pub const SIZE: usize = 304;
}

/// Offsets in an XSAVE area.
mod xsave {
    pub const MAGIC: u32 = 0x4650_5853;
    pub const IN_USE: usize = 512;
    pub const YMM: usize = 576;
    pub const AMD_ZMM: usize = 896;
    pub const INTEL_ZMM: usize = 1152;
    pub const ZMM_SIZE: usize = 1536;
}

/// cs, gs, fs and ss of user code. Old kernels and qemu leave ss zero.
const USER_SELECTORS: [u64; 2] = [0x002b_0000_0000_0033, 0x33];
/// The floating-point state follows the frame, apart from alignment.
const FARTHEST_FLOAT_STATE: u64 = 1024;
/// Where the FXSAVE area has bytes for software to use.
const SOFTWARE_BYTES: usize = 464;

/// A processor exception.
#[derive(Clone, Copy, Debug)]
pub(crate) struct X86Trap {
    pub number: u64,
    pub error_code: u64,
    /// The address of the last page fault.
    pub address: u64,
}

/// XCR0, from an `NT_X86_XSTATE` note.
pub(crate) fn xcr0_in_xsave(bytes: &[u8], words: Words) -> Option<u64> {
    words.unsigned(bytes, SOFTWARE_BYTES, 8).filter(|xcr0| xcr0 & 3 == 3)
}

fn read_float_note(kind: u32, bytes: &[u8], words: Words, registers: &mut Registers) {
    if kind == if words.pointer_size == 8 { note_type::FPREGSET } else { NT_PRXFPREG } {
        read_fxsave(bytes, words, registers);
    } else if kind == note_type::X86_XSTATE && words.pointer_size == 8 {
        widen_vectors(bytes, xcr0_in_xsave(bytes, words).unwrap_or(0), words, registers);
    }
}

/// Extends `xmm0` and the rest to the width of AVX or AVX-512, from an XSAVE area.
fn widen_vectors(area: &[u8], xcr0: u64, words: Words, registers: &mut Registers) {
    let in_use = words.word(area, xsave::IN_USE).unwrap_or(0);
    // AMD leaves no room for MPX, so its area ends before Intel's AVX-512 state does.
    let zmm = if area.len() < xsave::INTEL_ZMM + xsave::ZMM_SIZE { xsave::AMD_ZMM } else { xsave::INTEL_ZMM };
    // Each component's bit, its offset, its first register and the bytes of each of its sixteen.
    for (bit, offset, first, size) in [(2, xsave::YMM, 0, 16), (6, zmm, 0, 32), (7, zmm + 512, 16, 64)] {
        let Some(stored) = area.get(offset..offset + 16 * size).filter(|_| xcr0 >> bit & 1 == 1) else { return };
        for (number, part) in (first..).zip(stored.chunks_exact(size)) {
            // A component that is not in use is all zeros, whatever the area holds.
            let part = part.iter().map(|&byte| if in_use >> bit & 1 == 1 { byte } else { 0 });
            registers.vector.entry(format!("xmm{number}")).or_default().extend(part);
        }
    }
}

pub(crate) fn read_fxsave(bytes: &[u8], words: Words, registers: &mut Registers) {
    add_control("fcw", words.unsigned(bytes, 0, 2), registers);
    add_control("fsw", words.unsigned(bytes, 2, 2), registers);
    add_control("fip", words.word(bytes, 8), registers);
    add_control("mxcsr", words.unsigned(bytes, 24, 4), registers);
    for (number, slot) in bytes.get(32..160).unwrap_or_default().chunks_exact(16).enumerate() {
        registers.vector.insert(format!("st{number}"), slot[..10].to_vec());
    }
    let count = 2 * words.pointer_size;
    add_bank("xmm", bytes.get(160..160 + 16 * count), 16, words, registers);
}

fn signal_frame(bytes: &[u8], address: u64, words: Words) -> Option<SignalFrame> {
    let word = |offset| words.word(bytes, offset);
    if !USER_SELECTORS.contains(&word(ucontext::SELECTORS)?) || word(ucontext::LINK)? != 0 {
        return None;
    }
    // A copy of a context, which a runtime may keep in a variable, still points at the original's state.
    let float_offset = word(ucontext::FLOAT_STATE)?.checked_sub(address)?;
    if !(ucontext::SIZE as u64..FARTHEST_FLOAT_STATE).contains(&float_offset) {
        return None;
    }
    let mut registers = name_words(&CONTEXT_REGISTERS, &bytes[ucontext::REGISTERS..], words);
    let float_state = bytes.get(float_offset as usize..).unwrap_or_default();
    read_fxsave(float_state, words, &mut registers);
    // The software bytes hold a magic number, a size, XCR0 and the size of the XSAVE area.
    if words.u32(float_state, SOFTWARE_BYTES) == Some(xsave::MAGIC) {
        let size = (words.u32(float_state, SOFTWARE_BYTES + 16)? as usize).min(float_state.len());
        widen_vectors(&float_state[..size], words.word(float_state, SOFTWARE_BYTES + 8)?, words, &mut registers);
    }
    Some(SignalFrame {
        registers,
        info: bytes.get(ucontext::SIZE..ucontext::SIZE + SIGINFO_SIZE)?.to_vec(),
        signal: None,
        blocked_signals: word(ucontext::SIGNAL_MASK)?,
        trap: Some(X86Trap {
            number: word(ucontext::TRAP_NUMBER)?,
            error_code: word(ucontext::ERROR_CODE)?,
            address: word(ucontext::CR2)?,
        }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_vectors_are_read_in_both_makers_layouts() {
        let words = Words { big_endian: false, pointer_size: 8 };
        for (size, upper_zmm) in [(2432, 896), (2696, 1152)] {
            let mut area = vec![0; size];
            (area[464], area[512]) = (0xe7, 0x47);
            area[160 + 16..][..16].fill(1);
            area[576 + 16..][..16].fill(2);
            area[upper_zmm + 32..][..32].fill(3);
            area[upper_zmm + 512..][..64].fill(4);
            let mut registers = Registers::default();
            read_float_note(note_type::FPREGSET, &area[..512], words, &mut registers);
            read_float_note(note_type::X86_XSTATE, &area, words, &mut registers);
            assert_eq!(registers.vector["xmm1"], [&[1; 16][..], &[2; 16], &[3; 32]].concat());
            assert_eq!(registers.vector["xmm16"], [0; 64], "its component is not in use");
        }
    }
}

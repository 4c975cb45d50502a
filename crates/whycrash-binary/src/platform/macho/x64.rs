//! Compact unwind encodings of x86-64.

use macho_unwind_info::opcodes::{OpcodeX86_64, RegisterNameX86_64};

use super::Code;
use crate::{Step, UnwindFrame};

const RBP: u16 = 6;
const RSP: u16 = 7;

/// The registers that a prologue may push.
const MOST_PUSHES: usize = 7;

pub(super) fn unwind(encoding: u32, code: Code, frame: &UnwindFrame) -> Option<Step> {
    let top = frame.registers.get(RSP)?;
    let is_tail_call = matches!((code.before, code.after), ([.., 0x5b..=0x5f], [0xe9 | 0xeb | 0xff, ..]));
    let encoding = OpcodeX86_64::parse(encoding);
    // Compilers give no encoding to a leaf that leaves the stack alone, and assemblers none to anything.
    if (is_tail_call || encoding == OpcodeX86_64::Null)
        && frame.is_interrupted()
        && frame.read_pointer(top).is_some_and(frame.is_return_address)
    {
        return leave(frame, top.wrapping_add(8), []);
    }
    let (frame_address, saved) = match encoding {
        OpcodeX86_64::FrameBased { stack_offset_in_bytes, saved_regs } => {
            match (code.before, code.after) {
                _ if !frame.is_interrupted() => {}
                // Before `push rbp` and after `pop rbp`; then between `push rbp` and `mov rbp, rsp`.
                (_, [0x55, 0x48, 0x89, 0xe5, ..] | [0xc3, ..]) => {
                    return leave(frame, top.wrapping_add(8), []);
                }
                ([.., 0x55], [0x48, 0x89, 0xe5, ..]) => return leave(frame, top.wrapping_add(16), []),
                _ => {}
            }
            let slots = (0..=u64::from(stack_offset_in_bytes) / 8 + 2).rev();
            let saved = saved_regs.into_iter().rev().zip(slots).filter_map(|(name, slot)| Some((number(name?), slot)));
            return leave(frame, frame.registers.get(RBP)?.wrapping_add(16), saved.chain([(RBP, 2)]));
        }
        OpcodeX86_64::FramelessImmediate { stack_size_in_bytes, saved_regs } => {
            (top.wrapping_add(stack_size_in_bytes.into()), saved_regs)
        }
        OpcodeX86_64::FramelessIndirect { immediate_offset_from_function_start, stack_adjust_in_bytes, saved_regs } => {
            let allocated = code.whole.get(immediate_offset_from_function_start.into()..)?.first_chunk()?;
            (top.wrapping_add(u64::from(u32::from_le_bytes(*allocated)) + u64::from(stack_adjust_in_bytes)), saved_regs)
        }
        _ => return None,
    };
    let saved = saved.into_iter().rev().flatten().map(number).zip(2..);
    match frame.is_interrupted().then(|| pushed_words(code)).flatten() {
        Some(words) => leave(frame, top.wrapping_add((words + 1) * 8), saved.take(words as usize)),
        None => leave(frame, frame_address, saved),
    }
}

/// In the prologue or epilogue of a function without a frame pointer, the words that lie above its return address.
fn pushed_words(code: Code) -> Option<u64> {
    let (mut before, mut after) = (code.before, code.after);
    let is_prologue = matches!(after, [0x50..=0x57, ..] | [0x41, 0x54..=0x57, ..] | [0x48, 0x81 | 0x83, 0xec, ..]);
    for words in 0..=MOST_PUSHES as u64 {
        match (is_prologue, before, after) {
            (true, [rest @ .., 0x41, 0x54..=0x57] | [rest @ .., 0x53 | 0x55], _) => before = rest,
            (true, ..) | (false, _, [0xc3, ..]) => return Some(words),
            (false, _, [0x41, 0x5c..=0x5f, rest @ ..] | [0x58..=0x5f, rest @ ..]) => after = rest,
            (false, _, [0xe9, ..]) if words > 0 => return Some(words),
            (false, ..) => break,
        }
    }
    None
}

/// `saved` gives each register with its distance below `frame_address`, in words.
fn leave(frame: &UnwindFrame, frame_address: u64, saved: impl IntoIterator<Item = (u16, u64)>) -> Option<Step> {
    let below = |words: u64| frame.read_pointer(frame_address.wrapping_sub(words * 8));
    let mut registers = frame.registers.clone();
    registers.set(RSP, frame_address);
    saved.into_iter().for_each(|(register, words)| registers.set(register, below(words)));
    Some(frame.return_to(below(1)?, registers))
}

fn number(name: RegisterNameX86_64) -> u16 {
    match name {
        RegisterNameX86_64::Rbx => 3,
        RegisterNameX86_64::Rbp => RBP,
        RegisterNameX86_64::R12 => 12,
        RegisterNameX86_64::R13 => 13,
        RegisterNameX86_64::R14 => 14,
        RegisterNameX86_64::R15 => 15,
    }
}

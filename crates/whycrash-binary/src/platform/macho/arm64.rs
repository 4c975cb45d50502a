//! Compact unwind encodings of arm64.

use macho_unwind_info::opcodes::OpcodeArm64;

use super::Code;
use crate::{Step, UnwindFrame};

const FP: u16 = 29;
const LR: u16 = 30;
const SP: u16 = 31;

/// No prologue or epilogue is longer.
const LONGEST_SEQUENCE: usize = 16;

/// The instructions of which prologues and epilogues are made.
#[derive(Clone, Copy, PartialEq)]
enum Instruction {
    /// Lowers `sp` by this much, or stores a pair at it, or signs the return address.
    Grow(u64),
    /// Raises `sp` by this much, or loads a pair from it, or authenticates the return address.
    Shrink(u64),
    SetFramePointer,
    LoadFrameRecord,
    Return,
    Branch,
    Other,
}

fn classify(bytes: &[u8; 4]) -> Instruction {
    let word = u32::from_le_bytes(*bytes);
    let immediate = u64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
    let pair_offset = u64::from(((word as i32) << 10 >> 25).unsigned_abs()) * 8;
    // A pair of x or d registers at sp. Bit 23 writes the address back, and bit 22 loads.
    let is_pair = matches!(word & 0xfe00_03e0, 0xa800_03e0 | 0x6c00_03e0);
    let written_back = if word >> 23 & 1 == 1 { pair_offset } else { 0 };
    match word {
        0xd503_237f => Instruction::Grow(0),
        0xd503_23ff => Instruction::Shrink(0),
        0xd65f_03c0 | 0xd65f_0fff => Instruction::Return,
        _ if word & 0xff80_03ff == 0xd100_03ff => Instruction::Grow(immediate),
        _ if word & 0xff80_03ff == 0x9100_03ff => Instruction::Shrink(immediate),
        _ if word & 0xff80_03ff == 0x9100_03fd => Instruction::SetFramePointer,
        _ if is_pair && word >> 22 & 1 == 0 => Instruction::Grow(written_back),
        _ if is_pair && word & 31 == u32::from(FP) => Instruction::LoadFrameRecord,
        _ if is_pair => Instruction::Shrink(written_back),
        _ if word >> 26 == 0b101 || word & 0xffff_fc1f == 0xd61f_0000 => Instruction::Branch,
        _ => Instruction::Other,
    }
}

pub(super) fn unwind(encoding: u32, code: Code, frame: &UnwindFrame) -> Option<Step> {
    let mut registers = frame.registers.clone();
    let whole_frame = match OpcodeArm64::parse(encoding) {
        OpcodeArm64::FrameBased { .. } => None,
        OpcodeArm64::Frameless { stack_size_in_bytes } => Some(stack_size_in_bytes.into()),
        _ => return None,
    };
    let partial_frame = frame.is_interrupted().then(|| partial_frame(code, whole_frame.is_none())).flatten();
    let (saved_below, return_address) = if let Some(size) = partial_frame.or(whole_frame) {
        let frame_address = registers.get(SP)?.wrapping_add(size);
        registers.set(SP, frame_address);
        (frame_address, registers.get(LR)?)
    } else {
        let record = registers.get(FP)?;
        registers.set(SP, record.wrapping_add(16));
        registers.set(FP, frame.read_pointer(record));
        (record, frame.read_pointer(record.wrapping_add(8))?)
    };
    // The low bits stand for the pairs from x19 and x20 on.
    let saved = (19..=28).filter(|register| encoding >> ((register - 19) / 2) & 1 == 1);
    for (register, words) in saved.zip(1u64..) {
        let value = frame.read_pointer(saved_below.wrapping_sub(words * 8));
        registers.set(register, value.filter(|_| partial_frame.is_none()));
    }
    Some(frame.return_to(return_address, registers))
}

/// In a prologue or epilogue, while the caller's `fp` and `lr` are in their registers: the bytes allocated.
fn partial_frame(code: Code, sets_frame_pointer: bool) -> Option<u64> {
    let behind = code.before.as_chunks().0.iter().rev().take(LONGEST_SEQUENCE).map(classify);
    let ahead = code.after.as_chunks().0.iter().take(LONGEST_SEQUENCE).map(classify);
    let grows = |instruction| if let Instruction::Grow(bytes) = instruction { Some(bytes) } else { None };
    let shrinks = |instruction| if let Instruction::Shrink(bytes) = instruction { Some(bytes) } else { None };

    let is_prologue = if sets_frame_pointer {
        ahead.clone().find(|&next| grows(next).is_none()) == Some(Instruction::SetFramePointer)
    } else {
        ahead.clone().map_while(grows).any(|bytes| bytes > 0)
    };
    if is_prologue {
        return Some(behind.map_while(grows).sum());
    }
    let has_loaded_record = behind.clone().find(|&last| shrinks(last).is_none()) == Some(Instruction::LoadFrameRecord);
    match ahead.clone().find(|&next| shrinks(next).is_none())? {
        Instruction::Return => {}
        Instruction::Branch if has_loaded_record => {}
        _ => return None,
    }
    Some(ahead.map_while(shrinks).sum())
}

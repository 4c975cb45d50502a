//! What the bytes around an address tell.

use crate::{Arch, Instruction, InstructionKind, Validity, decode, encoding};

/// How far back a sweep starts. Decoding falls into step with the true instructions within a few of them.
const RUN_UP: usize = 64;

fn lengths(arch: Arch) -> impl DoubleEndedIterator<Item = usize> {
    match arch {
        Arch::X86_64 | Arch::X86 => (1..16).step_by(1),
        Arch::S390x => (2..7).step_by(2),
        _ => (4..5).step_by(4),
    }
}

/// The offsets of a run of instructions that ends exactly where `bytes` do, starting as early as possible.
fn boundaries(arch: Arch, bytes: &[u8], reach: usize) -> Vec<usize> {
    let step = arch.instruction_alignment() as usize;
    let run_from = |mut offset: usize| {
        let mut starts = Vec::new();
        while offset < bytes.len() {
            starts.push(offset);
            let found = encoding(arch, &bytes[offset..])?;
            // Only where lengths vary does an invalid instruction show that the run is out of step.
            let is_last = offset + found.length == bytes.len();
            if found.validity == Validity::Invalid && step < 4 && (arch.is_x86() || !is_last) {
                return None;
            }
            offset += found.length;
        }
        Some(starts)
    };
    (1..=bytes.len().min(reach) / step).rev().find_map(|steps| run_from(bytes.len() - steps * step)).unwrap_or_default()
}

/// The instruction that ends at `end`, given the bytes that end there.
///
/// Where lengths vary this is the likeliest reading, and more bytes make it surer. 32 are plenty.
pub fn decode_before(arch: Arch, bytes: &[u8], end: u64) -> Option<Instruction> {
    let last = &bytes[*boundaries(arch, bytes, RUN_UP).last()?..];
    decode(arch, last, end.wrapping_sub(last.len() as u64))
}

/// The call that left `return_address`, if the bytes that end there can be one. 8 bytes are enough.
pub fn call_before(arch: Arch, bytes: &[u8], return_address: u64) -> Option<Instruction> {
    let call_of_length = |length: usize| {
        let tail = &bytes[bytes.len().checked_sub(length)?..];
        // A stack scan asks about every word, so most must be turned away without decoding.
        if arch.is_x86() && !matches!(tail, [0xe8 | 0xff, ..] | [0x41..=0x4f, 0xff, ..]) {
            return None;
        }
        let instruction = decode(arch, tail, return_address.wrapping_sub(length as u64))?;
        (instruction.kind == InstructionKind::Call && instruction.length == Some(length)).then_some(instruction)
    };
    lengths(arch).rev().find_map(call_of_length)
}

/// Up to `each_side` instructions before `pc`, the one at it, and as many after. `bytes` lie at `start`.
pub fn disassemble_around(arch: Arch, bytes: &[u8], start: u64, pc: u64, each_side: usize) -> Vec<(u64, Instruction)> {
    let Some(middle) = usize::try_from(pc.wrapping_sub(start)).ok().filter(|offset| *offset <= bytes.len()) else {
        return Vec::new();
    };
    let before = boundaries(arch, &bytes[..middle], RUN_UP.saturating_add(each_side.saturating_mul(8)));
    let next = |offset: &usize| Some(offset + encoding(arch, bytes.get(*offset..)?)?.length);
    let after = std::iter::successors(Some(middle), next).take(each_side.saturating_add(1));
    let offsets = before[before.len().saturating_sub(each_side)..].iter().copied().chain(after);
    let located = |offset: usize| {
        let address = start.wrapping_add(offset as u64);
        Some((address, decode(arch, bytes.get(offset..)?, address)?))
    };
    offsets.filter_map(located).collect()
}

/// Whether the bytes at a pc look like zeros, filler or text, or soon stop making sense as code. It is a guess.
pub fn looks_like_data(arch: Arch, bytes: &[u8]) -> bool {
    const SAMPLE: usize = 48;
    let sample = &bytes[..bytes.len().min(SAMPLE)];
    let is_filler = sample.get(..4).is_some_and(|start| start == [0; 4] || start == [0xff; 4]);
    let printable = sample.iter().take_while(|byte| matches!(byte, b' '..=b'~' | b'\n')).count();
    // Prologues push registers with bytes that happen to be capital letters.
    let wordlike = sample.iter().take(12).filter(|byte| matches!(byte, b'a'..=b'z' | b' ' | b'0'..=b'9')).count();
    let is_text = printable >= 12 && wordlike >= 6;
    if is_filler || is_text {
        return true;
    }
    // Small integers read as aarch64's `udf`, and other data soon meets a gap in a fixed-width encoding.
    let is_odd = |word: &&[u8]| {
        let is_udf = arch == Arch::Aarch64 && word.ends_with(&[0, 0]);
        is_udf || encoding(arch, word).is_some_and(|found| found.validity != Validity::Valid)
    };
    if arch.instruction_alignment() == 4 && sample.chunks_exact(4).take(6).filter(is_odd).count() >= 3 {
        return true;
    }
    let mut rest = sample;
    while let Some(instruction) = decode(arch, rest, 0) {
        match instruction.kind {
            InstructionKind::Invalid => return true,
            InstructionKind::Privileged if rest.len() < sample.len() && instruction.mnemonic != "hlt" => return true,
            // Anything may follow the end of a function or a block, or bytes whose length is a guess.
            InstructionKind::Return | InstructionKind::Jump | InstructionKind::Call => break,
            InstructionKind::Trap | InstructionKind::Unrecognised | InstructionKind::Privileged => break,
            _ if rest.starts_with(&[0; 4]) => return true,
            _ => rest = rest.get(instruction.length.unwrap_or(rest.len())..).unwrap_or_default(),
        }
    }
    false
}

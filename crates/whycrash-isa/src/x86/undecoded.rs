//! Bytes that the decoder rejects: newer extensions, or no instruction at all.

use super::{decode_raw, required_features};
use crate::{Arch, Encoding, FeatureSet, LONGEST_INSTRUCTION, Validity};

const REX2: u8 = 0xd5;
const EVEX: u8 = 0x62;
const VEX: u8 = 0xc4;
const INVALID: Encoding = Encoding { length: 1, features: FeatureSet::EMPTY, validity: Validity::Invalid };

/// Whether the first byte is enough to tell. The decoder asks for more bytes even then.
pub(super) fn is_never_an_opcode(arch: Arch, bytes: &[u8]) -> bool {
    let dropped_in_64_bits = b"\x06\x07\x0e\x16\x17\x1e\x1f\x27\x2f\x37\x3f\x60\x61\x82\x9a\xce\xd4\xd6\xea";
    arch == Arch::X86_64 && bytes.first().is_some_and(|byte| dropped_in_64_bits.contains(byte))
}

pub(super) fn classify(arch: Arch, bytes: &[u8]) -> Option<Encoding> {
    let bytes = &bytes[..bytes.len().min(LONGEST_INSTRUCTION)];
    let is_prefix = |byte: &&u8| b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3".contains(byte);
    let (prefixes, rest) = bytes.split_at(bytes.iter().take_while(is_prefix).count());
    let after_rex = if matches!(rest, [0x40..=0x4f, ..]) { &rest[1..] } else { rest };
    let unrecognised = |tail: &[u8], immediate: usize, names: &str| {
        let length = bytes.len() - tail.len() + operand_length(arch, tail)? + immediate;
        let features = FeatureSet::named(arch, names);
        (length <= bytes.len()).then_some(Encoding { length, features, validity: Validity::Unrecognised })
    };
    let vector_prefix_is_allowed = !prefixes.iter().any(|byte| matches!(byte, 0x66 | 0xf0 | 0xf2 | 0xf3));
    match (rest, after_rex) {
        ([REX2, rest @ ..], _) if arch == Arch::X86_64 => with_rex2(prefixes, rest),
        ([EVEX, first, second, _, opcode, tail @ ..], _) if vector_prefix_is_allowed => match (first & 7, *opcode) {
            (0, _) => Some(INVALID),
            (4, _) => unrecognised(tail, promoted_immediate(*opcode, *second, tail), "apx"),
            (map, opcode) => with_extended_registers(arch, prefixes, rest)
                .or_else(|| unrecognised(tail, usize::from(map == 3), evex_extension(map, opcode))),
        },
        ([EVEX, ..], _) if rest.len() < 5 => None,
        ([VEX, map, _, _, tail @ ..], _) if vector_prefix_is_allowed && matches!(map & 0x1f, 2 | 3 | 5 | 7) => {
            unrecognised(tail, usize::from(map & 0x1f == 3), "")
        }
        (_, [0x0f, map @ (0x38 | 0x3a), 0x80..=0xff, tail @ ..]) => unrecognised(tail, usize::from(*map == 0x3a), ""),
        (_, [0x0f, 0x01, tail @ ..]) => unrecognised(tail, 0, ""),
        _ => Some(INVALID),
    }
}

/// The length of a ModRM byte with its index byte and displacement.
fn operand_length(arch: Arch, operand: &[u8]) -> Option<usize> {
    const MOV: u8 = 0x8b;
    Some(decode_raw(arch, &[&[MOV], operand].concat(), 0)?.len() - 1)
}

/// APX's two-byte prefix stands for REX and, if its top bit is set, the `0F` escape.
fn with_rex2(prefixes: &[u8], rest: &[u8]) -> Option<Encoding> {
    const JMPABS: u8 = 0xa1;
    let (payload, tail) = rest.split_first()?;
    let escape: &[u8] = if payload & 0x80 == 0 { &[] } else { &[0x0f] };
    let older = decode_raw(Arch::X86_64, &[prefixes, &[0x40 | payload & 0xf], escape, tail].concat(), 0)?;
    let is_reserved = match (escape.is_empty(), *tail.first()?) {
        (true, opcode) => opcode != JMPABS && matches!(opcode >> 4, 0x4 | 0x7 | 0xa | 0xe),
        (false, opcode) => matches!(opcode >> 4, 0x3 | 0x8),
    };
    Some(if older.is_invalid() || is_reserved { INVALID } else { on_apx(&older, older.len() + 1 - escape.len()) })
}

/// An older EVEX instruction whose address uses one of APX's new registers.
fn with_extended_registers(arch: Arch, prefixes: &[u8], rest: &[u8]) -> Option<Encoding> {
    let mut older = [prefixes, rest].concat();
    older[prefixes.len() + 1] &= !0x08;
    older[prefixes.len() + 2] |= 0x04;
    let older = decode_raw(arch, &older, 0).filter(|older| !older.is_invalid() && arch == Arch::X86_64)?;
    Some(on_apx(&older, older.len()))
}

fn on_apx(older: &iced_x86::Instruction, length: usize) -> Encoding {
    let features = required_features(older) | FeatureSet::named(Arch::X86_64, "apx");
    Encoding { length, features, validity: Validity::Unrecognised }
}

/// The size of the immediate of an integer instruction that APX gave an EVEX form.
fn promoted_immediate(opcode: u8, second_payload: u8, operand: &[u8]) -> usize {
    let full_size = if second_payload & 0x83 == 0x01 { 2 } else { 4 };
    let is_test = operand.first().is_some_and(|modrm| modrm >> 3 & 7 < 2);
    match opcode {
        0x24 | 0x2c | 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 => 1,
        0x69 | 0x81 => full_size,
        0xf6 if is_test => 1,
        0xf7 if is_test => full_size,
        _ => 0,
    }
}

fn evex_extension(map: u8, opcode: u8) -> &'static str {
    match (map, opcode) {
        (1, 0x90..=0x93) | (2, 0x49 | 0x4b | 0xe0..=0xef | 0xf2..=0xf7) | (3, 0xf0) => "apx",
        (1, 0x2e | 0x2f | 0x7e | 0xd6)
        | (2, 0x50..=0x52 | 0x67 | 0x74 | 0xd2 | 0xd3 | 0xda)
        | (3, 0x08 | 0x26 | 0x42 | 0x52 | 0x53 | 0x56 | 0x66 | 0xc2)
        | (5, 0x18 | 0x1b | 0x1e | 0x2e | 0x2f | 0x51 | 0x58 | 0x59 | 0x5c..=0x5f | 0x68..=0x6f | 0x74 | 0x7e)
        | (6, 0x2c | 0x42 | 0x4c | 0x4e | 0x98..=0xbe) => "avx10_2 avx512f",
        _ => "",
    }
}

//! 64-bit POWER. The generated table says what a word needs, and Capstone's text gives the operands.

mod text;

use std::sync::LazyLock;

pub(crate) use self::text::parse;
use crate::listing::Statement;
use crate::table::rows;
use crate::{Arch, Encoding, FeatureSet, Instruction, Validity, disassembler};

/// Both byte orders have the same features.
const ARCH: Arch = Arch::Ppc64le;
const MNEMONICS: &str = include_str!("mnemonics.txt");
/// The primary opcode of a word that extends the next one.
const PREFIX: u32 = 1;

/// The fixed bits of an instruction, with its first word in the high half.
struct Pattern {
    mask: u64,
    value: u64,
    features: FeatureSet,
    mnemonic: &'static str,
}

/// Indexed by primary opcode.
static PATTERNS: LazyLock<[Vec<Pattern>; 64]> = LazyLock::new(|| {
    let mut groups = [const { Vec::new() }; 64];
    for [names, numbers, mnemonics] in rows(MNEMONICS) {
        let mut numbers =
            numbers.split(' ').map(|digits| u64::from_str_radix(digits, 16).expect("the table is in hex"));
        let [mask, value, second_mask, second_value] = std::array::from_fn(|_| numbers.next().unwrap_or(0));
        groups[(value >> 26) as usize].push(Pattern {
            mask: mask << 32 | second_mask,
            value: value << 32 | second_value,
            features: FeatureSet::named(ARCH, names),
            mnemonic: mnemonics.split(' ').next().unwrap_or_default(),
        });
    }
    groups
});

/// The instruction's word and, after a prefix, its second word.
fn words(arch: Arch, bytes: &[u8]) -> Option<(u32, Option<u32>)> {
    let read = if arch.is_big_endian() { u32::from_be_bytes } else { u32::from_le_bytes };
    let (first, rest) = bytes.split_first_chunk()?;
    let first = read(*first);
    Some((first, if first >> 26 == PREFIX { Some(read(*rest.first_chunk()?)) } else { None }))
}

fn pattern(first: u32, second: Option<u32>) -> Option<&'static Pattern> {
    let both = u64::from(first) << 32 | u64::from(second.unwrap_or(0));
    PATTERNS[(first >> 26) as usize].iter().find(|pattern| both & pattern.mask == pattern.value)
}

pub(crate) fn encoding(arch: Arch, bytes: &[u8]) -> Option<Encoding> {
    let (first, second) = words(arch, bytes)?;
    let length = if second.is_some() { 8 } else { 4 };
    let validity =
        if matches!(first >> 26, 0 | 9) || first == u32::MAX { Validity::Invalid } else { Validity::Unrecognised };
    Some(match pattern(first, second).filter(|_| validity != Validity::Invalid) {
        Some(pattern) => Encoding { length, features: pattern.features, validity: Validity::Valid },
        None => Encoding { length: 4, features: FeatureSet::EMPTY, validity },
    })
}

pub(crate) fn decode(arch: Arch, bytes: &[u8], address: u64) -> Option<Instruction> {
    let ((first, second), encoding) = (words(arch, bytes)?, encoding(arch, bytes)?);
    let Some(pattern) = pattern(first, second).filter(|_| encoding.validity == Validity::Valid) else {
        return Some(encoding.opaque(arch, bytes));
    };
    // Capstone reads POWER10's words as those of embedded processors.
    let is_power10 = pattern.features.intersects(FeatureSet::named(ARCH, "arch_3_1"));
    let printed = if is_power10 { None } else { disassembler::power(first, address) };
    let text = printed.unwrap_or_else(|| sketch(pattern.mnemonic, first, second, address));
    let instruction = text::describe(&Statement::new(&text, None));
    Some(Instruction { text, length: Some(encoding.length), features: encoding.features.features(ARCH), ..instruction })
}

/// The text of an instruction that is newer than Capstone: its mnemonic, and the address of a prefixed load or store.
fn sketch(mnemonic: &str, first: u32, second: Option<u32>, address: u64) -> String {
    let Some(second) = second.filter(|_| mnemonic.starts_with("pl") || mnemonic.starts_with("pst")) else {
        return format!("{mnemonic} ...");
    };
    let displacement = (i64::from(first & 0x3_ffff) << 16 | i64::from(second & 0xffff)) << 30 >> 30;
    if first >> 20 & 1 == 1 {
        format!("{mnemonic} ..., {:#x}(0)", address.wrapping_add_signed(displacement))
    } else {
        format!("{mnemonic} ..., {displacement}(r{})", second >> 16 & 0x1f)
    }
}

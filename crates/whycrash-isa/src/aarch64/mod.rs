//! 64-bit Arm, on top of `disarm64`. Decoding prints the instruction and reads its operands back from the text.

mod needs;
mod operands;
mod print;
mod text;

use disarm64::InsnOpcode;
use disarm64_defn::InsnClass;

pub use self::needs::required_features;
pub(crate) use self::text::parse;
use crate::listing::Statement;
use crate::{Arch, Encoding, FeatureSet, Instruction, InstructionKind, Validity};

fn word_of(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_le_bytes)
}

/// The decoder's reading. It also accepts shifts that have no element size, and then panics when it prints them.
#[inline]
fn opcode(word: u32) -> Option<disarm64::Opcode> {
    let opcode = disarm64::decoder::decode(word)?;
    (!is_shift(opcode.definition()) || word >> 19 & 0xf != 0).then_some(opcode)
}

fn is_shift(definition: &disarm64::Insn) -> bool {
    matches!(definition.class, InsnClass::ASIMDSHF | InsnClass::ASISDSHF)
}

pub(crate) fn encoding(bytes: &[u8]) -> Option<Encoding> {
    let word = word_of(bytes)?;
    let features = required_features(word);
    // Apple's matrix coprocessor lives in the group that the architecture reserves.
    let is_reserved =
        word >> 25 & 0b1101 == 0b0001 || word & 0x9e00_0000 == 0 && word >> 12 != 0x201 || word == u32::MAX;
    let validity = match features {
        _ if word == 0 => Validity::Invalid,
        Some(_) => Validity::Valid,
        None if is_reserved => Validity::Invalid,
        None => Validity::Unrecognised,
    };
    Some(Encoding { length: 4, features: features.unwrap_or(FeatureSet::EMPTY), validity })
}

pub(crate) fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let (word, encoding) = (word_of(bytes)?, encoding(bytes)?);
    let Some(text) = print::print(word, address) else {
        return Some(encoding.opaque(Arch::Aarch64, bytes));
    };
    let mut instruction = text::describe(&Statement::new(&text, None));
    if encoding.validity == Validity::Unrecognised {
        instruction.kind = InstructionKind::Unrecognised;
    }
    Some(Instruction { text, length: Some(4), features: encoding.features.features(Arch::Aarch64), ..instruction })
}

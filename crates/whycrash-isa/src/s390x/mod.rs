//! IBM Z. The generated table says what an opcode needs, and Capstone's text gives the operands.

mod text;

use std::sync::LazyLock;

pub(crate) use self::text::parse;
use crate::listing::Statement;
use crate::table::rows;
use crate::{Arch, Encoding, FeatureSet, Instruction, InstructionKind, Validity, disassembler};

const ARCH: Arch = Arch::S390x;
const MNEMONICS: &str = include_str!("mnemonics.txt");

struct Opcode {
    number: u16,
    features: FeatureSet,
    mnemonic: &'static str,
    /// Whether some values of its masks need a later facility.
    has_later_forms: bool,
}

/// Sorted by number.
static OPCODES: LazyLock<Vec<Opcode>> = LazyLock::new(|| {
    let mut opcodes: Vec<Opcode> = Vec::new();
    for [names, number, mnemonics] in rows(MNEMONICS) {
        let number = u16::from_str_radix(number, 16).expect("the table gives opcodes in hex");
        let mnemonic = mnemonics.split(' ').next().unwrap_or_default();
        let row = Opcode { number, features: FeatureSet::named(ARCH, names), mnemonic, has_later_forms: false };
        match opcodes.last_mut().filter(|last| last.number == number) {
            Some(last) if last.features > row.features => *last = Opcode { has_later_forms: true, ..row },
            Some(last) => last.has_later_forms = true,
            None => opcodes.push(row),
        }
    }
    opcodes
});

/// The instruction's bytes: the top two bits give its length.
fn whole(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(..[2, 4, 4, 6][usize::from(bytes.first()? >> 6)])
}

/// Looks up the first byte and its extension. `s390x_opcode` in the table's generator must agree.
fn opcode(bytes: &[u8]) -> Option<&'static Opcode> {
    let extension = match bytes[0] {
        0x01 | 0xb2 | 0xb3 | 0xb9 | 0xe5 => bytes[1],
        0xa5 | 0xa7 | 0xc0 | 0xc2 | 0xc4 | 0xc6 | 0xc8 | 0xcc => bytes[1] & 0xf,
        0xe3 | 0xe6 | 0xe7 | 0xeb | 0xec | 0xed => bytes[5],
        _ => 0,
    };
    let number = u16::from_be_bytes([bytes[0], extension]);
    OPCODES.binary_search_by_key(&number, |opcode| opcode.number).ok().map(|position| &OPCODES[position])
}

pub(crate) fn encoding(bytes: &[u8]) -> Option<Encoding> {
    let bytes = whole(bytes)?;
    let (features, validity) = match opcode(bytes) {
        Some(opcode) if opcode.has_later_forms => {
            let text = disassembler::s390x(bytes, 0).unwrap_or_default();
            (text::features(Statement::new(&text, None).mnemonic).unwrap_or(opcode.features), Validity::Valid)
        }
        Some(opcode) => (opcode.features, Validity::Valid),
        // New instructions go into the gaps of these groups.
        None if matches!(bytes[0], 0xb2 | 0xb9 | 0xe3 | 0xe6 | 0xe7 | 0xeb) => {
            (FeatureSet::EMPTY, Validity::Unrecognised)
        }
        None => (FeatureSet::EMPTY, Validity::Invalid),
    };
    Some(Encoding { length: bytes.len(), features, validity })
}

pub(crate) fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let (bytes, encoding) = (whole(bytes)?, encoding(bytes)?);
    let Some(opcode) = opcode(bytes) else {
        // This is gdb's breakpoint, and where GCC's trap lands: it is a jump into the middle of itself.
        let kind = (bytes == [0x00, 0x01]).then_some(InstructionKind::Trap);
        let opaque = encoding.opaque(ARCH, bytes);
        return Some(Instruction { kind: kind.unwrap_or(opaque.kind), ..opaque });
    };
    let text = disassembler::s390x(bytes, address).unwrap_or_else(|| sketch(opcode, bytes));
    let instruction = text::describe(&Statement::new(&text, None));
    Some(Instruction { text, length: Some(bytes.len()), features: encoding.features.features(ARCH), ..instruction })
}

/// The text of an instruction that is newer than Capstone: its mnemonic, and the address of a vector load or store.
fn sketch(opcode: &Opcode, bytes: &[u8]) -> String {
    match *bytes {
        [0xe6, registers, high, low, _, 0x01..=0x0f] => {
            let displacement = u16::from_be_bytes([high & 0xf, low]);
            format!("{} ..., {displacement:#x}(%r{}, %r{})", opcode.mnemonic, registers & 0xf, high >> 4)
        }
        _ => format!("{} ...", opcode.mnemonic),
    }
}

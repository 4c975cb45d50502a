//! Bytes into instructions, for any architecture.

use crate::{Arch, FeatureSet, Instruction, InstructionKind, aarch64, ppc64, s390x, x86};

/// No instruction of any architecture has more bytes.
pub const LONGEST_INSTRUCTION: usize = 15;

/// What a sweep over a binary needs to know of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    /// Its length in bytes. For invalid bytes, how many to skip.
    pub length: usize,
    /// The features without which it faults.
    pub features: FeatureSet,
    /// Whether it is an instruction at all.
    pub validity: Validity,
}

/// Whether bytes are an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validity {
    /// They are.
    Valid,
    /// They may belong to an extension that is newer than the decoder.
    Unrecognised,
    /// No CPU runs them.
    Invalid,
}

impl Encoding {
    /// The instruction for bytes that the decoder cannot spell out.
    pub(crate) fn opaque(self, arch: Arch, bytes: &[u8]) -> Instruction {
        let shown: Vec<_> = bytes.iter().take(self.length).map(|byte| format!("{byte:#04x}")).collect();
        let is_invalid = self.validity == Validity::Invalid;
        Instruction {
            text: format!(".byte {}", shown.join(", ")),
            mnemonic: ".byte".to_owned(),
            length: Some(self.length),
            kind: if is_invalid { InstructionKind::Invalid } else { InstructionKind::Unrecognised },
            features: self.features.features(arch),
            ..Instruction::default()
        }
    }
}

/// The instruction that starts `bytes`, which lie at `address`.
///
/// Gives nothing if there are too few bytes, and for 32-bit Arm and RISC-V, which have no decoder.
pub fn decode(arch: Arch, bytes: &[u8], address: u64) -> Option<Instruction> {
    match arch {
        Arch::X86_64 | Arch::X86 => x86::decode(arch, bytes, address),
        Arch::Aarch64 => aarch64::decode(bytes, address),
        Arch::S390x => s390x::decode(bytes, address),
        Arch::Ppc64le | Arch::Ppc64 => ppc64::decode(arch, bytes, address),
        Arch::Arm | Arch::Riscv64 => None,
    }
}

/// The length and features of the instruction that starts `bytes`: a much quicker [`decode`].
pub fn encoding(arch: Arch, bytes: &[u8]) -> Option<Encoding> {
    match arch {
        Arch::X86_64 | Arch::X86 => x86::encoding(arch, bytes),
        Arch::Aarch64 => aarch64::encoding(bytes),
        Arch::S390x => s390x::encoding(bytes),
        Arch::Ppc64le | Arch::Ppc64 => ppc64::encoding(arch, bytes),
        Arch::Arm | Arch::Riscv64 => None,
    }
}

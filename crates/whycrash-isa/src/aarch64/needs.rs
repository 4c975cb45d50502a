//! The features that an aarch64 instruction needs.

use std::sync::OnceLock;

use disarm64::InsnOpcode;
use disarm64_defn::{InsnClass, InsnFeatureSet};

use crate::{Arch, FeatureSet};

/// The features without which the instruction faults, unless the decoder does not know it or its extension.
///
/// Hints, which include pointer authentication's usual forms and BTI, need none.
#[inline]
pub fn required_features(word: u32) -> Option<FeatureSet> {
    static BY_EXTENSION: [OnceLock<Option<FeatureSet>>; 256] = [const { OnceLock::new() }; 256];
    const IS_HINT: (u32, u32) = (0xffff_f01f, 0xd503_201f);

    let definition = super::opcode(word)?.definition();
    let named = |names| FeatureSet::named(Arch::Aarch64, names);
    if word & IS_HINT.0 == IS_HINT.1 {
        return Some(FeatureSet::EMPTY);
    }
    if let Some(names) = finer_than_the_decoder(definition, word) {
        return Some(named(names));
    }
    let extension = definition.feature_set;
    *BY_EXTENSION[extension as usize].get_or_init(|| linux_names(extension).map(named))
}

/// The cases in which Linux has several flags for one of the decoder's extensions, or the decoder has none.
fn finer_than_the_decoder(definition: &disarm64::Insn, word: u32) -> Option<&'static str> {
    let mnemonic = definition.mnemonic;
    Some(match definition.feature_set {
        InsnFeatureSet::AES if mnemonic.starts_with("pmull") => "pmull",
        InsnFeatureSet::SHA2 if mnemonic.starts_with("sha1") => "sha1",
        InsnFeatureSet::SHA2 | InsnFeatureSet::SHA3 if mnemonic.starts_with("sha512") => "sha512",
        InsnFeatureSet::SM4 if mnemonic.starts_with("sm3") => "sm3",
        InsnFeatureSet::COMPNUM if word >> 22 & 3 == 1 => "fcma asimdhp",
        // It gives every fixed-point conversion the definition for half precision, whatever the element size.
        InsnFeatureSet::SIMD_F16 if super::is_shift(definition) && word >> 21 & 3 != 0 => "",
        InsnFeatureSet::PAUTH if mnemonic == "pacga" => "pacg",
        InsnFeatureSet::SVE2AES if mnemonic.starts_with("pmull") => "svepmull sve",
        InsnFeatureSet::V8 if definition.class == InsnClass::IC_SYSTEM => return system_register_feature(word),
        _ => return None,
    })
}

/// The feature behind the register that `mrs` or `msr` names, or the operation that `dc` does.
pub(super) fn system_register_feature(word: u32) -> Option<&'static str> {
    let field = |shift: u32, bits: u32| word >> shift & ((1 << bits) - 1);
    let is_read = field(21, 1) == 1;
    Some(match (field(19, 2), field(16, 3), field(12, 4), field(8, 4), field(5, 3)) {
        (3, 0, 0, 0 | 2..=7, _) if is_read => "cpuid",
        (3, 3, 2, 4, 0 | 1) => "rng",
        (3, 3, 2, 5, 1) => "gcs",
        (3, 3, 4, 2, 2) | (3, 3, 13, 0, 5) | (0, 3, 4, 2..=7, 3) => "sme",
        (3, 3, 4, 2, 5) | (0, 3, 4, _, 2) => "dit",
        (3, 3, 4, 2, 6) | (0, 3, 4, _, 1) => "ssbs",
        (3, 3, 4, 2, 7) | (0, 3, 4, _, 4) | (1, 3, 7, 4, 3 | 4) => "mte",
        (3, 3, 4, 4, 2) => "f8cvt",
        (3, 3, 14, 0, 5 | 6) => "ecv",
        (1, 3, 7, 12, 1) => "dcpop",
        (1, 3, 7, 13, 1) => "dcpodp",
        (0, 0, 4, 0, 0) => "flagm",
        (0, 0, 4, 0, 1 | 2) => "flagm2",
        _ => return None,
    })
}

/// For an extension that has no flag in the table, the nearest one that it builds on, if any.
#[rustfmt::skip]
fn linux_names(extension: InsnFeatureSet) -> Option<&'static str> {
    use InsnFeatureSet::*;
    Some(match extension {
        V8 | FP | SIMD | CHK => "",
        AES => "aes", SHA2 => "sha2", SHA3 => "sha3", SM4 => "sm4", CRC => "crc32", LSE | LOR => "atomics",
        FP_F16 => "fphp", SIMD_F16 => "asimdhp", FP_16_V8_2A => "asimdfhm", RDMA => "asimdrdm", JSCVT => "jscvt",
        COMPNUM => "fcma", RCPC => "lrcpc", RCPC2 => "ilrcpc", RCPC3 => "lrcpc3", DOTPROD => "asimddp",
        FLAGM => "flagm", FLAGMANIP => "flagm2", FRINTTS => "frint", SB => "sb", PAUTH => "paca", GCS => "gcs",
        CMPBR => "cmpbr", FPRCVT => "fprcvt", I8MM => "i8mm", BFLOAT16 => "bf16", MEMTAG => "mte", WFXT => "wfxt",
        CSSC => "cssc", MOPS => "mops", MOPS_MEMTAG => "mops mte", HBC => "hbc", LSE128 => "lse128", LUT => "lut",
        FAMINMAX => "faminmax", FP8 | FP8DOT2 | FP8DOT4 | FP8FMA | F8F16MM | F8F32MM => "f8cvt",
        SVE | CPA_SVE | SVE_SSVE_FEXPA | SVE_SME2P2 => "sve",
        SVE2 | SVE_B16B16_SVE2 => "sve2 sve",
        SVE2AES | SVE_AES2 => "sveaes sve", SVE2BITPERM => "svebitperm sve", SVE2SHA3 => "svesha3 sve",
        SVE2SM4 => "svesm4 sve", I8MM_SVE => "svei8mm sve", BFLOAT16_SVE => "svebf16 sve",
        F32MM_SVE => "svef32mm sve", F64MM_SVE => "svef64mm sve",
        SVE2P1 | SVE2P1_SME | SVE2P1_SME2 | SVE2P1_SME2P1 | SVE2P2_SME2P2 | SVE2P3 | SVE2P3_SME2P3 => "sve2p1 sve",
        FAMINMAX_SVE2 => "faminmax sve", LUT_SVE2 => "lut sve",
        FP8_SVE2 | FP8DOT2_SVE | FP8DOT4_SVE | FP8FMA_SVE | F8F16MM_SVE2 | F8F32MM_SVE2 => "f8cvt sve",
        SME => "sme", SME_I16I64 => "smei16i64 sme", SME_F64F64 => "smef64f64 sme",
        SME2_I16I64 => "sme2 smei16i64 sme", SME2_F64F64 => "sme2 smef64f64 sme",
        SME2P1 | SME2P2 | SME2P3 | LUTV2_SME2P1 => "sme2p1 sme",
        SME2 | FAMINMAX_SME2 | FP8_SME2 | LUTV2_SME2 | SME_B16B16 | SME_F16F16 | SME_F16F16_F8F16 | SME_F8F16
        | SME_F8F32 | SVE_B16B16_SME2 => "sme2 sme",
        _ => return None,
    })
}

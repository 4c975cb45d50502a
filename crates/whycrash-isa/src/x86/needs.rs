//! The features that an x86 instruction needs.

use std::sync::LazyLock;

use iced_x86::{Code, CodeSize, CpuidFeature, EncodingKind, Instruction, Mnemonic};

use crate::{Arch, FeatureSet};

struct Needs {
    /// Indexed by `CpuidFeature`.
    by_decoder_feature: Vec<FeatureSet>,
    baseline_of_64_bits: FeatureSet,
    avx512f: FeatureSet,
    lahf: FeatureSet,
    lzcnt: FeatureSet,
}

static NEEDS: LazyLock<Needs> = LazyLock::new(|| {
    let named = |names: &str| FeatureSet::named(Arch::X86_64, names);
    Needs {
        by_decoder_feature: CpuidFeature::values().map(|feature| named(linux_name(feature))).collect(),
        baseline_of_64_bits: named("cx8 cmov mmx fxsr sse sse2"),
        avx512f: named("avx512f"),
        lahf: named("lahf_lm"),
        lzcnt: named("abm"),
    }
});

/// The features without which the instruction faults. Encodings that older CPUs run harmlessly need none.
#[inline]
pub fn required_features(instruction: &Instruction) -> FeatureSet {
    let needs = &*NEEDS;
    let features = instruction.cpuid_features().iter();
    let mut set: FeatureSet = features.map(|feature| needs.by_decoder_feature[*feature as usize]).collect();
    let is_64_bit = instruction.code_size() == CodeSize::Code64;
    match instruction.code() {
        Code::Lahf | Code::Sahf if is_64_bit => needs.lahf,
        _ if set.is_empty() => set,
        // `tzcnt` is `rep bsf`, and `rdssp` is a no-op.
        Code::Tzcnt_r16_rm16 | Code::Tzcnt_r32_rm32 | Code::Tzcnt_r64_rm64 => FeatureSet::EMPTY,
        Code::Rdsspd_r32 | Code::Rdsspq_r64 => FeatureSet::EMPTY,
        _ => {
            if instruction.encoding() == EncodingKind::EVEX {
                set |= needs.avx512f;
            }
            if is_64_bit { set - needs.baseline_of_64_bits } else { set }
        }
    }
}

/// The feature without which the instruction gives a wrong result and no fault: `lzcnt` runs as `bsr`.
#[inline]
pub fn misread_without(instruction: &Instruction) -> FeatureSet {
    if instruction.mnemonic() == Mnemonic::Lzcnt { NEEDS.lzcnt } else { FeatureSet::EMPTY }
}

/// Whether this is a VEX form that came after the EVEX one, so that its text has to be marked `{vex}`.
pub(super) fn is_later_vex_form(instruction: &Instruction) -> bool {
    matches!(instruction.cpuid_features(), [CpuidFeature::AVX_VNNI | CpuidFeature::AVX_IFMA])
        || instruction.mnemonic() == Mnemonic::Vcvtneps2bf16 && instruction.encoding() == EncodingKind::VEX
}

/// Empty for what every CPU has, what runs as a no-op without the feature, and what only a kernel can use.
#[rustfmt::skip]
fn linux_name(feature: CpuidFeature) -> &'static str {
    use CpuidFeature as F;
    match feature {
        F::CX8 => "cx8", F::CMOV => "cmov", F::MMX => "mmx", F::FXSR => "fxsr", F::SSE => "sse", F::SSE2 => "sse2",
        F::D3NOW => "3dnow", F::D3NOWEXT => "3dnowext", F::SSE3 => "pni", F::SSSE3 => "ssse3", F::CMPXCHG16B => "cx16",
        F::SSE4_1 => "sse4_1", F::SSE4_2 => "sse4_2", F::SSE4A => "sse4a", F::POPCNT => "popcnt",
        F::RDTSCP => "rdtscp", F::MOVBE => "movbe", F::XSAVE => "xsave", F::XSAVEOPT => "xsaveopt",
        F::XSAVEC => "xsavec", F::XSAVES => "xsaves", F::AVX => "avx", F::AES => "aes", F::PCLMULQDQ => "pclmulqdq",
        F::F16C => "f16c", F::RDRAND => "rdrand", F::FSGSBASE => "fsgsbase", F::FMA => "fma", F::FMA4 => "fma4",
        F::XOP => "xop", F::TBM => "tbm", F::LWP => "lwp", F::BMI1 => "bmi1", F::BMI2 => "bmi2", F::AVX2 => "avx2",
        F::RTM | F::HLE_or_RTM => "rtm", F::ADX => "adx", F::RDSEED => "rdseed", F::CLFLUSHOPT => "clflushopt",
        F::CLWB => "clwb", F::SHA => "sha_ni", F::PKU => "pku", F::RDPID => "rdpid", F::CLZERO => "clzero",
        F::MONITORX => "mwaitx", F::RDPRU => "rdpru", F::AVX512F => "avx512f", F::AVX512VL => "avx512vl",
        F::AVX512CD => "avx512cd", F::AVX512DQ => "avx512dq", F::AVX512BW => "avx512bw", F::AVX512ER => "avx512er",
        F::AVX512PF => "avx512pf", F::AVX512_4VNNIW => "avx512_4vnniw", F::AVX512_4FMAPS => "avx512_4fmaps",
        F::AVX512_IFMA => "avx512ifma", F::AVX512_VBMI => "avx512vbmi", F::AVX512_VPOPCNTDQ => "avx512_vpopcntdq",
        F::AVX512_VBMI2 => "avx512_vbmi2", F::AVX512_VNNI => "avx512_vnni", F::AVX512_BITALG => "avx512_bitalg",
        F::AVX512_BF16 => "avx512_bf16", F::AVX512_VP2INTERSECT => "avx512_vp2intersect",
        F::AVX512_FP16 => "avx512_fp16", F::GFNI => "gfni", F::VAES => "vaes", F::VPCLMULQDQ => "vpclmulqdq",
        F::MOVDIRI => "movdiri", F::MOVDIR64B => "movdir64b", F::WAITPKG => "waitpkg", F::ENQCMD => "enqcmd",
        F::SERIALIZE => "serialize", F::TSXLDTRK => "tsxldtrk", F::CET_SS => "user_shstk", F::PTWRITE => "ptwrite",
        F::UINTR => "uintr", F::KL | F::AESKLE | F::WIDE_KL => "kl", F::AVX_VNNI => "avx_vnni",
        F::AMX_TILE => "amx_tile", F::AMX_INT8 => "amx_int8", F::AMX_BF16 => "amx_bf16", F::AMX_FP16 => "amx_fp16",
        F::AMX_COMPLEX => "amx_complex", F::AVX_IFMA => "avx_ifma", F::AVX_VNNI_INT8 => "avx_vnni_int8",
        F::AVX_VNNI_INT16 => "avx_vnni_int16", F::AVX_NE_CONVERT => "avx_ne_convert", F::CMPCCXADD => "cmpccxadd",
        F::RAO_INT => "rao_int", F::SHA512 => "sha512", F::SM3 => "sm3", F::SM4 => "sm4", F::PADLOCK_RNG => "rng",
        F::PADLOCK_ACE => "ace", F::PADLOCK_PHE | F::PADLOCK_GMI | F::PADLOCK_UNDOC => "phe", F::PADLOCK_PMM => "pmm",
        _ => "",
    }
}

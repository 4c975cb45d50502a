//! CPUs from CPUID, XCR0 and HWCAP, and CPUID for CPUs.

use whycrash_isa::Support::{Absent, Disabled, Present, Unknown};
use whycrash_isa::{Arch, Cpu, CpuBasis, CpuidLeaf, CpuidRegister, FeatureSet, Model};

use crate::assert_support;

const XEON_LEAF_1: CpuidLeaf =
    CpuidLeaf { leaf: 1, subleaf: 0, eax: 0x50654, ebx: 0, ecx: 0x7ffe_fbff, edx: 0xbfeb_fbff };
const XEON_LEAF_7: CpuidLeaf = CpuidLeaf { leaf: 7, subleaf: 0, eax: 0, ebx: 0xd39f_fffb, ecx: 0, edx: 0 };

#[test]
fn xcr0_tells_switched_off_from_absent() {
    let cpu = Cpu::from_cpuid(&[XEON_LEAF_1, XEON_LEAF_7], Some(0x7));
    assert_support(&cpu, "avx2 bmi2", Present);
    assert_support(&cpu, "avx512f avx512bw", Disabled);
    assert_support(&cpu, "avx512vbmi sha_ni", Absent);
    assert!(cpu.name.unwrap().ends_with("(family 6, model 85)"));
    assert_support(&Cpu::from_cpuid(&[XEON_LEAF_1, XEON_LEAF_7], Some(0xe7)), "avx512f", Present);

    let without_osxsave = CpuidLeaf { ecx: XEON_LEAF_1.ecx & !(1 << 27), ..XEON_LEAF_1 };
    assert_support(&Cpu::from_cpuid(&[without_osxsave, XEON_LEAF_7], None), "avx avx2 fma", Disabled);
}

#[test]
fn a_leaf_that_was_not_recorded_is_unknown() {
    assert_support(&Cpu::from_cpuid(&[XEON_LEAF_1], None), "avx2 avx512f abm", Unknown);
    let highest_is_five = CpuidLeaf { eax: 5, ..CpuidLeaf::default() };
    assert_support(&Cpu::from_cpuid(&[highest_is_five, XEON_LEAF_1, XEON_LEAF_7], None), "avx2 bmi2", Absent);
}

#[test]
fn a_disguised_cpu_takes_nothing_from_its_model() {
    let claims_nehalem = CpuidLeaf { eax: 0x106a3, ..XEON_LEAF_1 };
    assert_support(&Cpu::from_cpuid(&[claims_nehalem], None), "avx2", Unknown);
}

#[test]
fn xcr0_alone_knows_only_registers() {
    let cpu = Cpu::from_xcr0(0x7);
    assert_support(&cpu, "avx sse4_2", Present);
    assert_support(&cpu, "avx2 bmi2", Unknown);
    assert_support(&cpu, "avx512f amx_tile", Absent);
}

#[test]
fn family_and_model_allow_for_cut_down_parts() {
    let kaby_lake = Cpu::from_family_model("GenuineIntel", 6, 0x9e).unwrap();
    assert_eq!(kaby_lake.basis, CpuBasis::Model);
    assert_support(&kaby_lake, "avx avx2 bmi2", Unknown);
    assert_support(&kaby_lake, "sse4_2", Present);
    assert_support(&kaby_lake, "avx512f", Absent);
    assert_support(&Cpu::from_family_model("", 6, 79).unwrap(), "avx2", Present);
    assert_support(&Cpu::from_family_model("AuthenticAMD", 0x19, 0x11).unwrap(), "avx512f", Present);
    for (vendor, family, model) in [("CentaurHauls", 6, 15), ("", 15, 6), ("GenuineIntel", 6, 6)] {
        assert_eq!(Cpu::from_family_model(vendor, family, model), None);
    }
}

#[test]
fn masked_answers_describe_the_model() {
    let everything = |(leaf, subleaf)| CpuidLeaf { leaf, subleaf, eax: !0, ebx: !0, ecx: !0, edx: !0 };
    let leaves =
        [(1, 0), (7, 0), (7, 1), (0xd, 1), (0x14, 0), (0x24, 0), (0x8000_0001, 0), (0x8000_0008, 0), (0xc000_0001, 0)];
    for model in Model::all().filter(|model| model.arch.is_x86()) {
        let cpu = Cpu::from(model);
        let seen = Cpu::from_cpuid(&leaves.map(|leaf| cpu.mask_cpuid(everything(leaf))), Some(cpu.mask_xcr0(!0)));
        assert_eq!(seen.absent, cpu.absent, "{}", model.name);
    }
    let haswell = Cpu::named("haswell").unwrap();
    assert_eq!(haswell.mask_xcr0(0x2e7), 0x207);
    assert_eq!(haswell.mask_cpuid(everything((0xd, 0))).ebx, !0);
    assert_eq!(haswell.cpuid_identity(), Some(("GenuineIntel", 0x306c0)));
    assert_eq!(Cpu::named("znver3").unwrap().cpuid_identity(), Some(("AuthenticAMD", 0xa00f00)));
}

#[test]
fn bits_name_the_features_that_a_guard_tests() {
    let named = |names| FeatureSet::named(Arch::X86_64, names);
    assert_eq!(FeatureSet::from_cpuid_bits(7, 0, CpuidRegister::Ebx, 0x128), named("bmi1 avx2 bmi2"));
    assert_eq!(FeatureSet::from_cpuid_bits(7, 1, CpuidRegister::Ebx, 0x128), FeatureSet::EMPTY);
    assert_eq!((named("avx512bw").xcr0_bits(), named("bmi2").xcr0_bits()), (0xe6, 0));
}

#[test]
fn hwcap_words_give_features() {
    let cortex_a53 = Cpu::from_hwcap(Arch::Aarch64, 0x8fb, None);
    assert_support(&cortex_a53, "aes crc32 cpuid", Present);
    assert_support(&cortex_a53, "atomics sve sve2", Absent);
    assert_support(&cortex_a53, "i8mm", Unknown);
    assert_support(&Cpu::from_hwcap(Arch::Aarch64, 0x8fb, Some(0)), "i8mm", Absent);

    let z13 = Cpu::from_hwcap(Arch::S390x, 0xfff, None);
    assert_support(&z13, "vx distinct-ops", Present);
    assert_support(&z13, "vxe vxe2", Absent);
    assert_support(&z13, "miscellaneous-extensions-2", Unknown);

    let power8 = Cpu::from_hwcap(Arch::Ppc64le, 0xdc00_65c2, Some(0xae00_0000));
    assert_support(&power8, "vsx arch_2_07", Present);
    assert_support(&power8, "arch_3_00 mma", Absent);
    assert_eq!(power8.model.as_deref(), Some("power8"));
}

//! Named models, brands and what is known about features.

use std::process::Command;

use whycrash_isa::Support::{Absent, Present, Unknown};
use whycrash_isa::{Arch, Cpu, Feature, FeatureSet, Model, UnknownCpu};

use crate::assert_support;

#[test]
fn usual_spellings_name_one_model() {
    let cases = [
        ("core2", "Conroe"),
        ("skylake-avx512", "Skylake-Server"),
        ("haswell", "Haswell-noTSX-IBRS"),
        ("sandybridge", "Sandy Bridge"),
        ("x86-64-v2", "x86_64_v2"),
        ("x86-64", "x86_64"),
        ("znver2", "EPYC-Rome-v2"),
        ("nehalem", "-march=nehalem"),
        ("neoverse-v1", "Neoverse_V1"),
        ("armv8.2-a", "ARMv8.2"),
        ("z13", "arch11"),
        ("power9", "POWER9"),
    ];
    for (name, spelling) in cases {
        assert_eq!(Cpu::named(spelling).unwrap().model.as_deref(), Some(name));
    }
    for spelling in ["", "x86-64-v5", "neoverse-v4", "haswel", "haswell+nothing"] {
        assert_eq!(Cpu::named(spelling), Err(UnknownCpu::Name(spelling.to_owned())));
    }
}

#[test]
fn no_spelling_is_claimed_twice() {
    for model in Model::all() {
        for spelling in model.spellings.split_whitespace().chain([model.name]) {
            assert_eq!(Cpu::named(spelling).unwrap().model.as_deref(), Some(model.name), "{spelling}");
        }
    }
}

#[test]
fn models_have_what_the_chips_have() {
    let cases = [
        ("core2", "ssse3 cx16", "sse4_1 popcnt"),
        ("nehalem", "sse4_2 popcnt rdtscp", "avx aes xsave movbe"),
        ("sandybridge", "avx aes", "avx2 f16c fma bmi1"),
        ("alderlake", "avx2 avx_vnni", "avx512f"),
        ("znver3", "avx2 sha_ni sse4a", "avx512f fma4"),
        ("cortex-a53", "crc32", "atomics asimddp"),
        ("neoverse-n1", "atomics asimddp", "sve i8mm"),
        ("apple-m4", "sme sme2", "sve"),
        ("armv8-a+crypto+crc", "aes pmull sha2 crc32", "atomics"),
        ("haswell+noavx", "bmi2", "avx avx2 fma"),
        ("z13", "vx distinct-ops", "vxe miscellaneous-extensions-2"),
        ("power9", "arch_3_00 vsx", "arch_3_1 mma"),
    ];
    for (name, present, absent) in cases {
        let cpu = Cpu::named(name).unwrap();
        assert_support(&cpu, present, Present);
        assert_support(&cpu, absent, Absent);
    }
    // The Raspberry Pi's has no cryptography.
    assert_support(&Cpu::named("cortex-a72").unwrap(), "aes", Unknown);
}

#[test]
fn no_model_lacks_what_the_compiler_would_use_on_it() {
    let compared = Model::all().filter(|model| model.maker.is_some() || model.arch == Arch::X86_64);
    let mut count = 0;
    for model in compared {
        let target = format!("--target={}-unknown-linux-gnu", model.arch);
        let rustc = Command::new("rustc")
            .args(["--print=cfg", &target, &format!("-Ctarget-cpu={}", model.name)])
            .output()
            .unwrap();
        if String::from_utf8_lossy(&rustc.stderr).contains("not a recognized processor") {
            continue;
        }
        let printed = String::from_utf8(rustc.stdout).unwrap();
        let used =
            printed.lines().filter_map(|line| line.strip_prefix("target_feature=")).map(|name| name.trim_matches('"'));
        let used = FeatureSet::named(model.arch, &used.collect::<Vec<_>>().join(" "));
        assert_eq!((used & Cpu::from(model).lacking()).features(model.arch), [], "{}", model.name);
        count += 1;
    }
    assert!(count > 50, "only {count} models were compared");
}

#[test]
fn brands_count_only_where_they_are_unambiguous() {
    let cases = [
        ("Intel(R) Xeon(R) CPU E5-2680 v2 @ 2.80GHz", "ivybridge"),
        ("Intel(R) Xeon(R) CPU           X5650  @ 2.67GHz", "westmere"),
        ("Intel(R) Xeon(R) Platinum 8259CL CPU @ 2.50GHz", "cascadelake"),
        ("Intel(R) Core(TM) i7-4770K CPU @ 3.50GHz", "haswell"),
        ("11th Gen Intel(R) Core(TM) i7-1165G7 @ 2.80GHz", "tigerlake"),
        ("Intel(R) Celeron(R) J4125 CPU @ 2.00GHz", "goldmont-plus"),
        ("AMD EPYC 7763 64-Core Processor", "znver3"),
        ("AMD Ryzen 9 7950X 16-Core Processor", "znver4"),
        ("Apple M2 Max", "apple-m2"),
        ("POWER9 (architected), altivec supported", "power9"),
    ];
    for (brand, model) in cases {
        assert_eq!(Cpu::from_brand(brand).and_then(|cpu| cpu.model).as_deref(), Some(model), "{brand}");
    }
    let unclear = [
        "Intel(R) Xeon(R) CPU @ 2.20GHz",
        "Intel(R) Core(TM) i7-4930K",
        "Intel(R) Core(TM) i9-10980XE",
        "Intel(R) Pentium(R) CPU G4560",
        "AMD Ryzen 7 5700U",
        "AMD EPYC Processor",
        "VirtualApple @ 2.50GHz",
        "QEMU Virtual CPU version 2.5+",
    ];
    for brand in unclear {
        assert_eq!(Cpu::from_brand(brand), None, "{brand}");
    }
}

#[test]
fn features_have_spellings_flags_and_first_cpus() {
    let arch = Arch::X86_64;
    assert_eq!(Feature::parse(arch, "SSE4.1"), Some(Feature::new("sse4_1")));
    assert_eq!(Feature::parse(arch, "sse3"), Some(Feature::new("pni")));
    assert_eq!(Feature::parse(Arch::Aarch64, "FEAT_LSE"), Some(Feature::new("atomics")));
    assert_eq!(Feature::parse(arch, "atomics"), None);
    let avx512 = Feature::new("avx512f");
    assert_eq!(avx512.info(arch).map(|info| (info.title, info.compiler_flag)), Some(("AVX-512", Some("-mavx512f"))));
    assert_eq!(avx512.first_cpus(arch), ["Intel Skylake-SP (2017)", "AMD Zen 4 (2022)"]);
    assert!(avx512.implies(arch, &Feature::new("avx")) && !Feature::new("avx2").implies(arch, &Feature::new("fma")));
}

#[test]
fn a_model_has_the_newest_level_that_it_meets() {
    assert_eq!(Cpu::named("ivybridge").unwrap().level(), Some("x86-64-v2"));
}

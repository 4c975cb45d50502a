//! CPUs from `/proc/cpuinfo`, `lscpu` and lists of flags.

use whycrash_isa::Support::{Absent, Present, Unknown};
use whycrash_isa::{Arch, Cpu, CpuBasis};

use crate::assert_support;

const FLAGS: &str = "fpu tsc msr cx8 cmov mmx fxsr sse sse2 syscall nx rdtscp lm pni pclmulqdq ssse3 fma cx16 sse4_1 \
                     sse4_2 movbe popcnt aes xsave avx f16c rdrand hypervisor lahf_lm abm fsgsbase bmi1 avx2 bmi2 \
                     rdseed adx xsaveopt arat";

fn read(text: &str) -> Cpu {
    Cpu::from_cpuinfo(text).unwrap()
}

#[test]
fn a_whole_line_proves_absence_of_what_its_kernel_knows() {
    let cpu = read(&format!("processor\t: 0\nmodel name\t: Some CPU\nflags\t\t: {FLAGS}\nbogomips\t: 4000\n"));
    assert_eq!((cpu.arch, cpu.basis, cpu.name.as_deref()), (Some(Arch::X86_64), CpuBasis::Observed, Some("Some CPU")));
    assert_support(&cpu, "avx2 pni abm", Present);
    assert_support(&cpu, "avx512f avx512_vnni sha_ni", Absent);
    assert_support(&cpu, "gfni avx_vnni avx_ifma", Unknown);
    assert_support(&read(&format!("flags : {FLAGS} md_clear\nbugs :\n")), "gfni", Absent);
}

#[test]
fn the_model_settles_what_the_kernel_does_not_know() {
    let cpu = read(&format!("vendor_id : GenuineIntel\ncpu family : 6\nmodel : 79\nflags : {FLAGS}\nbugs :\n"));
    assert_eq!(cpu.model.as_deref(), Some("broadwell"));
    assert_support(&cpu, "gfni avx_vnni", Absent);
}

#[test]
fn a_cut_off_line_proves_no_absence_past_the_cut() {
    let before = |flag| FLAGS.split_once(flag).unwrap().0;
    for ending in ["", "\nbogomips : 4000", "...\nbogomips : 4000", ">\nbogomips : 4000"] {
        let cpu = read(&format!("flags : {}{ending}", before("avx f16c")));
        assert_support(&cpu, "sse4_2", Present);
        assert_support(&cpu, "avx avx2 avx512f", Unknown);
    }
    for ending in ["", "\nbogomips : 4000"] {
        assert_support(&read(&format!("flags : {}av{ending}", before("avx2"))), "avx2 bmi2 avx512f", Unknown);
    }
    // Linux prints avx512f before the last flag here, and gfni after it.
    let last_in_the_paste = read(&format!("Flags: {FLAGS}"));
    assert_support(&last_in_the_paste, "avx512f", Absent);
    assert_support(&last_in_the_paste, "gfni pku", Unknown);
}

#[test]
fn a_filtered_line_proves_no_absence() {
    assert_support(&read("flags : sse4_2 avx avx2\nbugs : none"), "fma avx512f", Unknown);
    assert_support(&read(&format!("flags : {}\nbugs :", FLAGS.replace("avx f16c", "[...]"))), "avx", Unknown);
}

#[test]
fn a_wrapped_line_is_joined() {
    for (whole, wrapped) in [(" avx2", "\n      avx2"), ("avx2", "av\nx2")] {
        let cpu = read(&format!(
            "Architecture: x86_64\r\n  Flags: {}\r\nVirtualization: none\r\n",
            FLAGS.replace(whole, wrapped)
        ));
        assert_support(&cpu, "avx2 adx", Present);
        assert_support(&cpu, "avx512f", Absent);
    }
}

#[test]
fn flags_that_contradict_each_other_settle_nothing() {
    let cpu =
        read("Features : fp asimd aes crc32 atomics fphp asimdhp cpuid asimddp sve2 i8mm\nCPU implementer : 0x61\n");
    assert_support(&cpu, "sve", Absent);
    assert_support(&cpu, "sve2", Unknown);
}

#[test]
fn other_architectures_are_read() {
    let raspberry_pi = read("Features\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\nCPU part\t: 0xd08\n");
    assert_eq!(raspberry_pi.name.as_deref(), Some("Arm Cortex-A72"));
    assert_support(&raspberry_pi, "aes atomics i8mm", Absent);

    let z14 = read(
        "vendor_id : IBM/S390\nfeatures : esan3 zarch stfle msa te vx vxd vxe gs\nfacilities : 0 1 37 45 49 53 58 129\nprocessor 0: version = FF,  machine = 3906\n",
    );
    assert_support(&z14, "vxe miscellaneous-extensions-2", Present);
    assert_support(&z14, "vxe2 miscellaneous-extensions-3", Absent);

    let power = read("processor : 0\ncpu : POWER9 (architected), altivec supported\n");
    assert_eq!((power.model.as_deref(), power.basis), (Some("power9"), CpuBasis::Model));
    assert_eq!(Cpu::from_cpuinfo("name: value\nflags: O_RDONLY"), None);
}

#[test]
fn a_list_proves_absence_only_of_what_its_printer_knows() {
    let cpu = Cpu::from_flags(Arch::X86_64, "sse3, sse4.2, clmul, lzcnt", "avx clmul");
    assert_support(&cpu, "pni sse4_2 pclmulqdq abm", Present);
    assert_support(&cpu, "avx avx2", Absent);
    assert_support(&cpu, "bmi2", Unknown);
    assert!(Cpu::from_flags(Arch::X86_64, "avx", "").absent.is_empty());
}

#[test]
fn masking_removes_only_the_flags_that_the_model_lacks() {
    let masked =
        Cpu::named("nehalem").unwrap().mask_cpuinfo("model\t: 1\nflags\t\t: fpu sse4_2 avx hypervisor avx2\n\n");
    assert_eq!(masked, "model\t: 1\nflags\t\t: fpu sse4_2 hypervisor\n\n");
}

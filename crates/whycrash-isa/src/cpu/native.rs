//! The CPU that this process runs on.

use super::Cpu;

#[cfg(target_arch = "x86_64")]
pub(super) fn detect() -> Option<Cpu> {
    use super::CpuidLeaf;

    let ask = |(leaf, subleaf)| {
        let answer = raw_cpuid::native_cpuid::cpuid_count(leaf, subleaf);
        CpuidLeaf { leaf, subleaf, eax: answer.eax, ebx: answer.ebx, ecx: answer.ecx, edx: answer.edx }
    };
    let leaves = [(0, 0), (1, 0), (7, 0), (7, 1), (0xd, 1), (0x14, 0), (0x24, 0), (0x8000_0001, 0), (0x8000_0008, 0)];
    // The standard library reads XCR0 for these checks. They say nothing of the states above AVX-512's.
    let avx = if is_x86_feature_detected!("avx") { 0x4 } else { 0 };
    let avx512 = if is_x86_feature_detected!("avx512f") { 0xe0 } else { 0 };
    Some(Cpu::from_cpuid(&leaves.map(ask), Some(!0xe4 | avx | avx512)))
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn detect() -> Option<Cpu> {
    if cfg!(target_os = "macos") {
        // Every Mac of this architecture has at least the first model's features.
        let oldest = Cpu::named("apple-m1").ok()?;
        return Some(Cpu { name: Some("Apple silicon".to_owned()), absent: Default::default(), ..oldest });
    }
    Cpu::from_cpuinfo(&std::fs::read_to_string("/proc/cpuinfo").ok()?)
}

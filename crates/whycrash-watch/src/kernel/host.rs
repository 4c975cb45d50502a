//! The answers of the real processor.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use whycrash_isa::CpuidLeaf;

use super::Pid;

/// Runs CPUID as `thread` would. Some answers name the core, and programs pin themselves to each core to read them.
pub fn cpuid_for(thread: Pid, leaf: u32, subleaf: u32) -> CpuidLeaf {
    let us = nix::unistd::Pid::from_raw(0);
    let is_pinned = |cores: &CpuSet| (0..CpuSet::count()).filter(|&core| cores.is_set(core) == Ok(true)).count() == 1;
    let pinned = sched_getaffinity(nix::unistd::Pid::from_raw(thread)).ok().filter(is_pinned);
    let Some((theirs, Ok(ours))) = pinned.map(|theirs| (theirs, sched_getaffinity(us))) else {
        return cpuid(leaf, subleaf);
    };
    let _ = sched_setaffinity(us, &theirs);
    let answer = cpuid(leaf, subleaf);
    let _ = sched_setaffinity(us, &ours);
    answer
}

#[cfg(target_arch = "x86_64")]
pub fn cpuid(leaf: u32, subleaf: u32) -> CpuidLeaf {
    #[allow(unused_unsafe, reason = "the function is unsafe in the oldest supported Rust")]
    // SAFETY: every x86-64 processor has the instruction.
    let answer = unsafe { std::arch::x86_64::__cpuid_count(leaf, subleaf) };
    CpuidLeaf { leaf, subleaf, eax: answer.eax, ebx: answer.ebx, ecx: answer.ecx, edx: answer.edx }
}

#[cfg(not(target_arch = "x86_64"))]
pub fn cpuid(leaf: u32, subleaf: u32) -> CpuidLeaf {
    CpuidLeaf { leaf, subleaf, ..CpuidLeaf::default() }
}

/// The register state that the kernel has enabled, if the processor can tell.
pub fn xcr0() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("xsave") {
        // SAFETY: the processor has the instruction, and the kernel has enabled it.
        return Some(unsafe { std::arch::x86_64::_xgetbv(0) });
    }
    None
}

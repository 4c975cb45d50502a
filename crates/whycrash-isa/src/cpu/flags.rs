//! CPUs from lists of flags and from the kernel's capability words.

use super::Cpu;
use crate::catalog::FeatureInfo;
use crate::{Arch, FeatureSet, Hwcap};

/// Every kernel that still runs programs reports the features that this release did, if only by a backport.
const OLDEST_X86_KERNEL: (u32, u32) = (4, 7);
/// The same for the other architectures, whose users run newer kernels.
const OLDEST_OTHER_KERNEL: (u32, u32) = (4, 15);

/// Flags that are no instruction-set features but date the kernel that prints them.
const KERNEL_MARKERS: [(&str, (u32, u32)); 9] = [
    ("cpuid", (4, 11)),
    ("umip", (4, 15)),
    ("md_clear", (4, 15)),
    ("fsrm", (5, 6)),
    ("dgh", (5, 6)),
    ("bti", (5, 8)),
    ("split_lock_detect", (5, 7)),
    ("ibt", (5, 18)),
    ("user_shstk", (6, 6)),
];

impl Cpu {
    /// The CPU with these flags, which are separated by spaces or commas, in any usual spelling.
    ///
    /// Of the features that the list leaves out, it lacks those among `looked_for`. The others stay unknown.
    pub fn from_flags(arch: Arch, flags: &str, looked_for: &str) -> Self {
        let present = FeatureSet::named(arch, flags);
        Self::observed(arch, present, FeatureSet::named(arch, looked_for) - present, FeatureSet::EMPTY)
    }

    /// The CPU that Linux described with `AT_HWCAP` and `AT_HWCAP2`. On x86 they say nothing of use.
    ///
    /// A clear bit counts as absent: a kernel too old to know a feature also cannot tell programs to use it.
    pub fn from_hwcap(arch: Arch, hwcap: u64, hwcap2: Option<u64>) -> Self {
        let features = |first: u64, second: Option<u64>| {
            FeatureSet::from_hwcap_bits(arch, Hwcap::First, first)
                | FeatureSet::from_hwcap_bits(arch, Hwcap::Second, second.unwrap_or(0))
        };
        let absent = features(!hwcap, hwcap2.map(|word| !word));
        let present = features(hwcap, hwcap2);
        Self::observed(arch, present | (present.with_implied(arch) - absent), absent, FeatureSet::EMPTY)
    }
}

/// The features that the kernel which printed `flags` would have listed, had the CPU had them.
pub(super) fn known_to_kernel(arch: Arch, present: FeatureSet, flags: &str) -> FeatureSet {
    let markers = KERNEL_MARKERS.iter().filter(|(name, _)| flags.split_whitespace().any(|flag| flag == *name));
    let releases = present.infos(arch).filter_map(|info| info.since).chain(markers.map(|(_, release)| *release));
    let oldest = if arch.is_x86() { OLDEST_X86_KERNEL } else { OLDEST_OTHER_KERNEL };
    let kernel = releases.fold(oldest, Ord::max);
    FeatureSet::matching(arch, |info: &FeatureInfo| info.since.is_some_and(|since| since <= kernel))
}

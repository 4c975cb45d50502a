//! Sets of features, cheap enough to compute for every instruction of a large binary.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use crate::catalog::{self, FeatureInfo, Location};
use crate::table::is_spelling_of;
use crate::{Arch, CpuidRegister, Feature};

/// A set of one architecture's features. Sets of different architectures must not be mixed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FeatureSet(u128);

/// One of the words in which Linux tells a process what the CPU can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hwcap {
    /// `AT_HWCAP`.
    First,
    /// `AT_HWCAP2`.
    Second,
}

impl FeatureSet {
    /// No features: what a baseline instruction needs.
    pub const EMPTY: Self = Self(0);

    pub(crate) fn single(position: usize) -> Self {
        Self(1 << position)
    }

    /// The features that pass a test.
    pub(crate) fn matching(arch: Arch, test: impl Fn(&FeatureInfo) -> bool) -> Self {
        let positions = catalog::features(arch).iter().enumerate().filter(|(_, info)| test(info));
        positions.map(|(position, _)| Self::single(position)).collect()
    }

    /// Every feature of the architecture.
    pub fn all(arch: Arch) -> Self {
        Self::matching(arch, |_| true)
    }

    /// The set of these features. Those of other architectures are left out.
    pub fn of<'a>(arch: Arch, features: impl IntoIterator<Item = &'a Feature>) -> Self {
        features.into_iter().map(|feature| Self::matching(arch, |info| info.name == feature.name())).collect()
    }

    /// The features in a list separated by spaces or commas, in any usual spelling. Unknown words are left out.
    pub fn named(arch: Arch, names: &str) -> Self {
        let table = catalog::features(arch);
        let words = names.split(|letter: char| letter.is_whitespace() || letter == ',').filter(|word| !word.is_empty());
        let position = |word: &str| {
            let exact = table.iter().position(|info| info.name == word);
            exact.or_else(|| table.iter().position(|info| is_spelling_of(word, info.name, info.spellings)))
        };
        words.filter_map(position).map(Self::single).collect()
    }

    /// The x86 features that these bits of a CPUID result stand for.
    pub fn from_cpuid_bits(leaf: u32, subleaf: u32, register: CpuidRegister, mask: u32) -> Self {
        // Other leaves ignore ECX, so callers leave anything in it.
        let subleaf = if matches!(leaf, 7 | 0xd | 0x14) { subleaf } else { 0 };
        Self::located(Arch::X86_64, |location| {
            matches!(location, Location::Cpuid { bit, .. }
                if mask >> bit & 1 == 1 && location == Location::Cpuid { leaf, subleaf, register, bit })
        })
    }

    /// The features that these bits of `AT_HWCAP` or `AT_HWCAP2` stand for.
    pub fn from_hwcap_bits(arch: Arch, word: Hwcap, mask: u64) -> Self {
        Self::located(
            arch,
            |location| matches!(location, Location::Hwcap(its, bit) if its == word && mask >> bit & 1 == 1),
        )
    }

    pub(crate) fn located(arch: Arch, test: impl Fn(Location) -> bool) -> Self {
        Self::matching(arch, |info| info.locations.iter().copied().any(&test))
    }

    pub(crate) fn infos(self, arch: Arch) -> impl DoubleEndedIterator<Item = &'static FeatureInfo> {
        let table = catalog::features(arch).iter().enumerate();
        table.filter(move |(position, _)| self.intersects(Self::single(*position))).map(|(_, info)| info)
    }

    /// Its members, the most specific first.
    pub fn features(self, arch: Arch) -> Vec<Feature> {
        if self.is_empty() {
            return Vec::new();
        }
        self.infos(arch).rev().map(|info| Feature::new(info.name)).collect()
    }

    /// Whether it has no members.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether it has every member of `other`.
    pub fn contains_all(self, other: Self) -> bool {
        (other - self).is_empty()
    }

    /// Whether it has any member of `other`.
    pub fn intersects(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    /// These features and all that a CPU with them also has: `avx2` brings `avx` and `sse4_2`.
    pub fn with_implied(self, arch: Arch) -> Self {
        self.infos(arch).map(|info| info.implied).collect()
    }

    /// These features and all that a CPU without them also lacks: `avx` brings `avx2` and `fma`.
    pub fn with_dependents(self, arch: Arch) -> Self {
        Self::matching(arch, |info| info.implied.intersects(self))
    }

    /// The members that no other member implies.
    pub fn without_implied(self, arch: Arch) -> Self {
        let positions = (0..catalog::features(arch).len()).map(Self::single).filter(|one| self.intersects(*one));
        self - positions.map(|one| one.with_implied(arch) - one).collect()
    }

    /// What is needed whichever of these `options` applies, named as the options name it.
    pub(crate) fn needed_by_each(arch: Arch, options: &[Self]) -> Self {
        let named: Self = options.iter().copied().collect();
        let outright = options.iter().fold(named, |all, option| all & *option);
        let implied = options.iter().fold(named, |all, option| all & option.with_implied(arch));
        outright | implied.without_implied(arch)
    }

    /// The bits of XCR0 that the operating system must set before these x86 features work.
    pub fn xcr0_bits(self) -> u64 {
        let implied = self.with_implied(Arch::X86_64);
        let needed = XCR0_STATES.iter().filter(|(name, _)| implied.intersects(Self::named(Arch::X86_64, name)));
        needed.fold(0, |all, (_, bits)| all | bits)
    }
}

/// The features that bring registers of their own, with the bits of XCR0 that switch those on.
pub(crate) const XCR0_STATES: [(&str, u64); 4] =
    [("avx", 0x6), ("avx512f", 0xe0), ("amx_tile", 0x6_0000), ("apx", 0x8_0000)];

impl BitOr for FeatureSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for FeatureSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for FeatureSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for FeatureSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<Self> for FeatureSet {
    fn from_iter<Sets: IntoIterator<Item = Self>>(sets: Sets) -> Self {
        sets.into_iter().fold(Self::EMPTY, BitOr::bitor)
    }
}

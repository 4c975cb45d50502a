//! What must be true of the CPU if a bit is set, or if control is at some place.

use std::ops::{BitAnd, BitOr};

use whycrash_isa::{Arch, CpuidRegister, FeatureSet, Hwcap};

/// A set of statements that are all known to hold. Two ways to one place share only what both know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts(u64);

impl Facts {
    pub const NONE: Self = Self(0);
    /// What follows from something that cannot happen.
    pub const EVERYTHING: Self = Self(u64::MAX);
    /// The CPU is not the one asked about.
    pub const OTHER_CPU: Self = Self(1);
    /// Some feature has been tested.
    pub const CHECKED: Self = Self(2);
    /// That feature is AVX or builds on it.
    pub const CHECKED_AVX: Self = Self(4);
    /// The other bits stand for features that the CPU has.
    const FIRST_FEATURE: usize = 3;

    pub fn contains(self, other: Self) -> bool {
        self & other == other
    }

    /// Whether a test has been passed, and the CPU asked about passes it.
    pub fn is_passed_check(self) -> bool {
        self != Self::NONE && !self.is_nameless() && !self.contains(Self::OTHER_CPU)
    }

    /// Whether something has been tested, and what it was has been lost.
    pub fn is_nameless(self) -> bool {
        self != Self::NONE && self.0 >> Self::FIRST_FEATURE == 0
    }

    pub fn without(self, other: Self) -> Self {
        if self == Self::EVERYTHING { self } else { Self(self.0 & !other.0) }
    }
}

impl BitOr for Facts {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Facts {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// What each value of one bit implies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bit {
    pub set: Facts,
    pub clear: Facts,
    /// Whether it also depends on the CPU in some way that the facts leave out.
    pub unsure: bool,
}

impl Bit {
    pub const ZERO: Self = Self { set: Facts::EVERYTHING, clear: Facts::NONE, unsure: false };
    pub const ONE: Self = Self::ZERO.not();
    pub const UNSURE: Self = Self { set: Facts::NONE, clear: Facts::NONE, unsure: true };

    pub const fn not(self) -> Self {
        Self { set: self.clear, clear: self.set, unsure: self.unsure }
    }

    pub fn equal_to(self, value: bool) -> Self {
        if value { self } else { self.not() }
    }

    pub fn and(self, other: Self) -> Self {
        if self.set == Facts::EVERYTHING || other.set == Facts::EVERYTHING {
            return Self::ZERO;
        }
        Self { set: self.set | other.set, clear: self.clear & other.clear, unsure: self.unsure || other.unsure }
    }

    pub fn or(self, other: Self) -> Self {
        self.not().and(other.not()).not()
    }

    pub fn xor(self, other: Self) -> Self {
        self.and(other.not()).or(self.not().and(other))
    }

    /// This bit as it is where `facts` hold.
    pub fn given(self, facts: Facts) -> Self {
        Self { set: self.set | facts, clear: self.clear | facts, unsure: self.unsure }
    }

    /// A bit that is this one or the other.
    pub fn either(self, other: Self) -> Self {
        Self { set: self.set & other.set, clear: self.clear & other.clear, unsure: self.unsure || other.unsure }
    }

    /// Whether a branch on it depends on the CPU in a way that is not understood. A bit that seems constant counts,
    /// since some store to it may have been missed.
    pub fn is_vague(self) -> bool {
        self.unsure || self.set == self.clear || self.set == Facts::EVERYTHING || self.clear == Facts::EVERYTHING
    }
}

/// The least significant first.
pub type Bits = [Bit; 64];

/// The CPU that is asked about, as its feature bits would describe it.
pub struct Subject {
    arch: Arch,
    pub lacking: FeatureSet,
    avx_family: FeatureSet,
    /// The features that have a bit in [`Facts`].
    named: Vec<FeatureSet>,
}

impl Subject {
    pub fn new(arch: Arch, lacking: FeatureSet, avx_family: FeatureSet) -> Self {
        let present = (FeatureSet::all(arch) - lacking).features(arch);
        let named = present
            .iter()
            .rev()
            .take(64 - Facts::FIRST_FEATURE)
            .map(|feature| FeatureSet::of(arch, [feature]))
            .collect();
        Self { arch, lacking, avx_family, named }
    }

    /// The features that `facts` say were tested.
    pub fn features(&self, facts: Facts) -> FeatureSet {
        self.named
            .iter()
            .enumerate()
            .filter(|(index, _)| facts.0 >> (index + Facts::FIRST_FEATURE) & 1 == 1)
            .map(|(_, feature)| *feature)
            .collect()
    }

    fn feature_bit(&self, feature: FeatureSet) -> Bit {
        if feature.is_empty() {
            return Bit::UNSURE;
        }
        let tested =
            Facts::CHECKED | if feature.intersects(self.avx_family) { Facts::CHECKED_AVX } else { Facts::NONE };
        if feature.intersects(self.lacking) {
            return Bit { set: tested | Facts::OTHER_CPU, clear: Facts::NONE, unsure: false };
        }
        let own = self
            .named
            .iter()
            .position(|named| feature.intersects(*named))
            .map_or(0, |index| 1 << (index + Facts::FIRST_FEATURE));
        Bit { set: tested | Facts(own), clear: Facts::OTHER_CPU, unsure: false }
    }

    pub fn cpuid(&self, leaf: u32, subleaf: u32, register: CpuidRegister) -> Bits {
        /// OSXSAVE, which says that the kernel has switched on XSAVE, the bit below.
        const OSXSAVE: usize = 27;
        std::array::from_fn(|position| {
            let position =
                if (leaf, register, position) == (1, CpuidRegister::Ecx, OSXSAVE) { OSXSAVE - 1 } else { position };
            if position < 32 {
                self.feature_bit(FeatureSet::from_cpuid_bits(leaf, subleaf, register, 1 << position))
            } else {
                Bit::ZERO
            }
        })
    }

    pub fn xcr0(&self) -> Bits {
        let enabled = (FeatureSet::all(self.arch) - self.lacking).xcr0_bits() | 3;
        std::array::from_fn(|position| match position {
            32.. => Bit::ZERO,
            _ if enabled >> position & 1 == 1 => Bit { set: Facts::CHECKED, clear: Facts::OTHER_CPU, unsure: false },
            _ => Bit { set: Facts::CHECKED | Facts::OTHER_CPU, clear: Facts::NONE, unsure: false },
        })
    }

    pub fn hwcap(&self, word: Hwcap) -> Bits {
        std::array::from_fn(|position| self.feature_bit(FeatureSet::from_hwcap_bits(self.arch, word, 1 << position)))
    }
}

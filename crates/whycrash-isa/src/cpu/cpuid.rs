//! x86 CPUs from CPUID results, and CPUID results for x86 CPUs.

use super::{Cpu, CpuBasis};
use crate::catalog::{Location, Model};
use crate::feature_set::XCR0_STATES;
use crate::{Arch, FeatureSet};

const ARCH: Arch = Arch::X86_64;
/// CPUID.1:ECX: the operating system has enabled XSAVE.
const OSXSAVE: u32 = 1 << 27;
/// CPUID.7.0:ECX: the operating system has enabled protection keys.
const OSPKE: u32 = 1 << 4;
/// What the Pentium and Celeron parts of a generation may have fused off.
const FUSED_OFF: &str = "avx bmi1 bmi2 adx aes pclmulqdq rdrand sse4_1 popcnt";

/// One of the registers in which CPUID answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the variants are the registers' names")]
pub enum CpuidRegister {
    Eax,
    Ebx,
    Ecx,
    Edx,
}

/// A question to CPUID, and its answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields have the names of the processor's manual")]
pub struct CpuidLeaf {
    pub leaf: u32,
    pub subleaf: u32,
    pub eax: u32,
    pub ebx: u32,
    pub ecx: u32,
    pub edx: u32,
}

impl CpuidLeaf {
    fn registers(&mut self) -> [(CpuidRegister, &mut u32); 4] {
        use CpuidRegister::{Eax, Ebx, Ecx, Edx};
        [(Eax, &mut self.eax), (Ebx, &mut self.ebx), (Ecx, &mut self.ecx), (Edx, &mut self.edx)]
    }
}

impl Cpu {
    /// The CPU that gave these answers. The features of a leaf that is not given stay unknown, unless leaf 0 or the
    /// model rules them out.
    pub fn from_cpuid(leaves: &[CpuidLeaf], xcr0: Option<u64>) -> Self {
        let find = |leaf| leaves.iter().find(|answer| answer.leaf == leaf && answer.subleaf == 0);
        let (present, absent) = reported_features(leaves, find(0).map(|answer| answer.eax));
        let mut off = xcr0.map_or(FeatureSet::EMPTY, switched_off);
        if find(1).is_some_and(|answer| answer.ecx & OSXSAVE == 0) {
            off |= FeatureSet::named(ARCH, "xsave").with_dependents(ARCH);
        }
        if find(7).is_some_and(|answer| answer.ecx & OSPKE == 0) {
            off |= FeatureSet::named(ARCH, "pku");
        }
        let mut cpu = Self::observed(ARCH, present, absent | (off - present), off & present);
        if let Some(signature) = find(1).map(|answer| answer.eax) {
            let (family, number) = family_and_model(signature);
            let vendor = find(0).map(|answer| [answer.ebx, answer.edx, answer.ecx].map(u32::to_le_bytes).concat());
            let vendor = String::from_utf8_lossy(vendor.as_deref().unwrap_or_default());
            let model = identify(vendor.trim_matches('\0'), family, number).map(|(model, _)| model);
            cpu = model.into_iter().fold(cpu, Self::identified_as);
            cpu.name = Some(describe(cpu.name.as_deref().unwrap_or("x86 CPU"), family, number));
        }
        cpu
    }

    /// What XCR0 alone tells. It cannot tell AVX from AVX2, or a feature that is absent from one that is switched off.
    pub fn from_xcr0(xcr0: u64) -> Self {
        let off = switched_off(xcr0);
        let states: FeatureSet = XCR0_STATES.iter().map(|(name, _)| FeatureSet::named(ARCH, name)).collect();
        Self::observed(ARCH, (states - off).with_implied(ARCH), off, FeatureSet::EMPTY)
    }

    /// The x86 model with this displayed family and model number. `vendor` is CPUID's string, or empty if unknown.
    pub fn from_family_model(vendor: &str, family: u32, model: u32) -> Option<Self> {
        let (found, has_cut_down_parts) = identify(vendor, family, model)?;
        let mut cpu = Self { basis: CpuBasis::Model, ..Self::from(found) };
        if has_cut_down_parts {
            cpu.forget_fused_off_features();
        }
        cpu.name = Some(describe(&found.title(), family, model));
        Some(cpu)
    }

    pub(super) fn forget_fused_off_features(&mut self) {
        let mut doubtful = FeatureSet::named(ARCH, FUSED_OFF);
        if self.usable().intersects(FeatureSet::named(ARCH, "avx")) {
            doubtful = doubtful - FeatureSet::named(ARCH, "sse4_1 popcnt");
        }
        self.present = (self.usable() - doubtful.with_dependents(ARCH)).features(ARCH).into_iter().collect();
    }

    /// The host's `answer` with every feature that this CPU lacks taken out.
    pub fn mask_cpuid(&self, mut answer: CpuidLeaf) -> CpuidLeaf {
        let lacking = self.lacking();
        let lacks = |name| lacking.intersects(FeatureSet::named(ARCH, name));
        let (leaf, subleaf) = (answer.leaf, answer.subleaf);
        for (register, value) in answer.registers() {
            let here = lacking & FeatureSet::from_cpuid_bits(leaf, subleaf, register, *value);
            for location in here.infos(ARCH).flat_map(|info| &info.locations) {
                if let Location::Cpuid { bit, .. } = location {
                    *value &= !(1 << bit);
                }
            }
        }
        let nothing = CpuidLeaf { leaf, subleaf, ..CpuidLeaf::default() };
        match (leaf, subleaf) {
            (1, _) if lacks("xsave") => answer.ecx &= !OSXSAVE,
            (7, 0) if lacks("pku") => answer.ecx &= !OSPKE,
            (0xd, _) if lacks("xsave") => answer = nothing,
            // The sizes stay the host's, since XSAVE still writes the host's layout.
            (0xd, 0) => answer.eax = self.mask_xcr0(answer.eax.into()) as u32,
            (0x1d | 0x1e, _) if lacks("amx_tile") => answer = nothing,
            (0x24, _) if lacks("avx10") => answer = nothing,
            (0x24, 0) if lacks("avx10_2") => answer.ebx = answer.ebx & !0xff | (answer.ebx & 0xff).min(1),
            _ => {}
        }
        answer
    }

    /// The vendor string and CPUID.1:EAX of this x86 model. For a level, those of a model that needs no more than it.
    pub fn cpuid_identity(&self) -> Option<(&'static str, u32)> {
        let name = self.model.as_deref()?.split('+').next()?;
        let (family, number) = Model::named(name).filter(|model| model.arch == ARCH)?.numbers().unwrap_or((0xf, 0x4));
        let is_amd = family > 0xf && family != 0x13 || name == "k8";
        let signature =
            family.saturating_sub(0xf) << 20 | (number >> 4) << 16 | family.min(0xf) << 8 | (number & 0xf) << 4;
        Some((if is_amd { "AuthenticAMD" } else { "GenuineIntel" }, signature))
    }

    /// The host's XCR0 without the registers that this CPU lacks.
    pub fn mask_xcr0(&self, xcr0: u64) -> u64 {
        const X87_AND_SSE: u64 = 0x3;
        let lacking = self.lacking();
        let gone = XCR0_STATES.iter().filter(|(name, _)| lacking.intersects(FeatureSet::named(ARCH, name)));
        gone.fold(xcr0, |value, (_, bits)| value & !(bits & !X87_AND_SSE))
    }
}

/// The features whose bits are set, and those whose bits are clear.
fn reported_features(leaves: &[CpuidLeaf], highest_leaf: Option<u32>) -> (FeatureSet, FeatureSet) {
    let is_beyond = |leaf: u32| leaf < 0x8000_0000 && highest_leaf.is_some_and(|highest| highest > 0 && leaf > highest);
    let mut present = FeatureSet::EMPTY;
    let mut absent = FeatureSet::located(ARCH, |at| matches!(at, Location::Cpuid { leaf, .. } if is_beyond(leaf)));
    for mut answer in leaves.iter().copied().filter(|answer| !is_beyond(answer.leaf)) {
        let (leaf, subleaf) = (answer.leaf, answer.subleaf);
        for (register, value) in answer.registers() {
            present |= FeatureSet::from_cpuid_bits(leaf, subleaf, register, *value);
            absent |= FeatureSet::from_cpuid_bits(leaf, subleaf, register, !*value);
        }
        if leaf == 0x24 && subleaf == 0 {
            *(if answer.ebx & 0xff >= 2 { &mut present } else { &mut absent }) |= FeatureSet::named(ARCH, "avx10_2");
        }
    }
    (present, absent)
}

fn switched_off(xcr0: u64) -> FeatureSet {
    let off = XCR0_STATES.iter().filter(|(_, bits)| xcr0 & bits != *bits);
    off.map(|(name, _)| FeatureSet::named(ARCH, name)).collect::<FeatureSet>().with_dependents(ARCH)
}

fn family_and_model(signature: u32) -> (u32, u32) {
    let (family, model) = (signature >> 8 & 0xf, signature >> 4 & 0xf);
    let extended_family = if family == 0xf { signature >> 20 & 0xff } else { 0 };
    let extended_model = if family >= 6 { signature >> 12 & 0xf0 } else { 0 };
    (family + extended_family, model | extended_model)
}

pub(super) fn identify(vendor: &str, family: u32, number: u32) -> Option<(&'static Model, bool)> {
    let vendor = vendor.to_ascii_lowercase().replace("hygon", "amd");
    Model::identify(ARCH, family, number).filter(|(model, _)| match model.maker {
        // Intel, AMD and QEMU's own models all use family 15.
        Some(maker) if !vendor.is_empty() => vendor.contains(&maker.to_ascii_lowercase()),
        _ => family != 0xf,
    })
}

fn describe(title: &str, family: u32, number: u32) -> String {
    format!("{title} (family {family}, model {number})")
}

//! What is known about one processor.

mod brand;
mod cpuid;
mod cpuinfo;
mod flags;
mod native;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::cpuid::{CpuidLeaf, CpuidRegister};

use crate::catalog::{self, Model};
use crate::table::lists;
use crate::{Arch, Feature, FeatureSet};

/// A processor. A feature that is in none of its sets is unknown, not absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cpu {
    /// Its architecture.
    pub arch: Option<Arch>,
    /// A description for people, such as `Intel Broadwell (family 6, model 79)`.
    pub name: Option<String>,
    /// The nearest known model, as `--cpu` takes it.
    pub model: Option<String>,
    /// Features that programs can use.
    pub present: BTreeSet<Feature>,
    /// Features that it lacks.
    pub absent: BTreeSet<Feature>,
    /// Features that the hardware has and the operating system has switched off.
    pub disabled: BTreeSet<Feature>,
    /// How the feature sets were learnt.
    pub basis: CpuBasis,
}

/// How a processor's features were learnt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CpuBasis {
    /// The machine itself reported them.
    Observed,
    /// They are those of its model. A hypervisor may hide some.
    #[default]
    Model,
}

/// Whether a processor can run the instructions of a feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// It can.
    Present,
    /// The hardware, or the virtual machine, lacks the feature.
    Absent,
    /// The operating system has not enabled the feature's registers.
    Disabled,
    /// The evidence does not say.
    Unknown,
}

/// A name that stands for no CPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnknownCpu {
    /// It is no known model or level.
    #[error("unknown CPU {0:?}; `whycrash cpu` lists the known models")]
    Name(String),
    /// It is `native`, on a system that does not tell.
    #[error("cannot read this machine's CPU features; name a model from `whycrash cpu` instead")]
    Native,
}

impl From<&Model> for Cpu {
    fn from(model: &Model) -> Self {
        let absent = FeatureSet::all(model.arch) - model.features - model.optional;
        Self {
            name: Some(model.title()),
            model: Some(model.name.to_owned()),
            basis: CpuBasis::Model,
            ..Self::observed(model.arch, model.features, absent, FeatureSet::EMPTY)
        }
    }
}

impl Cpu {
    /// A model or level in any usual spelling, or `native` for this machine.
    pub fn named(spelling: &str) -> Result<Self, UnknownCpu> {
        let name = spelling.trim().to_ascii_lowercase();
        let name = name.trim_start_matches("-march=").trim_start_matches("-mcpu=");
        if matches!(name, "native" | "host") {
            return native::detect().ok_or(UnknownCpu::Native);
        }
        let mut parts = name.split('+');
        let model = parts.next().and_then(model_in_any_spelling);
        let cpu = model.and_then(|model| parts.try_fold(Self::from(model), Self::with_modifier));
        cpu.ok_or_else(|| UnknownCpu::Name(spelling.to_owned()))
    }

    /// Applies a compiler-style modifier, such as the `crc` of `armv8-a+crc` or the `noavx` of `haswell+noavx`.
    fn with_modifier(self, modifier: &str) -> Option<Self> {
        let arch = self.arch?;
        let expand = |name| match (arch, name) {
            (Arch::Aarch64, "crypto") => FeatureSet::named(arch, "aes pmull sha1 sha2"),
            (Arch::Aarch64, "aes") => FeatureSet::named(arch, "aes pmull"),
            (Arch::Aarch64, "sha2") => FeatureSet::named(arch, "sha1 sha2"),
            (Arch::Aarch64, "sha3") => FeatureSet::named(arch, "sha3 sha512"),
            (Arch::Aarch64, "sm4") => FeatureSet::named(arch, "sm3 sm4"),
            (Arch::Aarch64, "fp16") => FeatureSet::named(arch, "fphp asimdhp"),
            _ => FeatureSet::named(arch, name),
        };
        let added = expand(modifier).with_implied(arch);
        let removed = modifier.strip_prefix("no").map(expand).unwrap_or_default().with_dependents(arch);
        let (present, absent) = ((self.usable() | added) - removed, (self.lacking() - added) | removed);
        (!(added | removed).is_empty()).then(|| Self {
            name: self.name.map(|name| format!("{name} +{modifier}")),
            model: self.model.map(|name| format!("{name}+{modifier}")),
            basis: CpuBasis::Model,
            ..Self::observed(arch, present, absent, FeatureSet::EMPTY)
        })
    }

    /// A CPU that reported these features. What depends on an absent or disabled feature shares its state.
    fn observed(arch: Arch, present: FeatureSet, absent: FeatureSet, disabled: FeatureSet) -> Self {
        // Hypervisors do list a feature without the one that it builds on, and then neither can be trusted.
        let doubtful = absent.with_dependents(arch) - absent;
        let absent = (absent | doubtful) - present - disabled;
        let members = |set: FeatureSet| set.features(arch).into_iter().collect();
        let mut cpu = Self {
            arch: Some(arch),
            present: members(present - doubtful - disabled),
            absent: members(absent),
            disabled: members(disabled),
            basis: CpuBasis::Observed,
            ..Self::default()
        };
        cpu.model = cpu.level().map(str::to_owned);
        cpu
    }

    /// Takes the model's name, and its word on the features that the evidence leaves open.
    ///
    /// A CPU that shows more than the model has is a newer one in a hypervisor's disguise, and takes nothing.
    fn identified_as(mut self, model: &Model) -> Self {
        let lacking = FeatureSet::all(model.arch) - model.features - model.optional;
        if !self.usable().intersects(lacking) {
            self.absent.extend((lacking - self.lacking()).features(model.arch));
            self.model = Some(model.name.to_owned());
            self.name.get_or_insert_with(|| model.title());
        }
        self
    }

    /// The features that programs can use.
    pub fn usable(&self) -> FeatureSet {
        self.arch.map_or(FeatureSet::EMPTY, |arch| FeatureSet::of(arch, &self.present))
    }

    /// The features that programs cannot use: those that are absent or switched off.
    pub fn lacking(&self) -> FeatureSet {
        self.arch.map_or(FeatureSet::EMPTY, |arch| FeatureSet::of(arch, self.absent.iter().chain(&self.disabled)))
    }

    /// The newest level that it is known to meet, such as `x86-64-v3`.
    pub fn level(&self) -> Option<&'static str> {
        let usable = self.usable();
        let levels = catalog::models(self.arch?).iter().filter(|model| model.maker.is_none());
        let met = levels.filter(|level| usable.contains_all(level.features));
        met.reduce(|older, newer| if newer.features == older.features { older } else { newer }).map(|level| level.name)
    }

    /// Whether this processor can use `feature`.
    pub fn support(&self, feature: &Feature) -> Support {
        if self.disabled.contains(feature) {
            Support::Disabled
        } else if self.present.contains(feature) {
            Support::Present
        } else if self.absent.contains(feature) {
            Support::Absent
        } else {
            Support::Unknown
        }
    }
}

/// Finds a model, also with its maker in front or with QEMU's suffixes (`Haswell-noTSX-IBRS`, `EPYC-Rome-v2`).
fn model_in_any_spelling(spelling: &str) -> Option<&'static Model> {
    Model::named(spelling).or_else(|| {
        let words = spelling.split(['-', '_', ' ']);
        let is_decoration =
            |word: &&str| lists("intel amd ibm arm aws notsx ibrs ibpb base v1 v2 v3 v4 v5 v6 v7", word);
        let bare: String = words.filter(|word| !is_decoration(word)).collect();
        // `x86-64-v5` is no level, and must not pass for the baseline.
        Model::named(&bare).filter(|model| model.maker.is_some() || !spelling.contains("-v"))
    })
}

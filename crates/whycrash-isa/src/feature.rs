//! Optional parts of an instruction set.

use std::borrow::Cow;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::catalog::{self, FeatureInfo, Model};
use crate::{Arch, FeatureSet};

/// A CPU feature, spelt as Linux prints it in `/proc/cpuinfo`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Feature(Cow<'static, str>);

impl Feature {
    /// The feature with this `/proc/cpuinfo` name.
    pub fn new(name: impl Into<Cow<'static, str>>) -> Self {
        Self(name.into())
    }

    /// The `/proc/cpuinfo` name.
    pub fn name(&self) -> &str {
        &self.0
    }

    /// Reads any usual spelling, such as `SSE4.1`, `sse3`, `lse` or `FEAT_DotProd`.
    pub fn parse(arch: Arch, spelling: &str) -> Option<Self> {
        FeatureSet::named(arch, spelling.trim_start_matches("FEAT_")).features(arch).pop()
    }

    /// Its title and compiler flag.
    pub fn info(&self, arch: Arch) -> Option<&'static FeatureInfo> {
        catalog::features(arch).iter().find(|info| info.name == self.name())
    }

    /// Whether every CPU with this feature also has `other`.
    pub fn implies(&self, arch: Arch, other: &Self) -> bool {
        self.info(arch).is_some_and(|info| info.implied.intersects(FeatureSet::of(arch, [other])))
    }

    /// The first model that has it from each of the architecture's main makers, such as `Intel Haswell (2013)`.
    pub fn first_cpus(&self, arch: Arch) -> Vec<String> {
        let makers: &[_] = match arch {
            Arch::X86_64 | Arch::X86 => &[Some("Intel"), Some("AMD")],
            Arch::Aarch64 => &[Some("Arm"), Some("Apple")],
            _ => &[None],
        };
        let feature = FeatureSet::of(arch, [self]);
        // The Xeon Phi had AVX-512 first, but nobody would buy one to get it.
        let is_mainstream = |model: &&Model| !matches!(model.name, "knl" | "knm");
        let first = |maker: &Option<&str>| {
            let models = catalog::models(arch).iter().filter(is_mainstream);
            let with_it = models.filter(|model| model.maker == *maker && model.features.intersects(feature));
            with_it.min_by_key(|model| model.year)
        };
        makers.iter().filter_map(first).map(|model| format!("{} ({})", model.title(), model.year)).collect()
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

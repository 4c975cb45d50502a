//! What is known about one processor.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Arch, Feature};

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

impl Cpu {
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

//! Register values by name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The registers whose values are known, under their canonical names.
///
/// | Architecture | General | Floating-point control | Vector |
/// |---|---|---|---|
/// | x86-64 | `rax`…`r15`, `rip`, `eflags`, `fs_base`, `gs_base` | `mxcsr`, `fcw`, `fsw`, `fip` | `xmm0`…, `st0`… |
/// | x86 | `eax`…`edi`, `eip`, `eflags` | the same | the same |
/// | aarch64 | `x0`…`x30`, `sp`, `pc`, `pstate` | `fpcr`, `fpsr` | `v0`… |
/// | arm | `r0`…`r12`, `sp`, `lr`, `pc` | `fpscr` | |
/// | s390x | `r0`…`r15`, `pc`, `bea` | `fpc` | `f0`… |
/// | ppc64 | `r0`…`r31`, `pc`, `lr`, `ctr`, `msr` | `fpscr` | `f0`… |
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Registers {
    /// Integer and control registers.
    pub general: BTreeMap<String, u64>,
    /// Vector and floating-point registers, least significant byte first. Only the known low bytes are held.
    pub vector: BTreeMap<String, Vec<u8>>,
}

impl Registers {
    /// The value of the register with this canonical name.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.general.get(name).copied()
    }

    /// Records the value of the register with this canonical name.
    pub fn set(&mut self, name: &str, value: u64) {
        self.general.insert(name.to_owned(), value);
    }

    /// Whether no value is known.
    pub fn is_empty(&self) -> bool {
        self.general.is_empty() && self.vector.is_empty()
    }
}

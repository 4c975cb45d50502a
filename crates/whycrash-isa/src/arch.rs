//! The architectures that a report can name.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A processor architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Arch {
    /// 64-bit x86.
    X86_64,
    /// 32-bit x86.
    X86,
    /// 64-bit Arm.
    Aarch64,
    /// 32-bit Arm.
    Arm,
    /// 64-bit IBM Z.
    S390x,
    /// 64-bit POWER, little-endian.
    Ppc64le,
    /// 64-bit POWER, big-endian.
    Ppc64,
    /// 64-bit RISC-V.
    Riscv64,
}

impl Arch {
    /// Reads the spellings that kernels, runtimes and package managers use.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "x86_64" | "x86-64" | "amd64" | "x64" => Self::X86_64,
            "x86" | "i386" | "i586" | "i686" | "386" | "ia32" => Self::X86,
            "aarch64" | "arm64" | "arm64e" | "arm-64" => Self::Aarch64,
            "arm" | "armv7" | "armv7l" | "armhf" | "aarch32" => Self::Arm,
            "s390x" => Self::S390x,
            "ppc64le" | "ppc64el" | "powerpc64le" => Self::Ppc64le,
            "ppc64" | "powerpc64" => Self::Ppc64,
            "riscv64" => Self::Riscv64,
            _ => return None,
        })
    }

    /// The architecture of an ELF file or core, from its `e_machine`, its class and its byte order.
    pub fn from_elf(machine: u16, pointer_size: usize, is_big_endian: bool) -> Option<Self> {
        let all =
            [Self::X86_64, Self::X86, Self::Aarch64, Self::Arm, Self::S390x, Self::Ppc64le, Self::Ppc64, Self::Riscv64];
        all.into_iter().find(|arch| {
            (arch.elf_machine(), arch.pointer_size(), arch.is_big_endian()) == (machine, pointer_size, is_big_endian)
        })
    }

    /// Its `e_machine` in ELF files.
    pub fn elf_machine(self) -> u16 {
        match self {
            Self::X86_64 => 62,
            Self::X86 => 3,
            Self::Aarch64 => 183,
            Self::Arm => 40,
            Self::S390x => 22,
            Self::Ppc64le | Self::Ppc64 => 21,
            Self::Riscv64 => 243,
        }
    }

    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::X86 => "x86",
            Self::Aarch64 => "aarch64",
            Self::Arm => "arm",
            Self::S390x => "s390x",
            Self::Ppc64le => "ppc64le",
            Self::Ppc64 => "ppc64",
            Self::Riscv64 => "riscv64",
        }
    }

    /// Bytes in a pointer.
    pub fn pointer_size(self) -> usize {
        if matches!(self, Self::X86 | Self::Arm) { 4 } else { 8 }
    }

    /// Whether the most significant byte comes first in memory.
    pub fn is_big_endian(self) -> bool {
        matches!(self, Self::S390x | Self::Ppc64)
    }

    /// Whether this is x86 of either width.
    pub fn is_x86(self) -> bool {
        matches!(self, Self::X86_64 | Self::X86)
    }

    /// Whether the same CPUs run both, as with x86's two widths and POWER's two byte orders.
    pub fn shares_features_with(self, other: Self) -> bool {
        let is_power = |arch| matches!(arch, Self::Ppc64 | Self::Ppc64le);
        self == other || self.is_x86() && other.is_x86() || is_power(self) && is_power(other)
    }

    /// The canonical name of the stack pointer.
    pub fn stack_pointer(self) -> &'static str {
        match self {
            Self::X86_64 => "rsp",
            Self::X86 => "esp",
            Self::Aarch64 | Self::Arm | Self::Riscv64 => "sp",
            Self::S390x => "r15",
            Self::Ppc64le | Self::Ppc64 => "r1",
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

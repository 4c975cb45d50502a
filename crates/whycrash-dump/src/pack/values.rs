//! Which words may stay in a packed core.

use rustc_hash::FxHashMap;
use whycrash_isa::Arch;
use whycrash_model::{AddressRange, low_half_is_text};

use super::within;
use crate::Process;

/// An integer is small below this, in either sign. It can hold no more than two letters.
const SMALL: u64 = 1 << 16;

/// These hold the processor's state, and never a program's data.
pub(super) const CONTROL_REGISTERS: [&str; 10] =
    ["eflags", "pstate", "msr", "mxcsr", "fcw", "fsw", "fpcr", "fpsr", "fpc", "fpscr"];

pub(super) struct Values<'a> {
    process: &'a Process,
    stacks: Vec<AddressRange>,
    /// Other values that the diagnosis needs, each with what is written for it: itself, or a stand-in for text.
    pub(super) cited: FxHashMap<u64, u64>,
    /// Whether stacks and general registers stay as they are.
    pub(super) keeps_all: bool,
}

impl<'a> Values<'a> {
    pub(super) fn new(process: &'a Process, stacks: Vec<AddressRange>) -> Self {
        Self { process, stacks, cited: FxHashMap::default(), keeps_all: false }
    }

    /// Whether `value` is a small integer or a pointer into mapped memory.
    pub(super) fn is_harmless(&self, value: u64) -> bool {
        let is_small = value < SMALL || [u64::MAX, u32::MAX.into()].iter().any(|top| top.wrapping_sub(value) < SMALL);
        is_small || self.is_pointer(value)
    }

    /// What a word of a stack or a general register becomes, or `None` if it is zeroed.
    pub(super) fn on_stack(&self, value: u64) -> Option<u64> {
        if self.keeps_all { Some(value) } else { self.elsewhere(value) }
    }

    /// What a word of the loader's records becomes, or `None` if it is zeroed.
    pub(super) fn in_record(&self, value: u64) -> Option<u64> {
        (value < SMALL || self.process.mapping_at(value).is_some()).then_some(value)
    }

    /// What any other word becomes, or `None` if it is zeroed.
    pub(super) fn elsewhere(&self, value: u64) -> Option<u64> {
        if self.is_harmless(value) { Some(value) } else { self.cited.get(&value).copied() }
    }

    fn is_pointer(&self, value: u64) -> bool {
        let is_aarch64 = self.process.arch() == Some(Arch::Aarch64);
        // aarch64 ignores a tag in the top byte, and a return address has its authentication code above bit 47.
        if is_aarch64 && value >> 48 != 0 && self.is_code(value & u64::MAX >> 16) {
            return true;
        }
        let address = if is_aarch64 { value & u64::MAX >> 8 } else { value };
        if self.process.mapping_at(address).is_none() && self.process.module_at(address).is_none() {
            return false;
        }
        !low_half_is_text(value)
            || self.is_code(address)
            || within(&self.stacks, AddressRange::sized(address, 1)).next().is_some()
    }

    fn is_code(&self, address: u64) -> bool {
        let permissions = self.process.mapping_at(address).and_then(|mapping| mapping.permissions);
        permissions.map_or_else(|| self.process.module_at(address).is_some(), |permissions| permissions.execute)
    }
}

//! What each ABI leaves unsaid in call frame information, by DWARF register number.

use std::ops::RangeInclusive;

use whycrash_isa::Arch;

pub(super) struct Convention {
    pub(super) stack_pointer: u16,
    /// The column that stands for the pc in expressions, such as those of PLT entries.
    pub(super) program_counter: Option<u16>,
    /// How far the canonical frame address lies above the caller's stack pointer.
    pub(super) frame_address_bias: u64,
    /// The registers that keep their value across a call, unless a rule says otherwise.
    pub(super) preserved: &'static [RangeInclusive<u16>],
}

impl Convention {
    pub(super) fn of(arch: Arch) -> Self {
        let (stack_pointer, program_counter, preserved): (_, _, &[_]) = match arch {
            Arch::X86_64 => (7, Some(16), &[3..=3, 6..=6, 12..=15]),
            Arch::X86 => (4, Some(8), &[3..=3, 5..=7]),
            // Column 46 is the SVE vector granule, on which the size of a frame may depend.
            Arch::Aarch64 => (31, Some(32), &[18..=29, 46..=46]),
            Arch::Arm => (13, Some(15), &[4..=11]),
            // Compilers save general registers in floating-point ones here.
            Arch::S390x => (15, Some(65), &[6..=13, 24..=31]),
            Arch::Ppc64le | Arch::Ppc64 => (1, None, &[2..=2, 13..=31]),
            Arch::Riscv64 => (2, None, &[3..=4, 8..=9, 18..=27]),
        };
        let frame_address_bias = if arch == Arch::S390x { 160 } else { 0 };
        Self { stack_pointer, program_counter, frame_address_bias, preserved }
    }
}

//! The processor of the crashed machine, from the core alone.

use whycrash_isa::{Arch, Cpu, CpuidLeaf};
use whycrash_model::Fact;

use super::{ElfCore, auxiliary, note_type};
use crate::machine::xcr0_in_xsave;
use crate::{Process, Words};

/// How much of the loader's data, or of a static program's, is searched.
const MOST_SEARCHED: u64 = 8 << 20;
/// CPUID.1:EDX of every x86-64 processor: fpu, cx8, cmov, mmx, fxsr, sse and sse2.
const BASELINE_EDX: u32 = 0x0780_8101;
const EXTENDED: u32 = 0x8000_0000;
/// The leaves that glibc records, in its order. Old releases have only the first few.
const RECORDED: [(u32, u32); 7] =
    [(1, 0), (7, 0), (EXTENDED + 1, 0), (0xd, 1), (EXTENDED + 7, 0), (EXTENDED + 8, 0), (7, 1)];
/// By glibc's `enum cpu_features_kind`, which counts Hygon as AMD in some releases.
const VENDORS: [(u32, &[u8; 12]); 2] = [(1, b"GenuineIntel"), (2, b"AuthenticAMD")];

/// One arrangement of glibc's `struct cpu_features`. Offsets count from the record of leaf 1.
struct Layout {
    /// The vendor's kind, followed by the highest leaf.
    kind: isize,
    /// The family, followed by the model.
    family: isize,
    stride: usize,
    leaves: usize,
}

/// Vendors backport these, so the release does not tell which one is in use.
const LAYOUTS: [Layout; 3] = [
    Layout { kind: -20, family: -12, stride: 32, leaves: 7 },
    Layout { kind: 104, family: 112, stride: 16, leaves: 6 },
    Layout { kind: -8, family: 48, stride: 16, leaves: 3 },
];

pub(super) fn recover(core: &ElfCore, process: &Process) -> Option<Fact<Cpu>> {
    let arch = core.arch?;
    if !arch.is_x86() {
        let (first, second) = (core.auxiliary(auxiliary::HWCAP)?, core.auxiliary(auxiliary::HWCAP2));
        let second =
            second.or(core.auxiliary_vector.iter().step_by(2).any(|&key| key == auxiliary::HWCAP2).then_some(0));
        let is_described = matches!(arch, Arch::Aarch64 | Arch::S390x | Arch::Ppc64le | Arch::Ppc64);
        return is_described.then(|| Fact::stated(Cpu::from_hwcap(arch, first, second), "core: AT_HWCAP"));
    }
    let xcr0 = xcr0_in_xsave(&core.first_note(note_type::X86_XSTATE), core.words);
    match glibc_record(core, process) {
        Some(leaves) => Some(Fact::stated(Cpu::from_cpuid(&leaves, xcr0), "core: glibc's CPUID record")),
        None => xcr0.map(|xcr0| Fact::stated(Cpu::from_xcr0(xcr0), "core: XCR0")),
    }
}

/// glibc keeps the answers of CPUID in the loader's data, or in that of a static program.
fn glibc_record(core: &ElfCore, process: &Process) -> Option<Vec<CpuidLeaf>> {
    let keeper = process.module_at(core.auxiliary(auxiliary::BASE).or(core.auxiliary(auxiliary::PHDR))?)?.range;
    let dumped = process.dumped();
    let segments = dumped.segments_from(keeper.start).iter().take_while(|segment| segment.range.start < keeper.end);
    let mut budget = MOST_SEARCHED;
    segments.filter(|segment| !process.is_executable(segment.range.start)).find_map(|segment| {
        let size = segment.range.size().min(budget);
        budget -= size;
        // The record may cross into the next segment.
        let bytes = dumped.bytes(segment.range.start, if size == 0 { 0 } else { size as usize + 256 });
        let has_baseline = |(_, word): &(usize, &[u8; 4])| u32::from_le_bytes(**word) & BASELINE_EDX == BASELINE_EDX;
        let places = bytes.as_chunks::<4>().0.iter().enumerate().skip(3).filter(has_baseline);
        places
            .flat_map(|(edx, _)| LAYOUTS.iter().map(move |layout| (4 * (edx - 3), layout)))
            .find_map(|(start, layout)| read_record(&bytes, start, layout, core.words))
    })
}

/// The leaves of the record whose leaf 1 is at `start`, if its other fields agree with that leaf.
fn read_record(bytes: &[u8], start: usize, layout: &Layout, words: Words) -> Option<Vec<CpuidLeaf>> {
    let field = |offset: isize| words.u32(bytes, start.checked_add_signed(offset)?);
    let (signature, kind, highest) = (field(0)?, field(layout.kind)?, field(layout.kind + 4)?);
    let base = (signature >> 8 & 0xf, signature >> 4 & 0xf);
    let extended = (base.0 + (signature >> 20 & 0xff), base.1 | (signature >> 12 & 0xf0));
    let stored = (field(layout.family)?, field(layout.family + 4)?);
    if signature >> 28 != 0
        || extended.0 < 5
        || !(1..=5).contains(&kind)
        || !(1..=0x40).contains(&highest)
        || stored != base && stored != extended
    {
        return None;
    }
    let vendor = VENDORS.iter().find(|(number, _)| *number == kind).map_or(&[0; 12], |(_, name)| name);
    let (ebx, edx, ecx) = (words.u32(vendor, 0)?, words.u32(vendor, 4)?, words.u32(vendor, 8)?);
    let mut leaves = vec![CpuidLeaf { leaf: 0, subleaf: 0, eax: highest, ebx, ecx, edx }];
    for (index, &(leaf, subleaf)) in RECORDED[..layout.leaves].iter().enumerate() {
        let register = |number: usize| words.u32(bytes, start + index * layout.stride + 4 * number);
        let [eax, ebx, ecx, edx] = [register(0)?, register(1)?, register(2)?, register(3)?];
        // Old releases ask only some vendors for the extended leaves.
        if leaf < EXTENDED || eax | ebx | ecx | edx != 0 {
            leaves.push(CpuidLeaf { leaf, subleaf, eax, ebx, ecx, edx });
        }
    }
    Some(leaves)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BROADWELL: [u32; 4] = [0x406f1, 0, 0x7ffe_fbff, 0xbfeb_fbff];
    const LEAF_7: [u32; 4] = [0, 0x021c_bfbb, 0, 0];

    fn leaves_in(record: &[&[u32]], leaf_1: usize) -> Option<Vec<CpuidLeaf>> {
        let bytes: Vec<u8> = record.concat().into_iter().chain([0; 64]).flat_map(u32::to_le_bytes).collect();
        LAYOUTS.iter().find_map(|layout| read_record(&bytes, 4 * leaf_1, layout, Arch::X86_64.into()))
    }

    #[test]
    fn each_layout_of_the_record_is_read() {
        for (record, leaf_1) in [
            (&[&[1, 20][..], &BROADWELL, &LEAF_7, &[0; 4], &[6, 79]][..], 2),
            (&[&BROADWELL[..], &LEAF_7, &[0; 18], &[1, 20, 6, 79, 1]], 0),
            (&[&[1, 20, 6, 79, 1][..], &BROADWELL, &[0; 4], &LEAF_7], 5),
        ] {
            let leaves = leaves_in(record, leaf_1).unwrap();
            assert_eq!((leaves[0].eax, leaves[1].eax, leaves[2].ebx), (20, BROADWELL[0], LEAF_7[1]));
            assert!(leaves.iter().all(|leaf| leaf.leaf < EXTENDED), "leaves of zeros were never asked for");
        }
    }

    #[test]
    fn a_copy_of_leaf_1_beside_another_model_is_no_record() {
        assert_eq!(leaves_in(&[&[1, 20, 6, 85, 1], &BROADWELL, &[0; 4], &LEAF_7], 5), None);
    }
}

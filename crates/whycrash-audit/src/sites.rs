//! The places of particular instructions, for a tracer that puts breakpoints on them. Data is never among them.

use rayon::prelude::*;
use whycrash_binary::image::{Image, ImageError};
use whycrash_isa::{Arch, Cpu};

use crate::families::Families;
use crate::machine::Traits;
use crate::program::{self, Function};

/// An instruction in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// Where it is.
    pub file_offset: u64,
    /// Its length in bytes.
    pub length: u8,
    /// What it is.
    pub kind: SiteKind,
}

/// Why an instruction is listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// It faults on the CPU.
    Lacking,
    /// `cpuid`.
    Cpuid,
    /// `xgetbv`, on a CPU that has it.
    Xgetbv,
    /// It sets the floating-point mode.
    FloatControl,
}

/// Every instruction of `file` that `cpu` lacks, that asks about the CPU or that sets the floating-point mode, in order.
pub fn sites(file: &[u8], cpu: &Cpu) -> Result<Vec<Site>, ImageError> {
    let image = Image::parse(file)?;
    let faulting = cpu.lacking() - Families::of(image.arch).silent;
    let kinds = [
        (Traits::CPUID, SiteKind::Cpuid),
        (Traits::XGETBV, SiteKind::Xgetbv),
        (Traits::FLOAT_MODE, SiteKind::FloatControl),
    ];
    let kind = |features: whycrash_isa::FeatureSet, traits: Traits| match features.intersects(faulting) {
        true => Some(SiteKind::Lacking),
        false => kinds.iter().find(|(wanted, _)| traits.contains(*wanted)).map(|(_, kind)| *kind),
    };
    let mut functions = program::all_functions(&image);
    functions.retain(|function| kind(function.features, function.traits).is_some());
    Ok(list(&image, &functions, kind))
}

/// The file offsets of the instructions that set the floating-point mode, in order. This is far quicker than [`sites`].
pub fn float_control_sites(file: &[u8]) -> Result<Vec<u64>, ImageError> {
    let image = Image::parse(file)?;
    let pieces =
        image.code.iter().flat_map(|section| section.clone().step_by(1 << 20).map(move |start| (start, section.end)));
    let search = |&(start, end): &(u64, u64)| {
        let bytes = image.bytes_at(start);
        let bytes = &bytes[..bytes.len().min((end - start).min((1 << 20) + 3) as usize)];
        float_control_candidates(image.arch, bytes).into_iter().map(move |offset| start + offset as u64)
    };
    let mut candidates: Vec<u64> = pieces.collect::<Vec<_>>().par_iter().flat_map_iter(search).collect();
    candidates.sort_unstable();
    let mut functions = program::functions_around(&image, &candidates);
    functions.retain(|function| function.traits.contains(Traits::FLOAT_MODE));
    let sites =
        list(&image, &functions, |_, traits| traits.contains(Traits::FLOAT_MODE).then_some(SiteKind::FloatControl));
    Ok(sites.into_iter().map(|site| site.file_offset).collect())
}

/// Where the bytes could be such an instruction.
fn float_control_candidates(arch: Arch, bytes: &[u8]) -> Vec<usize> {
    if arch != Arch::X86_64 {
        return memchr::memmem::find_iter(bytes, &[0x44, 0x1b, 0xd5]).collect();
    }
    // D9 is also a common ModRM byte, so x87 operands are taken only in the forms that real code has: on the stack,
    // at a fixed address, or straight through a register.
    let is_candidate = |&at: &usize| match (&bytes[at.saturating_sub(1)..at], &bytes[at..]) {
        ([0x0f | 0xf8 | 0x78], [0xae, operand, ..]) => operand >> 3 & 7 == 2 && operand >> 6 != 3,
        (_, [0xd9, 0x2c | 0x6c | 0xac | 0x24 | 0x64 | 0xa4, 0x24, ..]) => true,
        (_, [0xd9, 0x65 | 0x6d | 0xa5 | 0xad | 0x20..=0x23 | 0x25..=0x2b | 0x2d..=0x2f | 0x6f, ..]) => true,
        _ => false,
    };
    memchr::memchr2_iter(0xae, 0xd9, bytes).filter(is_candidate).collect()
}

fn list(
    image: &Image<'_>,
    functions: &[Function],
    kind: impl Fn(whycrash_isa::FeatureSet, Traits) -> Option<SiteKind> + Sync,
) -> Vec<Site> {
    let list_part = |part: &[Function]| {
        let mut sites = Vec::new();
        for function in part {
            let Some(start) = image.file_offset(function.start) else { continue };
            program::for_each_step(image, function, |step| {
                let site =
                    |kind| Site { file_offset: start + (step.address - function.start), length: step.length, kind };
                sites.extend(kind(step.features, step.traits).map(site));
            });
        }
        sites
    };
    let mut sites = functions.par_chunks(64).map(list_part).collect::<Vec<_>>().concat();
    if !sites.is_sorted_by_key(|site| site.file_offset) {
        sites.sort_by_key(|site| site.file_offset);
    }
    sites
}

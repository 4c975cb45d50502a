//! Finds every function of an image, in one parallel pass over its code.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use whycrash_binary::image::{AddressIndex, Image, Target};
use whycrash_isa::Arch;

use super::Function;
use super::scan::{Findings, Mention, Scan, Stretch, Use};
use crate::machine::{self, Traits};

/// About this much code is one thread's job.
const BATCH: u64 = 256 << 10;
const STARTS_IN_PART: usize = 4096;
/// How often calls to places that no function starts at are followed.
const ROUNDS: usize = 4;

pub struct Sweep {
    /// In order.
    pub found: Vec<Function>,
    pub batches: Vec<Vec<Mention>>,
}

pub fn mentions<'a>(batches: &'a [Vec<Mention>], function: &Function) -> &'a [Mention] {
    &batches[function.part as usize][function.links.start as usize..function.links.end as usize]
}

impl Sweep {
    pub fn new(image: &Image<'_>) -> Self {
        let mut sweep = Self { found: Vec::new(), batches: Vec::new() };
        sweep.scan(image, &stretches(image));
        let (mut tried, mut fresh) = (FxHashSet::default(), 0);
        for _ in 0..ROUNDS {
            let mut targets = sweep.stray_targets(image, fresh);
            targets.retain(|&target| tried.insert(target));
            if targets.is_empty() {
                break;
            }
            fresh = sweep.batches.len() as u32;
            let stretches = sweep.split(image, &targets);
            sweep.scan(image, &stretches);
        }
        sweep.drop_doubtful(image);
        sweep
    }

    pub fn starts(&self) -> AddressIndex {
        AddressIndex::new(self.found.iter().map(|found| found.start).collect())
    }

    fn scan(&mut self, image: &Image<'_>, stretches: &[Stretch]) {
        let batches = scan(image, stretches);
        self.found.reserve(batches.iter().map(|findings| findings.functions.len()).sum());
        for findings in batches {
            let part = self.batches.len() as u32;
            self.found.extend(findings.functions.into_iter().map(|function| Function { part, ..function }));
            self.batches.push(findings.mentions);
        }
        self.found.sort_by_key(|found| found.start);
    }

    /// The addresses, in order, that are called from the batches from `fresh` on, and at which no function starts.
    fn stray_targets(&self, image: &Image<'_>, fresh: u32) -> Vec<u64> {
        // A ppc64 call enters a function behind the instructions that find its data.
        if image.arch == Arch::Ppc64le {
            return Vec::new();
        }
        let starts = self.starts();
        let believed =
            self.found.par_iter().filter(|found| found.part >= fresh && !found.traits.contains(Traits::DOUBTFUL));
        let strays = |found| {
            let calls = mentions(&self.batches, found).iter().filter(|mention| mention.usage == Use::Call);
            calls
                .map(|call| call.address)
                .filter(|&target| starts.find(target).is_none() && image.code_at(target).is_some())
        };
        let mut targets: Vec<u64> = believed.flat_map_iter(strays).collect();
        targets.sort_unstable();
        targets.dedup();
        targets
    }

    /// Takes out the functions that hold `targets`, and returns what must be scanned in their place.
    fn split(&mut self, image: &Image<'_>, targets: &[u64]) -> Vec<Stretch> {
        let mut stretches: Vec<Stretch> = Vec::new();
        let mut replaced = FxHashSet::default();
        for &target in targets {
            let next = self.found.partition_point(|found| found.start <= target);
            let holder = self.found[..next].last().filter(|function| target < function.end);
            let section_end = image.code_at(target).map_or(target, |section| section.end);
            let end = holder.map_or_else(
                || self.found.get(next).map_or(section_end, |found| found.start.min(section_end)),
                |holder| holder.end,
            );
            let believed = holder.is_some_and(|holder| !holder.traits.contains(Traits::DOUBTFUL));
            if let Some(holder) = holder.filter(|holder| replaced.insert(holder.start) && believed) {
                stretches.push(Stretch { addresses: holder.start..target, declared: true, whole: true });
            } else if let Some(earlier) = stretches.last_mut() {
                earlier.addresses.end = earlier.addresses.end.min(target);
            }
            stretches.push(Stretch { addresses: target..end, declared: true, whole: believed });
        }
        self.found.retain(|found| !replaced.contains(&found.start));
        stretches
    }

    /// Keeps a doubtful function only if code that is believed, or a relocation, leads to it.
    fn drop_doubtful(&mut self, image: &Image<'_>) {
        let is_doubtful = |found: &Function| found.traits.contains(Traits::DOUBTFUL);
        let mut doubtful: FxHashMap<u64, &Function> =
            self.found.iter().filter(|found| is_doubtful(found)).map(|found| (found.start, found)).collect();
        if doubtful.is_empty() {
            return;
        }
        let is_transfer = |mention: &&Mention| matches!(mention.usage, Use::Call | Use::Jump);
        let transfers =
            |found| mentions(&self.batches, found).iter().filter(is_transfer).map(|mention| mention.address);
        // The rarer condition comes first, since a branch on it is predicted well.
        let into_doubtful = |found| {
            let hits = mentions(&self.batches, found).iter().filter(|mention| doubtful.contains_key(&mention.address));
            hits.filter(is_transfer).map(|mention| mention.address)
        };
        let believed = self.found.par_iter().filter(|found| !is_doubtful(found));
        let mut reached: Vec<u64> = believed.flat_map_iter(into_doubtful).collect();
        let relocated = image.pointers.iter().filter(|_| !image.position_dependent);
        reached.extend(
            relocated.filter_map(
                |pointer| {
                    if let Target::Address(address) = pointer.target { Some(address) } else { None }
                },
            ),
        );
        while let Some(address) = reached.pop() {
            reached.extend(doubtful.remove(&address).into_iter().flat_map(transfers));
        }
        let dropped: FxHashSet<u64> = doubtful.into_keys().collect();
        self.found.retain(|found| !dropped.contains(&found.start));
    }
}

/// Scans `stretches`, which are in order, in parallel.
fn scan(image: &Image<'_>, stretches: &[Stretch]) -> Vec<Findings> {
    let batch_of = |stretch: &Stretch| stretch.addresses.start / BATCH;
    let section_of = |stretch: &Stretch| image.code_at(stretch.addresses.start);
    let batches = stretches.chunk_by(|one, next| {
        batch_of(one) == batch_of(next)
            && section_of(one).is_some_and(|section| section.contains(&next.addresses.start))
    });
    let batches: Vec<&[Stretch]> = batches.collect();
    batches
        .into_par_iter()
        .with_max_len(1)
        .map(|batch| machine::decode(image, batch[0].addresses.start, Scan::new(image, batch)))
        .collect()
}

/// The executable sections, cut at every known function and into pieces that threads can share.
pub fn stretches(image: &Image<'_>) -> Vec<Stretch> {
    let roots = image.initialisers.iter().chain(&image.resolvers).chain(&image.entry).copied();
    let declared = AddressIndex::new(image.functions.iter().map(|function| function.start).collect());
    let is_undeclared = |&address: &u64| declared.find(address).is_none();
    let roots = roots.chain(image.exports.iter().map(|export| export.address).filter(is_undeclared));
    let mut starts: Vec<(u64, u64)> = image.functions.iter().map(|function| (function.start, function.size)).collect();
    starts.extend(roots.map(|address| (address, 0)));
    starts.sort_by_key(|start| start.0);
    // Hand-written unwind entries sometimes start an instruction after their symbol.
    starts.dedup_by(|later, earlier| {
        later.0 == earlier.0
            || (later.0 - earlier.0 <= 4
                && later.1 > 0
                && later.0.saturating_add(later.1) == earlier.0.saturating_add(earlier.1)
                && earlier.1 != u64::MAX)
    });

    let mut stretches = Vec::with_capacity(starts.len());
    for section in &image.code {
        let inside = &starts[starts.partition_point(|start| start.0 < section.start)
            ..starts.partition_point(|start| start.0 < section.end)];
        add_undeclared(
            image,
            section.start..inside.first().map_or(section.end, |first| first.0),
            false,
            &mut stretches,
        );
        // Telling padding from code reads all over the section, so it is worth threads.
        let cut = |(part, starts): (usize, &[(u64, u64)])| {
            let mut stretches = Vec::with_capacity(starts.len());
            for (index, &(start, size)) in (part * STARTS_IN_PART..).zip(starts) {
                let next = inside.get(index + 1).map_or(section.end, |next| next.0);
                let end = start.saturating_add(size).min(next);
                if size > 0 {
                    stretches.push(Stretch { addresses: start..end, declared: true, whole: true });
                }
                add_undeclared(image, end..next, size == 0, &mut stretches);
            }
            stretches
        };
        let parts: Vec<Vec<Stretch>> = inside.par_chunks(STARTS_IN_PART).enumerate().map(cut).collect();
        stretches.extend(parts.into_iter().flatten());
    }
    stretches
}

fn add_undeclared(image: &Image<'_>, mut addresses: Range<u64>, mut declared: bool, stretches: &mut Vec<Stretch>) {
    let is_padding = |addresses: &Range<u64>| {
        addresses.end - addresses.start < 16
            && matches!(image.bytes_at(addresses.start), [0xcc | 0x90 | 0x66 | 0x0f | 0, ..] if image.arch == Arch::X86_64)
    };
    if addresses.is_empty() || (!declared && is_padding(&addresses)) {
        return;
    }
    // On x86, the end of a run of `int3` is the one place where an instruction surely starts.
    let boundary = |from: u64, end: u64| {
        let bytes = image.bytes_at(from).get(..(end - from) as usize)?;
        let ends_function = |block: &[u8; 16]| match image.arch {
            Arch::X86_64 => block.ends_with(&[0xcc; 5]),
            Arch::Aarch64 => block.ends_with(&[0; 8]),
            _ => false,
        };
        bytes.as_chunks().0.iter().position(ends_function).map(|index| from + 16 * (index as u64 + 1))
    };
    while addresses.end - addresses.start > 2 * BATCH
        && let Some(cut) = boundary((addresses.start + BATCH).next_multiple_of(16), addresses.end)
    {
        stretches.push(Stretch { addresses: addresses.start..cut, declared, whole: false });
        (addresses.start, declared) = (cut, false);
    }
    stretches.extend((!addresses.is_empty()).then_some(Stretch { addresses, declared, whole: false }));
}

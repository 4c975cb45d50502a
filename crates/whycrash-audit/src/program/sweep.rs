//! Finds every function of an image, in one parallel pass over its code.

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use whycrash_binary::image::{AddressIndex, Image, Pointer};
use whycrash_isa::Arch;

use super::Function;
use super::scan::{Batch, Findings, Mention, Use};
use super::stretches::{self, BATCH, Stretch};
use crate::machine::{self, Traits};

/// How often calls to places that no function starts at are followed.
const ROUNDS: usize = 4;

pub struct Sweep {
    /// In order.
    pub found: Vec<Function>,
    pub batches: Vec<Vec<Mention>>,
}

pub fn mentions<'a>(batches: &'a [Vec<Mention>], function: &Function) -> &'a [Mention] {
    function.share_of(&batches[function.part as usize])
}

impl Sweep {
    pub fn new(image: &Image<'_>) -> Self {
        let mut sweep = Self { found: Vec::new(), batches: Vec::new() };
        sweep.add(stretches::in_parts(image, |stretches| scan(image, &stretches)));
        let (mut tried, mut fresh) = (FxHashSet::default(), 0);
        for _ in 0..ROUNDS {
            let mut targets = sweep.stray_targets(image, fresh);
            targets.retain(|&target| tried.insert(target));
            if targets.is_empty() {
                break;
            }
            fresh = sweep.batches.len() as u32;
            let stretches = sweep.split(image, &targets);
            sweep.add(scan(image, &stretches));
        }
        sweep.drop_doubtful(image);
        sweep
    }

    pub fn starts(&self) -> AddressIndex {
        AddressIndex::new(self.found.iter().map(|found| found.start).collect())
    }

    fn add(&mut self, batches: Vec<Findings>) {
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
        if !image.position_dependent {
            reached.extend(image.pointers().iter().filter_map(Pointer::address));
        }
        while let Some(address) = reached.pop() {
            reached.extend(doubtful.remove(&address).into_iter().flat_map(transfers));
        }
        let dropped: FxHashSet<u64> = doubtful.into_keys().collect();
        self.found.retain(|found| !dropped.contains(&found.start));
    }
}

/// Scans `stretches`, which are in order, in parallel.
fn scan(image: &Image<'_>, stretches: &[Stretch]) -> Vec<Findings> {
    let mut batches = Vec::new();
    let mut rest = stretches;
    while let Some(first) = rest.first().map(|first| first.addresses.start) {
        let end = image.code_at(first).map_or(first + 1, |section| section.end).min(first + BATCH);
        let (stretches, later) = rest.split_at(rest.partition_point(|stretch| stretch.addresses.start < end));
        batches.push((first, Batch { image, stretches }));
        rest = later;
    }
    batches
        .into_par_iter()
        .with_max_len(1)
        .flat_map_iter(|(start, batch)| machine::decode(image, start, batch))
        .collect()
}

//! Cuts the executable sections at every known function, and into pieces that threads can share.

use std::ops::Range;

use rayon::prelude::*;
use whycrash_binary::image::Image;
use whycrash_isa::Arch;

/// About this much code is one thread's job.
pub(super) const BATCH: u64 = 256 << 10;

/// A part of an executable section.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub addresses: Range<u64>,
    /// Whether a function is known to start at its first address.
    pub declared: bool,
    /// Whether that function is known to fill it.
    pub whole: bool,
}

/// In order.
pub fn stretches(image: &Image<'_>) -> Vec<Stretch> {
    in_parts(image, |stretches| stretches)
}

/// What `take` makes of each part of the stretches, in order. It runs while the part's code is still in the cache.
pub(super) fn in_parts<T: Send>(image: &Image<'_>, take: impl Fn(Vec<Stretch>) -> Vec<T> + Sync) -> Vec<T> {
    let starts = starts(image);
    let mut parts = Vec::new();
    for section in &image.code {
        let inside = &starts[starts.partition_point(|start| start.0 < section.start)
            ..starts.partition_point(|start| start.0 < section.end)];
        let (mut from, mut rest) = (section.start, inside);
        while from < section.end {
            let (part, later) = rest.split_at(rest.partition_point(|start| start.0 < from + BATCH));
            let end = later.first().map_or(section.end, |next| next.0);
            parts.push((from..end, part));
            (from, rest) = (end, later);
        }
    }
    let cut = |(addresses, starts): (Range<u64>, &[(u64, u64)])| {
        let mut stretches = Vec::with_capacity(starts.len());
        let next_start = |index: usize| starts.get(index).map_or(addresses.end, |next| next.0);
        add_undeclared(image, addresses.start..next_start(0), false, &mut stretches);
        for (index, &(start, size)) in starts.iter().enumerate() {
            let end = start.saturating_add(size).min(next_start(index + 1));
            if size > 0 {
                stretches.push(Stretch { addresses: start..end, declared: true, whole: true });
            }
            add_undeclared(image, end..next_start(index + 1), size == 0, &mut stretches);
        }
        take(stretches)
    };
    let taken: Vec<Vec<T>> = parts.into_par_iter().with_max_len(1).map(cut).collect();
    taken.into_iter().flatten().collect()
}

/// The starts and sizes of the known functions, in order.
fn starts(image: &Image<'_>) -> Vec<(u64, u64)> {
    let declared = image.functions.iter().map(|function| (function.start, function.size));
    let roots = image.initialisers.iter().chain(&image.resolvers).chain(&image.entry).map(|&address| (address, 0));
    let mut starts: Vec<(u64, u64)> = declared.chain(roots).collect();
    starts.sort_by_key(|start| start.0);
    // Hand-written unwind entries sometimes start an instruction after their symbol.
    starts.dedup_by(|later, earlier| {
        later.0 == earlier.0
            || (later.0 - earlier.0 <= 4
                && later.1 > 0
                && later.0.saturating_add(later.1) == earlier.0.saturating_add(earlier.1)
                && earlier.1 != u64::MAX)
    });
    starts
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

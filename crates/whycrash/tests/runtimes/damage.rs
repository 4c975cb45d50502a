//! A damaged heap is the normal case: reading one must end, and must not panic.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use whycrash_dump::{Dump, Source, Threads};

use crate::{local_files, open};

/// Reads `core` once for each seed, with some of the words of its memory replaced, and asks about `addresses`.
pub fn survives(core: &Path, seeds: u64, addresses: &[u64]) {
    let files = local_files();
    let segments = open(core).process().dumped().segments().to_vec();
    for seed in 0..seeds {
        let (file, segments) = (File::open(core).unwrap(), segments.clone());
        let size = file.metadata().unwrap().len();
        let read = move |offset: u64, buffer: &mut [u8]| {
            let count = file.read_at(buffer, offset).unwrap();
            for (position, word) in (offset..).step_by(8).zip(buffer[..count].chunks_exact_mut(8)) {
                let random = mix(position ^ mix(seed));
                // From one word in 32 to one in 4,096.
                if random.trailing_zeros() < 5 + seed as u32 % 8 {
                    continue;
                }
                let Some(segment) = segments.iter().rfind(|segment| segment.file_offset <= position) else { continue };
                let own_address = segment.range.start + (position - segment.file_offset);
                let old = u64::from_le_bytes(word.try_into().unwrap());
                let values = [
                    0,
                    u64::MAX,
                    1 << 63,
                    random,
                    own_address,
                    own_address - 8,
                    old ^ 1 << (random >> 32 & 63),
                    old >> 1,
                ];
                word.copy_from_slice(&values[(random >> 61) as usize].to_le_bytes());
            }
            count
        };
        let dump = Dump::from_source(Source::computed("damaged", size, read), files.clone()).unwrap();
        assert!(dump.crash(Threads::All).fault.signal.is_some(), "seed {seed}");
        addresses.iter().for_each(|address| drop(dump.place(*address)));
    }
}

/// SplitMix64.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

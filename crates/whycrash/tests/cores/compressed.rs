//! Large compressed cores, of which only a part is copied at first.

use std::fs;
use std::sync::Arc;

use whycrash_binary::{Modules, NoFiles};
use whycrash_dump::{Dump, Threads};

use crate::example;
use crate::raw_core::{PT_LOAD, RawCore};

const HEAP: u64 = 0x1000_0000;
const SIZE: u64 = 48 << 20;
const POINTED_AT: u64 = HEAP + (20 << 20);
const FAR_FROM_ALL: u64 = HEAP + (28 << 20);
const WORD: u64 = 0x0101_0101_0101_0101;

/// Opens the example with a large heap, into which a register points. `is_lost` then empties its file.
fn with_large_heap(is_lost: bool) -> Dump {
    let mut core = RawCore::decompress(&example("core.zst"));
    let entry = core.segments().into_iter().rfind(|segment| segment.kind == PT_LOAD).unwrap().entry;
    let (end, r15) = (core.0.len() as u64, core.notes()[0].1 + 112);
    for (at, value) in [(entry + 8, end), (entry + 16, HEAP), (entry + 32, SIZE), (entry + 40, SIZE), (r15, POINTED_AT)]
    {
        core.set(at, 8, value);
    }
    core.0.extend(vec![1; SIZE as usize]);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, zstd::encode_all(&core.0[..], 1).unwrap()).unwrap();
    let dump = Dump::open(file.path(), Arc::new(Modules::new(Arc::new(NoFiles)))).unwrap();
    if is_lost {
        file.as_file().set_len(0).unwrap();
    }
    dump
}

fn lacks_memory(dump: &Dump) -> bool {
    dump.crash(Threads::All).gaps.iter().any(|gap| gap.problem.contains("memory is left out"))
}

#[test]
fn all_of_its_memory_can_be_read() {
    let dump = with_large_heap(false);
    for address in (HEAP..HEAP + SIZE).step_by(1 << 18).skip(1) {
        assert_eq!(dump.process().pointer(address - 4), Some(WORD), "{address:#x}");
    }
    assert!(!lacks_memory(&dump));
}

#[test]
fn only_the_bulk_needs_the_file_again_and_is_never_made_up() {
    let dump = with_large_heap(true);
    assert_eq!([HEAP, POINTED_AT, HEAP + SIZE - 8].map(|address| dump.process().pointer(address)), [Some(WORD); 3]);
    assert!(!lacks_memory(&dump));
    assert_eq!(dump.process().pointer(FAR_FROM_ALL), None);
    assert!(lacks_memory(&dump));
}

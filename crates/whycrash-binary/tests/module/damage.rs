use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use whycrash_binary::{Bytes, FileRequest, Files, FoundFile, ModuleId, Modules};

use crate::workshop::Workshop;

struct OneFile(Bytes);

impl Files for OneFile {
    fn find<'a>(&'a self, _: FileRequest<'a>) -> Box<dyn Iterator<Item = FoundFile> + 'a> {
        Box::new(std::iter::once(FoundFile { path: "program".into(), bytes: self.0.clone() }))
    }
}

/// Asks every kind of question, and counts the calls that are found.
fn question(contents: Vec<u8>, offsets: &[u64]) -> usize {
    let module = Modules::new(Arc::new(OneFile(Bytes::new(contents)))).get(&ModuleId::default());
    module.symbol_named("main");
    module.imports();
    let ask = |offset: &u64| {
        module.function_at(*offset);
        module.variable_in("rax", *offset);
        module.calls_at(*offset).len()
    };
    offsets.iter().map(ask).sum()
}

#[test]
fn a_damaged_file_causes_no_panic_or_hang() {
    for options in ["-O0", "-O2", "-O2 -gz"] {
        let workshop = Workshop::new();
        let offset = workshop.numbers(&format!("cc -g {options} null_pointers.c -o program; ./program chain"))[0];
        let (intact, offsets) = (std::fs::read(workshop.path("program")).unwrap(), [offset, offset + 64, 0, u64::MAX]);
        assert!(question(intact.clone(), &offsets) > 0);
        let edit =
            (0..intact.len() - 8, prop_oneof![Just(0), Just(0xff), any::<u8>()], prop_oneof![Just(1), Just(8_usize)]);
        let config = Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(config).run(&prop::collection::vec(edit, 1..24), |edits| {
            let mut damaged = intact.clone();
            edits.into_iter().for_each(|(position, byte, length)| damaged[position..position + length].fill(byte));
            question(damaged, &offsets);
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn a_pipe_device_or_folder_is_not_opened() {
    let workshop = Workshop::new();
    workshop.run("mkfifo pipe; mkdir folder; ln -s /dev/zero device");
    for name in ["pipe", "folder", "device"] {
        assert_eq!(Bytes::open(&workshop.path(name)).unwrap_err().to_string(), "not a regular file");
    }
}

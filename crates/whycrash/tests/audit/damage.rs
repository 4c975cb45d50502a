//! Damaged files give an answer or an error, never a panic.

use std::fs;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::build::build;
use crate::packages::{tar, zip};

#[test]
fn changed_bytes_never_panic() {
    let source = "int main(void) { if (has_avx2()) kernel(); else shifts(); return 0; }";
    let program = fs::read(build("-s -Wl,-z,noseparate-code,-z,norelro", source)).unwrap();
    let originals = [zip(&[("a", &program)]), tar(&[("a", &program)]), program.clone(), program];
    let folder = tempfile::tempdir().unwrap();
    let paths = [folder.path().join("damaged")];
    let options = whycrash_audit::Options {
        cpu: whycrash_model::Cpu::named("nehalem").ok(),
        most_findings: 3,
        debug_files: Arc::new(whycrash_binary::NoFiles),
    };
    let edits =
        prop::collection::vec((any::<Index>(), prop_oneof![Just(0), Just(0xff), any::<u8>()], 1..9_usize), 1..8);
    let config = Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&(0..originals.len(), edits), |(original, edits)| {
        let mut bytes = originals[original].clone();
        for (place, value, length) in edits {
            let start = place.index(bytes.len() - length);
            bytes[start..start + length].fill(value);
        }
        fs::write(&paths[0], bytes).unwrap();
        let audit = whycrash_audit::audit(&paths, &options, &|_| {});
        prop_assert!(audit.files.len() + audit.skipped.len() + audit.errors.len() > 0);
        Ok(())
    });
    outcome.unwrap();
}

//! Cores that are cut, damaged, huge or changing.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use proptest::prelude::*;
use whycrash::files::LocalFiles;
use whycrash::pipeline::{Evidence, Explainer, Options};
use whycrash_dump::{Dump, Error, Source, Threads};
use whycrash_model::{Cause, Certainty, Report};

use crate::raw_core::{PT_LOAD, RawCore};
use crate::{example, fixture, functions, has_gap, report, support, without_files};

/// Finds the committed programs, and nothing of this machine's.
fn with_programs() -> Explainer {
    let empty_root = support::cached("empty-root", (), |_| ());
    let files = LocalFiles::new(Some(&empty_root), &[example(""), fixture("")], &[]).unwrap();
    Explainer::new(Options { files: Arc::new(files), all_threads: true, ..Options::default() })
}

fn explain_bytes(explainer: &Explainer, bytes: Vec<u8>) -> Result<Vec<Report>, Error> {
    let source = Source::computed("core", bytes.len() as u64, move |offset, buffer| {
        bytes.get(offset as usize..).unwrap_or_default().read(buffer).unwrap()
    });
    let dump = Dump::from_source(source, explainer.modules())?;
    dump.place(0x1000);
    Ok(explainer.explain_evidence(vec![Evidence::Dump(Box::new(dump))]))
}

#[test]
fn a_file_that_is_no_core_is_named_with_its_trouble() {
    let folder = tempfile::tempdir().unwrap();
    let core = RawCore::decompress(&example("core.zst")).0;
    let compressed = fs::read(example("core.zst")).unwrap();
    for (bytes, trouble) in [
        (&[][..], "empty"),
        (&core[..40], "header is cut short"),
        (&core[..1000], "cut short at 1000 bytes"),
        (&compressed[..20], "cannot read"),
    ] {
        let path = folder.path().join("suspect");
        fs::write(&path, bytes).unwrap();
        let output = support::whycrash([&path]);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{message}");
        assert!(message.contains("suspect") && message.contains(trouble), "{message}");
    }
}

#[test]
fn a_core_that_is_cut_at_any_boundary_gives_what_survives() {
    let (explainer, core) = (with_programs(), RawCore::decompress(&example("core.zst")));
    let notes = core.notes();
    let boundaries = core.segments().into_iter().flat_map(|segment| [segment.entry, segment.offset]);
    let boundaries = boundaries.chain(notes.iter().flat_map(|&(header, content)| [header, content])).chain([4, 18, 64]);
    for length in boundaries.flat_map(|at| [at - 1, at, at + 9]).filter(|&length| length < core.0.len()) {
        let Ok(reports) = explain_bytes(&explainer, core.0[..length].to_vec()) else {
            assert!(length < notes[1].0, "the first thread survives a cut at {length}");
            continue;
        };
        let Report { signal, diagnosis, fault, .. } = &reports[0];
        assert!(signal.as_deref() == Some("SIGSEGV") && has_gap(&reports[0], "cut short"), "at {length}");
        assert!(
            diagnosis.cause == Cause::NullDereference
                || length < notes[3].0 && diagnosis.certainty != Certainty::Proven
        );
        assert!(fault.function.as_deref() == Some("deadline_for") || length < notes[5].0, "at {length}");
    }
}

#[test]
fn a_cut_compressed_stream_gives_what_survives() {
    let compressed = fs::read(example("core.zst")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("core.zst"), &compressed[..compressed.len() - 200]).unwrap();
    let report = report(&with_programs(), &folder.path().join("core.zst"));
    assert!(report.diagnosis.cause == Cause::NullDereference && has_gap(&report, "compressed stream"), "{report:?}");
}

#[test]
fn a_core_that_shrinks_while_it_is_read_loses_only_what_is_gone() {
    let folder = tempfile::tempdir().unwrap();
    let path = RawCore::decompress(&example("core.zst")).write(folder.path());
    let dump = Dump::open(&path, with_programs().modules()).unwrap();
    File::create(&path).unwrap();
    assert_eq!(dump.crash(Threads::All).frames()[0].function.as_deref(), Some("deadline_for"));
}

#[cfg(unix)]
#[test]
fn a_mapped_file_that_shrinks_is_an_error() {
    use std::process::Stdio;
    let mut image = tar::Builder::new(tempfile::NamedTempFile::new().unwrap());
    image.append_path_with_name(example("server"), "tmp/null-config/server").unwrap();
    let image = image.into_inner().unwrap();
    let mut command = support::command();
    command.arg("--sysroot").arg(image.path()).arg("-").stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // The core is larger than a pipe holds, so once it is written the image has been opened.
    child.stdin.as_ref().unwrap().write_all(&RawCore::decompress(&example("core.zst")).0).unwrap();
    image.as_file().set_len(0).unwrap();
    drop(child.stdin.take());
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("shrank"),
        "{output:?}"
    );
}

#[cfg(unix)]
#[test]
fn a_path_that_leads_to_a_pipe_is_not_read() {
    let folder = tempfile::tempdir().unwrap();
    let core = RawCore::decompress(&example("core.zst")).write(folder.path());
    let root = folder.path().join("root");
    fs::create_dir_all(root.join("tmp/null-config")).unwrap();
    let pipes = [root.join("tmp/null-config/server"), folder.path().join("server")];
    support::run_tool(std::process::Command::new("mkfifo").args(pipes));
    let crash = support::explain(&core, &["--sysroot", root.to_str().unwrap()]);
    assert!(crash["gaps"].to_string().contains("Not found: /tmp/null-config/server"), "{crash}");
}

/// The example, with its last segment moved to an unused address and made `size` bytes long.
fn with_huge_heap(size: u64) -> RawCore {
    let mut core = RawCore::decompress(&example("core.zst"));
    let last = core.segments().into_iter().rfind(|segment| segment.kind == PT_LOAD).unwrap().entry;
    for (field, value) in [(8, core.0.len() as u64), (16, 1 << 40), (32, size), (40, size)] {
        core.set(last + field, 8, value);
    }
    core
}

#[cfg(unix)]
#[test]
fn the_size_of_the_heap_costs_nothing() {
    use std::sync::atomic::{AtomicUsize, Ordering};
    let (core, size) = (with_huge_heap(20 << 30), 20 << 30);
    let folder = tempfile::tempdir().unwrap();
    let path = core.write(folder.path());
    let mut file = File::options().write(true).open(&path).unwrap();
    file.seek(SeekFrom::End(size - 1)).and_then(|_| file.write_all(&[1])).unwrap();

    let (inner, read) = (Source::new("core", File::open(&path).unwrap()).unwrap(), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&read);
    let source = Source::computed("core", inner.size(), move |offset, buffer| {
        counter.fetch_add(buffer.len(), Ordering::Relaxed);
        inner.read_at(offset, buffer)
    });
    let explainer = with_programs();
    let dump = Dump::from_source(source, explainer.modules()).unwrap();
    let report = explainer.explain_evidence(vec![Evidence::Dump(Box::new(dump))]).remove(0);
    assert!(functions(&report)[0] == "deadline_for" && !has_gap(&report, "cut short"));
    assert!(read.load(Ordering::Relaxed) < 1 << 20);
}

#[test]
fn an_endless_stream_is_read_no_further_than_its_headers_say() {
    let core = RawCore::decompress(&example("core.zst"));
    let dump = Dump::from_reader("bomb", core.0.as_slice().chain(io::repeat(0)), without_files().modules()).unwrap();
    assert!(dump.process().dumped().source().size() < 32 << 20);
}

#[test]
fn a_stream_that_claims_too_much_is_refused_at_once() {
    let core = with_huge_heap(whycrash_dump::LARGEST_STREAM);
    let refusal = Dump::from_reader("bomb", core.0.as_slice().chain(io::repeat(0)), without_files().modules());
    assert!(matches!(refusal, Err(Error::TooLarge { .. })));
}

/// A zstd frame of `blocks` times 128 KiB of one byte, at four bytes a block.
fn zstd_run(blocks: usize, byte: u8) -> Vec<u8> {
    let block = |is_last: bool| [0x02 | u8::from(is_last), 0x00, 0x10, byte];
    [0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x38]
        .into_iter()
        .chain((1..=blocks).flat_map(|count| block(count == blocks)))
        .collect()
}

#[test]
#[ignore = "needs zstd"]
fn a_bomb_does_not_fill_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    let core = with_huge_heap(100 << 30).write(folder.path());
    let mut bomb = support::run_tool(std::process::Command::new("zstd").arg("-c").arg(core));
    bomb.extend(zstd_run(800 << 10, 0xaa));
    let refusal = Dump::from_reader("bomb", bomb.as_slice(), without_files().modules()).err().unwrap();
    assert!(refusal.to_string().contains("expands more than"), "{refusal}");
}

#[test]
fn a_cyclic_link_map_is_listed_once() {
    let mut core = RawCore::decompress(&fixture("aarch64-new_instruction.zst"));
    let names = core.find(b"/lib/libc.so.6\0").into_iter().filter_map(|offset| core.address_of(offset));
    let references: Vec<usize> = names.flat_map(|name| core.find(&name.to_le_bytes())).collect();
    // An entry holds the load bias, the name, the dynamic section and the next entry.
    let entry = references
        .iter()
        .map(|name| name - 8)
        .find(|&entry| core.get(entry, 8).is_multiple_of(4096) && core.get(entry, 8) > 0);
    let entry = entry.unwrap();
    core.set(entry + 24, 8, core.address_of(entry).unwrap());
    let dump = Dump::from_reader("core", core.0.as_slice(), without_files().modules()).unwrap();
    assert_eq!(dump.process().modules().iter().filter(|module| module.name() == "libc.so.6").count(), 1);
}

/// Words that make arithmetic overflow, or that are close to real values.
fn hostile_word() -> impl Strategy<Value = (u64, u64)> {
    let values =
        prop_oneof![Just(0), Just(u64::MAX), Just(u64::MAX - 4095), Just(1 << 63), Just(0xffff_ffff), 0..4096u64];
    prop_oneof![values.prop_map(|value| (0, value)), (0..64u32).prop_map(|bit| (u64::MAX, 1 << bit))]
}

#[test]
fn damage_anywhere_never_panics() {
    let explainer = with_programs();
    let cases = std::env::var("PROPTEST_CASES").map_or(100, |cases| cases.parse().unwrap());
    let config = ProptestConfig {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(2),
        failure_persistence: None,
        ..Default::default()
    };
    for name in ["x86_64-plain_handler_aborts", "x86_64-double_free", "aarch64-new_instruction", "ppc64le-null_load"] {
        let core = RawCore::decompress(&fixture(&format!("{name}.zst")));
        let used: Vec<usize> = (0..core.0.len() - 8).step_by(4).filter(|&at| core.get(at, 4) != 0).collect();
        // Headers and notes come first, and the main stack last.
        let place = prop_oneof![0..400usize, 0..used.len(), used.len() - 1500..used.len()];
        let edits = prop::collection::vec((place, hostile_word()), 1..24);
        let outcome = proptest::test_runner::TestRunner::new(config.clone()).run(&edits, |edits| {
            let mut damaged = core.clone();
            for (place, (kept, flipped)) in edits {
                damaged.set(used[place], 8, core.get(used[place], 8) & kept ^ flipped);
            }
            if let Err(error) = explain_bytes(&explainer, damaged.0) {
                prop_assert!(error.to_string().contains("core"));
            }
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{name}: {failure}"));
    }
}

#[test]
fn a_core_that_has_lost_its_count_of_segments_does_not_know_every_mapping() {
    const ENTRY_SIZE: usize = 56;
    let mut core = RawCore::decompress(&example("core.zst"));
    let (table, count) = (core.get(32, 8) as usize, core.get(56, 2) as usize);
    let moved = core.0.len().next_multiple_of(8);
    core.0.resize(moved, 0);
    core.0.extend_from_within(table..table + count * ENTRY_SIZE);
    let section = moved + 70_000 * ENTRY_SIZE;
    core.0.resize(section + 64, 0);
    for (offset, size, value) in [(32, 8, moved), (40, 8, section), (56, 2, 0xffff), (section + 44, 4, 70_000)] {
        core.set(offset, size, value as u64);
    }
    let folder = tempfile::tempdir().unwrap();
    let knows_all = |core: &RawCore| {
        Dump::open(&core.write(folder.path()), without_files().modules()).unwrap().process().facts.all_mappings_known
    };
    assert!(knows_all(&core));
    core.0.truncate(section);
    assert!(!knows_all(&core));
}

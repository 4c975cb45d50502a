use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use whycrash_binary::{Modules, NoFiles};
use whycrash_dump::Dump;

use crate::support::{self, Dumper, SECRET};
use crate::{Packed, report_without_binaries};

const ARGUMENT: &str = "--token=Zq81-mmKd-77ab-Qx0p";
/// The values of `enum place` in `secrets.c`.
const PLACES: [&str; 8] =
    ["heap", "main stack", "other stack", "key on stack", "vector", "pointer", "global", "thread-local"];

fn planted(place: &str) -> Vec<u8> {
    let mut state = PLACES.iter().position(|known| *known == place).unwrap() as u32 + 1;
    let next = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        if place == "key on stack" { (state >> 24) as u8 | 0x80 } else { b'a' + (state >> 24) as u8 % 26 }
    };
    (0..32).map(next).collect()
}

fn secrets() -> Vec<(&'static str, Vec<u8>)> {
    let given = [("environment", SECRET.into()), ("argument", ARGUMENT.into())];
    PLACES.into_iter().map(|place| (place, planted(place))).chain(given).collect()
}

/// The places from which `bytes` hold 8 bytes: as they are, or in hex or decimal in either byte order.
fn leaks(bytes: &[u8]) -> Vec<&'static str> {
    let holds = |piece: &[u8]| memchr::memmem::find(bytes, piece).is_some();
    let holds_in_any_form = |piece: &[u8]| {
        let piece: [u8; 8] = piece.try_into().unwrap();
        // An address that was formed from the piece differs from it in its last digits.
        let numbers = [u64::from_le_bytes(piece), u64::from_be_bytes(piece)];
        let spellings = numbers.iter().flat_map(|number| [format!("{number:016x}"), number.to_string()]);
        holds(&piece) || spellings.into_iter().any(|digits| holds(&digits.as_bytes()[..14]))
    };
    secrets()
        .into_iter()
        .filter(|(_, secret)| secret.windows(8).any(holds_in_any_form))
        .map(|(place, _)| place)
        .collect()
}

fn core(compiler: &str, flags: &[&str], dumper: Dumper) -> PathBuf {
    let program =
        support::compile(compiler, &support::test_file("pack/secrets.c"), &[&["-g", "-pthread"], flags].concat());
    support::core_of(&program, &[ARGUMENT], dumper)
}

fn check(core: &Path) {
    let original = fs::read(core).unwrap();
    for (place, secret) in secrets() {
        assert!(memchr::memmem::find(&original, &secret).is_some(), "the {place} secret was never planted");
    }
    let packed = Packed::of(core);
    assert_eq!(leaks(&packed.contents()), [""; 0]);
    assert_eq!(leaks(packed.listing.as_bytes()), [""; 0]);
    for format in ["text", "json", "ndjson", "markdown", "html"] {
        for (input, option) in
            [(core, "--all-threads"), (&packed.path(), "--all-threads"), (&packed.path(), "--show-data")]
        {
            let output =
                support::whycrash([OsStr::new("--format"), format.as_ref(), option.as_ref(), input.as_os_str()]);
            assert!(output.status.success());
            assert_eq!(leaks(&output.stdout), [""; 0], "{format} of {}", input.display());
        }
    }
    let diagnosis = serde_json::to_value(report_without_binaries(&packed.path()).diagnosis).unwrap();
    assert_eq!(diagnosis, support::explain(core, &[])["diagnosis"]);
    assert_eq!(diagnosis["cause"], "invalid-address");
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn no_planted_secret_is_in_the_packed_core_or_a_report() {
    check(&core("cc", &["-O0"], Dumper::native()));
    check(&core("cc", &["-O2"], Dumper::Gdb));
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn no_planted_secret_survives_on_other_architectures() {
    for (arch, cpu) in [("aarch64", "cortex-a53"), ("s390x", "qemu"), ("ppc64le", "power8")] {
        check(&core(&(Dumper::triple(arch) + "-gcc"), &["-O1", "-static"], Dumper::Qemu { arch, cpu }));
    }
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_pointer_of_text_in_another_script_is_replaced() {
    let program = support::compile("cc", &support::test_file("pack/text_pointer.c"), &["-g"]);
    let (core, packed) =
        (support::core_of(&program, &["пароль"], Dumper::native()), tempfile::NamedTempFile::new().unwrap());
    let output = support::command().args(["pack", "--force", "-o"]).arg(packed.path()).arg(core).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("look like text"), "{output:?}");
    let contents = zstd::decode_all(fs::File::open(packed.path()).unwrap()).unwrap();
    let secret = &"пароль".as_bytes()[2..8];
    assert_eq!(memchr::memmem::find(&contents, secret), None);
    let report = support::explain(packed.path(), &["--show-data", "--all-threads"]);
    let in_hex = hex::encode(secret.iter().rev().copied().collect::<Vec<u8>>());
    assert!(report["diagnosis"]["cause"] == "invalid-address" && !report.to_string().contains(&in_hex), "{report:#}");
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn whole_stacks_are_kept_on_request_and_can_be_scrubbed_later() {
    let trusted = Packed::new(&core("cc", &["-O0"], Dumper::native()), &["--keep-stacks"]);
    let kept = leaks(&trusted.contents());
    assert!(["main stack", "other stack", "key on stack"].iter().all(|place| kept.contains(place)), "{kept:?}");
    assert!(!["heap", "global", "environment", "argument"].iter().any(|place| kept.contains(place)), "{kept:?}");
    assert!(trusted.listing.contains("someone you trust"));

    let public = Packed::of(&trusted.path());
    assert_eq!(leaks(&public.contents()), [""; 0]);
    assert_eq!(report_without_binaries(&public.path()).diagnosis, report_without_binaries(&trusted.path()).diagnosis);
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn what_was_zeroed_reads_as_unknown_and_all_else_as_it_was() {
    let core = core("cc", &["-O0"], Dumper::native());
    let open = |path: &Path| Dump::open(path, Arc::new(Modules::new(Arc::new(NoFiles)))).unwrap();
    let (original, packed) = (open(&core), open(&Packed::of(&core).path()));
    let (original, packed) = (original.process(), packed.process());
    for (before, after) in original.threads.iter().zip(&packed.threads) {
        assert!(after.registers.general.iter().all(|(name, value)| before.registers.get(name) == Some(*value)));
        let sp = after.registers.get(original.arch().unwrap().stack_pointer()).unwrap();
        let words: Vec<_> =
            (0..48).map(|index| sp + 8 * index).map(|at| (original.pointer(at), packed.pointer(at))).collect();
        assert!(words.iter().all(|(before, after)| after.is_none() || after == before));
        assert!(words.iter().any(|(_, after)| after.is_none()) && words.iter().any(|(_, after)| *after == Some(0)));
    }
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn the_text_that_remains_is_listed() {
    let variant = support::corpus::C_OPTIMISED;
    let packed = Packed::of(&variant.core("failed_assert"));
    assert!(packed.listing.contains("Assertion `"), "{}", packed.listing);
    assert!(packed.listing.contains(variant.program().to_str().unwrap()), "{}", packed.listing);
    assert!(packed.listing.contains("libc.so.6") && packed.listing.contains("crashes.c"), "{}", packed.listing);
}

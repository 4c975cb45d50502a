use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::corpus::{self, Case};
use crate::support::{self, run_tool};
use crate::{Packed, report_without_binaries};

const COMPARED: [&str; 6] = ["signal", "fault", "diagnosis", "signature", "context", "threads"];

fn sample(stride: usize) -> impl Iterator<Item = Case> {
    corpus::cases().step_by(stride)
}

fn same_report(case: &Case) -> Result<(), String> {
    let packed = Packed::new(&case.core(), &case.variant.options());
    let original = case.explain(&["--all-threads"]);
    let found = serde_json::to_value(report_without_binaries(&packed.path())).unwrap();
    let differing = COMPARED.into_iter().find(|key| found[key] != original[key]);
    differing.map_or(Ok(()), |key| Err(format!("{case}: {key} was\n{}\nand is\n{}", original[key], found[key])))
}

/// Each frame's function and line, or its address. gdb takes garbage for frames too, and that has been zeroed.
fn frames_in_gdb(case: &Case, core: &Path) -> Vec<String> {
    let mut gdb = Command::new("gdb-multiarch");
    gdb.args(["-nx", "-batch", "-iex", "set debug-file-directory /none", "-iex", "set debuginfod enabled off"]);
    if let [_, sysroot] = &case.variant.options()[..] {
        gdb.args(["-iex", &format!("set sysroot {sysroot}")]);
    }
    gdb.args([
        "-iex",
        "set print frame-arguments none",
        "-iex",
        "set print entry-values no",
        "-ex",
        "thread apply all bt 40",
        "-ex",
        "echo",
    ]);
    let printed = String::from_utf8_lossy(&run_tool(gdb.arg(case.variant.program()).arg(core))).into_owned();
    let frames = printed.lines().filter(|line| line.starts_with('#') && !line.ends_with(" in ?? ()"));
    frames.map(str::to_owned).collect()
}

fn same_frames_in_gdb(case: &Case) -> Result<(), String> {
    let packed = Packed::new(&case.core(), &case.variant.options());
    let (original, found) = (frames_in_gdb(case, &case.core()), frames_in_gdb(case, &packed.unpack()));
    // In some of qemu's own cores gdb cannot place the program or skips its frame, and does better in the packed ones.
    let was_lost = case.variant.guest().is_some() && !original.iter().any(|frame| frame.contains(case.scenario));
    if original == found || was_lost && found.len() >= original.len() {
        Ok(())
    } else {
        Err(format!("{case}: gdb gave {original:#?}\nand gives {found:#?}"))
    }
}

fn check(cases: impl Iterator<Item = Case>, compare: fn(&Case) -> Result<(), String>) {
    let outcomes: Vec<_> = cases.map(|case| compare(&case)).collect();
    let failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.clone().err()).collect();
    assert!(
        !outcomes.is_empty() && failures.is_empty(),
        "{} of {}:\n{}",
        failures.len(),
        outcomes.len(),
        failures.join("\n")
    );
}

#[test]
fn the_committed_cores_keep_their_reports() {
    let fixtures = std::fs::read_dir(support::test_file("cores/fixtures")).unwrap().map(|entry| entry.unwrap().path());
    let cores: Vec<_> = fixtures.filter(|path| path.extension().is_some_and(|extension| extension == "zst")).collect();
    assert!(!cores.is_empty());
    for core in cores {
        let original = support::explain(&core, &["--all-threads"]);
        let found = serde_json::to_value(report_without_binaries(&Packed::of(&core).path())).unwrap();
        for key in COMPARED {
            assert_eq!(found[key], original[key], "{}", core.display());
        }
    }
}

#[test]
#[ignore = "needs gdb, qemu-user and cross compilers"]
fn the_report_is_the_same_without_any_binary() {
    let cites_data = [
        "text_pointer",
        "freed_pointer",
        "execute_garbage",
        "damaged_code",
        "smash_return",
        "float_trap",
        "shrunken_file",
    ];
    check(
        corpus::C_OPTIMISED.cases().filter(|case| cites_data.contains(&case.scenario)).chain(sample(29)),
        same_report,
    );
}

#[test]
#[ignore = "needs gdb, qemu-user and cross compilers"]
fn gdb_gives_the_same_frames() {
    check(sample(53), same_frames_in_gdb);
}

#[test]
#[ignore = "needs gdb, qemu-user and cross compilers"]
fn heavy_every_core_gives_the_same_report() {
    check(corpus::cases(), same_report);
}

#[test]
#[ignore = "needs gdb, qemu-user and cross compilers"]
fn heavy_every_core_gives_the_same_frames_in_gdb() {
    check(corpus::cases(), same_frames_in_gdb);
}

#[test]
#[ignore = "needs elfutils, and kernel cores or gdb"]
fn eu_stack_gives_the_same_frames() {
    for (variant, scenario) in [
        (corpus::C_THREADED, "handler_raises_off_stack"),
        (corpus::C_THREADED, "failed_assert"),
        (corpus::C_STATIC, "null_load"),
        (corpus::C_GCORE, "handler_aborts"),
        (corpus::CPP_OPTIMISED, "uncaught_own"),
    ] {
        let frames = |core: &Path| {
            let mut command = Command::new("eu-stack");
            String::from_utf8(command.arg("--core").arg(core).arg("-e").arg(variant.program()).output().unwrap().stdout)
                .unwrap()
        };
        let original = frames(&variant.core(scenario));
        assert!(original.contains(" main"), "{original}");
        assert_eq!(frames(&Packed::of(&variant.core(scenario)).unpack()), original);
    }
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_reader_with_debug_files_gets_the_names_that_the_crashed_machine_lacked() {
    let unstripped = corpus::C_OPTIMISED.program();
    let folder = support::cached("stripped-copy", &unstripped, |folder| {
        run_tool(Command::new("strip").arg(&unstripped).arg("-o").arg(folder.join("crashes")));
    });
    for scenario in ["null_load", "ping"] {
        let core = support::core_of(&folder.join("crashes"), &[scenario], support::Dumper::native());
        let packed = Packed::of(&core);
        assert_eq!(support::explain(&packed.path(), &[])["fault"]["function"], Value::Null);
        let symbols = ["--symbols", unstripped.to_str().unwrap()];
        let (expected, found) = (support::explain(&core, &symbols), support::explain(&packed.path(), &symbols));
        for key in ["threads", "diagnosis", "gaps"] {
            assert_eq!(found[key], expected[key]);
        }
    }
}

//! Real .NET runtimes, with cores from the kernel and from `createdump`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use whycrash_model::{Crash, Observation, RuntimeKind, Signal};

use crate::support::{self, Dumper, run_tool};
use crate::{addresses, damage, environment, managed, object_at, open, program, read, read_without_files, signal};

const CALLERS_OF_NATIVE_CODE: [&str; 5] = [
    "Demo.Program+Nested`1.Measure",
    "System.Collections.Generic.List`1.ForEach",
    "Demo.Program.FaultInNativeCode",
    "Demo.Program.FaultWithObjects",
    "Demo.Program.Main",
];

fn dotnet(release: u32) -> PathBuf {
    environment(&format!("dotnet{release}")).join("lib/dotnet/dotnet")
}

/// The folder of the program. It is built for .NET 9, which is all that the SDK can do offline.
fn built() -> PathBuf {
    built_with("")
}

/// The same program with one more member at the start of its class.
fn built_with(member: &str) -> PathBuf {
    let sources = ["Crasher.csproj", "Program.cs"].map(|name| {
        (
            name,
            fs::read_to_string(program("dotnet").join(name))
                .unwrap()
                .replace("const int", &format!("{member}const int")),
        )
    });
    let folder = support::cached("crasher-dotnet", &sources, |folder| {
        sources.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
        let mut build = Command::new(dotnet(9));
        build.args(["build", "-c", "Release", "--disable-build-servers", "-o", "out"]).current_dir(folder);
        build.env("DOTNET_CLI_HOME", folder).env("DOTNET_CLI_TELEMETRY_OPTOUT", "1");
        run_tool(build.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"));
    });
    folder.join("out")
}

fn core_of(release: u32, assembly: &Path, way: &str, settings: &[&str]) -> PathBuf {
    let dotnet = dotnet(release);
    let command = [dotnet.to_str().unwrap(), assembly.to_str().unwrap(), way];
    support::core_of(Path::new("/usr/bin/env"), &[settings, &command].concat(), Dumper::native())
}

fn kernel_core(release: u32, way: &str) -> PathBuf {
    core_of(release, &built().join("Crasher.dll"), way, &[])
}

/// Kind 1 is the smallest, and 2 has the heap.
fn createdump_core(release: u32, way: &str, kind: u32, setting: &str) -> PathBuf {
    let kind = format!("DOTNET_DbgMiniDumpType={kind}");
    let settings = ["DOTNET_DbgEnableMiniDump=1", "DOTNET_DbgMiniDumpName=dump", &kind, setting];
    core_of(release, &built().join("Crasher.dll"), way, &settings).with_file_name("dump")
}

fn both_kinds(release: u32, way: &str) -> [PathBuf; 2] {
    [kernel_core(release, way), createdump_core(release, way, 2, "DOTNET_EnableCrashReport=0")]
}

fn uncaught(crash: &Crash) -> Option<(&str, &str)> {
    crash.observations.iter().find_map(|fact| match &fact.value {
        Observation::UncaughtException { type_name, message } => Some((type_name.as_deref()?, message.as_deref()?)),
        _ => None,
    })
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_an_unmasked_exception_traps_in_the_compiler() {
    for core in both_kinds(9, "fp-trap") {
        let report = support::explain(&core, &[]);
        let found =
            [&report["diagnosis"]["cause"], &report["activity"], &report["fault"]["module"], &report["runtime"]];
        assert_eq!(found, ["fp-trap", "jit-compiler", "libclrjit.so", "dotnet"]);
        let evidence = report["diagnosis"]["evidence"].to_string();
        assert!(evidence.contains("= 100") && evidence.contains("= 0"), "{evidence}");
        let runtime = read(&core).runtime;
        assert_eq!(
            (runtime.version.unwrap().value, runtime.compiling.unwrap().value),
            ("9.0.3".into(), "Demo.Program.Irreducible".into())
        );
    }
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_frames_are_named_from_the_core_and_the_assemblies() {
    for core in [9, 10].into_iter().flat_map(|release| both_kinds(release, "native")) {
        let crash = read(&core);
        assert_eq!((signal(&crash), crash.runtime.kind), (Signal::Segv, Some(RuntimeKind::Dotnet)));
        assert_eq!(managed(crash.frames()), CALLERS_OF_NATIVE_CODE, "{}", core.display());
        assert!(
            crate::name(crash.frames().last().unwrap()) != "Demo.Program.Main" && crash.runtime.compiling.is_none()
        );
        let modules: Vec<_> =
            crash.frames().iter().filter(|frame| frame.is_managed()).map(|frame| frame.module.as_deref()).collect();
        crate::assert_packing_keeps_names(&core);
        assert_eq!(modules[..2], [Some("Crasher.dll"), Some("System.Private.CoreLib.dll")]);
    }
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_a_perf_map_or_crash_report_names_frames_with_no_other_files() {
    let alone = |files: &[PathBuf]| {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|file| _ = fs::copy(file, folder.path().join(file.file_name().unwrap())).unwrap());
        let core = folder.path().join(files[0].file_name().unwrap());
        // An empty root hides the runtime and the assemblies.
        let report = support::explain(&core, &["--sysroot", tempfile::tempdir().unwrap().path().to_str().unwrap()]);
        support::functions(&report["threads"][0]).into_iter().map(str::to_owned).collect::<Vec<_>>()
    };
    let settings = ["DOTNET_PerfMapEnabled=3", "DOTNET_PerfMapJitDumpPath=."];
    let core = core_of(9, &built().join("Crasher.dll"), "native", &settings);
    let map = core.with_file_name(format!("perf-{}.map", read(&core).process.id.unwrap()));
    assert!(alone(&[core.clone(), map]).contains(&"Demo.Program.FaultInNativeCode".into()));
    assert!(!alone(&[core]).contains(&"Demo.Program.FaultInNativeCode".into()));

    let dump = createdump_core(9, "native", 1, "DOTNET_EnableCrashReport=1");
    let report = dump.with_file_name("dump.crashreport.json");
    assert!(alone(&[dump, report]).contains(&"Demo.Program.FaultInNativeCode".into()));
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_dotnet_8_is_unwound_and_named_by_its_perf_map() {
    // The program uses nothing new, so only the release that it asks for has to change.
    let folder = support::cached("crasher-dotnet8", built(), |folder| {
        let mut assembly = fs::read(built().join("Crasher.dll")).unwrap();
        let nine = [9, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let references: Vec<usize> = (0..assembly.len()).filter(|at| assembly[*at..].starts_with(&nine)).collect();
        references.into_iter().for_each(|at| assembly[at] = 8);
        fs::write(folder.join("Crasher.dll"), assembly).unwrap();
        let settings = fs::read_to_string(built().join("Crasher.runtimeconfig.json")).unwrap();
        fs::write(folder.join("Crasher.runtimeconfig.json"), settings.replace("9.0", "8.0")).unwrap();
    });
    let assembly = folder.join("Crasher.dll");
    let crash = read(&core_of(8, &assembly, "native", &["DOTNET_PerfMapEnabled=3", "DOTNET_PerfMapJitDumpPath=."]));
    assert_eq!(managed(crash.frames()), CALLERS_OF_NATIVE_CODE);
    let crash = read(&core_of(8, &assembly, "native", &[]));
    assert_eq!(managed(crash.frames()), ["??", CALLERS_OF_NATIVE_CODE[1], "??", "??", "??"]);
    assert!(crash.gaps.iter().any(|gap| gap.remedy.as_ref().is_some_and(|remedy| remedy.contains("PerfMapEnabled"))));
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_a_missing_or_rebuilt_assembly_gives_a_gap_and_no_names() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["Crasher.dll", "Crasher.runtimeconfig.json"] {
        fs::copy(built().join(name), folder.path().join(name)).unwrap();
    }
    let assembly = folder.path().join("Crasher.dll");
    let cores = [9, 10].map(|release| core_of(release, &assembly, "native", &[]));
    fs::copy(built_with("static void Added() {}").join("Crasher.dll"), &assembly).unwrap();
    assert_eq!(read_without_files(&cores[1]).runtime.version.unwrap().value, "10.0.12");
    for core in cores {
        let crash = read(&core);
        assert_eq!(managed(crash.frames()), ["??", CALLERS_OF_NATIVE_CODE[1], "??", "??", "??"]);
        assert!(crash.gaps.iter().any(|gap| gap.problem.contains("Crasher.dll")), "{:?}", crash.gaps);
        fs::remove_dir_all(core.parent().unwrap()).unwrap();
    }
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_a_fault_in_managed_code_is_found_beneath_the_abort() {
    for release in [9, 10] {
        let cases = [
            ("managed", "Marshal.WriteInt64", "invalid-address"),
            ("null", "Program.Length", "null-dereference"),
            ("recursion", "Program.Recurse", "stack-overflow"),
        ];
        for (way, method, cause) in cases {
            for core in both_kinds(release, way) {
                let report = support::explain(&core, &[]);
                assert!(
                    report["fault"]["function"].as_str().is_some_and(|name| name.ends_with(method)),
                    "{}",
                    core.display()
                );
                let found = [&report["signal"], &report["activity"], &report["diagnosis"]["cause"]];
                assert_eq!(found, ["SIGSEGV", "jit-code", cause], "{}", core.display());
                assert!(report["fault"]["instruction"].is_string(), "{}", core.display());
            }
        }
    }
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_an_exception_is_reported_only_if_nothing_caught_it() {
    for release in [9, 10] {
        let crash = read(&kernel_core(release, "exception"));
        assert_eq!(uncaught(&crash), Some(("System.InvalidOperationException", "the ledger does not balance")));
        let crash = read(&kernel_core(release, "handled"));
        assert_eq!((signal(&crash), uncaught(&crash)), (Signal::Abrt, None));
        assert!(managed(crash.frames()).contains(&"Demo.Program.FailInHandler"));
    }
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_addresses_are_placed_in_objects() {
    for release in [9, 10] {
        let core = kernel_core(release, "native");
        let (dump, [elements, characters]) = (open(&core), addresses(&core).try_into().unwrap());
        let array = object_at(&dump, elements + 150).unwrap().value;
        assert_eq!((array.type_name.as_str(), array.data), ("System.Int16[100]", Some(elements)));
        assert_eq!(object_at(&dump, characters + 60).unwrap().value.type_name, "System.String");
    }
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_a_damaged_dotnet_core_is_survived() {
    for release in [9, 10] {
        let core = kernel_core(release, "native");
        damage::survives(&core, 24, &addresses(&core));
        damage::survives(&kernel_core(release, "null"), 24, &[]);
    }
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_a_native_overflow_is_found_even_if_the_handler_faults() {
    let library = support::compile("cc", &program("recursion.c"), &["-O1", "-shared", "-fPIC"]);
    let setting = format!("LIBRARY={}", library.display());
    for release in [9, 10] {
        let report =
            support::explain(&core_of(release, &built().join("Crasher.dll"), "native-recursion", &[&setting]), &[]);
        assert_eq!([&report["diagnosis"]["cause"], &report["fault"]["function"]], ["stack-overflow", "descend"]);
        assert!(support::functions(&report["threads"][0]).contains(&"Demo.Program.Main"), "{report:#}");
    }
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_a_fault_in_a_requested_collection_is_the_collectors() {
    for release in [9, 10] {
        let report = support::explain(&kernel_core(release, "collection"), &[]);
        assert_eq!([&report["activity"], &report["diagnosis"]["cause"]], ["gc", "gc-bad-reference"]);
    }
}

#[test]
#[ignore = "needs .NET 9"]
fn heavy_the_console_output_alone_gives_the_cause() {
    for (way, cause) in [
        ("exception", "uncaught-exception"),
        ("recursion", "stack-overflow"),
        ("handled", "assertion"),
        ("managed", "invalid-address"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut shell = Command::new("bash");
        shell.args(["-c", "ulimit -c 0; \"$@\" > output.txt 2>&1", "bash"]).current_dir(&folder);
        assert!(!shell.arg(dotnet(9)).arg(built().join("Crasher.dll")).arg(way).output().unwrap().status.success());
        let output = folder.path().join("output.txt");
        let report = support::whycrash(["--format", "json", output.to_str().unwrap()]);
        let crash = &serde_json::from_slice::<serde_json::Value>(&report.stdout).unwrap()["crashes"][0];
        assert_eq!((&crash["runtime"], &crash["diagnosis"]["cause"]), (&"dotnet".into(), &cause.into()), "{way}");
    }
}

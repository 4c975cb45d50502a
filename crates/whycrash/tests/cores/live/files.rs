//! Libraries that change, move or lose their symbols after a crash.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::support::{self, Dumper, run_tool};

const HOST: &str = "int plugin_run(int *); int main(void) { return plugin_run(0); }";
const PLUGIN: &str = "static int load(int *at) { return *at; } int plugin_run(int *at) { return load(at) + 1; }";
const OTHER_PLUGIN: &str =
    "int unrelated(int n) { return n * n * n + 7; } int plugin_run(int *at) { return unrelated(2); }";

fn build_plugin(folder: &Path, source: &str, flags: &[&str]) {
    fs::write(folder.join("plugin.c"), source).unwrap();
    run_tool(
        Command::new("cc")
            .args(["-g", "-shared", "-fPIC", "plugin.c", "-o", "libplugin.so"])
            .args(flags)
            .current_dir(folder),
    );
}

/// The core of a program in `folder` that crashed in its library.
fn crash_in_plugin(folder: &Path, source: &str, flags: &[&str]) -> PathBuf {
    build_plugin(folder, source, flags);
    fs::write(folder.join("host.c"), HOST).unwrap();
    run_tool(
        Command::new("cc").args(["host.c", "-o", "host", "-L.", "-lplugin", "-Wl,-rpath,$ORIGIN"]).current_dir(folder),
    );
    Dumper::native().dump(&folder.join("host"), &[], folder);
    folder.join("core")
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_replaced_library_lends_no_name_and_no_instruction() {
    for flags in [["-Wl,--build-id"], ["-Wl,--build-id=none"]] {
        let folder = tempfile::tempdir().unwrap();
        let core = crash_in_plugin(folder.path(), PLUGIN, &flags);
        assert_eq!(support::explain(&core, &[])["fault"]["function"], "load");
        build_plugin(folder.path(), OTHER_PLUGIN, &flags);
        let crash = support::explain(&core, &[]);
        assert_eq!(crash["fault"]["module"], "libplugin.so");
        assert!(crash["fault"]["function"].is_null() && crash["fault"]["instruction"].is_null(), "{crash}");
        assert!(crash["gaps"].to_string().contains("another build"), "{crash}");
        assert!(support::functions(&crash["threads"][0]).contains(&"main"), "{crash}");
    }
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_stripped_library_is_named_from_its_separate_debug_file() {
    let folder = tempfile::tempdir().unwrap();
    let core = crash_in_plugin(folder.path(), PLUGIN, &["-Wl,--build-id"]);
    let symbols = tempfile::tempdir().unwrap();
    let library = folder.path().join("libplugin.so");
    let debug_file = symbols.path().join("libplugin.so.debug");
    run_tool(
        Command::new("objcopy").args(["--only-keep-debug", "--compress-debug-sections"]).arg(&library).arg(debug_file),
    );
    run_tool(Command::new("strip").arg(&library));

    let stripped = support::explain(&core, &[]);
    assert_eq!(support::functions(&stripped["threads"][0])[..3], ["??", "plugin_run", "main"]);
    assert!(stripped["gaps"].to_string().contains("--symbols"), "{stripped}");
    let named = support::explain(&core, &["--symbols", symbols.path().to_str().unwrap()]);
    assert_eq!((&named["fault"]["function"], &named["threads"][0]["frames"][0]["line"]), (&"load".into(), &1.into()));
}

#[test]
#[ignore = "needs qemu-user"]
fn a_missing_feature_in_a_constructor_is_said_to_be_there() {
    const EAGER: &str = r#"__attribute__((constructor)) static void prepare(void) { __asm__("vzeroupper"); }"#;
    let folder = tempfile::tempdir().unwrap();
    crash_in_plugin(folder.path(), PLUGIN, &[]);
    build_plugin(folder.path(), &[PLUGIN, EAGER].concat(), &[]);
    Dumper::Qemu { arch: "x86_64", cpu: "Nehalem" }.dump(&folder.path().join("host"), &[], folder.path());
    let crash = support::explain(&folder.path().join("core"), &[]);
    assert_eq!(
        (&crash["diagnosis"]["cause"], &crash["activity"]),
        (&"unsupported-instruction".into(), &"library-init".into())
    );
    assert_eq!((&crash["fault"]["module"], &crash["fault"]["function"]), (&"libplugin.so".into(), &"prepare".into()));
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn a_newer_file_proves_nothing_unless_its_build_id_matches() {
    const TRAPPING: &str = "int plugin_run(int *at) { __builtin_trap(); }";
    for (flag, once_newer) in [("-Wl,--build-id", "proven"), ("-Wl,--build-id=none", "likely")] {
        let folder = tempfile::tempdir().unwrap();
        let core = crash_in_plugin(folder.path(), TRAPPING, &[flag]);
        let written_after = |seconds| {
            let later = core.metadata().unwrap().modified().unwrap() + Duration::from_secs(seconds);
            fs::File::open(folder.path().join("libplugin.so")).unwrap().set_modified(later).unwrap();
            support::explain(&core, &[])
        };
        assert_eq!(written_after(1)["diagnosis"]["certainty"], "proven");
        let crash = written_after(10);
        assert_eq!(crash["diagnosis"]["certainty"], once_newer, "{crash}");
        assert_eq!(crash["gaps"].to_string().contains("newer than the dump"), once_newer == "likely", "{crash}");
    }
}

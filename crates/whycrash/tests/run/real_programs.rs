//! Programs with dispatch, JITs, handlers and tracers of their own.

use std::path::Path;
use std::process::Command;

use crate::support::environment;
use crate::watching::{build, source, watch};

/// Runs a script in `folder`, where it must succeed.
fn prepare(folder: &Path, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

#[track_caller]
fn assert_unchanged(script: &str) {
    let native = Command::new("sh").args(["-c", script]).output().unwrap();
    assert!(!native.stdout.is_empty(), "{script}: {native:?}");
    for options in [&[][..], &["--cpu", "nehalem"], &["--cpu", "haswell"]] {
        let watched = watch(options, &["sh", "-c", script]);
        watched.assert_no_crash(native.status.code().unwrap());
        assert_eq!(watched.stdout, String::from_utf8_lossy(&native.stdout), "{options:?} {script}");
        assert_eq!(watched.stderr, String::from_utf8_lossy(&native.stderr), "{options:?} {script}");
    }
}

#[test]
#[ignore = "needs openssl, zstd and ripgrep"]
fn tools_with_dispatch_give_the_same_output() {
    assert_unchanged(
        "seq 100000 | openssl enc -aes-256-ctr -K $(printf %064d 1) -iv $(printf %032d 2) | openssl sha256",
    );
    assert_unchanged("seq 100000 | openssl enc -chacha20 -K $(printf %064d 1) -iv $(printf %032d 2) | openssl sha512");
    assert_unchanged("seq 100000 | zstd -9 | zstd -d | cksum");
    assert_unchanged("seq 100000 | rg -c '123|456|789'");
}

#[test]
#[ignore = "needs nodejs"]
fn node_gives_the_same_output() {
    assert_unchanged(
        r#"node -e 'let s = 0; for (let i = 0; i < 1e7; i++) s += Math.clz32(i) * Math.sqrt(i);
           console.log(s, require("crypto").createHash("sha1").update(require("zlib").gunzipSync(
           require("zlib").gzipSync("é".repeat(1e5)))).digest("hex"))'"#,
    );
}

#[test]
#[ignore = "needs a JDK"]
fn the_jvm_survives_its_own_faults_and_not_a_wild_store() {
    let folder = tempfile::tempdir().unwrap();
    prepare(folder.path(), &format!("javac -d . '{}'", source("Digest.java").display()));
    let java = format!("java -Xbatch -cp '{}'", folder.path().display());
    assert_unchanged(&format!("{java} Digest"));
    for (option, status) in [("", 134), ("-XX:-CreateCoredumpOnCrash", 1)] {
        let watched = watch(&[], &["sh", "-c", &format!("exec {java} {option} Digest crash")]);
        assert_eq!((watched.crash()["fault"]["address"].as_str(), watched.status), (Some("0x123450"), status));
    }
}

#[test]
#[ignore = "needs golang-go"]
fn go_survives_a_recovered_fault_and_not_another() {
    let folder = tempfile::tempdir().unwrap();
    prepare(folder.path(), &format!("GOCACHE=$PWD/cache go build -o digest '{}'", source("digest.go").display()));
    let program = folder.path().join("digest").to_str().unwrap().to_owned();
    assert_unchanged(&program);
    let watched = watch(&[], &[&program, "crash"]);
    assert_eq!((watched.crash()["fault"]["function"].as_str(), watched.status), (Some("main.fatal"), 2));
}

#[test]
#[ignore = "needs AddressSanitizer's library"]
fn leak_sanitizer_still_works() {
    let program = build("leaks", &["-fsanitize=address"]);
    for options in [&[][..], &["--cpu", "nehalem"]] {
        watch(options, &[&program]).assert_no_crash(0);
        let leaky = watch(options, &[&program, "leak"]);
        leaky.assert_no_crash(1);
        assert!(leaky.stderr.contains("detected memory leaks"), "{leaky:?}");
    }
    let watched = watch(&[], &[&build("faults", &["-fsanitize=address"]), "thread"]);
    assert_eq!(watched.crash()["fault"]["function"], "store_through_null");
}

#[test]
#[ignore = "needs pip and its package index"]
fn heavy_numpy_gives_the_same_output() {
    let folder = tempfile::tempdir().unwrap();
    let python = environment("python3.11").join("bin/python");
    prepare(folder.path(), &format!("'{}' -m pip install -q --target . numpy==1.26.4", python.display()));
    let program = "import numpy as n; a = n.arange(90000.).reshape(300, 300) % 17; \
                   print((a @ a).sum(), n.sort(a, None)[::9000], round(n.exp(a / 9).sum(), 3))";
    assert_unchanged(&format!(
        "unset OPENBLAS_CORETYPE; PYTHONPATH='{}' '{}' -c '{program}'",
        folder.path().display(),
        python.display()
    ));
}

#[test]
#[ignore = "needs .ci/install-runtimes dotnet9"]
fn heavy_dotnet_is_explained_and_createdump_still_works() {
    let (folder, dotnet) = (tempfile::tempdir().unwrap(), environment("dotnet9").join("lib/dotnet/dotnet"));
    let (project, dotnet) = (source("../../runtimes/programs/dotnet"), dotnet.display());
    let build = format!("cp '{}'/* .; '{dotnet}' build -c Release --disable-build-servers -o out", project.display());
    prepare(folder.path(), &build);
    let run = |options: &[&str], settings: &str, scenario: &str| {
        let assembly = folder.path().join("out/Crasher.dll");
        watch(options, &["sh", "-c", &format!("{settings} exec '{dotnet}' '{}' {scenario}", assembly.display())])
    };

    let trapped = run(&[], "", "fp-trap");
    let diagnosis = &trapped.crash()["diagnosis"];
    assert!(diagnosis["cause"] == "fp-trap" && diagnosis.to_string().contains("feenableexcept"), "{diagnosis:#}");

    let cases =
        [(&[][..], "native", "SIGSEGV"), (&[], "exception", "SIGABRT"), (&["--cpu", "nehalem"], "managed", "SIGSEGV")];
    for (options, scenario, signal) in cases {
        let dump = folder.path().join(scenario);
        let settings =
            format!("DOTNET_DbgEnableMiniDump=1 DOTNET_DbgMiniDumpType=1 DOTNET_DbgMiniDumpName='{}'", dump.display());
        let watched = run(options, &settings, scenario);
        assert!(dump.metadata().is_ok_and(|dump| dump.len() > 0), "{watched:?}");
        assert_eq!(watched.crash()["signal"], signal);
        assert!(watched.crash()["fault"]["pc"].is_string(), "{watched:?}");
    }
}

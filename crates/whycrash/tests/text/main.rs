//! `whycrash explain` on the whole output of real tools and runtimes.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

#[path = "../support/mod.rs"]
mod support;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use support::corpus::{C_PLAIN, CPP_PLAIN, RUST_PLAIN};
use support::{SECRET, compile, functions, test_file, whycrash};

/// Runs a shell line in a new folder, with `$1` and so on set, and explains all that it prints.
fn explain_output(line: &str, arguments: &[&dyn AsRef<OsStr>]) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("ulimit -c 0; {{ {line}\n}} > output.txt 2>&1; test $? != 127");
    let mut shell = Command::new("bash");
    shell.args(["-c", &script, "bash"]).args(arguments).current_dir(&folder).env("TOKEN", SECRET).env("LC_ALL", "C");
    assert!(shell.status().unwrap().success(), "a tool is missing: {line}");
    let output = folder.path().join("output.txt");
    let report = whycrash([OsStr::new("--format"), OsStr::new("json"), output.as_os_str()]);
    assert!(!String::from_utf8_lossy(&report.stdout).contains(SECRET));
    let crashes = serde_json::from_slice::<Value>(&report.stdout).unwrap()["crashes"].as_array().unwrap().clone();
    assert_eq!(report.status.code(), Some(i32::from(crashes.is_empty())));
    println!("{}", String::from_utf8_lossy(&std::fs::read(output).unwrap()).chars().take(4000).collect::<String>());
    crashes
}

/// Asserts that there is one crash, with this cause and with `function` on its stack, unless that is empty.
#[track_caller]
fn assert_crash(crashes: &[Value], cause: &str, function: &str) {
    let [crash] = crashes else { panic!("{} crashes in place of one {cause}", crashes.len()) };
    assert_eq!(crash["diagnosis"]["cause"], cause);
    let stack = functions(&crash["threads"][0]);
    assert!(function.is_empty() || stack.iter().any(|name| name.contains(function)), "no {function} in {stack:?}");
}

fn program(compiler: &str, source: &str, flags: &[&str]) -> PathBuf {
    compile(compiler, &test_file("text/programs").join(source), flags)
}

#[test]
#[ignore = "needs a C++ compiler"]
fn last_words_and_the_shell() {
    for (variant, scenario, cause) in [
        (C_PLAIN, "double_free", "heap-corruption"),
        (C_PLAIN, "smash_cookie", "stack-smash"),
        (C_PLAIN, "failed_assert", "assertion"),
        (C_PLAIN, "null_load", "unknown"),
        (CPP_PLAIN, "uncaught_standard", "uncaught-exception"),
        (RUST_PLAIN, "recursion", "stack-overflow"),
        (RUST_PLAIN, "allocation_fails", "out-of-memory"),
    ] {
        assert_crash(&explain_output("$1 $2", &[&variant.program(), &scenario]), cause, "");
    }
    let panic = explain_output("RUST_BACKTRACE=full $1 unwrap_none", &[&RUST_PLAIN.program()]);
    assert_crash(&panic, "assertion", "unwrap_none");
}

#[test]
#[ignore = "needs gdb"]
fn gdb() {
    let session = "gdb -q -nx -batch -ex run -ex 'bt 40' -ex 'x/3i $pc' -ex 'info registers' -ex 'p $_siginfo' \
        -ex 'info proc mappings' --args $1 $2 $TOKEN";
    for (scenario, cause) in [
        ("null_load", "null-dereference"),
        ("null_call", "bad-jump"),
        ("non_canonical", "invalid-address"),
        ("write_constant", "protection-violation"),
        ("shrunken_file", "mapped-file-error"),
        ("misaligned", "misaligned-access"),
        ("recursion", "stack-overflow"),
        ("double_free", "heap-corruption"),
        ("trap", "deliberate-trap"),
        ("divide_by_zero", "integer-divide"),
        ("float_trap", "fp-trap"),
    ] {
        assert_crash(&explain_output(session, &[&C_PLAIN.program(), &scenario]), cause, scenario);
    }
}

#[test]
#[ignore = "needs gdb"]
fn gdb_past_a_handler() {
    for scenario in ["handler_aborts", "handler_crashes"] {
        let session = "gdb -q -nx -batch -ex run -ex c -ex bt -ex 'x/i $pc' -ex 'info registers' --args $1 $2";
        let crashes = explain_output(session, &[&C_PLAIN.program(), &scenario]);
        // The registers are those of the handler, so they do not explain the fault.
        assert_crash(&crashes, "unknown", "null_load");
        assert_eq!(
            (&crashes[0]["signal"], &crashes[0]["fault"]["function"]),
            (&"SIGSEGV".into(), &"timeout_of".into())
        );
    }
}

#[test]
#[ignore = "needs lldb"]
fn lldb() {
    let session = "lldb -x -b -o run -k bt -k 'register read' -k 'disassemble --pc' -k quit -- $1 $2";
    for (scenario, cause) in [("null_load", "null-dereference"), ("trap", "deliberate-trap")] {
        assert_crash(&explain_output(session, &[&C_PLAIN.program(), &scenario]), cause, scenario);
    }
}

#[test]
#[ignore = "needs strace"]
fn strace() {
    for (scenario, cause) in
        [("handler_aborts", "null-dereference"), ("float_trap", "fp-trap"), ("forbidden_syscall", "killed")]
    {
        assert_crash(&explain_output("strace $1 $2", &[&C_PLAIN.program(), &scenario]), cause, "");
    }
}

#[test]
#[ignore = "needs valgrind"]
fn valgrind() {
    let checked = program("cc", "checked.c", &["-g", "-pthread"]);
    assert_crash(&explain_output("valgrind $1 after_free", &[&checked]), "use-after-free", "after_free");
    assert_eq!(explain_output("valgrind --leak-check=full $1 leak", &[&checked]), [Value::Null; 0]);
    for (scenario, cause) in [("null_load", "null-dereference"), ("recursion", "stack-overflow")] {
        assert_crash(&explain_output("valgrind $1 $2", &[&C_PLAIN.program(), &scenario]), cause, scenario);
    }
}

#[test]
#[ignore = "needs GCC's sanitizers"]
fn sanitizers() {
    let run = |sanitizer: &str, scenario: &str| {
        let checked = program("gcc", "checked.c", &["-g", "-pthread", &format!("-fsanitize={sanitizer}")]);
        explain_output("setarch -R $1 $2", &[&checked, &scenario])
    };
    assert_crash(&run("address", "after_free"), "use-after-free", "after_free");
    assert_crash(&run("address", "past_end"), "out-of-bounds", "past_end");
    assert_eq!(run("address", "copy_past_end")[0]["fault"]["function"], "copy_past_end");
    assert_crash(&run("undefined", "past_array"), "out-of-bounds", "");
    assert_crash(&run("thread", "after_free"), "use-after-free", "after_free");
    assert_eq!(run("address", "leak"), [Value::Null; 0]);
    assert_eq!(run("thread", "race"), [Value::Null; 0]);
}

#[test]
#[ignore = "needs a JDK"]
fn hotspot() {
    let source = test_file("runtimes/programs/Crasher.java");
    let line = "javac -encoding UTF-8 -nowarn -d . $1 2> /dev/null && java -Xbatch -Dtoken=$TOKEN Crasher compiled 1; cat hs_err*";
    let crashes = explain_output(line, &[&source]);
    assert_crash(&crashes, "invalid-address", "Crasher.hot");
    assert_eq!((&crashes[0]["runtime"], &crashes[0]["activity"]), (&"hotspot".into(), &"jit-code".into()));
    assert!(crashes[0]["fault"]["instruction"].as_str().unwrap().starts_with("mov"));
}

#[test]
#[ignore = "needs python3, node, ruby, go and gfortran"]
fn other_runtimes() {
    let python = explain_output("python3 -X faulthandler -c 'import ctypes; ctypes.string_at(8)'", &[]);
    assert_crash(&python, "unknown", "string_at");
    let node = explain_output("node --max-old-space-size=20 -e 'const all = []; for (;;) all.push({})'", &[]);
    assert_crash(&node, "out-of-memory", "");
    let ruby = explain_output("ruby -r fiddle -e 'Fiddle::Pointer.new(8)[0, 4]'", &[]);
    assert_crash(&ruby, "null-dereference", "");
    let source = test_file("text/programs/nil.go");
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-cache");
    assert_crash(
        &explain_output("GOCACHE=$2 go build $1 && ./nil", &[&source, &cache]),
        "null-dereference",
        "main.length",
    );
    let fortran = explain_output("$1", &[&program("gfortran", "divide.f90", &["-g", "-ffpe-trap=zero"])]);
    assert_eq!((&fortran[0]["signal"], &fortran[0]["fault"]["function"]), (&"SIGFPE".into(), &"invert_".into()));
}

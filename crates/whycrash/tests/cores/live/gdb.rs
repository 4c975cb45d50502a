//! Stacks agree with gdb's, frame by frame.

use std::process::Command;

use whycrash_model::Frame;

use super::explainer_for;
use crate::report;
use crate::support::corpus::{self, Variant};
use crate::support::{Dumper, run_tool};

/// Prints the pc and name of each frame of the crashed thread. Tail calls leave no frame, so those that gdb infers
/// are left out.
const SCRIPT: &str = r#"
frame = gdb.newest_frame()
while frame:
    if frame.type() != gdb.TAILCALL_FRAME:
        print("frame", frame.pc(), frame.name() or "??")
    frame = frame.older()
"#;

/// A name without what the two tools spell differently: glibc's internal prefixes, parameters and type arguments.
fn essence(name: &str) -> &str {
    let name = name.trim_start_matches("__GI_").trim_start_matches('_');
    name.split(['(', '<', '.']).next().unwrap_or(name)
}

fn frames_by_gdb(variant: Variant, scenario: &str) -> Vec<(u64, String)> {
    let mut gdb = Command::new(if variant.guest().is_some() { "gdb-multiarch" } else { "gdb" });
    gdb.args(["-nx", "-batch", "-iex", "set debuginfod enabled off", "-iex", "set auto-load off"]);
    gdb.args(
        variant
            .guest()
            .into_iter()
            .flat_map(|arch| ["-iex".into(), format!("set sysroot {}", Dumper::guest_root(arch))]),
    );
    gdb.arg("-ex").arg(format!("python exec({SCRIPT:?})")).arg(variant.program()).arg(variant.core(scenario));
    let output = String::from_utf8(run_tool(&mut gdb)).unwrap();
    let frames = output.lines().filter_map(|line| line.strip_prefix("frame ")?.split_once(' '));
    frames.map(|(pc, name)| (pc.parse().unwrap(), name.to_owned())).collect()
}

fn compare(variant: Variant, scenarios: &[&str]) {
    let explainer = explainer_for(variant);
    for scenario in scenarios {
        let ours: Vec<Frame> = report(&explainer, &variant.core(scenario)).threads.remove(0).frames;
        let theirs = frames_by_gdb(variant, scenario);
        let context = format!("{scenario} {variant:?}\nours: {ours:#?}\ngdb's: {theirs:#x?}");
        // gdb starts inside any handler and ends at `main`.
        let theirs: Vec<_> = theirs.iter().skip_while(|(pc, _)| *pc != ours[0].pc.unwrap().0).collect();
        assert!((3..=ours.len()).contains(&theirs.len()), "{context}");
        let mut compared = 0;
        for (frame, (pc, name)) in ours.iter().zip(theirs) {
            assert_eq!(frame.pc.unwrap().0, *pc, "{context}");
            // Runtime libraries have several names for one function, and each tool picks its own.
            if frame.file.as_ref().is_some_and(|file| file.ends_with(variant.source)) {
                compared += 1;
                assert_eq!(essence(frame.function.as_deref().unwrap_or("??")), essence(name), "{context}");
            }
        }
        assert!(compared >= 2, "{context}");
    }
}

const C_SCENARIOS: &[&str] = &["null_load", "double_free", "handler_aborts", "benign_handler_crashes"];

#[test]
#[ignore = "needs gdb"]
fn c() {
    compare(corpus::C_PLAIN, C_SCENARIOS);
    compare(corpus::C_THREADED, C_SCENARIOS);
}

#[test]
#[ignore = "needs gdb"]
fn cpp() {
    compare(corpus::CPP_PLAIN, &["uncaught_standard", "null_object"]);
    compare(corpus::CPP_OPTIMISED, &["uncaught_standard", "null_object"]);
}

#[test]
#[ignore = "needs gdb"]
fn rust() {
    compare(corpus::RUST_OPTIMISED, &["index_past_end", "null_read"]);
}

#[test]
#[ignore = "needs gdb-multiarch, qemu-user and cross compilers"]
fn aarch64() {
    compare(corpus::QEMU_AARCH64_STATIC, &["null_load", "double_free"]);
}

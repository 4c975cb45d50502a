//! CPython cores, against faulthandler's account of the same crash.

use std::path::{Path, PathBuf};
use std::process::Command;

use whycrash_model::{Frame, RuntimeKind, Signal};

use crate::support::{self, Dumper};
use crate::{UNMAPPED, damage, environment, managed, name, program, read, read_without_files, signal, written};

/// A file, a line and a function.
type Line = (String, u32, String);

fn core_of(python: &Path, way: &str) -> PathBuf {
    let source = std::fs::read(program("crasher.py")).unwrap();
    let folder =
        support::cached("crasher-py", &source, |folder| std::fs::write(folder.join("crasher.py"), &source).unwrap());
    support::core_of(python, &[folder.join("crasher.py").to_str().unwrap(), way], Dumper::native())
}

/// The `python3` on the search path may be a script that picks one.
fn system_python() -> PathBuf {
    let path = support::run_tool(Command::new("python3").args(["-c", "import sys; print(sys.executable, end='')"]));
    String::from_utf8(path).unwrap().into()
}

/// Each thread's stack, the crashed one's last.
fn faulthandler_stacks(core: &Path) -> Vec<Vec<Line>> {
    let line = |text: &str| {
        let (file, rest) = text.strip_prefix("  File \"")?.split_once("\", line ")?;
        let (number, function) = rest.split_once(" in ")?;
        Some((file.to_owned(), number.parse().ok()?, function.to_owned()))
    };
    let text = written(core, "faulthandler.txt");
    let mut blocks: Vec<&str> = text.split("\n\n").collect();
    blocks.sort_by_key(|block| block.contains("Current thread 0x"));
    let stacks = blocks.into_iter().map(|block| block.lines().filter_map(line).collect::<Vec<_>>());
    stacks.filter(|stack| !stack.is_empty()).collect()
}

/// The Python frames as faulthandler writes them: with plain names, in ASCII.
fn lines(frames: &[Frame]) -> Vec<Line> {
    let escape = |character: char| match u32::from(character) {
        0..0x80 => character.to_string(),
        code @ 0x80..0x100 => format!("\\x{code:02x}"),
        code => format!("\\u{code:04x}"),
    };
    let ascii = |text: &str| text.chars().map(escape).collect();
    let line = |frame: &Frame| {
        (ascii(frame.file.as_ref().unwrap()), frame.line.unwrap(), ascii(name(frame).rsplit('.').next().unwrap()))
    };
    frames.iter().filter(|frame| frame.is_managed()).map(line).collect()
}

fn agrees_with_faulthandler(python: &Path) {
    let version = support::run_tool(Command::new(python).arg("--version"));
    for way in ["main", "thread"] {
        let core = core_of(python, way);
        let (crash, expected) = (read(&core), faulthandler_stacks(&core));
        assert_eq!((signal(&crash), crash.fault.address.as_ref().unwrap().value & !63), (Signal::Segv, UNMAPPED & !63));
        assert_eq!(crash.runtime.kind, Some(RuntimeKind::Python));
        assert!(version.starts_with(format!("Python {}", crash.runtime.version.as_ref().unwrap().value).as_bytes()));
        assert_eq!(&lines(crash.frames()), expected.last().unwrap(), "{}", core.display());
        let found: Vec<Vec<Line>> = crash.threads.iter().map(|thread| lines(&thread.frames)).collect();
        assert!(expected.iter().all(|stack| found.contains(stack)), "{expected:#?} {found:#?}");

        // Native code calls the key function, and the interpreter runs it.
        let frames = crash.frames();
        let key = frames.iter().position(|frame| name(frame).ends_with("<lambda>")).unwrap();
        assert!(!frames[0].is_managed() && !frames[key - 1].is_managed());
        assert_eq!(frames[key + 1..].iter().find(|frame| !frame.inlined).map(name), Some("_PyEval_EvalFrameDefault"));
    }
}

#[test]
#[ignore = "needs Python 3.10 or later, and kernel cores or gdb"]
fn the_system_python_agrees_with_faulthandler() {
    agrees_with_faulthandler(&system_python());
    let report = support::explain(&core_of(&system_python(), "main"), &[]);
    assert_eq!((report["runtime"].as_str(), report["activity"].as_str()), (Some("python"), Some("native-library")));
}

#[test]
#[ignore = "needs Python 3.10 or later, and kernel cores or gdb"]
fn a_packed_python_core_keeps_its_names() {
    crate::assert_packing_keeps_names(&core_of(&system_python(), "main"));
}

#[test]
#[ignore = "needs Python 3.10 or later, and kernel cores or gdb"]
fn a_damaged_python_core_is_survived() {
    damage::survives(&core_of(&system_python(), "thread"), 24, &[]);
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_every_release_agrees_with_faulthandler() {
    for release in ["3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"] {
        agrees_with_faulthandler(&environment(&format!("python{release}")).join("bin/python"));
    }
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_recursion_through_native_code_is_folded() {
    let crash = read(&core_of(&environment("python3.11").join("bin/python"), "overflow"));
    assert!(crash.frames().iter().any(|frame| frame.repeat.is_some_and(|repeat| repeat.times > 100)));
    assert!(crash.frames().len() < 200 && managed(crash.frames()).ends_with(&["overflow", "main", "<module>"]));
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_a_release_that_describes_itself_needs_no_files() {
    let core = core_of(&environment("python3.13").join("bin/python"), "main");
    assert_eq!(&lines(read_without_files(&core).frames()), faulthandler_stacks(&core).last().unwrap());
}

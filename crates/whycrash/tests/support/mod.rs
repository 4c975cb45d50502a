//! Builds the test programs, crashes them, and runs whycrash on their cores.
//!
//! Programs and cores are kept under Cargo's temporary folder, and made again only when their source changes.
//! Use it with `#[path = "../support/mod.rs"] mod support;`.

#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod corpus;
mod dumper;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

pub use dumper::Dumper;
use serde_json::Value;

/// Every crashed program has this in its environment and among its arguments. No report may hold it.
pub const SECRET: &str = "hunter2-correct-horse";

/// A file under `tests/`.
pub fn test_file(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(relative)
}

/// A folder that `make` fills once for each `key`, even when tests and test binaries run at the same time.
pub fn cached(name: &str, key: impl Hash, make: impl FnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{:016x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join(".lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join(".made").exists() {
        make(&folder);
        fs::write(folder.join(".made"), "").unwrap();
    }
    folder
}

/// A folder that `.ci/install-runtimes` made.
pub fn environment(name: &str) -> PathBuf {
    let root =
        std::env::var_os("WHYCRASH_ENVS").map_or_else(|| std::env::temp_dir().join("whycrash-envs"), PathBuf::from);
    let folder = root.join(name);
    assert!(folder.is_dir(), "{} is missing: run .ci/install-runtimes {name}", folder.display());
    folder
}

/// Runs a tool and returns its standard output. Panics if it is missing or fails.
pub fn run_tool(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Compiles `source` with `cc`, `c++`, `rustc` or a cross compiler. The result is named after the source.
pub fn compile(compiler: &str, source: &Path, flags: &[&str]) -> PathBuf {
    let name = source.file_stem().unwrap().to_str().unwrap();
    let folder = cached(name, (compiler, fs::read(source).unwrap(), flags), |folder| {
        run_tool(Command::new(compiler).arg(source).arg("-o").arg(folder.join(name)).args(flags));
    });
    folder.join(name)
}

/// The core of `program`, run with `arguments` and then [`SECRET`]. Panics with the reason if there is none.
pub fn core_of(program: &Path, arguments: &[&str], dumper: Dumper) -> PathBuf {
    let built = program.metadata().unwrap().modified().unwrap();
    // A core is of no use once an upgrade has replaced the libraries.
    let libraries = fs::metadata("/etc/ld.so.cache").and_then(|cache| cache.modified()).ok();
    let key = (program, built, libraries, arguments, dumper);
    cached("core", key, |folder| dumper.dump(program, arguments, folder)).join("core")
}

/// Runs whycrash.
pub fn whycrash(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
    command().args(arguments).output().unwrap()
}

/// whycrash, without colour or any symbol server of the user's.
pub fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_whycrash"));
    command.env("NO_COLOR", "1").env_remove("DEBUGINFOD_URLS").env_remove("_NT_SYMBOL_PATH");
    command
}

/// The JSON of the first crash in `input`.
pub fn explain(input: &Path, options: &[&str]) -> Value {
    let words = ["explain", "--format", "json"].iter().chain(options).map(OsStr::new);
    let output = whycrash(words.chain([input.as_os_str()]));
    assert!(output.status.success(), "{}: {}", input.display(), String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["crashes"][0].take()
}

/// The function of each frame of a thread's JSON. One without a name is `??`.
pub fn functions(thread: &Value) -> Vec<&str> {
    let frames = thread["frames"].as_array().map_or(&[][..], Vec::as_slice);
    frames.iter().map(|frame| frame["function"].as_str().unwrap_or("??")).collect()
}

//! Cores of managed runtimes, checked against what each runtime says of the same crash.

#![cfg(unix)]

mod damage;
mod dotnet;
mod go;
mod hotspot;
mod openj9;
mod python;
#[path = "../support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use support::environment;
use whycrash::files::LocalFiles;
use whycrash_binary::Modules;
use whycrash_dump::runtimes::ManagedPlace;
use whycrash_dump::{Dump, Threads};
use whycrash_model::{Crash, Fact, Frame, HeapObject, Signal};

/// The address that the programs fault on.
const UNMAPPED: u64 = 0x12_3450;

/// The program of this name on the search path, with links followed.
fn installed(name: &str) -> PathBuf {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).find_map(|folder| folder.join(name).canonicalize().ok());
    found.unwrap_or_else(|| panic!("{name} is not installed"))
}

fn program(name: &str) -> PathBuf {
    support::test_file("runtimes/programs").join(name)
}

fn local_files() -> Arc<Modules> {
    Arc::new(Modules::new(Arc::new(LocalFiles::new(None, &[], &[]).unwrap())))
}

fn open(core: &Path) -> Dump {
    Dump::open(core, local_files()).unwrap()
}

fn read(core: &Path) -> Crash {
    open(core).crash(Threads::All)
}

/// What a machine that has none of the process's files makes of a core.
fn read_without_files(core: &Path) -> Crash {
    Dump::open(core, Arc::new(Modules::new(Arc::new(whycrash_binary::NoFiles)))).unwrap().crash(Threads::Crashed)
}

/// Asserts that the frames of a core have the same names once it is packed.
fn assert_packing_keeps_names(core: &Path) {
    let folder = tempfile::tempdir().unwrap();
    let packed = folder.path().join("packed");
    assert!(support::whycrash([Path::new("pack"), core, Path::new("-o"), &packed]).status.success());
    let [before, after] = [core, &packed].map(|input| support::explain(input, &[]));
    assert_eq!(support::functions(&after["threads"][0]), support::functions(&before["threads"][0]));
    assert_eq!([&after["runtime"], &after["activity"]], [&before["runtime"], &before["activity"]]);
}

fn signal(crash: &Crash) -> Signal {
    crash.fault.signal.as_ref().unwrap().value
}

fn name(frame: &Frame) -> &str {
    frame.function.as_deref().unwrap_or("??")
}

/// The names of the managed frames.
fn managed(frames: &[Frame]) -> Vec<&str> {
    frames.iter().filter(|frame| frame.is_managed()).map(name).collect()
}

/// A file that the program wrote beside its core.
fn written(core: &Path, name: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(core.with_file_name(name)).unwrap()).into_owned()
}

/// The addresses of objects that the program wrote down.
fn addresses(core: &Path) -> Vec<u64> {
    written(core, "addresses.txt").split(' ').map(|number| number.parse().unwrap()).collect()
}

fn object_at(dump: &Dump, address: u64) -> Option<Fact<HeapObject>> {
    match dump.place(address).managed? {
        ManagedPlace::Object(object) => Some(object),
        ManagedPlace::Code(_) | ManagedPlace::Region(_) => None,
    }
}

//! `whycrash triage`, as its users call it.

mod fleet;
mod inputs;
mod page;
mod planted;
#[path = "../support/mod.rs"]
mod support;

use std::ffi::OsStr;
use std::path::Path;

use serde_json::Value;

/// The JSON of a triage that found crashes.
fn triage(paths: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Value {
    let paths: Vec<_> = paths.into_iter().map(|path| path.as_ref().to_owned()).collect();
    let output = support::whycrash(["triage", "--format", "json"].map(Into::into).into_iter().chain(paths));
    assert_eq!(output.status.code(), Some(0), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn buckets(triage: &Value) -> &[Value] {
    triage["buckets"].as_array().unwrap()
}

fn counts(triage: &Value) -> Vec<u64> {
    buckets(triage).iter().map(|bucket| bucket["count"].as_u64().unwrap()).collect()
}

/// The journal's line for crash `number` of bug `bug`.
fn journal_line(bug: u64, number: u64, host: &str) -> String {
    let (base, pid) = (0x5500_0000_0000 + (number << 24), 1000 + number);
    let (day, hour, pc) = (1 + number % 28, number % 24, base + 0x100 * (bug + 1));
    format!(
        "2025-03-{day:02}T{hour:02}:10:00+0000 {host} kernel: shop[{pid}]: segfault at 18 ip {pc:016x} sp 00007ffc10203040 error 4 in shop[{base:x}+4000]\n"
    )
}

fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

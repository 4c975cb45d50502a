//! `whycrash audit`, on binaries that the tests build.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod build;
mod damage;
mod formats;
mod output;
mod packages;
mod shapes;
#[path = "../support/mod.rs"]
mod support;

use std::ffi::OsStr;
use std::path::Path;

use serde_json::Value;

/// The exit status and the JSON of an audit.
fn audit_with(path: &Path, options: &[&str]) -> (i32, Value) {
    let words = ["audit", "--format", "json"].iter().chain(options).map(OsStr::new);
    let output = support::whycrash(words.chain([path.as_os_str()]));
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap_or_default())
}

/// The JSON of the first file.
fn audit(path: &Path, cpu: &str) -> Value {
    audit_with(path, &["--cpu", cpu]).1["files"][0].take()
}

/// The text under `key` of each item of a list.
fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap_or("")).collect()
}

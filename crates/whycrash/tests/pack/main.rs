//! Packs real cores, and checks what the result gives away and what it still shows.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod fidelity;
mod format;
mod output;
mod privacy;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;
use whycrash::pipeline::{Explainer, Options};
use whycrash_binary::NoFiles;
use whycrash_binary::compression::Compression;
use whycrash_model::Report;

/// A packed core in a folder of its own.
struct Packed {
    folder: TempDir,
    /// What the command printed.
    listing: String,
}

impl Packed {
    fn new(core: &Path, options: &[impl AsRef<OsStr>]) -> Self {
        let mut packed = Self { folder: TempDir::new().unwrap(), listing: String::new() };
        let path = packed.path();
        let words = [OsStr::new("pack"), core.as_os_str(), OsStr::new("-o"), path.as_os_str()];
        let output = support::whycrash(words.into_iter().chain(options.iter().map(AsRef::as_ref)));
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && errors.is_empty(), "{}: {errors}", core.display());
        packed.listing = String::from_utf8(output.stdout).unwrap();
        packed
    }

    fn of(core: &Path) -> Self {
        Self::new(core, &[""; 0])
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("crash.core.zst")
    }

    fn contents(&self) -> Vec<u8> {
        decompressed(&self.path())
    }

    /// The path of an uncompressed copy.
    fn unpack(&self) -> PathBuf {
        let path = self.folder.path().join("crash.core");
        fs::write(&path, self.contents()).unwrap();
        path
    }
}

fn decompressed(path: &Path) -> Vec<u8> {
    Compression::Zstd.decompress(&fs::read(path).unwrap(), u64::MAX).unwrap()
}

/// The report of a machine on which no file can be found, not even the C library.
fn report_without_binaries(core: &Path) -> Report {
    let explainer = Explainer::new(Options { files: Arc::new(NoFiles), all_threads: true, ..Options::default() });
    explainer.explain(&[core]).unwrap().remove(0)
}

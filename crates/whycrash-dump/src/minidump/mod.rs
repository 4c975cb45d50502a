//! Reads minidumps from Windows, Breakpad and Crashpad.

use std::sync::Arc;

use whycrash_binary::Modules;

use crate::{Error, Process, Source};

/// Whether `prefix`, the first bytes of a file, starts a minidump.
pub fn is_minidump(prefix: &[u8]) -> bool {
    prefix.starts_with(b"MDMP")
}

pub(crate) fn read(source: Arc<Source>, _files: Arc<Modules>) -> Result<Process, Error> {
    Err(Error::NotADump { name: source.name.clone(), found: "minidumps are not read yet".into() })
}

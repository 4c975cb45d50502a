//! Why a dump could not be opened.

use std::io;

/// Why a dump could not be opened. Each message names the file.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Error {
    /// The system could not read the file, or its decompression failed before anything usable came out.
    #[error("cannot read {name}: {cause}")]
    Unreadable { name: String, cause: io::Error },
    /// The file is no dump. `found` says what it is instead.
    #[error("{name} is not a core or minidump: {found}")]
    NotADump { name: String, found: String },
    /// The file starts as a dump, but nothing can be read from it.
    #[error("{name} is damaged: {problem}")]
    Damaged { name: String, problem: String },
    /// The file is past a stated limit.
    #[error("{name} is too large: {problem}")]
    TooLarge { name: String, problem: String },
}

impl Error {
    /// The error for a file that starts with `prefix` and is no dump.
    pub(crate) fn foreign(name: &str, prefix: &[u8]) -> Self {
        let found = match prefix {
            [] => "it is empty",
            [0x7f, b'E', b'L', b'F', ..] if prefix.len() < 18 => "it is cut short inside its ELF header",
            [0x7f, b'E', b'L', b'F', ..] | [b'M', b'Z', ..] => "it is a program or library",
            _ => "its first bytes are those of neither",
        };
        Self::NotADump { name: name.into(), found: found.into() }
    }
}

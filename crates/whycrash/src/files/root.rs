//! Resolves a path of the crashed machine, in a copy of its files or on this machine.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use whycrash_binary::archive::{self, FileSystem};
use whycrash_binary::{Bytes, FoundFile};

/// A copy of the crashed machine's files.
pub(super) enum Root {
    Folder(PathBuf),
    /// A saved container image, or another archive.
    Archive(PathBuf, FileSystem),
}

impl Root {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(path.to_owned()));
        }
        if !archive::is_archive(&Bytes::open(path)?) {
            return Err(io::Error::other("it is neither a folder nor an archive such as `docker save` writes"));
        }
        let is_binary = |_: &str, head: &[u8]| head.starts_with(b"\x7fELF") || head.starts_with(b"MZ");
        Ok(Self::Archive(path.to_owned(), FileSystem::open(path, &is_binary)?))
    }

    /// The file at `path`. Links and `..` lead where they did on the crashed machine, and so never out of the copy.
    pub(super) fn file(&self, path: &str) -> Option<FoundFile> {
        match self {
            Self::Folder(folder) => super::open(resolve_in(folder, path)?),
            Self::Archive(archive, files) => {
                Some(FoundFile { bytes: files.read(path)?, path: format!("{}!{path}", archive.display()).into() })
            }
        }
    }
}

fn resolve_in(folder: &Path, path: &str) -> Option<PathBuf> {
    let link = |path: &str| Some(fs::read_link(folder.join(path)).ok()?.to_string_lossy().replace('\\', "/"));
    let resolved = archive::resolve_links(&without_drive(path).replace('\\', "/"), link)?;
    // On Windows a colon names a drive, which would replace the folder.
    (!cfg!(windows) || !resolved.contains(':')).then(|| folder.join(resolved))
}

fn without_drive(path: &str) -> &str {
    path.get(1..).and_then(|rest| rest.strip_prefix(':')).unwrap_or(path)
}

/// `path` on this machine, unless reading it could do more than read a file.
pub(super) fn on_this_machine(path: &str) -> Option<PathBuf> {
    // Windows would connect to the server of a UNC path, and offer it the user's credentials.
    if cfg!(windows) && path.starts_with(['/', '\\']) {
        return None;
    }
    // The kernel's own files count as regular, and some of them map a device's registers.
    let real = fs::canonicalize(path).ok()?;
    (!real.starts_with("/proc") && !real.starts_with("/sys")).then(|| path.into())
}

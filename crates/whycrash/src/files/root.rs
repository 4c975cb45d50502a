//! Resolves a path of the crashed machine, in a copy of its files or on this machine.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use whycrash_binary::FoundFile;

/// Linux gives up after as many.
const MOST_LINKS: usize = 40;

/// A copy of the crashed machine's files.
pub(super) struct Root {
    folder: PathBuf,
}

impl Root {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        fs::read_dir(path)?;
        Ok(Self { folder: path.to_owned() })
    }

    /// The file at `path`. Links and `..` lead where they did on the crashed machine, and so never out of the copy.
    pub(super) fn file(&self, path: &str) -> Option<FoundFile> {
        let parts = |path: &str| path.rsplit(['/', '\\']).map(str::to_owned).collect::<Vec<_>>();
        let mut pending = parts(without_drive(path));
        let mut resolved = PathBuf::new();
        let mut links = 0;
        while let Some(part) = pending.pop() {
            match part.as_str() {
                "" | "." => {}
                ".." => _ = resolved.pop(),
                _ if cfg!(windows) && part.contains(':') => return None,
                _ => match fs::read_link(self.folder.join(&resolved).join(&part)) {
                    Ok(target) if links < MOST_LINKS => {
                        links += 1;
                        if target.has_root() {
                            resolved.clear();
                        }
                        pending.extend(parts(target.to_str()?));
                    }
                    Ok(_) => return None,
                    Err(_) => resolved.push(part),
                },
            }
        }
        super::open(self.folder.join(resolved))
    }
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

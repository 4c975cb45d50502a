//! An archive or container image as a root folder in which paths can be looked up.

use std::io;
use std::path::Path;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::{Content, Entry, LONGEST_PATH, Walker};
use crate::Bytes;

/// The most links that one lookup follows, as in Linux.
const MOST_LINKS: usize = 40;

/// The wanted files of an archive. Those of a plain tar stay mapped, and those of a compressed one are held in memory.
#[derive(Debug, Default)]
pub struct FileSystem {
    pub(super) entries: FxHashMap<String, Content>,
}

impl FileSystem {
    /// Reads the archive or image at `path`, and keeps the files whose names and first bytes are `wanted`.
    pub fn open(path: &Path, wanted: &(dyn Fn(&str, &[u8]) -> bool + Sync)) -> io::Result<Self> {
        let entries = Mutex::new(Vec::new());
        let visit = |entry: Entry| entries.lock().expect("nothing panics under the lock").push(entry);
        Walker { wanted, visit: &visit, nested: false }.walk(path)?;
        let mut entries = entries.into_inner().expect("nothing panics under the lock");
        // Of several images in one archive, the first by name wins.
        entries.sort_by(|one, other| other.archive.cmp(&one.archive));
        let mut files = Self::default();
        for entry in entries {
            match (entry.archive, entry.content) {
                (Some(_), content) => drop(files.entries.insert(entry.name, content)),
                (None, Content::Unreadable(reason)) => return Err(io::Error::other(reason)),
                (None, _) => {}
            }
        }
        if files.entries.is_empty() {
            return Err(io::Error::other("not an archive or container image that holds programs or libraries"));
        }
        Ok(files)
    }

    /// The file at `path`. Links are followed, and never lead out of the archive.
    pub fn read(&self, path: &str) -> Option<Bytes> {
        let link = |path: &str| match self.entries.get(path)? {
            Content::Link(target) => Some(target.as_str()),
            _ => None,
        };
        match self.entries.get(&resolve_links(path, link)?)? {
            Content::File(bytes) => Some(bytes.clone()),
            _ => None,
        }
    }
}

/// `path` from the root, without a leading `/`, with `..` and every link that `link` knows resolved.
///
/// `None` where Linux would refuse it, for its length or for a loop of links.
pub fn resolve_links<Target: AsRef<str>>(path: &str, link: impl Fn(&str) -> Option<Target>) -> Option<String> {
    let parts_of =
        |path: &str| (path.len() <= LONGEST_PATH).then(|| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>());
    let mut pending = parts_of(path)?;
    let (mut resolved, mut followed) = (String::new(), 0);
    while let Some(part) = pending.pop() {
        match part.as_str() {
            "" | "." => {}
            ".." => resolved.truncate(resolved.rfind('/').unwrap_or(0)),
            _ => {
                let next = if resolved.is_empty() { part } else { format!("{resolved}/{part}") };
                match link(&next) {
                    None if next.len() <= LONGEST_PATH => resolved = next,
                    Some(target) if followed < MOST_LINKS => {
                        followed += 1;
                        if target.as_ref().starts_with('/') {
                            resolved.clear();
                        }
                        pending.extend(parts_of(target.as_ref())?);
                    }
                    _ => return None,
                }
            }
        }
    }
    Some(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_stay_under_the_root_and_endless_ones_are_refused() {
        let links = [("lib", "usr/lib"), ("usr/lib/up", "../../../etc"), ("usr/root", "/"), ("loop", "loop")];
        let resolve = |path: &str| resolve_links(path, |path| Some(links.iter().find(|link| link.0 == path)?.1));
        assert_eq!(resolve("/lib/./up/hosts").as_deref(), Some("etc/hosts"));
        assert_eq!(resolve("usr/root/lib/../bin").as_deref(), Some("usr/bin"));
        assert_eq!(resolve("loop"), None);
        assert_eq!(resolve(&"a/".repeat(1 << 20)), None);
    }
}

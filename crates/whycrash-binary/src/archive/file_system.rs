//! An archive or container image as a root folder in which paths can be looked up.

use std::io;
use std::path::Path;
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::{Content, Entry, Walker};
use crate::Bytes;

/// The most links that one lookup follows, as in Linux.
const MOST_LINKS: usize = 40;

/// The wanted files of an archive. Those of a plain tar stay mapped, and those of a compressed one are held in memory.
#[derive(Debug, Default)]
pub struct FileSystem {
    entries: FxHashMap<String, Content>,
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
        match self.entries.get(&resolve_links(path.trim_start_matches('/'), link)?)? {
            Content::File(bytes) => Some(bytes.clone()),
            _ => None,
        }
    }

    /// The paths of its files, in no fixed order.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(|(_, content)| matches!(content, Content::File(_))).map(|(path, _)| path.as_str())
    }
}

/// `path` with `..` and every link that `link` knows resolved. `None` if the links form a loop.
///
/// The result starts with `/` if `path` does.
pub fn resolve_links<'a>(path: &'a str, link: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut pending: Vec<&str> = path.rsplit('/').collect();
    let (mut resolved, mut followed) = (Vec::new(), 0);
    while let Some(part) = pending.pop() {
        match part {
            "" | "." => continue,
            ".." => drop(resolved.pop()),
            _ => resolved.push(part),
        }
        if let Some(target) = link(&format!("{root}{}", resolved.join("/"))) {
            followed += 1;
            if followed > MOST_LINKS {
                return None;
            }
            resolved.truncate(if target.starts_with('/') { 0 } else { resolved.len().saturating_sub(1) });
            pending.extend(target.rsplit('/'));
        }
    }
    Some(format!("{root}{}", resolved.join("/")))
}

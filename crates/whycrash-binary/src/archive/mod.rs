//! Walks folders, packages and saved container images, without unpacking anything to disk.
//!
//! It reads zip (wheels, jars, `.conda`), tar (plain or compressed; npm, old conda), `.deb`, and images as
//! `docker save` or an OCI layout holds them. Formats are told by their contents. One unreadable member costs only
//! that member.

mod container;
mod file_system;
mod packages;
mod tarball;

use std::fmt::Display;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

pub use file_system::{FileSystem, resolve_links};
use rayon::prelude::*;

use crate::Bytes;

/// Archives inside archives are opened to this depth.
pub const DEEPEST_NESTING: usize = 5;
/// The largest member that is inflated into memory.
const LARGEST_MEMBER: u64 = 4 << 30;
/// The most that one archive may unpack to, with all that is nested in it.
const LARGEST_UNPACKED: u64 = 32 << 30;
/// The most members in one archive, with all that is nested in it.
const MOST_MEMBERS: u64 = 2_000_000;
/// The longest path in a tar, as in Linux.
const LONGEST_PATH: usize = 4096;
/// How many of a file's first bytes [`Walker::wanted`] is shown.
const HEAD_LENGTH: usize = 4096;

/// What separates an archive's path from the name of its member.
const SEPARATOR: char = '!';

/// Something that a walk met.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The archive that holds it, such as `app.tar!lib/codec.jar`. `None` for a file on disk.
    pub archive: Option<String>,
    /// Its path on disk, or in its archive with no leading `/` or `./`.
    pub name: String,
    /// What it is.
    pub content: Content,
}

/// What an [`Entry`] is.
#[derive(Clone, Debug)]
pub enum Content {
    /// A wanted file.
    File(Bytes),
    /// A link to this path, which counts from the archive's root if it starts with `/`. Links are not followed.
    Link(String),
    /// A file, folder or archive that could not be read, or not to its end, and why.
    Unreadable(String),
}

impl Entry {
    /// Its path for people: `archive!name`.
    pub fn path(&self) -> String {
        joined(self.archive.as_deref(), &self.name)
    }
}

fn joined(archive: Option<&str>, name: &str) -> String {
    archive.map_or_else(|| name.to_owned(), |archive| format!("{archive}{SEPARATOR}{name}"))
}

/// What a walk looks for, and who is told.
#[derive(Clone, Copy)]
pub struct Walker<'a> {
    /// Whether to read the file with this name and these first bytes.
    pub wanted: &'a (dyn Fn(&str, &[u8]) -> bool + Sync),
    /// Takes each entry. It is called from several threads, in no fixed order.
    pub visit: &'a (dyn Fn(Entry) + Sync),
    /// Whether to open the archives that are found in a folder or among a package's files.
    pub nested: bool,
}

/// Whether `bytes` are an archive that a [`Walker`] opens. A compressed file that holds no tar is not one.
pub fn is_archive(bytes: &[u8]) -> bool {
    packages::is_zip(bytes) || packages::is_debian(bytes) || tarball::is_tar(bytes)
}

impl Walker<'_> {
    /// Walks the file, archive or folder at `path`. The error is about `path` itself.
    pub fn walk(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() {
            std::fs::read_dir(path)?;
            self.walk_folder(path);
        } else {
            let top = Level { walker: self, archive: None, depth: 0, spent: &Spent::default() };
            top.file(&path.to_string_lossy(), Bytes::open(path)?, true);
        }
        Ok(())
    }

    fn walk_folder(&self, folder: &Path) {
        let top = Level { walker: self, archive: None, depth: 0, spent: &Spent::default() };
        let mut files = Vec::new();
        let mut entries = walkdir::WalkDir::new(folder).into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    let name = error.path().unwrap_or(folder).to_string_lossy().into_owned();
                    top.fail(&name, error.io_error().map_or_else(|| error.to_string(), io::Error::to_string));
                    continue;
                }
            };
            let (path, name) = (entry.path(), entry.path().to_string_lossy());
            if entry.file_type().is_file() {
                files.push(entry.into_path());
            } else if entry.depth() > 0 && entry.file_type().is_symlink() {
                let target = std::fs::read_link(path).unwrap_or_default();
                top.emit(&name, Content::Link(target.to_string_lossy().into_owned()));
            } else if (self.nested || entry.depth() == 0) && container::walk_folder(&top, &name, path) {
                entries.skip_current_dir();
            }
        }
        files.par_iter().for_each(|path| {
            let name = path.to_string_lossy();
            match Bytes::open(path) {
                Ok(bytes) => Level { spent: &Spent::default(), ..top }.file(&name, bytes, self.nested),
                Err(error) => top.fail(&name, error),
            }
        });
    }
}

/// What an outermost archive has used of its limits.
#[derive(Default)]
struct Spent {
    bytes: AtomicU64,
    members: AtomicU64,
}

/// A walk inside one archive, or outside any.
#[derive(Clone, Copy)]
struct Level<'a> {
    walker: &'a Walker<'a>,
    archive: Option<&'a str>,
    depth: usize,
    spent: &'a Spent,
}

fn too_large(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, message)
}

impl Level<'_> {
    fn emit(&self, name: &str, content: Content) {
        (self.walker.visit)(Entry { archive: self.archive.map(str::to_owned), name: name.to_owned(), content });
    }

    fn fail(&self, name: &str, error: impl Display) {
        self.emit(name, Content::Unreadable(error.to_string()));
    }

    fn file(&self, name: &str, bytes: Bytes, may_open: bool) {
        if may_open && is_archive(&bytes) {
            self.enter(name, |inside| match &*bytes {
                head if packages::is_zip(head) => packages::walk_zip(inside, &bytes),
                head if packages::is_debian(head) => packages::walk_debian(inside, &bytes),
                _ => container::walk_tar(inside, &bytes),
            });
        } else if (self.walker.wanted)(name, &bytes[..bytes.len().min(HEAD_LENGTH)]) {
            self.emit(name, Content::File(bytes));
        }
    }

    /// Runs `walk` inside the archive `name`, and reports its failure as that archive's.
    fn enter(&self, name: &str, walk: impl FnOnce(&Level<'_>) -> io::Result<()>) {
        if self.depth == DEEPEST_NESTING {
            return self.fail(name, format_args!("archives are nested deeper than the limit of {DEEPEST_NESTING}"));
        }
        let archive = joined(self.archive, name);
        if let Err(error) = walk(&Level { archive: Some(&archive), depth: self.depth + 1, ..*self }) {
            self.fail(name, error);
        }
    }

    /// Counts members that say that they unpack to `bytes` in all.
    fn charge(&self, members: u64, bytes: u64) -> io::Result<()> {
        let bytes = bytes.min(LARGEST_UNPACKED + 1);
        if self.spent.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > LARGEST_UNPACKED {
            Err(too_large(format!("it unpacks to more than the limit of {} GiB", LARGEST_UNPACKED >> 30)))
        } else if self.spent.members.fetch_add(members, Ordering::Relaxed) + members > MOST_MEMBERS {
            Err(too_large(format!("it has more than the limit of {MOST_MEMBERS} members")))
        } else {
            Ok(())
        }
    }

    /// Inflates a member of `size` bytes, unless its first bytes show that nobody needs it.
    fn read(&self, name: &str, size: u64, mut stream: impl Read, needed: bool) -> io::Result<Option<Bytes>> {
        let mut bytes = Vec::new();
        stream.by_ref().take(size.min(HEAD_LENGTH as u64)).read_to_end(&mut bytes)?;
        let may_be_archive = self.walker.nested && (tarball::is_compressed(&bytes) || is_archive(&bytes));
        if !needed && !may_be_archive && !(self.walker.wanted)(name, &bytes) {
            return Ok(None);
        }
        if size > LARGEST_MEMBER {
            return Err(too_large(format!("it unpacks to more than the limit of {} GiB", LARGEST_MEMBER >> 30)));
        }
        let rest = size - bytes.len() as u64;
        bytes.try_reserve_exact(rest as usize)?;
        // One byte more, so that the stream reaches its end and checks its sum.
        if stream.take(rest + 1).read_to_end(&mut bytes)? as u64 != rest {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "it does not have the size that the archive states",
            ));
        }
        Ok(Some(Bytes::new(bytes)))
    }
}

/// A member's name without empty or `.` parts.
fn tidy(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    name.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}

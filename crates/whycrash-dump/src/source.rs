//! The bytes of a dump.
//!
//! They are read with positioned reads, never mapped: a core that is still being written, or that shrinks, then
//! costs only the bytes that are gone.

use std::fs::File;
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

const PAGE_SIZE: usize = 4096;
/// Bounds the cache to 8 MiB.
const CACHED_PAGES: usize = 2048;

/// An uncompressed dump, open for reading at any offset from any thread.
pub struct Source {
    /// The name to use in messages.
    pub name: String,
    /// Where the dump lies, for finding the files beside it.
    pub path: Option<PathBuf>,
    /// When the file was last written.
    pub modified: Option<SystemTime>,
    /// Why some of its decompression is missing, as a sentence.
    pub(crate) damage: Arc<OnceLock<String>>,
    file: Option<Arc<File>>,
    read: Box<Read>,
    size: u64,
    /// Direct-mapped by page number.
    cache: Vec<Mutex<Page>>,
}

type Read = dyn Fn(u64, &mut [u8]) -> usize + Send + Sync;

#[derive(Default)]
struct Page {
    number: u64,
    /// Short at the end of the file, and empty before the first read.
    bytes: Vec<u8>,
}

impl Source {
    /// Reads from a regular file.
    pub fn new(name: impl Into<String>, file: File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        let file = Arc::new(file);
        let shared = Arc::clone(&file);
        Ok(Self {
            file: Some(file),
            ..Self::computed(name, size, move |offset, buffer| read_file(&shared, offset, buffer))
        })
    }

    /// A dump that is in no file. `read` fills a buffer from an offset as far as it can, and returns that length.
    pub fn computed(
        name: impl Into<String>,
        size: u64,
        read: impl Fn(u64, &mut [u8]) -> usize + Send + Sync + 'static,
    ) -> Self {
        let cache = std::iter::repeat_with(Mutex::default).take(CACHED_PAGES).collect();
        let (name, read) = (name.into(), Box::new(read));
        Self { name, path: None, modified: None, damage: Arc::default(), file: None, read, size, cache }
    }

    /// A dump that is held in memory.
    pub fn in_memory(name: impl Into<String>, bytes: Vec<u8>) -> Self {
        Self::computed(name, bytes.len() as u64, move |offset, buffer| {
            let mut rest = usize::try_from(offset).ok().and_then(|offset| bytes.get(offset..)).unwrap_or_default();
            rest.read(buffer).unwrap_or(0)
        })
    }

    /// Records that the dump came from the regular file at `path`, perhaps by decompression.
    pub(crate) fn located_at(self, path: &Path) -> Self {
        let modified = path.metadata().and_then(|metadata| metadata.modified()).ok();
        Self { path: Some(path.to_owned()), modified, ..self }
    }

    /// The open file, unless the dump is computed.
    pub fn file(&self) -> Option<&File> {
        self.file.as_deref()
    }

    /// The size that the file had when it was opened.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Fills `buffer` from `offset` as far as the file reaches, and returns the number of bytes read.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        if buffer.len() > PAGE_SIZE {
            return (self.read)(offset, buffer);
        }
        let mut filled = 0;
        while filled < buffer.len() {
            let Some(position) = offset.checked_add(filled as u64) else { break };
            match self.read_within_page(position, &mut buffer[filled..]) {
                0 => break,
                count => filled += count,
            }
        }
        filled
    }

    /// Up to `size` bytes at `offset`. No more is allocated than the file holds.
    pub fn bytes(&self, offset: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.size.saturating_sub(offset).min(size as u64) as usize];
        let filled = self.read_at(offset, &mut bytes);
        bytes.truncate(filled);
        bytes
    }

    fn read_within_page(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let number = offset / PAGE_SIZE as u64;
        // Thread stacks lie a power of two apart, so the high bits must take part.
        let slot = (number ^ (number >> 11) ^ (number >> 22)) as usize % CACHED_PAGES;
        let mut page = self.cache[slot].lock().unwrap_or_else(PoisonError::into_inner);
        if page.number != number || page.bytes.is_empty() {
            page.number = number;
            page.bytes.resize(PAGE_SIZE, 0);
            let filled = (self.read)(number * PAGE_SIZE as u64, &mut page.bytes);
            page.bytes.truncate(filled);
        }
        let available = page.bytes.get(offset as usize % PAGE_SIZE..).unwrap_or_default();
        let count = available.len().min(buffer.len());
        buffer[..count].copy_from_slice(&available[..count]);
        count
    }
}

fn read_file(file: &File, offset: u64, buffer: &mut [u8]) -> usize {
    let mut filled = 0;
    while filled < buffer.len() {
        match read_once(file, offset.saturating_add(filled as u64), &mut buffer[filled..]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => break,
            Ok(count) => filled += count,
        }
    }
    filled
}

#[cfg(unix)]
fn read_once(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, buffer, offset)
}

#[cfg(windows)]
fn read_once(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, buffer, offset)
}

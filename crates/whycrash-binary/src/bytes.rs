//! Shared, read-only bytes: a mapped file or a buffer.

use std::fmt;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use memmap2::Mmap;

/// A mapped file, a buffer or a part of either. Clones share the bytes.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
    modified: Option<SystemTime>,
}

impl Bytes {
    /// Shares the bytes of `owner`.
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { range: 0..owner.as_ref().len(), owner: Arc::new(owner), modified: None }
    }

    /// Maps the regular file at `path`. A pipe, device or folder is refused.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::map(&open_regular_file(path)?)
    }

    /// Maps an open file.
    #[allow(unsafe_code, reason = "maps a file")]
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the map is read-only, and whycrash never writes to an input. If another process truncates the
        // file meanwhile, reading raises SIGBUS, which the command turns into an error.
        let map = unsafe { Mmap::map(file) }?;
        Ok(Self { modified: file.metadata()?.modified().ok(), ..Self::new(map) })
    }

    /// When they were last written, if they are a whole file.
    pub fn modified(&self) -> Option<SystemTime> {
        self.modified
    }

    /// The `size` bytes at `start`, or as many of them as there are.
    pub fn part(&self, start: u64, size: u64) -> Self {
        let clamp = |position: u64| self.range.start + position.min(self.range.len() as u64) as usize;
        Self { owner: Arc::clone(&self.owner), range: clamp(start)..clamp(start.saturating_add(size)), modified: None }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.range.len())
    }
}

/// Opens `path` for reading if it leads to a regular file. It never blocks on a pipe, and never opens a device.
pub fn open_regular_file(path: &Path) -> io::Result<File> {
    let refusal = || io::Error::new(io::ErrorKind::InvalidInput, "not a regular file");
    // Opening a device can have effects of its own, so look first; then look again, as the path may have changed.
    if !fs::metadata(path)?.is_file() {
        return Err(refusal());
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK | libc::O_NOCTTY);
    let file = options.read(true).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(refusal()) }
}

//! Shared, read-only bytes: a mapped file or a buffer.

use std::fmt;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use memmap2::MmapOptions;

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
    pub fn map(file: &File) -> io::Result<Self> {
        Ok(Self { modified: file.metadata()?.modified().ok(), ..Self::map_with(&MmapOptions::new(), file)? })
    }

    /// Maps the `size` bytes at `start` of an open file, which must have them all.
    pub fn map_part(file: &File, start: u64, size: usize) -> io::Result<Self> {
        if file.metadata()?.len().saturating_sub(start) < size as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Self::map_with(MmapOptions::new().offset(start).len(size), file)
    }

    #[allow(unsafe_code, reason = "maps a file")]
    fn map_with(options: &MmapOptions, file: &File) -> io::Result<Self> {
        // SAFETY: the map is read-only, and whycrash never writes to an input. If another process truncates the
        // file meanwhile, reading raises SIGBUS, which the command turns into an error.
        unsafe { options.map(file) }.map(Self::new)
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

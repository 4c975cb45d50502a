//! The contents of a section, inflated only as far as they are read.

use std::io::{Cursor, Read};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use memmap2::{MmapOptions, MmapRaw};
use object::CompressionFormat;

use crate::Bytes;
use crate::compression::Compression;

/// A section that claims to inflate to more than this is ignored.
const LARGEST_SECTION: u64 = 16 << 30;

/// Deflate cannot exceed this ratio, and real debug information stays below a twentieth of it with zstd too.
const HIGHEST_RATIO: u64 = 1032;

/// A larger section inflates into an unlinked file, which the system can page out, in place of private memory.
const LARGEST_SECTION_IN_MEMORY: usize = 16 << 20;

/// Inflating runs this far ahead of the reader, so that the cost of each call does not count.
const STRIDE: usize = 32 << 10;

/// The contents of a section.
pub(crate) enum SectionData {
    Plain(Bytes),
    Compressed(Inflating),
}

impl SectionData {
    pub(crate) fn empty() -> Self {
        Self::Plain(Bytes::new([]))
    }

    /// A section that inflates to `size` bytes. It is empty if that cannot be true.
    pub(crate) fn compressed(format: CompressionFormat, input: Bytes, size: u64) -> Self {
        Inflating::new(format, input, size).map_or_else(Self::empty, Self::Compressed)
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len(),
            Self::Compressed(section) => section.output.len(),
        }
    }

    /// At least the first `length` bytes, unless the section is shorter or damaged.
    pub(crate) fn prefix(&self, length: usize) -> &[u8] {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Compressed(section) => section.prefix(length),
        }
    }

    pub(crate) fn whole(&self) -> &[u8] {
        self.prefix(self.len())
    }
}

/// A mapping that only grows: bytes below `filled` never change again, and no reader sees those above it.
pub(crate) struct Inflating {
    output: MmapRaw,
    filled: AtomicUsize,
    /// Gone once the stream has ended or failed.
    decoder: Mutex<Option<Box<dyn Read + Send>>>,
}

impl Inflating {
    fn new(format: CompressionFormat, input: Bytes, size: u64) -> Option<Self> {
        if size == 0 || size > LARGEST_SECTION || size / HIGHEST_RATIO > input.len() as u64 {
            return None;
        }
        let decoder: Box<dyn Read + Send> = match format {
            CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(Cursor::new(input))),
            CompressionFormat::Zstandard => Box::new(Compression::Zstd.decoder(Cursor::new(input), size).ok()?),
            _ => return None,
        };
        let output = reserve(usize::try_from(size).ok()?)?;
        Some(Self { output, filled: AtomicUsize::new(0), decoder: Mutex::new(Some(decoder)) })
    }

    #[allow(unsafe_code, reason = "reads a mapping")]
    fn prefix(&self, length: usize) -> &[u8] {
        let length = length.min(self.output.len());
        if self.filled.load(Ordering::Acquire) < length {
            self.fill(length);
        }
        // SAFETY: `filled` never exceeds the mapping's length, and the bytes below it are never written again.
        unsafe { std::slice::from_raw_parts(self.output.as_ptr(), self.filled.load(Ordering::Acquire)) }
    }

    #[allow(unsafe_code, reason = "writes a mapping")]
    fn fill(&self, length: usize) {
        let mut guard = self.decoder.lock().unwrap_or_else(PoisonError::into_inner);
        let mut filled = self.filled.load(Ordering::Acquire);
        while let Some(decoder) = guard.as_mut().filter(|_| filled < length) {
            let room = length.saturating_add(STRIDE).min(self.output.len()) - filled;
            // SAFETY: the range lies inside the mapping and above `filled`, where no reader looks, and the lock
            // keeps other writers out.
            let unwritten = unsafe { std::slice::from_raw_parts_mut(self.output.as_mut_ptr().add(filled), room) };
            let count = decoder.read(unwritten).unwrap_or(0).min(room);
            filled += count;
            self.filled.store(filled, Ordering::Release);
            if count == 0 || filled == self.output.len() {
                *guard = None;
            }
        }
    }
}

/// Address space for `size` bytes. A page costs nothing until it is written.
fn reserve(size: usize) -> Option<MmapRaw> {
    let in_file = || {
        let file = tempfile::tempfile().ok()?;
        file.set_len(size as u64).ok()?;
        MmapRaw::map_raw(&file).ok()
    };
    let in_memory = || MmapOptions::new().len(size).map_anon().ok().map(MmapRaw::from);
    (size > LARGEST_SECTION_IN_MEMORY).then(in_file).flatten().or_else(in_memory)
}

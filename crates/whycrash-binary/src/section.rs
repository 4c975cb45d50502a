//! The contents of a section, inflated only as far as they are read.

use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use flate2::bufread::DeflateDecoder;
use memmap2::{MmapOptions, MmapRaw};
use object::CompressionFormat;

use crate::Bytes;
use crate::compression::Compression;

/// A section that claims to inflate to more than this is ignored.
const LARGEST_SECTION: u64 = 16 << 30;

/// So is one that is too large for memory and claims to have shrunk more than this. Real ones stay below 20.
const HIGHEST_RATIO: u64 = 200;

/// A larger section inflates into an unlinked file, which the system can page out, in place of private memory.
const LARGEST_SECTION_IN_MEMORY: u64 = 16 << 20;

/// Inflating runs this far ahead of the reader, so that the cost of each call does not count.
const STRIDE: usize = 32 << 10;
const LARGEST_WRITE: usize = 1 << 20;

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
    /// The file that `output` maps, unless that is memory.
    file: Option<File>,
    filled: AtomicUsize,
    /// Gone once the stream has ended or failed.
    decoder: Mutex<Option<Box<dyn Read + Send>>>,
}

impl Inflating {
    fn new(format: CompressionFormat, input: Bytes, size: u64) -> Option<Self> {
        let is_large = size > LARGEST_SECTION_IN_MEMORY;
        if size == 0 || size > LARGEST_SECTION || is_large && size / HIGHEST_RATIO > input.len() as u64 {
            return None;
        }
        let decoder: Box<dyn Read + Send> = match format {
            // zlib's header is skipped to spare its checksum, which covers an end that is seldom reached.
            CompressionFormat::Zlib => Box::new(DeflateDecoder::new(Cursor::new(input.part(2, u64::MAX)))),
            CompressionFormat::Zstandard => Box::new(Compression::Zstd.decoder(Cursor::new(input), size).ok()?),
            _ => return None,
        };
        // Only address space is reserved here. A page costs nothing until it is written.
        let file = is_large.then(tempfile::tempfile).and_then(Result::ok).filter(|file| file.set_len(size).is_ok());
        let output = match &file {
            Some(file) => MmapRaw::map_raw(file).ok()?,
            None => MmapOptions::new().len(usize::try_from(size).ok()?).map_anon().ok()?.into(),
        };
        Some(Self { output, file, filled: AtomicUsize::new(0), decoder: Mutex::new(Some(decoder)) })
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

    fn fill(&self, length: usize) {
        let mut guard = self.decoder.lock().unwrap_or_else(PoisonError::into_inner);
        let mut filled = self.filled.load(Ordering::Acquire);
        while let Some(decoder) = guard.as_mut().filter(|_| filled < length) {
            let room = length.saturating_add(STRIDE).min(self.output.len()) - filled;
            let count = self.append(decoder, filled, room).unwrap_or(0).min(room);
            filled += count;
            self.filled.store(filled, Ordering::Release);
            if count == 0 || filled == self.output.len() {
                *guard = None;
            }
        }
    }

    /// Inflates up to `room` more bytes. The caller holds the decoder's lock.
    #[allow(unsafe_code, reason = "writes a mapping")]
    fn append(&self, decoder: &mut dyn Read, filled: usize, room: usize) -> io::Result<usize> {
        // On a full disk a write fails, whereas a store through the mapping would raise SIGBUS.
        if let Some(mut file) = self.file.as_ref() {
            let mut chunk = vec![0; room.min(LARGEST_WRITE)];
            let count = decoder.read(&mut chunk)?;
            return file.write_all(&chunk[..count]).map(|()| count);
        }
        // SAFETY: the range lies inside the mapping and above `filled`, where no reader looks, and the lock keeps
        // other writers out.
        decoder.read(unsafe { std::slice::from_raw_parts_mut(self.output.as_mut_ptr().add(filled), room) })
    }
}

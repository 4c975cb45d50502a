//! Turns a compressed or piped dump into one that can be read at any offset: a private, unlinked, sparse file.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::thread;

use whycrash_binary::compression::{Compression, MAGIC_LENGTH};

use crate::elf_core::ElfCore;
use crate::{Dump, Error, Source};

/// The largest core that is read from a stream. A plain file may be of any size.
pub const LARGEST_STREAM: u64 = 256 << 30;
/// The same for a dump whose first bytes do not give its size.
pub const LARGEST_UNSIZED_STREAM: u64 = 16 << 30;
/// How many bytes other than zeros may come of each compressed one, once there is a gibibyte of them.
const HIGHEST_RATIO: u64 = 1000;

/// Holds 65,534 program headers.
const HEAD_SIZE: u64 = 4 << 20;
/// Section headers and a checksum may follow the last segment.
const TAIL_SIZE: u64 = 16 << 20;
const CHUNK_SIZE: usize = 256 << 10;
const CHUNKS_IN_FLIGHT: usize = 8;
const PAGE: [u8; 4096] = [0; 4096];

/// The most that `stored` compressed bytes may expand to before they are taken for a bomb.
pub fn largest_expansion(stored: u64) -> u64 {
    stored.saturating_mul(HIGHEST_RATIO).max(1 << 30)
}

/// Counts the bytes that are read.
struct Counted<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.set(self.1.get() + count as u64))
    }
}

pub(crate) fn spill(name: &str, mut input: impl Read) -> Result<Source, Error> {
    let unreadable = |cause| Error::Unreadable { name: name.into(), cause };
    let mut magic = Vec::new();
    input.by_ref().take(MAGIC_LENGTH as u64).read_to_end(&mut magic).map_err(unreadable)?;
    let consumed = Cell::new(0);
    let input = BufReader::with_capacity(CHUNK_SIZE, Counted(magic.as_slice().chain(input), &consumed));
    match Compression::sniff(&magic) {
        Some(compression) => copy(name, compression.decoder(input, u64::MAX).map_err(unreadable)?, &consumed),
        None => copy(name, input, &consumed),
    }
}

fn copy(name: &str, mut input: impl Read, consumed: &Cell<u64>) -> Result<Source, Error> {
    let unreadable = |cause| Error::Unreadable { name: name.into(), cause };
    let too_large =
        |problem| Error::TooLarge { name: name.into(), problem: problem + "; decompress it to a file first" };
    let mut chunk = Vec::new();
    let mut outcome = input.by_ref().take(HEAD_SIZE).read_to_end(&mut chunk);
    if !Dump::recognises(&chunk) {
        return Err(outcome.map_or_else(unreadable, |_| Error::foreign(name, &chunk)));
    }
    let claimed = ElfCore::claimed_size(&chunk);
    if let Some(size) = claimed.filter(|&size| size > LARGEST_STREAM) {
        return Err(too_large(format!("it claims {size} bytes, and the limit for a stream is {LARGEST_STREAM}")));
    }
    let spilling = |cause| unreadable(while_spilling(&cause));
    let mut file = SparseFile::create().map_err(spilling)?;
    let (written, mut size) = (AtomicU64::new(0), 0);
    // Writing takes half as long as decompressing, so another thread does it meanwhile.
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel::<Vec<u8>>(CHUNKS_IN_FLIGHT);
        let writer = scope.spawn(|| receiver.into_iter().try_for_each(|chunk| file.append(&chunk, &written)));
        while !chunk.is_empty() {
            size += chunk.len() as u64;
            if sender.send(std::mem::replace(&mut chunk, Vec::with_capacity(CHUNK_SIZE))).is_err() {
                break;
            }
            if claimed.is_none() && size > LARGEST_UNSIZED_STREAM {
                return Err(too_large(format!("it has more than {LARGEST_UNSIZED_STREAM} bytes")));
            }
            if written.load(Ordering::Relaxed) > largest_expansion(consumed.get()) {
                return Err(too_large(format!("it expands more than {HIGHEST_RATIO} times")));
            }
            if outcome.is_ok() && claimed.is_none_or(|claimed| size < claimed + TAIL_SIZE) {
                outcome = input.by_ref().take(CHUNK_SIZE as u64).read_to_end(&mut chunk);
            }
        }
        drop(sender);
        writer.join().expect("writing does not panic").map_err(spilling)
    })?;
    file.file.set_len(file.size).map_err(spilling)?;
    let mut source = Source::new(name, file.file).map_err(unreadable)?;
    source.damage = outcome.err().map(|error| error.to_string());
    Ok(source)
}

fn while_spilling(cause: &io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("its temporary copy failed ({cause}); set TMPDIR to a folder with room"))
}

struct SparseFile {
    file: File,
    size: u64,
}

impl SparseFile {
    fn create() -> io::Result<Self> {
        // /tmp is often held in memory.
        let on_disk =
            (cfg!(unix) && std::env::var_os("TMPDIR").is_none()).then(|| tempfile::tempfile_in(Path::new("/var/tmp")));
        Ok(Self { file: on_disk.and_then(Result::ok).map_or_else(tempfile::tempfile, Ok)?, size: 0 })
    }

    /// Leaves a hole for each page of zeros, and adds the other bytes to `written`.
    fn append(&mut self, bytes: &[u8], written: &AtomicU64) -> io::Result<()> {
        let is_zero: Vec<bool> = bytes.chunks(PAGE.len()).map(|page| page == &PAGE[..page.len()]).collect();
        let mut rest = bytes;
        for run in is_zero.chunk_by(|one, next| one == next) {
            let part;
            (part, rest) = rest.split_at(rest.len().min(run.len() * PAGE.len()));
            if !run[0] {
                self.file.seek(SeekFrom::Start(self.size))?;
                self.file.write_all(part)?;
                written.fetch_add(part.len() as u64, Ordering::Relaxed);
            }
            self.size += part.len() as u64;
        }
        Ok(())
    }
}

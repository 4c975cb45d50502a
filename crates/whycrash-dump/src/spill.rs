//! Turns a compressed or piped dump into one that can be read at any offset: a private, unlinked, sparse file.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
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

/// Copies all of a stream.
pub(crate) fn spill(name: &str, input: impl Read) -> Result<Source, Error> {
    Ok(unpack(name, input, |_| Vec::new())?.0)
}

/// Leaves the bulk of a core out of the copy, since writing it takes longer than decompressing it.
///
/// If any of that is read after all, the file is decompressed again, whole.
pub(crate) fn spill_file(name: &str, file: File) -> Result<Source, Error> {
    let (part, bulk) = unpack(name, &file, ElfCore::bulk)?;
    if bulk.is_empty() {
        return Ok(part);
    }
    let (size, damage, whole) = (part.size(), Arc::clone(&part.damage), OnceLock::new());
    let mut source = Source::computed(name, size, move |offset, buffer| {
        let spill_again = || {
            let rewound = (&file).rewind().map_err(|cause| Error::Unreadable { name: part.name.clone(), cause });
            let spilled = rewound.and_then(|()| spill(&part.name, &file));
            spilled.map_err(|error| part.damage.set(format!("Some of its memory is left out: {error}."))).ok()
        };
        match first_overlap(&bulk, offset..offset.saturating_add(buffer.len() as u64)) {
            Some(_) => whole.get_or_init(spill_again).as_ref().map_or(0, |whole| whole.read_at(offset, buffer)),
            None => part.read_at(offset, buffer),
        }
    });
    source.damage = damage;
    Ok(source)
}

fn first_overlap(sorted: &[Range<u64>], range: Range<u64>) -> Option<&Range<u64>> {
    sorted.get(sorted.partition_point(|other| other.end <= range.start)).filter(|other| other.start < range.end)
}

/// Tells from a dump's first bytes which offsets, in order, to leave out.
type Omit = fn(&[u8]) -> Vec<Range<u64>>;

fn unpack(name: &str, mut input: impl Read, omit: Omit) -> Result<(Source, Vec<Range<u64>>), Error> {
    let unreadable = |cause| Error::Unreadable { name: name.into(), cause };
    let mut magic = Vec::new();
    input.by_ref().take(MAGIC_LENGTH as u64).read_to_end(&mut magic).map_err(unreadable)?;
    let consumed = Cell::new(0);
    let input = BufReader::with_capacity(CHUNK_SIZE, Counted(magic.as_slice().chain(input), &consumed));
    match Compression::sniff(&magic) {
        Some(compression) => copy(name, compression.decoder(input, u64::MAX).map_err(unreadable)?, &consumed, omit),
        None => copy(name, input, &consumed, omit),
    }
}

fn copy(
    name: &str,
    mut input: impl Read,
    consumed: &Cell<u64>,
    omit: Omit,
) -> Result<(Source, Vec<Range<u64>>), Error> {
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
    let mut file = SparseFile::create(omit(&chunk)).map_err(spilling)?;
    let (content, mut size) = (AtomicU64::new(0), 0);
    // Writing takes half as long as decompressing, so another thread does it meanwhile.
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel::<Vec<u8>>(CHUNKS_IN_FLIGHT);
        let writer = scope.spawn(|| receiver.into_iter().try_for_each(|chunk| file.append(&chunk, &content)));
        while !chunk.is_empty() {
            size += chunk.len() as u64;
            if sender.send(std::mem::replace(&mut chunk, Vec::with_capacity(CHUNK_SIZE))).is_err() {
                break;
            }
            if claimed.is_none() && size > LARGEST_UNSIZED_STREAM {
                return Err(too_large(format!("it has more than {LARGEST_UNSIZED_STREAM} bytes")));
            }
            if content.load(Ordering::Relaxed) > largest_expansion(consumed.get()) {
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
    let source = Source::new(name, file.file).map_err(unreadable)?;
    if let Err(error) = outcome {
        source.damage.get_or_init(|| format!("The compressed stream is cut short or damaged: {error}."));
    }
    Ok((source, file.omitted))
}

fn while_spilling(cause: &io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("its temporary copy failed ({cause}); set TMPDIR to a folder with room"))
}

struct SparseFile {
    file: File,
    size: u64,
    omitted: Vec<Range<u64>>,
}

impl SparseFile {
    fn create(omitted: Vec<Range<u64>>) -> io::Result<Self> {
        // /tmp is often held in memory.
        let on_disk =
            (cfg!(unix) && std::env::var_os("TMPDIR").is_none()).then(|| tempfile::tempfile_in(Path::new("/var/tmp")));
        Ok(Self { file: on_disk.and_then(Result::ok).map_or_else(tempfile::tempfile, Ok)?, size: 0, omitted })
    }

    /// Leaves a hole for each page of zeros, and for most of what is omitted. Adds the bytes other than zeros to `content`.
    fn append(&mut self, bytes: &[u8], content: &AtomicU64) -> io::Result<()> {
        let is_zero: Vec<bool> = bytes.chunks(PAGE.len()).map(|page| page == &PAGE[..page.len()]).collect();
        let mut rest = bytes;
        for run in is_zero.chunk_by(|one, next| one == next) {
            let part;
            (part, rest) = rest.split_at(rest.len().min(run.len() * PAGE.len()));
            if !run[0] {
                let end = self.size + part.len() as u64;
                if first_overlap(&self.omitted, self.size..end).is_none_or(|gap| gap.start > self.size || gap.end < end)
                {
                    self.file.seek(SeekFrom::Start(self.size))?;
                    self.file.write_all(part)?;
                }
                content.fetch_add(part.len() as u64, Ordering::Relaxed);
            }
            self.size += part.len() as u64;
        }
        Ok(())
    }
}

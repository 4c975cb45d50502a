//! Tells what kind of evidence a file is, and has it read.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use whycrash_binary::compression::Compression;
use whycrash_binary::{Modules, archive, image, open_regular_file};
use whycrash_dump::{Dump, largest_expansion};
use whycrash_model::{Crash, Report};

use super::saved;

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
/// Enough of a file to tell every format from the others.
const HEAD_SIZE: u64 = 4096;
/// The most text that one compressed log may hold.
const LARGEST_LOG: u64 = 16 << 30;
/// How much is searched of a stream that does not start as text.
const LONGEST_BINARY_STREAM: u64 = 1 << 30;
const PDB_MAGIC: &[u8] = b"Microsoft C/C++ MSF";
const APPORT_START: &[u8] = b"ProblemType: Crash\n";

/// What one input holds.
pub enum Evidence {
    /// A core or minidump.
    Dump(Box<Dump>),
    /// The pieces of evidence in a text. There may be none.
    Text(Vec<Crash>),
    /// Reports that `--format json` or `ndjson` wrote. There can be millions, so each was handed over as it was read.
    Saved,
}

/// Why an input cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    /// Reading it failed.
    #[error("cannot read {name}: {cause}")]
    Unreadable {
        /// The input.
        name: String,
        /// The system's reason.
        cause: io::Error,
    },
    /// It is of a kind that holds no crash.
    #[error("{name} is {what}")]
    Foreign {
        /// The input.
        name: String,
        /// What it is, and what to do instead.
        what: String,
    },
    /// It is an archive.
    #[error("{name} is an archive; `whycrash triage` reads those")]
    Archive {
        /// The input.
        name: String,
    },
    /// It is a dump that cannot be read.
    #[error(transparent)]
    Dump(#[from] whycrash_dump::Error),
}

/// Whether `path` is an executable, library or debug file: no evidence itself, but a module's file.
pub fn is_binary(path: &Path) -> bool {
    let head = open_regular_file(path).and_then(|mut file| head_of(&mut file));
    head.is_ok_and(|head| is_module(&head))
}

fn is_module(head: &[u8]) -> bool {
    !Dump::recognises(head) && head.contains(&0) && (image::looks_like_image(head) || head.starts_with(PDB_MAGIC))
}

fn head_of(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    match reader.take(HEAD_SIZE).read_to_end(&mut head) {
        Err(error) if head.is_empty() => Err(error),
        _ => Ok(head),
    }
}

impl Evidence {
    /// Reads the file at `path`, plain or compressed. `keep` gets each saved report in it.
    pub fn open(path: &Path, modules: Arc<Modules>, keep: &mut dyn FnMut(Report)) -> Result<Self, InputError> {
        if path == Path::new(STANDARD_INPUT) {
            // With a pipe's usual 64 KiB, its two ends spend a third of their time waking each other.
            #[cfg(target_os = "linux")]
            let _ = nix::fcntl::fcntl(io::stdin(), nix::fcntl::F_SETPIPE_SZ(1 << 20));
            return Self::read("standard input", &mut io::stdin().lock(), modules, None, keep);
        }
        let name = path.display().to_string();
        if path.is_dir() {
            return Err(InputError::Foreign { name, what: "a folder; `whycrash triage` reads those".to_owned() });
        }
        let mut file = File::open(path).map_err(|cause| InputError::Unreadable { name: name.clone(), cause })?;
        Self::read(&name, &mut file, modules, Some(path).filter(|path| path.is_file()), keep)
    }

    /// Reads a stream, plain or compressed. `name` is for the report.
    pub fn from_reader(
        name: &str,
        mut reader: impl Read,
        modules: Arc<Modules>,
        keep: &mut dyn FnMut(Report),
    ) -> Result<Self, InputError> {
        Self::read(name, &mut reader, modules, None, keep)
    }

    fn read(
        name: &str,
        reader: &mut dyn Read,
        modules: Arc<Modules>,
        path: Option<&Path>,
        keep: &mut dyn FnMut(Report),
    ) -> Result<Self, InputError> {
        let unreadable = |cause| InputError::Unreadable { name: name.to_owned(), cause };
        let foreign = |what: &str| Err(InputError::Foreign { name: name.to_owned(), what: what.to_owned() });
        let stored_head = head_of(&mut &mut *reader).map_err(unreadable)?;
        let compression = Compression::sniff(&stored_head);
        let stored = Cursor::new(stored_head).chain(reader);
        let stored_size = path.and_then(|path| path.metadata().ok()).map(|file| file.len());
        let limit = stored_size.map_or(LARGEST_LOG, |size| largest_expansion(size).min(LARGEST_LOG));
        let mut content: Box<dyn Read> = match compression {
            Some(compression) => Box::new(compression.decoder(BufReader::new(stored), limit).map_err(unreadable)?),
            None => Box::new(stored),
        };
        let head = head_of(&mut content).map_err(unreadable)?;
        let whole = Cursor::new(&head).chain(content);
        if Dump::recognises(&head) {
            // With its path, a plain dump is not copied, and binaries are found beside it.
            let dump = match path {
                Some(path) => Dump::open(path, modules),
                None => Dump::from_reader(name, whole, modules),
            };
            Ok(Self::Dump(Box::new(dump?)))
        } else if is_module(&head) {
            foreign("a program or library, not a crash; `whycrash audit` checks those")
        } else if archive::is_archive(&head) {
            Err(InputError::Archive { name: name.to_owned() })
        } else if saved::recognises(&head) {
            saved::read(whole, keep)
                .map(|()| Self::Saved)
                .or_else(|problem| foreign(&format!("a saved report, and {problem}")))
        } else {
            // A rotated log can start with zeros, but a device can go on with them for ever.
            let searched = if is_text(&head) || path.is_some() { u64::MAX } else { LONGEST_BINARY_STREAM };
            // The files of /proc claim to be empty, and some can be read only once.
            let pieces = match path.filter(|_| compression.is_none() && stored_size > Some(0)) {
                Some(path) => File::open(path).and_then(|file| whycrash_text::read_file(&file, name)),
                None => whycrash_text::read(whole.take(searched), name),
            };
            match pieces.map_err(unreadable)? {
                pieces if !is_text(&head) && !pieces.iter().any(Crash::is_crash) => {
                    foreign("neither text, nor a core or minidump")
                }
                pieces if head.starts_with(APPORT_START) && !pieces.iter().any(Crash::is_crash) => {
                    foreign("a report of apport; `apport-unpack FILE FOLDER` writes its core to FOLDER/CoreDump")
                }
                pieces => Ok(Self::Text(pieces)),
            }
        }
    }
}

fn is_text(head: &[u8]) -> bool {
    !encoding_rs::UTF_8.decode(head).0.contains('\0')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::LocalFiles;

    #[test]
    fn a_report_of_apport_without_a_stack_says_how_to_get_its_core() {
        let read = |text: &str| {
            let modules = Arc::new(Modules::new(Arc::new(LocalFiles::default())));
            Evidence::from_reader("a.crash", text.as_bytes(), modules, &mut |_| {}).err().map(|error| error.to_string())
        };
        assert!(read("ProblemType: Crash\nCoreDump: base64\n H4sI\n").unwrap().contains("apport-unpack"));
        assert_eq!(read("ProblemType: Bug\n"), None);
    }
}

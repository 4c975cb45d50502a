//! Lays out an ELF core as Linux does. The caller streams the memory itself, so no core is ever held whole.

use object::elf;
use whycrash_isa::Arch;
use whycrash_model::{AddressRange, Permissions};

use crate::Words;

/// The alignment of memory in the file, and the unit of offsets in the list of mapped files.
pub const PAGE_SIZE: u64 = 4096;

/// With this many program headers or more, their number moves to the first section header.
const PN_XNUM: usize = 0xffff;

/// The kind of machine that a core is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// Its byte order and class.
    pub words: Words,
    /// ELF's `e_machine`.
    pub machine: u16,
    /// ELF's `e_flags`.
    pub flags: u32,
}

impl From<Arch> for Target {
    fn from(arch: Arch) -> Self {
        // On POWER the flags give the version of the ABI.
        let flags = match arch {
            Arch::Ppc64le => 2,
            Arch::Ppc64 => 1,
            _ => 0,
        };
        Self { words: arch.into(), machine: arch.elf_machine(), flags }
    }
}

/// A note of a core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// Who defines its kind: `CORE` or `LINUX` for the kernel's notes.
    pub owner: String,
    /// Its `NT_*` number.
    pub kind: u32,
    /// Its contents.
    pub bytes: Vec<u8>,
}

/// A mapping of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    /// Its addresses.
    pub range: AddressRange,
    /// What it permits.
    pub permissions: Permissions,
    /// How many of its first bytes the core holds.
    pub dumped_size: u64,
}

/// All of a core but its memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    /// The ELF header, the program headers and the notes, padded to a page.
    pub bytes: Vec<u8>,
    /// Where each load's bytes go in the file. Each starts on the first page boundary after the one before.
    pub offsets: Vec<u64>,
}

impl Target {
    /// Lays out a core with these notes and mappings, in their order.
    pub fn head(self, notes: &[Note], loads: &[Load]) -> Head {
        let [header_size, segment_size, section_size] = self.header_sizes();
        let segments = loads.len() + 1;
        let sections_at = header_size + segments * segment_size;
        let notes_at = sections_at + if segments >= PN_XNUM { section_size } else { 0 };
        let notes = self.notes(notes);
        let memory_at = ((notes_at + notes.len()) as u64).next_multiple_of(PAGE_SIZE);
        let place = |next: &mut u64, load: &Load| {
            let end = next.saturating_add(load.dumped_size).checked_next_multiple_of(PAGE_SIZE).unwrap_or(u64::MAX);
            Some(std::mem::replace(next, end))
        };
        let offsets: Vec<u64> = loads.iter().scan(memory_at, place).collect();

        let mut output = Encoder { target: self, bytes: Vec::new() };
        output.file_header(segments, sections_at);
        output.program_header(elf::PT_NOTE.0, 0, [notes_at as u64, 0, 0, notes.len() as u64, 0], 4);
        for (Load { range, permissions, dumped_size }, offset) in loads.iter().zip(&offsets) {
            let flags =
                u32::from(permissions.read) << 2 | u32::from(permissions.write) << 1 | u32::from(permissions.execute);
            output.program_header(
                elf::PT_LOAD.0,
                flags,
                [*offset, range.start, 0, *dumped_size, range.size()],
                PAGE_SIZE,
            );
        }
        if segments >= PN_XNUM {
            output.section_header_with_count(segments);
        }
        output.bytes.extend(notes);
        output.bytes.resize(memory_at as usize, 0);
        Head { bytes: output.bytes, offsets }
    }

    /// The note that lists mapped files, from each mapping's addresses, byte offset in its file, and path.
    pub fn file_note(self, mappings: &[(AddressRange, u64, &[u8])]) -> Note {
        let mut output = Encoder { target: self, bytes: Vec::new() };
        output.words(&[mappings.len() as u64, PAGE_SIZE]);
        for (range, offset, _) in mappings {
            output.words(&[range.start, range.end, offset / PAGE_SIZE]);
        }
        for (.., path) in mappings {
            output.bytes.extend(path.iter().chain(&[0]));
        }
        Note { owner: "CORE".into(), kind: elf::NT_FILE.0, bytes: output.bytes }
    }

    /// The sizes of the file header, a program header and a section header.
    fn header_sizes(self) -> [usize; 3] {
        if self.words.pointer_size == 8 { [64, 56, 64] } else { [52, 32, 40] }
    }

    fn notes(self, notes: &[Note]) -> Vec<u8> {
        let mut output = Encoder { target: self, bytes: Vec::new() };
        for note in notes {
            output.integers(4, &[note.owner.len() as u64 + 1, note.bytes.len() as u64, note.kind.into()]);
            output.bytes.extend(note.owner.bytes().chain([0]));
            output.bytes.resize(output.bytes.len().next_multiple_of(4), 0);
            output.bytes.extend(&note.bytes);
            output.bytes.resize(output.bytes.len().next_multiple_of(4), 0);
        }
        output.bytes
    }
}

struct Encoder {
    target: Target,
    bytes: Vec<u8>,
}

impl Encoder {
    fn integers(&mut self, size: usize, values: &[u64]) {
        for value in values {
            let start = self.bytes.len();
            self.bytes.resize(start + size, 0);
            self.target.words.store(*value, &mut self.bytes[start..]);
        }
    }

    fn words(&mut self, values: &[u64]) {
        self.integers(self.target.words.pointer_size, values);
    }

    fn file_header(&mut self, segments: usize, sections_at: usize) {
        let Target { words: Words { big_endian, pointer_size }, machine, flags } = self.target;
        let [header_size, segment_size, section_size] = self.target.header_sizes();
        let (sections_at, section_size, sections) =
            if segments >= PN_XNUM { (sections_at, section_size, 1) } else { (0, 0, 0) };
        let version = 1;
        self.bytes.extend(elf::ELFMAG);
        self.bytes.extend([pointer_size as u8 / 4, 1 + u8::from(big_endian), version]);
        self.bytes.resize(16, 0);
        self.integers(2, &[elf::ET_CORE.0.into(), machine.into()]);
        self.integers(4, &[version.into()]);
        self.words(&[0, header_size as u64, sections_at as u64]);
        self.integers(4, &[flags.into()]);
        self.integers(
            2,
            &[header_size, segment_size, segments.min(PN_XNUM), section_size, sections, 0].map(|field| field as u64),
        );
    }

    /// `placement` is the file offset, the virtual and physical addresses, and the sizes in the file and in memory.
    fn program_header(&mut self, kind: u32, flags: u32, placement: [u64; 5], alignment: u64) {
        if self.target.words.pointer_size == 8 {
            self.integers(4, &[kind.into(), flags.into()]);
            self.words(&placement);
        } else {
            self.integers(4, &[kind.into()]);
            self.words(&placement);
            self.integers(4, &[flags.into()]);
        }
        self.words(&[alignment]);
    }

    /// A null section, whose size field counts the sections and whose info field counts the segments.
    fn section_header_with_count(&mut self, segments: usize) {
        self.integers(4, &[0, 0]);
        self.words(&[0, 0, 0, 1]);
        self.integers(4, &[0, segments as u64]);
        self.words(&[0, 0]);
    }
}

#[cfg(test)]
mod tests;

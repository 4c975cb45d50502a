//! Linux ELF cores, as the kernel, gdb, qemu-user and .NET's createdump write them.

mod bulk;
mod cpu;
mod headers;
pub(crate) mod link_map;
mod mappings;
mod modules;
mod status;
mod verify;

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use object::elf;
use whycrash_binary::Modules;
use whycrash_isa::Arch;
use whycrash_model::{AddressRange, Crash, Observation, Os, Permissions};

use crate::{DumpedMemory, Error, Process, Segment, Source, Words};
use headers::Header;
pub use headers::Note;
pub(crate) use modules::headers_size;
pub(crate) use status::registers_offset;

/// The most segments that a core may have. Linux allows 65,530 mappings by default, and some systems 1,048,576.
const MOST_SEGMENTS: usize = 1 << 21;
/// The most notes that are read. A thread has about five.
const MOST_NOTES: usize = 1 << 20;

/// The most threads that are read.
const MOST_THREADS: usize = 1 << 16;
/// Four times the longest list of mapped files that Linux can be made to write.
const LARGEST_NOTE: usize = 64 << 20;
const LONGEST_AUXILIARY_VECTOR: usize = 512;

/// The types of the notes that are read or kept.
pub mod note_type {
    /// A thread's id, signal and general registers. The thread's other notes follow it.
    pub const PRSTATUS: u32 = 1;
    /// A thread's floating-point registers.
    pub const FPREGSET: u32 = 2;
    /// The process's id, name and arguments.
    pub const PRPSINFO: u32 = 3;
    /// The auxiliary vector.
    pub const AUXV: u32 = 6;
    /// A thread's XSAVE area.
    pub const X86_XSTATE: u32 = 0x202;
    /// The address of the last branch that an s390x thread took.
    pub const S390_LAST_BREAK: u32 = 0x306;
    /// An aarch64 thread's pointer to its local storage.
    pub const ARM_TLS: u32 = 0x401;
    /// Which bits of an aarch64 return address are its authentication code.
    pub const ARM_PAC_MASK: u32 = 0x406;
    /// The `siginfo_t` of the fatal signal.
    pub const SIGINFO: u32 = 0x5349_4749;
    /// The mapped files.
    pub const FILE: u32 = 0x4649_4c45;
}

/// Keys of the auxiliary vector.
mod auxiliary {
    pub const PHDR: u64 = 3;
    pub const BASE: u64 = 7;
    pub const HWCAP: u64 = 16;
    pub const RANDOM: u64 = 25;
    pub const HWCAP2: u64 = 26;
    pub const EXECFN: u64 = 31;
    pub const VDSO: u64 = 33;
}

/// The structure of a core's file.
pub struct ElfCore {
    /// Its byte order and class.
    pub words: Words,
    /// Its `e_machine`.
    pub machine: u16,
    /// Its architecture, if that is one that has a name here.
    pub arch: Option<Arch>,
    /// Its `PT_LOAD` segments, in the order of their addresses.
    pub loads: Vec<Load>,
    /// Its notes, in the order of the file.
    pub notes: Vec<Note>,
    /// The size that its headers give it.
    whole_size: u64,
    auxiliary_vector: Vec<u64>,
    source: Arc<Source>,
}

/// A `PT_LOAD` segment of a core.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// The addresses of the mapping.
    pub range: AddressRange,
    /// What the mapping permits.
    pub permissions: Permissions,
    /// The part of it that was dumped, which may be empty.
    pub dumped: Segment,
}

/// What wrote a core.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writer {
    Kernel,
    Qemu,
    /// A debugger or createdump. They leave mappings out.
    Tool,
}

impl ElfCore {
    /// Whether `prefix`, the first 18 bytes of a file or more, starts a core.
    pub fn recognises(prefix: &[u8]) -> bool {
        matches!(prefix, [0x7f, b'E', b'L', b'F', ..]) && matches!(prefix.get(16..18), Some([4, 0] | [0, 4]))
    }

    /// The size that the headers in `prefix` give their core, if they are all there.
    pub(crate) fn claimed_size(prefix: &[u8]) -> Option<u64> {
        let read = |offset: u64, size: usize| {
            let rest = usize::try_from(offset).ok().and_then(|offset| prefix.get(offset..)).unwrap_or_default();
            rest[..size.min(rest.len())].to_vec()
        };
        // The largest count stands for one that is kept at the end of the file.
        Header::read(&read, usize::from(u16::MAX) - 1)?.file_size()
    }

    /// Reads the headers and lists the notes.
    pub fn parse(source: Arc<Source>) -> Result<Self, Error> {
        let name = source.name.clone();
        let read = |offset, size| source.bytes(offset, size);
        let Some(header) = Header::read(&read, MOST_SEGMENTS).filter(|header| header.file_type == elf::ET_CORE) else {
            return Err(Error::Damaged { name, problem: "its ELF header is cut short or invalid".into() });
        };
        if header.count > MOST_SEGMENTS {
            let problem = format!("it claims {} segments, and the limit is {MOST_SEGMENTS}", header.count);
            return Err(Error::TooLarge { name, problem });
        }
        let in_file = |segment: &headers::ProgramHeader| AddressRange::sized(segment.file_offset, segment.file_size);
        let notes = header.of_kind(elf::PT_NOTE).map(in_file).flat_map(|range| {
            headers::notes(&read, AddressRange { end: range.end.min(source.size()), ..range }, header.words)
        });
        let notes = notes.take(MOST_NOTES).collect();
        let load = |segment: &headers::ProgramHeader| {
            let range = AddressRange::sized(segment.range.start, segment.file_size.min(segment.range.size()));
            let dumped = Segment { range, file_offset: segment.file_offset };
            Load { range: segment.range, permissions: segment.permissions, dumped }
        };
        let mut loads: Vec<Load> = header.of_kind(elf::PT_LOAD).map(load).collect();
        loads.sort_by_key(|load| load.range.start);
        let mut core = Self {
            words: header.words,
            machine: header.machine.0,
            arch: header.arch(),
            loads,
            notes,
            whole_size: header.file_size().unwrap_or(u64::MAX),
            auxiliary_vector: Vec::new(),
            source,
        };
        core.auxiliary_vector =
            core.words.each(&core.first_note(note_type::AUXV)).take(LONGEST_AUXILIARY_VECTOR).collect();
        Ok(core)
    }

    /// The content of one of its notes.
    pub fn note_bytes(&self, note: &Note) -> Vec<u8> {
        self.source.bytes(note.offset, note.size.min(LARGEST_NOTE))
    }

    /// The value of a key of the auxiliary vector, unless it is zero.
    pub fn auxiliary(&self, key: u64) -> Option<u64> {
        let pair = self.auxiliary_vector.chunks_exact(2).find(|pair| pair[0] == key)?;
        Some(pair[1]).filter(|&value| value != 0)
    }

    pub(crate) fn source(&self) -> Arc<Source> {
        Arc::clone(&self.source)
    }

    pub(crate) fn vdso(&self) -> Option<u64> {
        self.auxiliary(auxiliary::VDSO)
    }

    /// Its threads, the crashed one first.
    pub(crate) fn threads(&self) -> Vec<crate::ThreadState> {
        status::read(self, &mut Crash { arch: self.arch, ..Crash::default() })
    }

    /// The notes that Linux defines. Other owners use the same numbers for other things.
    pub(crate) fn linux_notes(&self) -> impl Iterator<Item = &Note> {
        self.notes.iter().filter(|note| matches!(note.owner.as_str(), "CORE" | "LINUX"))
    }

    /// The content of the first note of a type. Empty if there is none.
    fn first_note(&self, kind: u32) -> Vec<u8> {
        self.linux_notes().find(|note| note.kind == kind).map(|note| self.note_bytes(note)).unwrap_or_default()
    }

    fn writer(&self) -> Writer {
        let only_qemus = |note: &Note| matches!(note.kind, note_type::PRSTATUS | note_type::PRPSINFO | note_type::AUXV);
        if !self.auxiliary_vector.is_empty() && self.notes.iter().all(only_qemus) && !self.is_cut_in_notes() {
            Writer::Qemu
        } else if self.notes.first().is_some_and(|note| note.kind == note_type::PRSTATUS) {
            Writer::Kernel
        } else {
            Writer::Tool
        }
    }

    fn is_cut_in_notes(&self) -> bool {
        self.is_cut() && self.loads.iter().all(|load| load.dumped.file_offset >= self.source.size())
    }

    fn is_cut(&self) -> bool {
        self.source.size() < self.whole_size
    }

    /// The process as the core shows it.
    pub fn process(&self, files: Arc<Modules>) -> Result<Process, Error> {
        let memory = DumpedMemory::new(self.source.clone(), self.loads.iter().map(|load| load.dumped).collect());
        let mut facts = Crash { arch: self.arch, os: Some(Os::Linux), ..Crash::default() };
        let threads = status::read(self, &mut facts);
        if threads.is_empty() {
            return Err(self.without_threads());
        }
        let written = self.source.modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        facts.process.time = written.map(|since_epoch| since_epoch.as_secs() as i64);
        facts.mappings = mappings::read(self);
        facts.all_mappings_known = self.writer() != Writer::Tool && self.whole_size != u64::MAX;
        self.note_limits(&mut facts);
        let mut process = Process::new(facts, self.words, memory, threads, files);
        // The kernel puts sixteen random bytes just above the auxiliary vector.
        let vector_size = (self.auxiliary_vector.len() * self.words.pointer_size) as u64;
        process.start_data = self.auxiliary(auxiliary::RANDOM).map(|random| random.saturating_sub(vector_size + 16));
        modules::add(self, &mut process);
        mappings::classify(self, &mut process);
        process.facts.cpu = cpu::recover(self, &process);
        Ok(process)
    }

    fn without_threads(&self) -> Error {
        let name = self.source.name.clone();
        if let Some(note) = self.notes.iter().find(|note| note.owner.contains("BSD") || note.owner == "VMCOREINFO") {
            return Error::NotADump {
                name,
                found: format!("it has {} notes, not those of a Linux process", note.owner),
            };
        }
        let problem = if self.is_cut() {
            format!("it is cut short at {} bytes, before the state of its first thread", self.source.size())
        } else {
            "it holds the state of no thread".into()
        };
        Error::Damaged { name, problem }
    }

    fn note_limits(&self, facts: &mut Crash) {
        if self.is_cut() {
            let whole = if self.whole_size == u64::MAX { String::new() } else { format!(" of {}", self.whole_size) };
            facts.note_gap(
                format!("The core is cut short: it has {}{whole} bytes.", self.source.size()),
                Some("Run `ulimit -c unlimited` before the program, and check that the disk has room.".into()),
            );
        }
        if self.writer() == Writer::Qemu {
            facts.observe(Observation::Emulated { by: "qemu".into() }, "core: it has only the notes that qemu writes");
        }
        let problem = match self.arch {
            Some(Arch::X86_64 | Arch::Aarch64 | Arch::S390x | Arch::Ppc64le | Arch::Ppc64) => return,
            Some(Arch::X86) => "Signal frames of x86 cores are not read, so a handler may hide the fault.".into(),
            Some(arch) => format!("Instructions and signal frames of {arch} cores are not read."),
            None => format!("Registers, stacks and instructions of ELF machine {} are not read.", self.machine),
        };
        facts.note_gap(problem, Some("`gdb-multiarch PROGRAM CORE` reads more architectures.".into()));
    }
}

//! ELF headers and notes, of the core itself and of the modules in its memory.

use object::Endianness;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader as _, SectionHeader as _};
use whycrash_isa::Arch;
use whycrash_model::{AddressRange, Permissions};

use crate::Words;

/// Reads up to so many bytes at an offset from the start of an ELF file.
pub(super) type ReadAt<'a> = &'a dyn Fn(u64, usize) -> Vec<u8>;

/// What an ELF file's first bytes say.
pub(super) struct Header {
    pub words: Words,
    pub file_type: elf::FileType,
    pub machine: elf::Machine,
    /// How many program headers it claims.
    pub count: usize,
    /// Whether there are more than `count`, and their number is lost.
    is_count_lost: bool,
    /// Those that could be read. Empty if there are more than the caller's limit.
    pub program_headers: Vec<ProgramHeader>,
}

#[derive(Clone, Copy)]
pub(super) struct ProgramHeader {
    pub kind: elf::ProgramType,
    pub range: AddressRange,
    pub file_offset: u64,
    pub file_size: u64,
    pub permissions: Permissions,
}

/// One note of a core. Its content stays in the file, since ten thousand threads have a hundred megabytes of them.
#[derive(Clone, Debug)]
pub struct Note {
    /// Who defines its type: `CORE`, `LINUX` and so on.
    pub owner: String,
    /// Its type.
    pub kind: u32,
    /// Where its content starts in the file.
    pub offset: u64,
    /// The size of its content.
    pub size: usize,
}

const LARGEST_HEADER: usize = 64;
const LONGEST_OWNER: usize = 32;

impl Header {
    pub fn read(read: ReadAt<'_>, most_program_headers: usize) -> Option<Self> {
        Self::read_as::<FileHeader64<Endianness>>(read, most_program_headers)
            .or_else(|| Self::read_as::<FileHeader32<Endianness>>(read, most_program_headers))
    }

    fn read_as<Elf: FileHeader<Endian = Endianness>>(read: ReadAt<'_>, most_program_headers: usize) -> Option<Self> {
        let bytes = read(0, LARGEST_HEADER);
        let header = Elf::parse(bytes.as_slice()).ok()?;
        let endian = header.endian().ok()?;
        let count = match header.e_phnum(endian) {
            // The count does not fit, and is in the first section header. A cut core has lost that.
            u16::MAX => object::from_bytes::<Elf::SectionHeader>(&read(header.e_shoff(endian).into(), LARGEST_HEADER))
                .ok()
                .map(|(section, _)| section.sh_info(endian) as usize),
            count => Some(count.into()),
        };
        let (is_count_lost, count) = (count.is_none(), count.unwrap_or(u16::MAX.into()));
        let entry_size = size_of::<Elf::ProgramHeader>();
        let wanted = if count > most_program_headers { 0 } else { count };
        let table = read(header.e_phoff(endian).into(), wanted * entry_size);
        let (entries, _) = object::slice_from_bytes::<Elf::ProgramHeader>(&table, table.len() / entry_size).ok()?;
        let convert = |entry: &Elf::ProgramHeader| ProgramHeader {
            kind: entry.p_type(endian),
            range: AddressRange::sized(entry.p_vaddr(endian).into(), entry.p_memsz(endian).into()),
            file_offset: entry.p_offset(endian).into(),
            file_size: entry.p_filesz(endian).into(),
            permissions: Permissions {
                read: entry.p_flags(endian).contains(elf::PF_R),
                write: entry.p_flags(endian).contains(elf::PF_W),
                execute: entry.p_flags(endian).contains(elf::PF_X),
            },
        };
        Some(Self {
            words: Words { big_endian: endian == Endianness::Big, pointer_size: size_of::<Elf::Word>() },
            file_type: header.e_type(endian),
            machine: header.e_machine(endian),
            count,
            is_count_lost,
            program_headers: entries.iter().map(convert).collect(),
        })
    }

    pub fn arch(&self) -> Option<Arch> {
        Arch::from_elf(self.machine.0, self.words.pointer_size, self.words.big_endian)
    }

    /// Where the last segment ends in the file, if every program header was read.
    pub fn file_size(&self) -> Option<u64> {
        let held = self.program_headers.iter().filter(|segment| segment.file_size > 0);
        let end = held.map(|segment| segment.file_offset.saturating_add(segment.file_size)).max();
        end.filter(|_| self.program_headers.len() == self.count && !self.is_count_lost)
    }

    pub fn of_kind(&self, kind: elf::ProgramType) -> impl Iterator<Item = &ProgramHeader> {
        self.program_headers.iter().filter(move |header| header.kind == kind)
    }
}

/// The notes in a range of offsets, up to the first that is cut off or empty.
pub(super) fn notes(read: ReadAt<'_>, range: AddressRange, words: Words) -> impl Iterator<Item = Note> {
    let mut position = range.start;
    std::iter::from_fn(move || {
        let head = read(position, 12 + LONGEST_OWNER);
        let (owner_size, size, kind) = (words.u32(&head, 0)?, words.u32(&head, 4)?, words.u32(&head, 8)?);
        let offset = position.checked_add(12 + u64::from(owner_size).next_multiple_of(4))?;
        if owner_size == 0 || offset.checked_add(size.into())? > range.end {
            return None;
        }
        position = offset.checked_add(u64::from(size).next_multiple_of(4))?;
        let owner = head[12..].iter().take(owner_size as usize).take_while(|&&byte| byte != 0);
        Some(Note { owner: owner.map(|&byte| char::from(byte)).collect(), kind, offset, size: size as usize })
    })
}

//! An executable or library as its loader sees it: what is mapped, what is patched, and what is run.
//!
//! Addresses are the ones that the file states, as if it were loaded where it prefers. A damaged table costs only
//! that table.

mod elf;
mod index;
mod macho;
mod pe;
mod pointers;

use std::ops::Range;

use object::{Architecture, FileKind, Object, ObjectSymbol, SymbolKind};
use rayon::slice::ParallelSliceMut;
use whycrash_isa::Arch;

pub use crate::Format;
pub use index::AddressIndex;
use pointers::Pointers;
pub use pointers::{Pointer, Target};

/// How many leading bytes [`looks_like_image`] needs.
pub const MAGIC_LENGTH: usize = 8;

/// Addresses at or above this are refused, so that sums of addresses and sizes cannot overflow.
const ADDRESS_LIMIT: u64 = 1 << 56;

/// Why bytes are not a loadable image.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    /// They are something else.
    #[error("not an ELF, PE or Mach-O file")]
    OtherFormat,
    /// They are for a processor whose images are not read.
    #[error("built for {0}")]
    OtherArchitecture(String),
    /// They are well formed, and nothing in them is run as it stands.
    #[error("{0}")]
    NotLoadable(&'static str),
    /// They are damaged.
    #[error("damaged or truncated: {0}")]
    Damaged(String),
}

impl From<object::Error> for ImageError {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// A mapped range.
#[derive(Clone, Debug)]
pub struct Segment<'data> {
    /// Where it is mapped. Past `bytes`, it is filled with zeros.
    pub addresses: Range<u64>,
    /// Where `bytes` start in the file.
    pub file_offset: u64,
    /// Its contents.
    pub bytes: &'data [u8],
    /// Whether it is mapped writable.
    pub writable: bool,
}

/// A function that the unwind tables, the symbols or the exports declare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeclaredFunction {
    /// Its first address.
    pub start: u64,
    /// Its length, or 0 if that is not stated. It never reaches past the next function, whatever this says.
    pub size: u64,
}

/// A function that other modules can call.
#[derive(Clone, Copy, Debug)]
pub struct Export<'data> {
    /// Its name, which may be followed by a zero and more bytes. Few are ever wanted, so they are not measured.
    name: &'data [u8],
    /// Its first address.
    pub address: u64,
}

impl<'data> Export<'data> {
    /// Its name, without the underscore that Mach-O adds.
    pub fn name(&self) -> &'data [u8] {
        &self.name[..memchr::memchr(0, self.name).unwrap_or(self.name.len())]
    }

    /// Whether its name starts with `prefix`, which is not empty.
    #[inline]
    pub fn has_prefix(&self, prefix: &[u8]) -> bool {
        self.name.first() == prefix.first() && self.name.starts_with(prefix)
    }
}

/// One loadable image.
#[derive(Clone, Debug)]
pub struct Image<'data> {
    /// The bytes that it was read from: the whole file, or one part of a universal file.
    pub data: &'data [u8],
    /// Its architecture.
    pub arch: Arch,
    /// Its format.
    pub format: Format,
    /// The address of its header, from which module offsets count.
    pub base: u64,
    /// Whether it can only be loaded at `base`. Its pointers are then found by their values, so some are not real.
    pub position_dependent: bool,
    /// What is mapped, in order.
    pub segments: Vec<Segment<'data>>,
    /// The executable sections, in order and without overlap.
    pub code: Vec<Range<u64>>,
    /// The declared functions, in order, one for each start.
    pub functions: Vec<DeclaredFunction>,
    pointers: Pointers,
    /// The names that it takes from other modules, without the underscore that Mach-O adds.
    pub imports: Vec<&'data [u8]>,
    /// The functions that it offers.
    pub exports: Vec<Export<'data>>,
    /// The IFUNC resolvers.
    pub resolvers: Vec<u64>,
    /// The functions that the loader calls, in the order in which it calls them.
    pub initialisers: Vec<u64>,
    /// Where a program starts. A library has none.
    pub entry: Option<u64>,
    /// The libraries that are loaded with it, as it names them.
    pub needed: Vec<&'data [u8]>,
    /// The name by which others need it.
    pub own_name: Option<&'data [u8]>,
    /// The folders in which it asks for needed libraries to be looked up, in order.
    pub search_path: Vec<&'data [u8]>,
}

/// Whether a file that starts with `head` may be an image.
pub fn looks_like_image(head: &[u8]) -> bool {
    match head {
        [0x7f, b'E', b'L', b'F', ..] | [b'M', b'Z', ..] | [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] => true,
        // A Java class has the same magic number, and then a version of at least 45.
        [0xca, 0xfe, 0xba, 0xbe | 0xbf, 0, 0, 0, parts, ..] => *parts < 45,
        _ => false,
    }
}

impl<'data> Image<'data> {
    /// Reads every image in a file. Only a universal Mach-O file has several.
    pub fn parse_all(data: &'data [u8]) -> Vec<Result<Self, ImageError>> {
        match FileKind::parse(data) {
            Ok(FileKind::MachOFat32 | FileKind::MachOFat64) if looks_like_image(data) => macho::read_universal(data),
            _ => vec![Self::parse(data)],
        }
    }

    /// Reads a file that holds one image.
    pub fn parse(data: &'data [u8]) -> Result<Self, ImageError> {
        let mut image = match FileKind::parse(data) {
            Ok(FileKind::Elf64) => elf::read(data)?,
            Ok(FileKind::Pe64) => pe::read(data)?,
            Ok(FileKind::MachO64) => macho::read(data)?,
            Ok(FileKind::Elf32 | FileKind::Pe32 | FileKind::MachO32) => {
                return Err(ImageError::OtherArchitecture("a 32-bit processor".to_owned()));
            }
            _ if data.starts_with(b"\x7fELF") => return Err(ImageError::Damaged("incomplete ELF header".to_owned())),
            _ => return Err(ImageError::OtherFormat),
        };
        image.put_in_order();
        if image.code.is_empty() { Err(ImageError::NotLoadable("it holds no machine code")) } else { Ok(image) }
    }

    fn new(data: &'data [u8], format: Format, file: &impl Object<'data>) -> Result<Self, ImageError> {
        let arch = match (file.architecture(), file.is_little_endian()) {
            (Architecture::X86_64, true) => Arch::X86_64,
            (Architecture::Aarch64, true) => Arch::Aarch64,
            (Architecture::S390x, false) => Arch::S390x,
            (Architecture::PowerPc64, true) => Arch::Ppc64le,
            (other, _) => return Err(ImageError::OtherArchitecture(format!("{other:?}").to_lowercase())),
        };
        Ok(Self {
            data,
            arch,
            format,
            base: 0,
            position_dependent: false,
            segments: Vec::new(),
            code: Vec::new(),
            functions: Vec::new(),
            pointers: Pointers::default(),
            imports: Vec::new(),
            exports: Vec::new(),
            resolvers: Vec::new(),
            initialisers: Vec::new(),
            entry: None,
            needed: Vec::new(),
            own_name: None,
            search_path: Vec::new(),
        })
    }

    fn map(&mut self, address: u64, size: u64, file_range: (u64, u64), writable: bool) -> Result<(), ImageError> {
        let damaged = || ImageError::Damaged(format!("the segment at {address:#x} lies outside the file"));
        let end = address.checked_add(size).filter(|&end| end < ADDRESS_LIMIT).ok_or_else(damaged)?;
        let (file_offset, length) = (file_range.0, file_range.1.min(size));
        let bytes = object::ReadRef::read_bytes_at(self.data, file_offset, length).map_err(|()| damaged())?;
        let mapped: usize = self.segments.iter().map(|segment| segment.bytes.len()).sum();
        if mapped + bytes.len() > 2 * self.data.len() || self.segments.len() > 1000 {
            return Err(ImageError::Damaged("its segments map the same bytes many times".to_owned()));
        }
        let place = self.segments.partition_point(|segment| segment.addresses.start <= address);
        self.segments.insert(place, Segment { addresses: address..end, file_offset, bytes, writable });
        Ok(())
    }

    fn add_code(&mut self, address: u64, size: u64) {
        let length = size.min(self.bytes_at(address).len() as u64);
        if length > 0 {
            self.code.push(address..address + length);
        }
    }

    fn add_import(&mut self, slot: u64, name: &'data [u8]) {
        self.pointers.listed.push(Pointer { slot, target: Target::Import(self.imports.len() as u32), fixed: true });
        self.imports.push(name);
    }

    fn put_in_order(&mut self) {
        self.code.sort_by_key(|range| range.start);
        self.code.dedup_by(|later, earlier| later.start < earlier.end);
        let code = std::mem::take(&mut self.code);
        // Those of an ELF file came with its symbols.
        let exported = self.exports.iter().filter(|_| self.format != Format::Elf);
        self.functions.extend(exported.map(|export| DeclaredFunction { start: export.address, size: 0 }));
        self.functions.retain(|function| range_of(&code, function.start).is_some());
        sort_functions(&mut self.functions);
        self.exports.retain(|export| range_of(&code, export.address).is_some());
        self.initialisers.retain(|&address| range_of(&code, address).is_some());
        self.resolvers.retain(|&address| range_of(&code, address).is_some());
        self.resolvers.sort_unstable();
        self.resolvers.dedup();
        self.entry = self.entry.filter(|&address| range_of(&code, address).is_some());
        self.code = code;
    }

    /// The segment that maps `address`.
    #[inline]
    pub fn segment_at(&self, address: u64) -> Option<&Segment<'data>> {
        let after = self.segments.partition_point(|segment| segment.addresses.start <= address);
        self.segments[..after].last().filter(|segment| address < segment.addresses.end)
    }

    /// The file's bytes from `address` to the end of its segment.
    #[inline]
    pub fn bytes_at(&self, address: u64) -> &'data [u8] {
        let rest = |segment: &Segment<'data>| segment.bytes.get((address - segment.addresses.start) as usize..);
        self.segment_at(address).and_then(rest).unwrap_or_default()
    }

    /// The eight bytes at `address`, before the loader has patched them.
    pub fn word_at(&self, address: u64) -> Option<u64> {
        self.bytes_at(address).first_chunk().map(|&bytes| self.word_from(bytes))
    }

    fn word_from(&self, bytes: [u8; 8]) -> u64 {
        if self.arch.is_big_endian() { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) }
    }

    /// Where `address` is in [`Image::data`].
    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.segment_at(address).map(|segment| segment.file_offset.saturating_add(address - segment.addresses.start))
    }

    /// The executable section that holds `address`.
    #[inline]
    pub fn code_at(&self, address: u64) -> Option<&Range<u64>> {
        range_of(&self.code, address)
    }

    /// The symbols, as the file spells them, of the functions that start at the sorted addresses `starts`.
    pub fn names_of(&self, starts: &[u64]) -> Vec<Option<&'data [u8]>> {
        let mut names = vec![None; starts.len()];
        for export in &self.exports {
            if let Ok(index) = starts.binary_search(&export.address) {
                names[index].get_or_insert(export.name());
            }
        }
        let Ok(file) = object::File::parse(self.data) else { return names };
        for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
            if let Ok(index) = starts.binary_search(&symbol.address())
                && let Ok(name @ [_, ..]) = symbol.name_bytes()
            {
                names[index].get_or_insert(if self.format == Format::MachO { macho::plain(name) } else { name });
            }
        }
        names
    }
}

/// Of two with one start, the longer is kept. Parts that are in order already are only merged.
fn sort_functions(functions: &mut Vec<DeclaredFunction>) {
    functions.par_sort_by_key(|function| function.start);
    functions.dedup_by(|later, earlier| {
        let is_same = later.start == earlier.start;
        earlier.size = if is_same { earlier.size.max(later.size) } else { earlier.size };
        is_same
    });
}

#[inline]
fn range_of(ranges: &[Range<u64>], address: u64) -> Option<&Range<u64>> {
    ranges[..ranges.partition_point(|range| range.start <= address)].last().filter(|range| address < range.end)
}

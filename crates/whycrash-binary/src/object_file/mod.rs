//! The layout of one ELF, PE or Mach-O file: its identity, segments and sections.

mod elf;
mod portable;

use std::ops::Range;
use std::path::{Path, PathBuf};

use object::{CompressedFileRange, CompressionFormat};
use whycrash_isa::Arch;

use crate::section::SectionData;
use crate::{Bytes, FoundFile};

/// An executable format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Format {
    /// Linux and most other Unix systems.
    #[default]
    Elf,
    /// Windows.
    Pe,
    /// Apple's systems.
    MachO,
}

/// A part of a file that the loader maps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Where it lies, counted from the load base.
    pub offsets: Range<u64>,
    /// Where its contents lie in the file. The loader fills the rest with zeros.
    pub file_range: Range<u64>,
    /// Whether it may be written.
    pub writable: bool,
    /// Whether it may be run.
    pub executable: bool,
}

#[derive(Clone, Debug)]
struct Section {
    /// As ELF spells it: Mach-O's `__debug_info` and the old `.zdebug_info` are both `.debug_info`.
    name: String,
    address: u64,
    contents: CompressedFileRange,
}

/// An executable, library or debug file whose headers have been read.
#[derive(Debug)]
pub struct ObjectFile {
    path: PathBuf,
    bytes: Bytes,
    layout: Layout,
}

#[derive(Debug, Default)]
struct Layout {
    format: Format,
    arch: Option<Arch>,
    is_big_endian: bool,
    is_64_bit: bool,
    build_id: Option<String>,
    link_base: u64,
    entry_address: u64,
    segments: Vec<Segment>,
    sections: Vec<Section>,
    /// The length of an ELF file's header and program headers.
    header_size: u64,
}

impl ObjectFile {
    /// Reads the headers of `file`. A universal Mach-O file gives several results, and any other format none.
    pub fn parse(file: &FoundFile) -> Vec<Self> {
        let layouts = match elf::layout(&file.bytes, None) {
            Some(layout) => vec![(file.bytes.clone(), layout)],
            None => portable::layouts(&file.bytes),
        };
        layouts.into_iter().map(|(bytes, layout)| Self { path: file.path.clone(), bytes, layout }).collect()
    }

    /// Reads an ELF module from the memory of a process, in which `bytes` started at its load base `base`.
    pub(crate) fn parse_loaded(path: &str, bytes: Bytes, base: u64) -> Option<Self> {
        Some(Self { path: path.into(), layout: elf::layout(&bytes, Some(base))?, bytes })
    }

    /// Where it was found.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The whole file, or this architecture's part of a universal one.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Its format.
    pub fn format(&self) -> Format {
        self.layout.format
    }

    /// Its architecture, if reports have a name for it.
    pub fn arch(&self) -> Option<Arch> {
        self.layout.arch
    }

    /// Its identity, in the form of [`ModuleId::build_id`](crate::ModuleId::build_id).
    pub fn build_id(&self) -> Option<&str> {
        self.layout.build_id.as_deref()
    }

    /// The load base that the linker assumed. An address in the file's own tables, less this, is an offset.
    pub fn link_base(&self) -> u64 {
        self.layout.link_base
    }

    /// The parts that the loader maps.
    pub fn segments(&self) -> &[Segment] {
        &self.layout.segments
    }

    /// The segment that covers `offset`.
    pub fn segment_at(&self, offset: u64) -> Option<&Segment> {
        self.layout.segments.iter().find(|segment| segment.offsets.contains(&offset))
    }

    /// The file's bytes from `offset` to the end of that segment, before any relocation. Empty if it holds none there.
    pub fn bytes_at(&self, offset: u64) -> &[u8] {
        self.file_range_at(offset).map_or(&[], |range| &self.bytes[range])
    }

    pub(crate) fn shared_bytes_at(&self, offset: u64) -> Option<Bytes> {
        self.file_range_at(offset).map(|range| self.bytes.part(range.start as u64, range.len() as u64))
    }

    fn file_range_at(&self, offset: u64) -> Option<Range<usize>> {
        let segment = self.segment_at(offset)?;
        let start = segment.file_range.start.checked_add(offset - segment.offsets.start)?;
        let end = segment.file_range.end.min(self.bytes.len() as u64);
        (start < end).then_some(start as usize..end as usize)
    }

    /// The offsets of the section with this name, spelt with a leading dot in every format.
    pub fn section_offsets(&self, name: &str) -> Option<Range<u64>> {
        let section = self.section(name)?;
        let start = section.address.checked_sub(self.link_base())?;
        Some(start..start.checked_add(section.contents.uncompressed_size)?)
    }

    /// The stored bytes of the section with this name, spelt with a leading dot in every format.
    pub fn section_bytes(&self, name: &str) -> Option<Bytes> {
        self.section(name).map(|section| self.bytes.part(section.contents.offset, section.contents.compressed_size))
    }

    /// The contents of the section with this name, inflated on demand.
    pub(crate) fn section_data(&self, name: &str) -> Option<SectionData> {
        let (contents, stored) = (self.section(name)?.contents, self.section_bytes(name)?);
        Some(match contents.format {
            CompressionFormat::None => SectionData::Plain(stored),
            format => SectionData::compressed(format, stored, contents.uncompressed_size),
        })
    }

    pub(crate) fn section_address(&self, name: &str) -> Option<u64> {
        self.section(name).map(|section| section.address)
    }

    pub(crate) fn entry_address(&self) -> u64 {
        self.layout.entry_address
    }

    pub(crate) fn has_section(&self, name: &str) -> bool {
        self.section(name).is_some()
    }

    pub(crate) fn endian(&self) -> gimli::RunTimeEndian {
        if self.layout.is_big_endian { gimli::RunTimeEndian::Big } else { gimli::RunTimeEndian::Little }
    }

    pub(crate) fn address_size(&self) -> u8 {
        if self.layout.is_64_bit { 8 } else { 4 }
    }

    /// Whether `loaded`, the start of a module in memory, has this file's headers as far as it goes.
    pub(crate) fn has_headers(&self, loaded: &[u8]) -> bool {
        elf::headers_agree(&self.bytes, loaded, &self.layout)
    }

    fn section(&self, name: &str) -> Option<&Section> {
        // Mach-O cuts names at 16 bytes, of which the prefix takes two.
        let name = if self.format() == Format::MachO { name.get(..15).unwrap_or(name) } else { name };
        self.layout.sections.iter().find(|section| section.name == name && section.contents.compressed_size > 0)
    }
}

impl Section {
    fn new(name: &[u8], address: u64, contents: CompressedFileRange) -> Self {
        let name = String::from_utf8_lossy(&name[..name.len().min(LONGEST_SECTION_NAME)]);
        let name = name.strip_prefix("__").map_or_else(|| name.to_string(), |rest| format!(".{rest}"));
        Self { name: name.replacen(".zdebug_", ".debug_", 1), address, contents }
    }

    fn plain(name: &[u8], address: u64, offset: u64, size: u64) -> Self {
        let format = CompressionFormat::None;
        Self::new(name, address, CompressedFileRange { format, offset, compressed_size: size, uncompressed_size: size })
    }
}

/// No section that is ever asked for has a longer name.
const LONGEST_SECTION_NAME: usize = 64;

fn sized(start: u64, size: u64) -> Range<u64> {
    start..start.saturating_add(size)
}

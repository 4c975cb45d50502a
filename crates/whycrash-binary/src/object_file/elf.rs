//! The layout of an ELF file, or of an ELF module in a process's memory.
//!
//! Section headers are optional here: without them, the program headers lead to the unwind table and the exports.

use object::read::elf::{CompressionHeader, Dyn, FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{CompressedFileRange, CompressionFormat, Endian, Endianness, FileKind, elf};
use whycrash_isa::Arch;

use super::{Format, Layout, Section, Segment, sized};

/// Reads the layout of `bytes`: a file, or the memory that starts at the load base `loaded_at`.
pub(super) fn layout(bytes: &[u8], loaded_at: Option<u64>) -> Option<Layout> {
    match FileKind::parse(bytes).ok()? {
        FileKind::Elf32 => Reader::<elf::FileHeader32<Endianness>>::new(bytes, loaded_at)?.layout(),
        FileKind::Elf64 => Reader::<elf::FileHeader64<Endianness>>::new(bytes, loaded_at)?.layout(),
        _ => None,
    }
}

/// Compares all but the fields that place the section headers, which stripping changes.
pub(super) fn headers_agree(file: &[u8], loaded: &[u8], layout: &Layout) -> bool {
    let (before_sections, program_headers) = if layout.is_64_bit { (40, 64) } else { (32, 52) };
    let compared = file.iter().zip(loaded).take(layout.header_size as usize).enumerate();
    compared
        .filter(|(index, _)| !(before_sections..program_headers).contains(index))
        .all(|(_, (one, other))| one == other)
}

struct Reader<'a, Elf: FileHeader> {
    bytes: &'a [u8],
    loaded_at: Option<u64>,
    header: &'a Elf,
    endian: Endianness,
    program_headers: &'a [Elf::ProgramHeader],
    link_base: u64,
}

impl<'a, Elf: FileHeader<Endian = Endianness>> Reader<'a, Elf> {
    fn new(bytes: &'a [u8], loaded_at: Option<u64>) -> Option<Self> {
        let header = Elf::parse(bytes).ok()?;
        let endian = header.endian().ok()?;
        let program_headers = header.program_headers(endian, bytes).unwrap_or_default();
        let first = program_headers.iter().find(|segment| segment.p_type(endian) == elf::PT_LOAD);
        let link_base =
            first.map_or(0, |first| first.p_vaddr(endian).into().saturating_sub(first.p_offset(endian).into()));
        Some(Self { bytes, loaded_at, header, endian, program_headers, link_base })
    }

    fn layout(&self) -> Option<Layout> {
        let segments: Vec<Segment> = self.of_type(elf::PT_LOAD).filter_map(|header| self.segment(header)).collect();
        let section_headers = if self.loaded_at.is_some() { None } else { self.sections() };
        let sections = section_headers.unwrap_or_else(|| self.sections_from_segments(&segments));
        let program_headers: u64 = self.header.e_phoff(self.endian).into();
        Some(Layout {
            format: Format::Elf,
            arch: Arch::from_elf(
                self.header.e_machine(self.endian).0,
                size_of::<Elf::Word>(),
                self.endian.is_big_endian(),
            ),
            is_big_endian: self.endian.is_big_endian(),
            is_64_bit: self.header.is_type_64(),
            build_id: self.build_id(&sections),
            link_base: self.link_base,
            entry_address: self.header.e_entry(self.endian).into(),
            segments,
            sections,
            header_size: program_headers.checked_add(size_of_val(self.program_headers) as u64)?,
        })
    }

    fn of_type(&self, kind: elf::ProgramType) -> impl Iterator<Item = &'a Elf::ProgramHeader> {
        self.program_headers.iter().filter(move |header| header.p_type(self.endian) == kind)
    }

    fn segment(&self, header: &Elf::ProgramHeader) -> Option<Segment> {
        let offset = header.p_vaddr(self.endian).into().checked_sub(self.link_base)?;
        let (in_file, size) = header.file_range(self.endian);
        let flags = header.p_flags(self.endian);
        Some(Segment {
            offsets: sized(offset, header.p_memsz(self.endian).into()),
            file_range: sized(if self.loaded_at.is_some() { offset } else { in_file }, size),
            writable: flags.contains(elf::PF_W),
            executable: flags.contains(elf::PF_X),
        })
    }

    fn contents(&self, header: &Elf::ProgramHeader) -> Option<&'a [u8]> {
        let range = self.segment(header)?.file_range;
        self.bytes.get(usize::try_from(range.start).ok()?..usize::try_from(range.end).ok()?)
    }

    /// The section goes first, because the program headers of a debug file may not match its contents.
    fn build_id(&self, sections: &[Section]) -> Option<String> {
        let in_sections = sections.iter().filter(|section| section.name.starts_with(".note")).filter_map(|section| {
            let start = usize::try_from(section.contents.offset).ok()?;
            let notes = self.bytes.get(start..)?.get(..usize::try_from(section.contents.compressed_size).ok()?)?;
            Some((notes, Elf::Word::default()))
        });
        let in_segments =
            self.of_type(elf::PT_NOTE).filter_map(|header| Some((self.contents(header)?, header.p_align(self.endian))));
        in_sections.chain(in_segments).take(MOST_NOTE_TABLES).find_map(|(notes, alignment)| {
            let notes = NoteIterator::<Elf>::new(self.endian, alignment, notes).ok()?;
            let mut notes = notes.map_while(Result::ok).filter(|note| note.name() == elf::ELF_NOTE_GNU);
            let id = notes.find(|note| note.n_type(self.endian) == elf::NT_GNU_BUILD_ID)?.desc();
            (1..=LONGEST_BUILD_ID).contains(&id.len()).then(|| hex::encode(id))
        })
    }

    fn sections(&self) -> Option<Vec<Section>> {
        let table = self.header.sections(self.endian, self.bytes).ok().filter(|table| !table.is_empty())?;
        let sections = table.iter().filter_map(|header| {
            let name = table.section_name(self.endian, header).ok()?;
            let (offset, size) = header.file_range(self.endian)?;
            let mut section = Section::plain(name, header.sh_addr(self.endian).into(), offset, size);
            if let Some((compression, offset, compressed_size)) = header.compression(self.endian, self.bytes).ok()? {
                let format = match compression.ch_type(self.endian) {
                    elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
                    elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
                    _ => CompressionFormat::Unknown,
                };
                let uncompressed_size = compression.ch_size(self.endian).into();
                section.contents = CompressedFileRange { format, offset, compressed_size, uncompressed_size };
            } else if name.starts_with(b".zdebug_") {
                let stored = header.data(self.endian, self.bytes).ok()?.strip_prefix(b"ZLIB")?;
                section.contents = CompressedFileRange {
                    format: CompressionFormat::Zlib,
                    offset: offset + 12,
                    uncompressed_size: u64::from_be_bytes(*stored.first_chunk()?),
                    compressed_size: size - 12,
                };
            }
            Some(section)
        });
        Some(sections.collect())
    }

    /// Stands in for missing section headers. Where a table's size is not recorded, it runs to its segment's end.
    fn sections_from_segments(&self, segments: &[Segment]) -> Vec<Section> {
        let section = |name: &[u8], offset: u64, size: Option<u64>| {
            let segment = segments.iter().find(|segment| segment.offsets.contains(&offset))?;
            let start = segment.file_range.start.checked_add(offset - segment.offsets.start)?;
            let size = size.or(segment.file_range.end.checked_sub(start))?;
            Some(Section::plain(name, self.link_base.checked_add(offset)?, start, size))
        };
        let frame_header = self.of_type(elf::PT_GNU_EH_FRAME).next().and_then(|header| self.segment(header));
        let frame_header = frame_header.and_then(|header| section(b".eh_frame_hdr", header.offsets.start, None));
        let (symbols, strings) = (self.dynamic_offset(elf::DT_SYMTAB), self.dynamic_offset(elf::DT_STRTAB));
        // Linkers put the symbols before the other dynamic tables, so the nearest of those ends them.
        let exports = symbols.and_then(|symbols| {
            let tables = [elf::DT_STRTAB, elf::DT_VERSYM, elf::DT_GNU_HASH, elf::DT_HASH, elf::DT_VERNEED];
            let end =
                tables.into_iter().filter_map(|tag| self.dynamic_offset(tag)).filter(|end| *end > symbols).min()?;
            section(b".dynsym", symbols, Some(end - symbols))
        });
        let strings = strings.and_then(|strings| section(b".dynstr", strings, None));
        [frame_header, exports, strings].into_iter().flatten().collect()
    }

    fn dynamic_offset(&self, tag: elf::DynamicTag) -> Option<u64> {
        let contents = self.contents(self.of_type(elf::PT_DYNAMIC).next()?)?;
        let (entries, _) =
            object::slice_from_bytes::<Elf::Dyn>(contents, contents.len() / size_of::<Elf::Dyn>()).ok()?;
        let address: u64 = entries.iter().find(|entry| entry.d_tag(self.endian) == tag)?.d_val(self.endian).into();
        // glibc relocates these entries in memory, and other loaders do not.
        self.loaded_at.and_then(|base| address.checked_sub(base)).or(address.checked_sub(self.link_base))
    }
}

const MOST_NOTE_TABLES: usize = 32;
const LONGEST_BUILD_ID: usize = 64;

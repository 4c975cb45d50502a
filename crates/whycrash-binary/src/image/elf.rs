//! ELF, read through the program headers and the dynamic table so that missing section headers cost little.

use std::ops::Range;

use gimli::{Reader as _, Section, UnwindSection};
use object::elf::{self, Dyn64, DynamicTag, FileHeader64, Rela64, Relr64, Sym64};
use object::read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader, Rela, RelrIterator, SectionHeader, Sym};
use object::{Endianness, Object, ObjectSection, Pod, SectionKind};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use whycrash_isa::Arch;

use super::{AddressIndex, DeclaredFunction, Export, Format, Image, ImageError, Target, sort_functions};

/// Fewer entries of a table are not worth a thread.
const ENTRIES_IN_PART: usize = 4096;

struct Reader<'data> {
    image: Image<'data>,
    file: ElfFile64<'data>,
    endian: Endianness,
    dynamic: &'data [Dyn64<Endianness>],
}

pub(super) fn read(data: &[u8]) -> Result<Image<'_>, ImageError> {
    // A second reader lets the functions be found beside the rest.
    let (mut reader, second) = (Reader::new(data)?, Reader::new(data)?);
    let read_rest = || {
        reader.read_exports();
        reader.read_pointers();
    };
    let (functions, ()) = rayon::join(|| second.with_symbols(second.unwound_functions()), read_rest);
    reader.image.functions = functions;
    reader.read_start_up();
    Ok(reader.image)
}

impl<'data> Reader<'data> {
    fn new(data: &'data [u8]) -> Result<Self, ImageError> {
        let file = ElfFile64::<Endianness>::parse(data)?;
        let (endian, image) = (file.endian(), Image::new(data, Format::Elf, &file)?);
        let kind = file.elf_header().e_type(endian);
        if kind != elf::ET_EXEC && kind != elf::ET_DYN {
            return Err(ImageError::NotLoadable("it is not a linked program or library"));
        }
        if file.section_by_name(".text").is_some_and(|text| text.kind() == SectionKind::UninitializedData) {
            return Err(ImageError::NotLoadable("it holds only debug information"));
        }
        let mut reader = Self { image, file, endian, dynamic: &[] };
        reader.image.position_dependent = kind == elf::ET_EXEC;
        reader.read_segments()?;
        Ok(reader)
    }

    fn value(&self, tag: DynamicTag) -> Option<u64> {
        self.dynamic.iter().find(|entry| entry.tag(self.endian) == tag).map(|entry| entry.val(self.endian))
    }

    fn array<T: Pod>(&self, address: Option<u64>, size: Option<u64>) -> &'data [T] {
        let bytes = address.map(|address| self.image.bytes_at(address)).unwrap_or_default();
        let count = (size.unwrap_or(0) as usize).min(bytes.len()) / size_of::<T>();
        object::slice_from_bytes(bytes, count).map(|(array, _)| array).unwrap_or_default()
    }

    fn string_bytes(&self) -> &'data [u8] {
        self.value(elf::DT_STRTAB).map(|address| self.image.bytes_at(address)).unwrap_or_default()
    }

    fn strings(&self) -> object::StringTable<'data> {
        object::StringTable::new(self.string_bytes())
    }

    fn section(&self, name: &str) -> Option<Range<u64>> {
        let section = self.file.section_by_name(name)?;
        Some(section.address()..section.address().saturating_add(section.size()))
    }

    fn read_segments(&mut self) -> Result<(), ImageError> {
        let endian = self.endian;
        let mut executable = Vec::new();
        for header in self.file.elf_program_headers() {
            let (address, size, flags) = (header.p_vaddr(endian), header.p_memsz(endian), header.p_flags(endian));
            match header.p_type(endian) {
                elf::PT_LOAD => {
                    self.image.map(address, size, header.file_range(endian), flags.contains(elf::PF_W))?;
                    executable.extend(flags.contains(elf::PF_X).then_some((address, size)));
                }
                elf::PT_GNU_RELRO if self.image.pointers.constant.is_empty() => {
                    self.image.pointers.constant.push(address..address.saturating_add(size))
                }
                elf::PT_DYNAMIC => self.dynamic = header.dynamic(endian, self.image.data)?.unwrap_or_default(),
                _ => {}
            }
        }
        let offset_tables = [".got", ".got.plt"].map(|name| self.section(name));
        self.image.pointers.constant.extend(offset_tables.into_iter().flatten());
        self.image.base =
            self.image.segments.first().map_or(0, |first| first.addresses.start.saturating_sub(first.file_offset));
        for section in self.file.elf_section_table().iter() {
            if section.sh_flags(endian).contains(elf::SHF_EXECINSTR | elf::SHF_ALLOC) {
                self.image.add_code(section.sh_addr(endian), section.sh_size(endian));
            }
        }
        if self.image.code.is_empty() {
            executable.into_iter().for_each(|(address, size)| self.image.add_code(address, size));
        }
        Ok(())
    }

    fn unwind_table(&self, endian: gimli::RunTimeEndian) -> Option<Range<u64>> {
        self.section(".eh_frame").or_else(|| {
            let mut headers = self.file.elf_program_headers().iter();
            let address =
                headers.find(|header| header.p_type(self.endian) == elf::PT_GNU_EH_FRAME)?.p_vaddr(self.endian);
            let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(address);
            let header = gimli::EhFrameHdr::new(self.image.bytes_at(address), endian).parse(&bases, 8).ok()?;
            Some(header.eh_frame_ptr().direct().ok()?..u64::MAX)
        })
    }

    fn unwound_functions(&self) -> Vec<DeclaredFunction> {
        let endian =
            if self.image.arch.is_big_endian() { gimli::RunTimeEndian::Big } else { gimli::RunTimeEndian::Little };
        let Some(place) = self.unwind_table(endian) else { return Vec::new() };
        let table = gimli::EhFrame::new(self.array::<u8>(Some(place.start), Some(place.end - place.start)), endian);
        let bases = gimli::BaseAddresses::default().set_eh_frame(place.start).set_text(0).set_got(0);
        // One entry spans all the stubs of such a section, though each is a function.
        let stubs: Vec<_> =
            [".plt", ".plt.got", ".plt.sec", ".iplt"].iter().filter_map(|name| self.section(name)).collect();
        let mut rest = *table.reader();
        let next_offset = || {
            let offset = rest.offset_from(*table.reader());
            let (length, _) = rest.read_initial_length().ok().filter(|(length, _)| *length > 0)?;
            rest.skip(length).ok().map(|()| gimli::EhFrameOffset(offset))
        };
        let offsets: Vec<_> = std::iter::from_fn(next_offset).collect();
        let function = |common_entries: &mut FxHashMap<_, gimli::Result<_>>, offset| {
            let entry = table.fde_from_offset(&bases, offset, |table, bases, offset| {
                common_entries.entry(offset.0).or_insert_with(|| table.cie_from_offset(bases, offset)).clone()
            });
            // A signal trampoline's entry starts one byte before its code.
            let entry = entry.ok().filter(|entry| !entry.is_signal_trampoline())?;
            let (start, size) = (entry.initial_address(), entry.len());
            (!stubs.iter().any(|range| range.contains(&start))).then_some(DeclaredFunction { start, size })
        };
        let offsets = offsets.into_par_iter().with_min_len(ENTRIES_IN_PART);
        let mut functions: Vec<_> = offsets.map_init(FxHashMap::default, function).flatten_iter().collect();
        sort_functions(&mut functions);
        functions
    }

    fn dynamic_symbols(&self) -> &'data [Sym64<Endianness>] {
        let listed = self.file.elf_dynamic_symbol_table().symbols();
        if !listed.is_empty() {
            return listed;
        }
        // Nothing else states the table's size, and linkers put another dynamic table right behind it.
        let start = self.value(elf::DT_SYMTAB);
        let others =
            self.dynamic.iter().filter(|entry| entry.is_address(self.endian)).map(|entry| entry.val(self.endian));
        self.array(start, others.filter_map(|other| other.checked_sub(start?)).filter(|&size| size > 0).min())
    }

    fn declared(&self, symbol: &Sym64<Endianness>) -> Option<DeclaredFunction> {
        (matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC) && !symbol.is_undefined(self.endian))
            .then(|| DeclaredFunction { start: symbol.st_value(self.endian), size: symbol.st_size(self.endian) })
    }

    /// Adds to `functions` those that only the symbols declare, or that they declare longer.
    fn with_symbols(&self, mut functions: Vec<DeclaredFunction>) -> Vec<DeclaredFunction> {
        let starts = AddressIndex::new(functions.iter().map(|function| function.start).collect());
        let is_news = |function: &DeclaredFunction| {
            starts.find(function.start).is_none_or(|index| functions[index as usize].size < function.size)
        };
        let all = self.file.elf_symbol_table().symbols().par_iter().chain(self.dynamic_symbols());
        let all = all.with_min_len(ENTRIES_IN_PART).filter_map(|symbol| self.declared(symbol));
        let mut further = all.filter(is_news).collect();
        functions.append(&mut further);
        sort_functions(&mut functions);
        functions
    }

    fn read_exports(&mut self) {
        let (symbols, strings) = (self.dynamic_symbols(), self.string_bytes());
        self.image.exports.reserve(symbols.len());
        for symbol in symbols {
            let Some(function) = self.declared(symbol) else { continue };
            if symbol.st_type() == elf::STT_GNU_IFUNC {
                self.image.resolvers.push(function.start);
            } else if !symbol.is_local()
                && let Some(name) = strings.get(symbol.st_name(self.endian) as usize..)
            {
                self.image.exports.push(Export { name, address: function.start });
            }
        }
    }

    fn add_pointer(&mut self, slot: u64, target: Target) {
        self.image.pointers.listed.push(self.image.pointer(slot, target));
    }

    fn read_pointers(&mut self) {
        self.read_relocations();
        self.image.pointers.unlisted = self.data_with_unlisted_pointers();
        self.image.sort_pointers();
    }

    fn read_relocations(&mut self) {
        let mut tables = [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)]
            .map(|(address, size)| self.array::<Rela64<Endianness>>(self.value(address), self.value(size)));
        if self.dynamic.is_empty() {
            // A static program applies these itself.
            tables = [".rela.plt", ".rela.dyn"].map(|name| {
                self.section(name).map_or(&[][..], |place| self.array(Some(place.start), Some(place.end - place.start)))
            });
        }
        let (symbols, strings) = (self.dynamic_symbols(), self.strings());
        tables.into_iter().flatten().for_each(|relocation| self.apply(relocation, symbols, strings));
        let packed = self.array::<Relr64<Endianness>>(self.value(elf::DT_RELR), self.value(elf::DT_RELRSZ));
        for slot in RelrIterator::<FileHeader64<Endianness>>::new(self.endian, packed).take(self.image.data.len() / 8) {
            if let Some(address) = self.image.word_at(slot) {
                self.add_pointer(slot, Target::Address(address));
            }
        }
    }

    fn apply(
        &mut self,
        entry: &Rela64<Endianness>,
        symbols: &[Sym64<Endianness>],
        strings: object::StringTable<'data>,
    ) {
        let endian = self.endian;
        let (relative, resolved, symbolic) = match self.image.arch {
            Arch::X86_64 => (
                elf::R_X86_64_RELATIVE,
                elf::R_X86_64_IRELATIVE,
                [elf::R_X86_64_64, elf::R_X86_64_GLOB_DAT, elf::R_X86_64_JUMP_SLOT],
            ),
            Arch::Aarch64 => (
                elf::R_AARCH64_RELATIVE,
                elf::R_AARCH64_IRELATIVE,
                [elf::R_AARCH64_ABS64, elf::R_AARCH64_GLOB_DAT, elf::R_AARCH64_JUMP_SLOT],
            ),
            Arch::S390x => {
                (elf::R_390_RELATIVE, elf::R_390_IRELATIVE, [elf::R_390_64, elf::R_390_GLOB_DAT, elf::R_390_JMP_SLOT])
            }
            _ => (
                elf::R_PPC64_RELATIVE,
                elf::R_PPC64_IRELATIVE,
                [elf::R_PPC64_ADDR64, elf::R_PPC64_GLOB_DAT, elf::R_PPC64_JMP_SLOT],
            ),
        };
        let (slot, kind, addend) = (entry.r_offset(endian), entry.r_type(endian, false), entry.r_addend(endian) as u64);
        if kind == relative {
            self.add_pointer(slot, Target::Address(addend));
        } else if kind == resolved {
            self.image.resolvers.push(addend);
            self.add_pointer(slot, Target::Resolved);
        } else if symbolic.contains(&kind)
            && let Some(symbol) = symbols.get(entry.r_sym(endian, false) as usize)
        {
            if symbol.is_undefined(endian) {
                self.image.add_import(slot, symbol.name(endian, strings).unwrap_or_default());
            } else if symbol.st_type() == elf::STT_GNU_IFUNC {
                self.add_pointer(slot, Target::Resolved);
            } else {
                self.add_pointer(slot, Target::Address(symbol.st_value(endian).wrapping_add(addend)));
            }
        }
    }

    /// Where pointers may be that no relocation lists, since the image cannot move.
    fn data_with_unlisted_pointers(&self) -> Vec<Range<u64>> {
        if !self.image.position_dependent {
            return Vec::new();
        }
        let endian = self.endian;
        let holds_data = |section: &&elf::SectionHeader64<Endianness>| {
            let flags = section.sh_flags(endian);
            matches!(section.sh_type(endian), elf::SHT_PROGBITS | elf::SHT_INIT_ARRAY | elf::SHT_PREINIT_ARRAY)
                && flags.contains(elf::SHF_ALLOC)
                && !flags.contains(elf::SHF_EXECINSTR)
        };
        let sections = self.file.elf_section_table().iter().filter(holds_data);
        let mut places: Vec<_> = sections.map(|section| (section.sh_addr(endian), section.sh_size(endian))).collect();
        if places.is_empty() {
            let writable = self.image.segments.iter().filter(|segment| segment.writable);
            places.extend(writable.map(|segment| (segment.addresses.start, segment.bytes.len() as u64)));
        }
        let unwind_table = self.section(".eh_frame").map(|range| range.start);
        places.retain(|place| self.image.span().contains(&place.0) && Some(place.0) != unwind_table);
        places.sort_unstable();
        places.dedup_by(|later, earlier| later.0 - earlier.0 < earlier.1);
        let whole_words = |(start, size): (u64, u64)| {
            let first = start.next_multiple_of(8);
            first..first + size.saturating_sub(first - start).min(self.image.bytes_at(first).len() as u64) / 8 * 8
        };
        places.into_iter().map(whole_words).filter(|words| !words.is_empty()).collect()
    }

    fn read_start_up(&mut self) {
        let array = |address, size, name| {
            let listed = self.value(address).zip(self.value(size));
            let place = listed.or_else(|| self.section(name).map(|range| (range.start, range.end - range.start)));
            place.map(|(start, size)| self.image.functions_in(start, size)).unwrap_or_default()
        };
        let mut initialisers = array(elf::DT_PREINIT_ARRAY, elf::DT_PREINIT_ARRAYSZ, ".preinit_array");
        initialisers.extend(self.value(elf::DT_INIT));
        initialisers.extend(array(elf::DT_INIT_ARRAY, elf::DT_INIT_ARRAYSZ, ".init_array"));
        if let Some(legacy) = self.section(".ctors") {
            initialisers.extend(self.image.functions_in(legacy.start, legacy.end - legacy.start).iter().rev());
        }
        self.image.initialisers = initialisers;

        let (endian, strings) = (self.endian, self.strings());
        let names = |tag| {
            self.dynamic
                .iter()
                .filter(move |entry| entry.tag(endian) == tag)
                .flat_map(move |entry| entry.string(endian, strings))
        };
        self.image.needed = names(elf::DT_NEEDED).collect();
        self.image.own_name = names(elf::DT_SONAME).next();
        const MOST_FOLDERS: usize = 1024;
        let folders = names(elf::DT_RUNPATH).chain(names(elf::DT_RPATH)).take(1);
        self.image.search_path = folders.flat_map(|list| list.split(|&byte| byte == b':')).take(MOST_FOLDERS).collect();

        // Old linkers give a library an entry point that nothing runs.
        let has_interpreter =
            self.file.elf_program_headers().iter().any(|header| header.p_type(endian) == elf::PT_INTERP);
        let marked = self.value(elf::DT_FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0);
        if self.image.position_dependent || marked || (has_interpreter && self.image.own_name.is_none()) {
            self.image.entry = Some(self.file.entry());
        }
    }
}

//! 64-bit Mach-O, with fixups as opcodes or as chains, and universal files.

use object::macho::{self, DyldInfoCommand, FatArch32, FatArch64, LinkeditDataCommand};
use object::read::macho::{FatArch, Fixup, LoadCommandVariant, MachHeader, MachOFatFile, MachOFile64, Section};
use object::{Endianness, ExportTarget, Object, ObjectSegment, ObjectSymbol};
use rustc_hash::FxHashMap;

use super::{DeclaredFunction, Export, Format, Image, ImageError, Pointer, Target};

const ENDIAN: Endianness = Endianness::Little;

struct Reader<'data> {
    image: Image<'data>,
    /// The address and contents of each segment, in the order by which fixups count them.
    segments: Vec<(u64, &'data [u8])>,
    /// The symbols that the file defines. A weak one is bound by name although it is here.
    defined: FxHashMap<&'data [u8], u64>,
}

/// A symbol's name as the source spells it.
pub(super) fn plain(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"_").unwrap_or(name)
}

pub(super) fn read_universal(data: &[u8]) -> Vec<Result<Image<'_>, ImageError>> {
    fn parts<Part: FatArch>(data: &[u8]) -> object::Result<Vec<Result<Image<'_>, ImageError>>> {
        Ok(MachOFatFile::<Part>::parse(data)?.arches().iter().map(|part| Image::parse(part.data(data)?)).collect())
    }
    parts::<FatArch32>(data)
        .or_else(|error| parts::<FatArch64>(data).or(Err(error)))
        .unwrap_or_else(|error| vec![Err(error.into())])
}

pub(super) fn read(data: &[u8]) -> Result<Image<'_>, ImageError> {
    let file = MachOFile64::<Endianness>::parse(data)?;
    let image = Image::new(data, Format::MachO, &file)?;
    if !matches!(file.macho_header().filetype(ENDIAN), macho::MH_EXECUTE | macho::MH_DYLIB | macho::MH_BUNDLE) {
        return Err(ImageError::NotLoadable("it is not a linked program or library"));
    }
    let defined = file.symbols().filter(|symbol| symbol.is_global() && symbol.is_definition());
    let defined = defined.filter_map(|symbol| Some((symbol.name_bytes().ok()?, symbol.address()))).collect();
    let mut reader = Reader { image, segments: Vec::new(), defined };
    reader.read_segments(&file)?;
    reader.read_commands(&file)?;
    reader.image.sort_pointers();
    reader.read_sections(&file);
    for export in file.exports()?.map_while(Result::ok).take(data.len() / 8) {
        // The trie spells names in pieces, so borrow the symbol table's copy.
        if let ExportTarget::Address { address } = export.target()
            && let Some((name, _)) = export.name().name().and_then(|name| reader.defined.get_key_value(name))
        {
            reader.image.exports.push(Export { name: plain(name), address });
        }
    }
    Ok(reader.image)
}

impl<'data> Reader<'data> {
    fn read_segments(&mut self, file: &MachOFile64<'data>) -> Result<(), ImageError> {
        for segment in file.segments() {
            self.segments.push((segment.address(), segment.data()?));
            let name = segment.name_bytes()?.unwrap_or_default();
            if name == b"__TEXT" {
                self.image.base = segment.address().min(super::ADDRESS_LIMIT);
            }
            if segment.permissions().readable() {
                let writable = segment.permissions().writable() && name != b"__DATA_CONST";
                self.image.map(segment.address(), segment.size(), segment.file_range(), writable)?;
            }
        }
        Ok(())
    }

    fn read_commands(&mut self, file: &MachOFile64<'data>) -> Result<(), ImageError> {
        let mut commands = file.macho_load_commands()?;
        let mut has_fixups = false;
        while let Some(command) = commands.next()? {
            match command.variant()? {
                LoadCommandVariant::DyldInfo(opcodes) if !has_fixups => {
                    has_fixups = true;
                    self.read_opcodes(opcodes)?;
                }
                LoadCommandVariant::LinkeditData(chains)
                    if command.cmd() == macho::LC_DYLD_CHAINED_FIXUPS && !has_fixups =>
                {
                    has_fixups = true;
                    self.read_chains(chains)?;
                }
                LoadCommandVariant::LinkeditData(list)
                    if command.cmd() == macho::LC_FUNCTION_STARTS && self.image.functions.is_empty() =>
                {
                    let mut starts = list.function_starts(ENDIAN, self.image.data, self.image.base)?;
                    while let Ok(Some(start)) = starts.next() {
                        self.image.functions.push(DeclaredFunction { start, size: u64::MAX });
                    }
                }
                LoadCommandVariant::EntryPoint(main) => {
                    self.image.entry = self.image.base.checked_add(main.entryoff.get(ENDIAN))
                }
                LoadCommandVariant::Dylib(library) => {
                    self.image.needed.extend(command.string(ENDIAN, library.dylib.name))
                }
                LoadCommandVariant::Rpath(folder) => self.image.search_path.extend(command.string(ENDIAN, folder.path)),
                LoadCommandVariant::IdDylib(own) => self.image.own_name = command.string(ENDIAN, own.dylib.name).ok(),
                _ => {}
            }
        }
        Ok(())
    }

    fn read_sections(&mut self, file: &MachOFile64<'data>) {
        for section in file.sections() {
            let header = section.macho_section();
            let (address, size, flags) = (header.addr(ENDIAN), header.size(ENDIAN), header.flags(ENDIAN));
            if flags.contains(macho::S_ATTR_PURE_INSTRUCTIONS) || flags.contains(macho::S_ATTR_SOME_INSTRUCTIONS) {
                self.image.add_code(address, size);
            } else if !self.image.initialisers.is_empty() {
                continue;
            } else if flags.typ() == macho::S_MOD_INIT_FUNC_POINTERS {
                self.image.initialisers = self.image.functions_in(address, size);
            } else if flags.typ() == macho::S_INIT_FUNC_OFFSETS {
                let offsets = self.image.bytes_at(address).as_chunks().0.iter().take(size as usize / 4);
                self.image.initialisers =
                    offsets.map(|&offset| self.image.base + u64::from(u32::from_le_bytes(offset))).collect();
            }
        }
    }

    /// The address of a fixup. One short opcode can ask for any number of them, so they run out.
    fn slot(&self, segment: usize, offset: u64) -> Option<u64> {
        let has_room = self.image.pointers.listed.len() < self.image.data.len() / 4;
        self.segments.get(segment).filter(|_| has_room)?.0.checked_add(offset)
    }

    fn rebase(&mut self, slot: u64, address: u64) {
        let fixed = self.image.segment_at(slot).is_some_and(|segment| !segment.writable);
        self.image.pointers.listed.push(Pointer { slot, target: Target::Address(address), fixed });
    }

    fn bind(&mut self, slot: u64, name: &'data [u8], addend: i64) {
        match self.defined.get(name) {
            Some(address) => {
                self.image.pointers.listed.push(Pointer {
                    slot,
                    target: Target::Address(address.wrapping_add_signed(addend)),
                    fixed: true,
                });
            }
            None => self.image.add_import(slot, plain(name)),
        }
    }

    /// Binds come first, because a lazy slot is also rebased, to the code that binds it.
    fn read_opcodes(&mut self, opcodes: &DyldInfoCommand<Endianness>) -> Result<(), ImageError> {
        let data = self.image.data;
        for mut binds in [
            opcodes.binds(ENDIAN, data, 8)?,
            opcodes.lazy_binds(ENDIAN, data, 8)?,
            opcodes.weak_binds(ENDIAN, data, 8)?,
        ] {
            while let Ok(Some(bind)) = binds.next()
                && let Some(slot) = self.slot(bind.segment_index.into(), bind.segment_offset)
            {
                self.bind(slot, bind.symbol, bind.addend);
            }
        }
        let mut rebases = opcodes.rebases(ENDIAN, data, 8)?;
        while let Ok(Some(rebase)) = rebases.next()
            && let Some(slot) = self.slot(rebase.segment_index.into(), rebase.segment_offset)
            && let Some(address) = self.image.word_at(slot)
        {
            self.rebase(slot, address);
        }
        Ok(())
    }

    fn read_chains(&mut self, command: &LinkeditDataCommand<Endianness>) -> Result<(), ImageError> {
        let chains = command.chained_fixups(ENDIAN, self.image.data)?;
        let mut imports = chains.imports(ENDIAN)?;
        let imports: Vec<_> = std::iter::from_fn(|| imports.next().ok()?).collect();
        let mut segments = chains.segments(ENDIAN)?;
        while let Ok(Some(segment)) = segments.next()
            && let Some(&(_, bytes)) = self.segments.get(segment.index() as usize)
        {
            let mut fixups = segment.fixups(ENDIAN, self.image.base, bytes);
            while let Ok(Some((offset, fixup))) = fixups.next()
                && let Some(slot) = self.slot(segment.index() as usize, offset)
            {
                match fixup {
                    Fixup::Rebase(rebase) => self.rebase(slot, self.image.base.wrapping_add(rebase.target_offset)),
                    Fixup::Bind(bind) => match imports.get(bind.ordinal as usize) {
                        Some(import) => self.bind(slot, import.name, import.addend.wrapping_add(bind.addend.into())),
                        None => break,
                    },
                    _ => break,
                }
            }
        }
        Ok(())
    }
}

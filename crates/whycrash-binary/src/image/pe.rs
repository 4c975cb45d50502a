//! PE32+.

use object::pe::{self, ImageNtHeaders64};
use object::read::pe::{Import, PeFile64};
use object::{ExportTarget, LittleEndian, NameOrOrdinal, Object, U32};
use whycrash_isa::Arch;

use super::{DeclaredFunction, Export, Format, Image, ImageError, Pointer, Target};

/// In the first byte of x64 unwind information: the entry continues another function.
const CHAINED: u8 = 4 << 3;
/// The place of `AddressOfCallBacks` in the TLS directory.
const TLS_CALLBACKS: u64 = 24;
/// The place of `Flags` in the CLR header. Its lowest bit says that the file holds only intermediate language.
const CLR_FLAGS: u64 = 16;

pub(super) fn read(data: &[u8]) -> Result<Image<'_>, ImageError> {
    let file = PeFile64::parse(data)?;
    let mut image = Image::new(data, Format::Pe, &file)?;
    image.base = file.relative_address_base().min(super::ADDRESS_LIMIT);
    for section in file.section_table().iter() {
        let (start, size) = section.pe_address_range();
        let (offset, length) = section.pe_file_range();
        let (address, flags) = (image.base + u64::from(start), section.characteristics.get(LittleEndian));
        image.map(address, size.into(), (offset.into(), length.into()), flags.contains(pe::IMAGE_SCN_MEM_WRITE))?;
        if flags.contains(pe::IMAGE_SCN_MEM_EXECUTE) {
            image.add_code(address, size.into());
        }
    }
    if image.code.is_empty() {
        return Ok(image);
    }
    let clr_header = directory(&file, &image, pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR);
    if clr_header.and_then(|(address, _)| image.word_at(address + CLR_FLAGS)).is_some_and(|flags| flags & 5 != 0) {
        return Err(ImageError::NotLoadable("it is a .NET assembly, whose runtime picks the code for each CPU"));
    }
    read_functions(&file, &mut image);
    read_imports(&file, &mut image)?;
    read_relocations(&file, &mut image)?;
    for export in file.exports()?.map_while(Result::ok) {
        if let ExportTarget::Address { address } = export.target() {
            let name = match export.into_name() {
                NameOrOrdinal::Name(std::borrow::Cow::Borrowed(name)) => name,
                _ => &[],
            };
            image.exports.push(Export { name, address });
        }
    }
    read_start_up(&file, &mut image);
    Ok(image)
}

fn directory(file: &PeFile64<'_>, image: &Image<'_>, index: usize) -> Option<(u64, usize)> {
    let (address, size) = file.data_directory(index)?.address_range();
    Some((image.base + u64::from(address), size as usize))
}

fn read_functions(file: &PeFile64<'_>, image: &mut Image<'_>) {
    let Some((address, size)) = directory(file, image, pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION) else { return };
    let bytes = image.bytes_at(address);
    let Ok((words, _)) = object::slice_from_bytes::<U32<LittleEndian>>(bytes, size.min(bytes.len()) / 4) else {
        return;
    };
    for entry in words.chunks_exact(if image.arch == Arch::X86_64 { 3 } else { 2 }) {
        let word = |index: usize| u64::from(entry[index].get(LittleEndian));
        let start = image.base + word(0);
        if image.arch != Arch::X86_64 {
            // The length, in instructions, is packed into the entry or is the start of the record that it points to.
            let record = || image.word_at(image.base + word(1)).unwrap_or(0) & 0x3_ffff;
            let instructions = if word(1) & 3 != 0 { word(1) >> 2 & 0x7ff } else { record() };
            image.functions.push(DeclaredFunction { start, size: 4 * instructions });
            continue;
        }
        let size = word(1).saturating_sub(word(0));
        let chained = image.bytes_at(image.base + word(2)).first().is_some_and(|flags| flags & CHAINED != 0);
        match image.functions.last_mut() {
            Some(earlier) if chained && earlier.start + earlier.size == start => earlier.size += size,
            _ => image.functions.push(DeclaredFunction { start, size }),
        }
    }
}

fn read_imports<'data>(file: &PeFile64<'data>, image: &mut Image<'data>) -> Result<(), ImageError> {
    let Some(table) = file.import_table()? else { return Ok(()) };
    for descriptor in table.descriptors()?.map_while(Result::ok) {
        image.needed.extend(table.name(descriptor.name.get(LittleEndian)));
        let first_slot = descriptor.first_thunk.get(LittleEndian);
        let names = Some(descriptor.original_first_thunk.get(LittleEndian)).filter(|&address| address != 0);
        let Ok(mut thunks) = table.thunks(names.unwrap_or(first_slot)) else { continue };
        let mut slot = image.base + u64::from(first_slot);
        while let Ok(Some(thunk)) = thunks.next::<ImageNtHeaders64>()
            && image.imports.len() < image.data.len() / 8
        {
            let name = if let Ok(Import::Name(_, name)) = table.import::<ImageNtHeaders64>(thunk) { name } else { &[] };
            image.add_import(slot, name);
            slot += 8;
        }
    }
    Ok(())
}

fn read_relocations(file: &PeFile64<'_>, image: &mut Image<'_>) -> Result<(), ImageError> {
    let blocks = file.data_directories().relocation_blocks(image.data, &file.section_table())?;
    for relocation in blocks.into_iter().flat_map(|blocks| blocks.map_while(Result::ok)).flatten() {
        let slot = image.base + u64::from(relocation.virtual_address);
        if relocation.typ == pe::IMAGE_REL_BASED_DIR64
            && let Some(address) = image.word_at(slot)
        {
            // Even read-only slots change: the loader redirects those of Control Flow Guard.
            image.pointers.listed.push(Pointer { slot, target: Target::Address(address), fixed: false });
        }
    }
    image.sort_pointers();
    Ok(())
}

fn read_start_up(file: &PeFile64<'_>, image: &mut Image<'_>) {
    if let Some((address, _)) = directory(file, image, pe::IMAGE_DIRECTORY_ENTRY_TLS)
        && let Some(first) = image.word_at(address + TLS_CALLBACKS)
    {
        let callbacks =
            (first..super::ADDRESS_LIMIT).step_by(8).map_while(|slot| image.word_at(slot).filter(|&word| word != 0));
        image.initialisers = callbacks.collect();
    }
    if file.nt_headers().file_header.characteristics.get(LittleEndian).contains(pe::IMAGE_FILE_DLL) {
        image.initialisers.push(file.entry());
    } else {
        image.entry = Some(file.entry());
    }
}

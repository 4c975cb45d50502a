//! The executables and libraries of a core: from its list of mapped files, or else from the loader's.

use object::elf;
use whycrash_binary::ModuleId;
use whycrash_model::{AddressRange, Mapping, file_name};

use super::headers::Header;
use super::{ElfCore, auxiliary, link_map, verify};
use crate::{LoadedModule, Process};

/// The most modules that are listed.
const MOST_MODULES: usize = 1 << 14;
/// Holds the headers and the build id of an ordinary module.
const HEADERS_SIZE: u64 = 1024;
/// As much of a module's start as every kernel dumps.
const FIRST_PAGE: usize = 4096;
const MOST_PROGRAM_HEADERS: usize = 64;
const LONGEST_PATH: usize = 4096;
const VDSO_NAME: &str = "linux-vdso.so.1";

/// Adds the modules, and names the process after its program.
pub(super) fn add(core: &ElfCore, process: &mut Process) {
    process.add_modules(vdso(core, process));
    if process.facts.mappings.iter().any(|mapping| mapping.path.is_some()) {
        process.add_modules(from_mapped_files(process));
    } else {
        // The name of the loader is among the program's constants, which may have to come from its file.
        let entries = link_map::entries(core, process);
        process.add_modules(program(core, process, entries.first()));
        process.add_modules(libraries(process, entries.get(1..).unwrap_or_default()));
    }
    if let Some(program) = core.auxiliary(auxiliary::PHDR).and_then(|address| process.module_at(address)) {
        process.facts.process.name = Some(program.name().to_owned());
    }
}

fn vdso(core: &ElfCore, process: &Process) -> Option<LoadedModule> {
    let base = core.auxiliary(auxiliary::VDSO)?;
    let mut module = with_header(process, VDSO_NAME, base)?;
    // Its section headers follow its last segment.
    module.range.end = process.mapping_at(base)?.range.end;
    let file = module.copy_of_image(process)?;
    Some(module.with_file(file))
}

fn from_mapped_files(process: &Process) -> Vec<LoadedModule> {
    let mut modules: Vec<LoadedModule> = Vec::new();
    let mappings = &process.facts.mappings;
    for (index, first) in mappings.iter().enumerate() {
        let base = first.range.start;
        let Some(path) = first.path.as_deref().filter(|_| first.file_offset == Some(0)) else { continue };
        if modules.len() == MOST_MODULES || modules.last().is_some_and(|last| last.range.contains(base)) {
            continue;
        }
        let own = own_mappings(&mappings[index..]);
        let runs = |mapping: &Mapping| mapping.permissions.map(|permissions| permissions.execute);
        if process.dumped().holds(AddressRange::sized(base, HEADERS_SIZE)) {
            // A symbolizer maps ELF files too, whole and read-only.
            let is_loaded = |module: &LoadedModule| {
                let inside = own.iter().take_while(|mapping| mapping.range.start < module.range.end);
                inside.clone().count() > 1 && own[0].range.end < module.range.end
                    || inside.clone().any(|mapping| runs(mapping) == Some(true))
            };
            modules.extend(with_header(process, path, base).filter(is_loaded));
        } else if let [_, .., last] = own
            && own.iter().any(|mapping| runs(mapping) == Some(true))
        {
            let range = AddressRange { start: base, end: last.range.end };
            modules.push(verify::module(process, identify(process, path, &[]), range));
        }
    }
    modules
}

/// The first mapping, and those of the same file that follow it.
fn own_mappings(mappings: &[Mapping]) -> &[Mapping] {
    let is_own = |mapping: &Mapping| mapping.path == mappings[0].path;
    // Linkers leave gaps between segments, and some programs move their code to anonymous huge pages.
    let nearby =
        mappings.iter().take(MOST_PROGRAM_HEADERS).take_while(|mapping| is_own(mapping) || mapping.path.is_none());
    let last = nearby.enumerate().filter(|(_, mapping)| is_own(mapping)).last().map_or(0, |(index, _)| index);
    &mappings[..=last]
}

fn program(core: &ElfCore, process: &Process, entry: Option<&link_map::Entry>) -> Option<LoadedModule> {
    let headers = core.auxiliary(auxiliary::PHDR)?;
    let path = core.auxiliary(auxiliary::EXECFN).and_then(|address| process.c_string(address, LONGEST_PATH));
    let path = path.or_else(|| process.facts.process.name.clone())?;
    let base = process.mapping_at(headers)?.range.start;
    with_header(process, &path, base)
        .or_else(|| without_header(process, &path, base, entry.map(|entry| entry.dynamic_section)))
}

fn libraries(process: &Process, entries: &[link_map::Entry]) -> Vec<LoadedModule> {
    let library = |entry: &link_map::Entry| {
        let base = entry.load_bias;
        // The loader's name is unknown if it is in the file of a program that is missing.
        let path = process.c_string(entry.name, LONGEST_PATH).unwrap_or_else(|| "ld.so".into());
        if file_name(&path).is_empty() || process.module_at(base).is_some() {
            return None;
        }
        with_header(process, &path, base).or_else(|| without_header(process, &path, base, Some(entry.dynamic_section)))
    };
    entries.iter().take(MOST_MODULES).filter_map(library).collect()
}

/// The module whose ELF header the core holds at `base`.
fn with_header(process: &Process, path: &str, base: u64) -> Option<LoadedModule> {
    let read = |offset: u64, size| process.dumped().bytes(base.saturating_add(offset), size);
    let header = Header::read(&read, MOST_PROGRAM_HEADERS)?;
    let first = header.of_kind(elf::PT_LOAD).next()?;
    let bias = base.wrapping_sub(first.range.start.wrapping_sub(first.file_offset));
    let end = header.of_kind(elf::PT_LOAD).map(|segment| segment.range.end.wrapping_add(bias)).max()?;
    let mut module =
        LoadedModule::new(identify(process, path, &read(0, FIRST_PAGE)), AddressRange { start: base, end });
    module.is_dumped = header.of_kind(elf::PT_LOAD).filter(|segment| !segment.permissions.write).all(|segment| {
        process.dumped().holds(AddressRange::sized(segment.range.start.wrapping_add(bias), segment.file_size))
    });
    Some(module)
}

/// A module that reaches from `base` to the end of its first writable mapping, or that of its dynamic section.
fn without_header(process: &Process, path: &str, base: u64, dynamic_section: Option<u64>) -> Option<LoadedModule> {
    process.mapping_at(base)?;

    let data = process
        .mappings_from(dynamic_section.unwrap_or(base))
        .iter()
        .take(MOST_PROGRAM_HEADERS)
        .find(|mapping| mapping.is_writable())?;
    Some(verify::module(process, identify(process, path, &[]), AddressRange { start: base, end: data.range.end }))
}

fn identify(process: &Process, path: &str, first_page: &[u8]) -> ModuleId {
    ModuleId { dump_folder: process.dumped().folder(), ..ModuleId::elf(path, process.arch(), first_page) }
}

/// How many bytes at `base` hold a module's headers, and the notes and loader's name in its first page.
pub(crate) fn headers_size(process: &Process, base: u64) -> u64 {
    let read = |offset: u64, size| process.dumped().bytes(base.saturating_add(offset), size);
    let Some(header) = Header::read(&read, MOST_PROGRAM_HEADERS) else { return 0 };
    let parts = header.of_kind(elf::PT_NOTE).chain(header.of_kind(elf::PT_INTERP));
    let ends =
        parts.map(|part| part.file_offset.saturating_add(part.file_size)).filter(|end| *end <= FIRST_PAGE as u64);
    let (header_size, entry_size) = if header.words.pointer_size == 8 { (64, 56) } else { (52, 32) };
    ends.fold(header_size + entry_size * header.program_headers.len() as u64, u64::max)
}

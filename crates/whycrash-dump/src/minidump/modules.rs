//! The modules that were loaded, and those that had been.

use minidump::{CodeView, MinidumpModule, MinidumpModuleList, MinidumpUnloadedModuleList, Module as _};
use whycrash_binary::{Format, ModuleId};
use whycrash_model::{AddressRange, Crash, Module, Observation, Os, file_name};

use super::Streams;
use crate::{DumpedMemory, LoadedModule};

/// The libraries through which x86 code runs on Arm, in lower case.
const EMULATORS: [(&str, &str); 4] = [
    ("librosettaruntime", "Rosetta"),
    ("xtajit.dll", "Windows on Arm"),
    ("xtajit64.dll", "Windows on Arm"),
    ("xtajit64se.dll", "Windows on Arm"),
];

pub(super) fn read(streams: &Streams, memory: &DumpedMemory, facts: &mut Crash) -> Vec<LoadedModule> {
    let unloaded = streams.file.get_stream::<MinidumpUnloadedModuleList>().unwrap_or_default();
    facts.modules.extend(unloaded.iter().map(|module| Module {
        path: module.name.clone(),
        range: Some(AddressRange::sized(streams.address(module.base_address()), module.size())),
        unloaded: true,
        ..Module::default()
    }));

    let Ok(list) = streams.file.get_stream::<MinidumpModuleList>() else {
        facts.note_gap("The minidump's list of modules is missing or damaged, so no frame can be named.", None);
        return Vec::new();
    };
    facts.process.name = list.main_module().map(|module| file_name(&module.name).to_owned());
    let loaded: Vec<_> = list.iter().map(|module| load(module, streams, memory)).collect();
    let is_loaded = |name: &str| loaded.iter().any(|module| module.name().eq_ignore_ascii_case(name));
    if let Some((_, emulator)) = EMULATORS.iter().find(|emulator| is_loaded(emulator.0)) {
        facts.observe(Observation::Emulated { by: (*emulator).to_owned() }, "minidump: list of modules");
    }
    loaded
}

fn load(module: &MinidumpModule, streams: &Streams, memory: &DumpedMemory) -> LoadedModule {
    let format = match streams.os {
        Some(Os::Windows) => Format::Pe,
        Some(Os::Macos) => Format::MachO,
        _ => Format::Elf,
    };
    let debug_id = module.debug_identifier().filter(|id| !id.is_nil());
    let build_id = match (format, &module.codeview_info) {
        (Format::Pe, _) => Some(format!("{:08x}{:x}", module.raw.time_date_stamp, module.raw.size_of_image)),
        (Format::MachO, _) => debug_id.map(|id| hex::encode(id.uuid().as_bytes())),
        (Format::Elf, Some(CodeView::Elf(record))) => debug_id.map(|_| hex::encode(&record.build_id)),
        (Format::Elf, _) => None,
    };
    let id = ModuleId {
        path: module.name.clone(),
        format,
        arch: streams.arch,
        build_id,
        debug_path: module.debug_file().filter(|_| format == Format::Pe).map(String::from),
        debug_id: debug_id.map(|id| id.breakpad().to_string().to_uppercase()),
        dump_folder: memory.folder(),
        headers: None,
    };
    let is_unverifiable = id.build_id.is_none() && id.debug_id.is_none();
    let range = AddressRange::sized(streams.address(module.base_address()), module.size());
    let mut loaded = LoadedModule::new(id, range);
    loaded.version = module.version().map(String::from).filter(|version| version != "0.0.0.0");
    loaded.is_unverifiable = is_unverifiable;
    // A full-memory dump leaves out the pages of an image that are not committed, but never its headers.
    loaded.is_dumped = format == Format::Pe && memory.holds(AddressRange::sized(range.start, 2 * PAGE_SIZE));
    loaded
}

const PAGE_SIZE: u64 = 4096;

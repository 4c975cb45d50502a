//! The keys under which symbol stores keep a module's files, and the check that a file is the one asked for.

use object::{File, Object};

use super::{breakpad, pdb};
use crate::{FileKind, FileRequest, Format, FoundFile, ModuleId, ObjectFile};

/// The id that Breakpad derives from the build id of an ELF or Mach-O module. A PE module has its PDB's instead.
pub fn breakpad_id(format: Format, build_id: &str) -> Option<String> {
    let mut guid = hex::decode(build_id).ok().filter(|_| format != Format::Pe)?;
    guid.resize(16, 0);
    Some(if format == Format::Elf { little_endian_id(guid, 0) } else { hex::encode_upper(guid) + "0" })
}

/// The path and debug id of the PDB that a PE file refers to.
pub(crate) fn pdb_reference(file: &ObjectFile) -> Option<(String, String)> {
    let parsed = (file.format() == Format::Pe).then(|| File::parse(&**file.bytes()).ok())??;
    let record = parsed.pdb_info().ok()??;
    Some((String::from_utf8_lossy(record.path()).into_owned(), little_endian_id(record.guid().into(), record.age())))
}

fn little_endian_id(mut guid: Vec<u8>, age: u32) -> String {
    [0..4, 4..6, 6..8].into_iter().for_each(|field| guid[field].reverse());
    format!("{}{age:X}", hex::encode_upper(guid))
}

/// The key of a module's PDB or Breakpad file.
pub fn debug_id(module: &ModuleId) -> Option<String> {
    module.debug_id.clone().or_else(|| breakpad_id(module.format, module.build_id.as_deref()?))
}

/// Whether `file` carries the id that `request` asks for. A file of another build, or an error page, does not.
pub fn is_requested_file(request: FileRequest, file: &FoundFile) -> bool {
    let same =
        |found: Option<&str>, wanted: Option<&str>| found.zip(wanted).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b));
    let has_build_id = |wanted| ObjectFile::parse(file).iter().any(|object| same(object.build_id(), wanted));
    let module = request.module;
    match request.kind {
        FileKind::Breakpad => same(breakpad::header(&file.bytes).map(|(_, id)| id), debug_id(module).as_deref()),
        FileKind::Debug { .. } if module.format == Format::Pe => {
            same(pdb::debug_id(&file.bytes).as_deref(), module.debug_id.as_deref())
        }
        FileKind::Executable | FileKind::Debug { .. } => has_build_id(module.build_id.as_deref()),
        FileKind::Supplement { build_id, .. } => has_build_id(Some(build_id)),
        FileKind::SplitDwarf { .. } => false,
    }
}

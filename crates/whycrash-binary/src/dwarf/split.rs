//! DWARF that lies in further files: the supplement of `dwz`, and the `.dwo` and `.dwp` files of `-gsplit-dwarf`.

use std::ffi::CStr;
use std::rc::Rc;

use gimli::{DwarfPackage, SectionId};

use super::file::DwarfFile;
use super::unit::Unit;
use crate::{FileKind, ObjectFile, Search};

/// The file that `.gnu_debugaltlink` names, if one with the right build id is found.
pub(super) fn find_supplement(file: &ObjectFile, search: &Search) -> Option<DwarfFile> {
    let link = file.section_bytes(".gnu_debugaltlink")?;
    let path = CStr::from_bytes_until_nul(&link).ok()?.to_str().ok()?;
    let build_id = hex::encode(&link[path.len() + 1..]);
    let kind = FileKind::Supplement { path, build_id: &build_id };
    let supplement = search.object_file(kind, Some(file.path()), |found| found.build_id() == Some(&build_id))?;
    Some(DwarfFile::new(&supplement))
}

/// The `.dwo` file or the package that holds the entries of `skeleton`.
pub(super) fn find_split_file(skeleton: &Unit<'_>, file: &ObjectFile, search: &Search) -> Option<DwarfFile> {
    let name =
        skeleton.root_string(gimli::DW_AT_dwo_name).or_else(|| skeleton.root_string(gimli::DW_AT_GNU_dwo_name))?;
    let folder = skeleton.root_string(gimli::DW_AT_comp_dir).filter(|_| !name.starts_with('/'));
    let single = folder.map_or(name.clone(), |folder| format!("{folder}/{name}"));
    let package = format!("{}.dwp", search.module.path);
    let holds_unit = |found: &ObjectFile| open_split_unit(skeleton, skeleton.file, &DwarfFile::split(found)).is_some();
    let found = [package, single]
        .into_iter()
        .find_map(|path| search.object_file(FileKind::SplitDwarf { path: &path }, Some(file.path()), holds_unit))?;
    Some(DwarfFile::split(&found))
}

/// The unit of `file` that has the id of `skeleton`, a unit of `parent`.
pub(super) fn open_split_unit<'a>(
    skeleton: &Unit<'_>,
    parent: &'a DwarfFile,
    file: &'a DwarfFile,
) -> Option<Rc<Unit<'a>>> {
    let id = skeleton.unit.dwo_id?;
    let dwarf = if file.section(SectionId::DebugCuIndex).len() > 0 {
        let section = |id| Ok::<_, gimli::Error>(file.reader(id));
        DwarfPackage::load(section, file.reader(SectionId::DebugTypes)).ok()?.find_cu(id, &parent.dwarf()).ok()??
    } else {
        let mut dwarf = file.dwarf();
        dwarf.make_dwo(&parent.dwarf());
        dwarf
    };
    let mut headers = dwarf.units();
    let is_type = |header: &gimli::UnitHeader<_>| matches!(header.type_(), gimli::UnitType::SplitType { .. });
    let header = std::iter::from_fn(|| headers.next().ok()?).find(|header| !is_type(header))?;
    let abbreviations = file.abbreviations(&dwarf, &header)?;
    let mut unit = Unit::new(file, dwarf, header, abbreviations).filter(|unit| unit.unit.dwo_id == Some(id))?;
    (unit.unit.low_pc, unit.unit.addr_base) = (skeleton.unit.low_pc, skeleton.unit.addr_base);
    if header.version() < 5 {
        unit.unit.rnglists_base = skeleton.unit.rnglists_base;
    }
    Some(Rc::new(unit))
}

//! One unit, opened for the length of a question.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{
    Abbreviations, AttributeValue, DebuggingInformationEntry, Dwarf, Reader, UnitHeader, UnitOffset, UnitType,
};

use super::entry::Entry;
use super::file::DwarfFile;
use super::reader::SectionReader;

pub(super) type Value<'a> = AttributeValue<SectionReader<'a>>;

/// Longer names and paths are damage.
const LONGEST_STRING: usize = 64 << 10;

/// No function has more pieces, and no unit more functions that lie apart.
const MOST_RANGES: usize = 1 << 20;

pub(super) struct Unit<'a> {
    pub(super) file: &'a DwarfFile,
    /// The file to which `dwz` moved shared entries and strings.
    pub(super) supplement: Option<&'a DwarfFile>,
    pub(super) dwarf: Dwarf<SectionReader<'a>>,
    pub(super) unit: gimli::Unit<SectionReader<'a>>,
    pub(super) root: DebuggingInformationEntry<SectionReader<'a>>,
}

impl<'a> Unit<'a> {
    pub(super) fn open(
        file: &'a DwarfFile,
        supplement: Option<&'a DwarfFile>,
        header: UnitHeader<SectionReader<'a>>,
    ) -> Option<Rc<Self>> {
        let dwarf = file.dwarf();
        let abbreviations = file.abbreviations(&dwarf, &header)?;
        Some(Rc::new(Self { supplement, ..Self::new(file, dwarf, header, abbreviations)? }))
    }

    /// Unlike gimli's constructor this leaves the line table and the strings alone, which may take inflating.
    pub(super) fn new(
        file: &'a DwarfFile,
        dwarf: Dwarf<SectionReader<'a>>,
        header: UnitHeader<SectionReader<'a>>,
        abbreviations: Arc<Abbreviations>,
    ) -> Option<Self> {
        let root = header.entry(&abbreviations, header.root_offset()).ok()?;
        let (encoding, file_type) = (header.encoding(), dwarf.file_type);
        let mut unit = gimli::Unit {
            abbreviations,
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: gimli::DebugStrOffsetsBase::default_for_encoding_and_file(encoding, file_type),
            addr_base: gimli::DebugAddrBase(0),
            loclists_base: gimli::DebugLocListsBase::default_for_encoding_and_file(encoding, file_type),
            rnglists_base: gimli::DebugRngListsBase::default_for_encoding_and_file(encoding, file_type),
            line_program: None,
            dwo_id: match header.type_() {
                UnitType::Skeleton(id) | UnitType::SplitCompilation(id) => Some(id),
                _ => None,
            },
            header,
        };
        for attribute in root.attrs() {
            match attribute.value() {
                Value::DebugStrOffsetsBase(base) => unit.str_offsets_base = base,
                Value::DebugAddrBase(base) => unit.addr_base = base,
                Value::DebugLocListsBase(base) => unit.loclists_base = base,
                Value::DebugRngListsBase(base) => unit.rnglists_base = base,
                Value::DwoId(id) => unit.dwo_id = Some(id),
                _ => {}
            }
        }
        let low_pc = root.attr_value(gimli::DW_AT_low_pc).and_then(|value| dwarf.attr_address(&unit, value).ok()?);
        unit.low_pc = low_pc.unwrap_or(0);
        Some(Self { file, supplement: None, dwarf, unit, root })
    }

    pub(super) fn entry(self: &Rc<Self>, offset: UnitOffset) -> Option<Entry<'a>> {
        Some(Entry { unit: Rc::clone(self), fields: self.unit.entry(offset).ok()? })
    }

    /// The entry that an attribute of this unit refers to.
    pub(super) fn follow(self: &Rc<Self>, reference: Value<'a>) -> Option<Entry<'a>> {
        let (file, supplement, position) = match reference {
            Value::UnitRef(offset) => return self.entry(offset),
            Value::DebugInfoRef(position) => match position.to_unit_offset(&self.unit.header) {
                Some(offset) => return self.entry(offset),
                None => (self.file, self.supplement, position),
            },
            Value::DebugInfoRefSup(position) => (self.supplement?, None, position),
            _ => return None,
        };
        let unit = Self::open(file, supplement, file.header_around(position.0)?)?;
        unit.entry(position.to_unit_offset(&unit.unit.header)?)
    }

    pub(super) fn string(&self, value: Value<'a>) -> Option<String> {
        let text = match value {
            Value::DebugStrRefSup(offset) => {
                gimli::DebugStr::from(self.supplement?.reader(gimli::SectionId::DebugStr)).get_str(offset)
            }
            value => self.dwarf.attr_string(&self.unit, value),
        };
        Some(text.ok().filter(|text| text.len() <= LONGEST_STRING)?.to_string_lossy().ok()?.into_owned())
    }

    pub(super) fn root_string(&self, name: gimli::DwAt) -> Option<String> {
        self.string(self.root.attr_value(name)?)
    }

    pub(super) fn language(&self) -> Option<gimli::DwLang> {
        match self.root.attr_value(gimli::DW_AT_language)? {
            Value::Language(language) => Some(language),
            _ => None,
        }
    }

    /// The addresses of the code that an entry of this unit describes.
    pub(super) fn ranges(
        &self,
        entry: &DebuggingInformationEntry<SectionReader<'a>>,
    ) -> impl Iterator<Item = Range<u64>> {
        let mut ranges = self.dwarf.die_ranges(&self.unit, entry).ok();
        let ranges = std::iter::from_fn(move || ranges.as_mut()?.next().ok()?);
        ranges.take(MOST_RANGES).map(|range| range.begin..range.end).filter(is_linked)
    }
}

/// Linkers move the debug information of discarded code to address 0 or 1, where it would cover other code.
pub(super) fn is_linked(range: &Range<u64>) -> bool {
    range.start > 1 && !range.is_empty()
}

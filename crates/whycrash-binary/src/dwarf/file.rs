//! The DWARF sections of one file, and what has been learnt about its units.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};

use gimli::{Abbreviations, DebugInfoOffset, Dwarf, RunTimeEndian, SectionId, UnitHeader};
use rustc_hash::FxHashMap;

use super::reader::SectionReader;
use crate::ObjectFile;
use crate::section::SectionData;

const USED_SECTIONS: [SectionId; 14] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
    SectionId::DebugTuIndex,
];

pub(super) struct DwarfFile {
    sections: Vec<(SectionId, SectionData)>,
    absent: SectionData,
    endian: RunTimeEndian,
    /// Where each unit ends, as far as they have been walked.
    unit_ends: Mutex<Vec<usize>>,
    abbreviations: Mutex<FxHashMap<usize, Arc<Abbreviations>>>,
}

impl DwarfFile {
    pub(super) fn new(file: &ObjectFile) -> Self {
        Self::with_names(file, |id| Some(id.name()))
    }

    /// A `.dwo` or `.dwp` file, whose sections have other names.
    pub(super) fn split(file: &ObjectFile) -> Self {
        Self::with_names(file, SectionId::dwo_name)
    }

    fn with_names(file: &ObjectFile, name: impl Fn(SectionId) -> Option<&'static str>) -> Self {
        let sections = USED_SECTIONS.into_iter().filter_map(|id| Some((id, file.section_data(name(id)?)?))).collect();
        let (unit_ends, abbreviations) = Default::default();
        Self { sections, absent: SectionData::empty(), endian: file.endian(), unit_ends, abbreviations }
    }

    pub(super) fn section(&self, wanted: SectionId) -> &SectionData {
        self.sections.iter().find(|(id, _)| *id == wanted).map_or(&self.absent, |(_, data)| data)
    }

    pub(super) fn reader(&self, id: SectionId) -> SectionReader<'_> {
        SectionReader::new(self.section(id), self.endian)
    }

    pub(super) fn dwarf(&self) -> Dwarf<SectionReader<'_>> {
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(self.reader(id)));
        dwarf
    }

    pub(super) fn header_at(&self, start: usize) -> Option<UnitHeader<SectionReader<'_>>> {
        gimli::DebugInfo::from(self.reader(SectionId::DebugInfo)).header_from_offset(DebugInfoOffset(start)).ok()
    }

    /// The header of the unit that holds the entry at `position` of `.debug_info`.
    pub(super) fn header_around(&self, position: usize) -> Option<UnitHeader<SectionReader<'_>>> {
        let mut ends = self.unit_ends.lock().unwrap_or_else(PoisonError::into_inner);
        while let start = ends.last().copied().unwrap_or(0)
            && start <= position
        {
            ends.push(start + self.header_at(start)?.length_including_self());
        }
        self.header_at(ends[..ends.partition_point(|end| *end <= position)].last().copied().unwrap_or(0))
    }

    /// The abbreviations of a unit of this file, parsed once.
    pub(super) fn abbreviations(
        &self,
        dwarf: &Dwarf<SectionReader<'_>>,
        header: &UnitHeader<SectionReader<'_>>,
    ) -> Option<Arc<Abbreviations>> {
        // In a package, each unit has its own part of the section and counts from that part's start.
        let part = gimli::Reader::offset_id(gimli::Section::reader(&dwarf.debug_abbrev)).0 as usize;
        let key = part.checked_add(header.debug_abbrev_offset().0)?;
        let cache = || self.abbreviations.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = cache().get(&key) {
            return Some(Arc::clone(known));
        }
        let parsed = Arc::new(header.abbreviations(&dwarf.debug_abbrev).ok()?);
        cache().insert(key, Arc::clone(&parsed));
        Some(parsed)
    }
}

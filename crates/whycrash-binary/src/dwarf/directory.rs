//! Finds the unit that describes an address, reading as little as it can.

use std::sync::{Arc, Mutex, PoisonError};

use gimli::{DebugAbbrev, DebugAbbrevOffset, DebugAranges, Reader, SectionId, UnitHeader, UnitType};
use rustc_hash::FxHashSet;

use super::file::DwarfFile;
use super::ranges::RangeMap;
use super::reader::SectionReader;
use super::unit::{Unit, is_linked};

/// The entries of `.debug_aranges` beyond this many are ignored.
const MOST_LISTED_RANGES: usize = 4 << 20;

/// Units by address, each given as its position in `.debug_info`.
pub(super) struct UnitDirectory {
    listed: RangeMap<usize>,
    listed_units: FxHashSet<usize>,
    walk: Mutex<Walk>,
}

/// Clang lists no units in `.debug_aranges`. Such units are visited in turn, only until one covers the address.
#[derive(Default)]
struct Walk {
    next_unit: usize,
    found: Vec<RangeMap<usize>>,
    ranges_found: usize,
}

impl UnitDirectory {
    pub(super) fn new(file: &DwarfFile) -> Self {
        let mut listed = Vec::new();
        let mut listed_units = FxHashSet::default();
        let mut headers = DebugAranges::from(file.reader(SectionId::DebugAranges)).headers();
        while let Ok(Some(header)) = headers.next()
            && listed.len().max(listed_units.len()) < MOST_LISTED_RANGES
        {
            let unit = header.debug_info_offset().0;
            let mut entries = header.entries();
            let ranges =
                std::iter::from_fn(|| entries.next().ok()?).map(|entry| entry.range().begin..entry.range().end);
            listed.extend(ranges.take(MOST_LISTED_RANGES).filter(is_linked).map(|range| (range, unit)));
            listed_units.insert(unit);
        }
        Self { listed: listed.into_iter().collect(), listed_units, walk: Mutex::default() }
    }

    pub(super) fn has_list(&self) -> bool {
        !self.listed.is_empty()
    }

    pub(super) fn listed_at(&self, address: u64) -> impl Iterator<Item = usize> {
        self.listed.at(address).map(|(_, unit)| *unit)
    }

    pub(super) fn unlisted_at(&self, file: &DwarfFile, address: u64) -> Option<usize> {
        let mut walk = self.walk.lock().unwrap_or_else(PoisonError::into_inner);
        let mut checked = 0;
        loop {
            if let Some((_, unit)) = walk.found[checked..].iter().find_map(|ranges| ranges.at(address).next()) {
                return Some(*unit);
            }
            checked = walk.found.len();
            let start = walk.next_unit;
            let header = file.header_at(start)?;
            walk.next_unit += header.length_including_self();
            if matches!(header.type_(), UnitType::Compilation | UnitType::Skeleton(_))
                && !self.listed_units.contains(&start)
                && let Some(unit) = open_root(file, header)
            {
                let room = MOST_LISTED_RANGES - walk.ranges_found;
                let ranges: Vec<_> = unit.ranges(&unit.root).take(room).map(|range| (range, start)).collect();
                walk.ranges_found += ranges.len();
                walk.found.push(ranges.into_iter().collect());
            }
        }
    }
}

/// Opens a unit with only the abbreviation of its first entry, as parsing all of them is most of the cost.
fn open_root<'a>(file: &'a DwarfFile, header: UnitHeader<SectionReader<'a>>) -> Option<Unit<'a>> {
    let wanted = header.range_from(header.root_offset()..).ok()?.read_uleb128().ok()?;
    let mut table = file.reader(SectionId::DebugAbbrev);
    table.skip(header.debug_abbrev_offset().0).ok()?;
    let declaration = loop {
        let mut declaration = table;
        let code = skip_declaration(&mut table).ok().filter(|code| *code != 0)?;
        if code == wanted {
            break declaration.split(table.offset_from(&declaration)).ok()?;
        }
    };
    let abbreviations = DebugAbbrev::from(declaration).abbreviations(DebugAbbrevOffset(0)).ok()?;
    Unit::new(file, file.dwarf(), header, Arc::new(abbreviations))
}

/// Moves past one abbreviation and returns its code.
fn skip_declaration(table: &mut SectionReader<'_>) -> gimli::Result<u64> {
    let code = table.read_uleb128()?;
    table.skip_leb128()?;
    table.skip(1)?;
    loop {
        match (table.read_uleb128()?, table.read_uleb128()?) {
            (0, _) => return Ok(code),
            (_, form) if form == u64::from(gimli::DW_FORM_implicit_const.0) => table.skip_leb128()?,
            _ => {}
        }
    }
}

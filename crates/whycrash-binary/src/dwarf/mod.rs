//! Names, lines and inlined calls from DWARF, in a file of any format.
//!
//! A look-up reads one unit. The usual libraries first visit every unit, which in a compressed file means inflating
//! all of it.

mod directory;
mod entry;
mod file;
mod lines;
mod ranges;
mod reader;
mod split;
mod unit;
mod variables;

use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gimli::{DebuggingInformationEntry, UnitOffset};
use rustc_hash::FxHashMap;

use self::directory::UnitDirectory;
use self::entry::Entry;
use self::file::DwarfFile;
use self::lines::{LineTable, SourceFiles};
use self::ranges::RangeMap;
use self::unit::Unit;
use crate::symbols::SymbolTable;
use crate::{Call, ModuleFile, Names, ObjectFile, Search};

/// The C library's start-up code is shorter than this on every architecture.
const LONGEST_START_UP_CODE: u64 = 128;
/// With its padding, it is never shorter than this.
const SHORTEST_START_UP_CODE: u64 = 48;

/// Several units claim an address only where the linker folded identical functions.
const MOST_UNITS_PER_ADDRESS: usize = 4;

/// Further functions of a unit get their names from the symbol table.
const MOST_FUNCTIONS_PER_UNIT: usize = 2 << 20;

/// The DWARF of one file.
pub(crate) struct DebugInfo {
    object: Arc<ObjectFile>,
    search: Arc<Search>,
    file: DwarfFile,
    supplement: OnceLock<Option<DwarfFile>>,
    directory: OnceLock<UnitDirectory>,
    units: Mutex<FxHashMap<usize, Arc<UnitIndex>>>,
}

/// What is kept of a unit between questions.
#[derive(Default)]
struct UnitIndex {
    functions: OnceLock<RangeMap<UnitOffset>>,
    lines: OnceLock<LineTable>,
    split_file: OnceLock<Option<DwarfFile>>,
}

/// What one unit says about an address.
struct Place<'a> {
    /// The unit that has the line table.
    unit: Rc<Unit<'a>>,
    lines: &'a LineTable,
    /// The function, and the start of that piece of it which covers the address.
    function: Option<(Entry<'a>, u64)>,
}

impl DebugInfo {
    pub(crate) fn new(object: &Arc<ObjectFile>, search: &Arc<Search>) -> Option<Self> {
        object.has_section(".debug_info").then(|| {
            let (supplement, directory, units) = Default::default();
            let (object, search) = (Arc::clone(object), Arc::clone(search));
            Self { file: DwarfFile::new(&object), object, search, supplement, directory, units }
        })
    }

    /// The first answer that `ask` gives for a unit that covers `address`.
    fn ask_at<T>(&self, address: u64, ask: impl Fn(&Place<'_>) -> Option<T>) -> Option<T> {
        let directory = self.directory.get_or_init(|| UnitDirectory::new(&self.file));
        let ask_unit = |start: usize| {
            let index = Arc::clone(self.units.lock().unwrap_or_else(PoisonError::into_inner).entry(start).or_default());
            ask(&self.place(start, &index, address)?)
        };
        let mut listed = directory.listed_at(address).take(MOST_UNITS_PER_ADDRESS).peekable();
        if listed.peek().is_some() {
            return listed.find_map(ask_unit);
        }
        // Every main thread ends in `_start`, which has no DWARF. Proving that would take a visit to every unit.
        let from_entry = address.wrapping_sub(self.object.entry_address());
        if (from_entry < LONGEST_START_UP_CODE && directory.has_list())
            || (from_entry < SHORTEST_START_UP_CODE && self.is_started_by_library())
        {
            return None;
        }
        ask_unit(directory.unlisted_at(&self.file, address)?)
    }

    fn is_started_by_library(&self) -> bool {
        SymbolTable::exports(&self.object).is_some_and(|table| table.imports().any(|name| name == "__libc_start_main"))
    }

    fn place<'a>(&'a self, start: usize, index: &'a UnitIndex, address: u64) -> Option<Place<'a>> {
        let supplement = self.supplement.get_or_init(|| split::find_supplement(&self.object, &self.search));
        let unit = Unit::open(&self.file, supplement.as_ref(), self.file.header_at(start)?)?;
        let split_unit = unit.unit.dwo_id.and_then(|_| {
            let file = index.split_file.get_or_init(|| split::find_split_file(&unit, &self.object, &self.search));
            split::open_split_unit(&unit, &self.file, file.as_ref()?)
        });
        let entries = split_unit.as_ref().unwrap_or(&unit);
        let function = index.functions.get_or_init(|| list_functions(entries)).at(address).next();
        let function = function.and_then(|(code, offset)| Some((entries.entry(*offset)?, code.start)));
        Some(Place { lines: index.lines.get_or_init(|| LineTable::new(&unit)), unit, function })
    }
}

fn list_functions(unit: &Unit<'_>) -> RangeMap<UnitOffset> {
    let mut functions = Vec::new();
    // An assembler lists every alias of a function, and the symbol table tells better which is the public one.
    let entries = unit.unit.entries_raw(None).ok().filter(|_| unit.language() != Some(gimli::DW_LANG_Mips_Assembler));
    let Some(mut entries) = entries else { return functions.into_iter().collect() };
    let mut function = DebuggingInformationEntry::null();
    while !entries.is_empty() && functions.len() < MOST_FUNCTIONS_PER_UNIT {
        let offset = entries.next_offset();
        let Ok(abbreviation) = entries.read_abbreviation() else { break };
        let Some(abbreviation) = abbreviation else { continue };
        let fields = abbreviation.attributes();
        let has_code = abbreviation.tag() == gimli::DW_TAG_subprogram
            && fields.iter().any(|field| matches!(field.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges));
        let read = if has_code {
            entries.read_attributes(fields, &mut function.attrs)
        } else {
            entries.skip_attributes(fields)
        };
        if read.is_err() {
            break;
        }
        if has_code {
            functions.extend(unit.ranges(&function).map(|code| (code, offset)));
        }
    }
    functions.into_iter().collect()
}

impl Place<'_> {
    fn calls(&self, address: u64, link_base: u64) -> Option<Vec<Call>> {
        let row = self.lines.row_at(address);
        if row.is_none() && self.function.is_none() {
            return None;
        }
        let files = SourceFiles::new(&self.unit);
        let call_at = |file: Option<u64>, line: Option<u64>| Call {
            file: file.and_then(|number| files.path(number)),
            line: line.and_then(|line| u32::try_from(line).ok()).filter(|line| *line > 0),
            ..Call::default()
        };
        let mut current = call_at(row.map(|row| row.file.into()), row.map(|row| row.line.into()));
        let Some((function, start)) = &self.function else { return Some(vec![current]) };
        let mut calls = Vec::new();
        let scopes = function.scopes_at(address);
        for inlined in scopes.iter().rev().filter(|scope| scope.tag() == gimli::DW_TAG_inlined_subroutine) {
            calls.push(Call { function: inlined.qualified_name(), inlined: true, ..current });
            current = call_at(inlined.number(gimli::DW_AT_call_file), inlined.number(gimli::DW_AT_call_line));
        }
        calls.push(Call {
            function: function.qualified_name(),
            function_start: start.checked_sub(link_base),
            ..current
        });
        Some(calls)
    }
}

impl Names for DebugInfo {
    fn calls_at(&self, offset: u64) -> Vec<Call> {
        let link_base = self.object.link_base();
        let address = link_base.wrapping_add(offset);
        self.ask_at(address, |place| place.calls(address, link_base)).unwrap_or_default()
    }

    fn variable_in(&self, module: &ModuleFile, register: &str, offset: u64) -> Option<String> {
        let address = self.object.link_base().checked_add(offset)?;
        self.ask_at(address, |place| variables::variable_in(place, module, register, address))
    }
}

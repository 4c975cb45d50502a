//! A unit's line table.

use std::ops::Range;

use gimli::IncompleteLineProgram;

use super::ranges::RangeMap;
use super::reader::SectionReader;
use super::unit::{Unit, Value, is_linked};

/// The rows of one unit beyond this many are ignored. The largest real units have a few million.
const MOST_ROWS: usize = 8 << 20;

pub(super) struct LineTable {
    rows: Vec<Row>,
    /// Each run of contiguous code, and its rows.
    sequences: RangeMap<Range<usize>>,
}

#[derive(Clone, Copy)]
pub(super) struct Row {
    /// Counted from the start of its sequence.
    distance: u32,
    pub(super) file: u32,
    /// Zero for code that belongs to no line.
    pub(super) line: u32,
}

impl LineTable {
    pub(super) fn new(unit: &Unit<'_>) -> Self {
        let (mut rows, mut sequences) = (Vec::<Row>::new(), Vec::new());
        let mut program = program(unit).map(IncompleteLineProgram::rows);
        let mut sequence = None;
        while let Some(Ok(Some((_, row)))) = program.as_mut().map(|program| program.next_row())
            && rows.len() < MOST_ROWS
        {
            let (start, first_row) = *sequence.get_or_insert((row.address(), rows.len()));
            if row.end_sequence() {
                if is_linked(&(start..row.address())) {
                    sequences.push((start..row.address(), first_row..rows.len()));
                } else {
                    rows.truncate(first_row);
                }
                sequence = None;
                continue;
            }
            let narrow = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
            let (file, line) = (narrow(row.file_index()), row.line().map_or(0, |line| narrow(line.get())));
            if rows[first_row..].last().is_none_or(|last| (last.file, last.line) != (file, line)) {
                rows.push(Row { distance: narrow(row.address().saturating_sub(start)), file, line });
            }
        }
        Self { rows, sequences: sequences.into_iter().collect() }
    }

    pub(super) fn row_at(&self, address: u64) -> Option<Row> {
        let (code, rows) = self.sequences.at(address).next()?;
        let rows = &self.rows[rows.clone()];
        rows[..rows.partition_point(|row| u64::from(row.distance) <= address - code.start)].last().copied()
    }
}

/// The source files that a unit's rows and inlined calls refer to by number.
pub(super) struct SourceFiles<'a, 'unit> {
    unit: &'unit Unit<'a>,
    program: Option<IncompleteLineProgram<SectionReader<'a>>>,
}

impl<'a, 'unit> SourceFiles<'a, 'unit> {
    pub(super) fn new(unit: &'unit Unit<'a>) -> Self {
        Self { unit, program: program(unit) }
    }

    /// The path as the compiler was given it, which is relative to the build folder if the build used relative paths.
    pub(super) fn path(&self, number: u64) -> Option<String> {
        let header = self.program.as_ref()?.header();
        let file = header.file(number)?;
        let name = self.unit.string(file.path_name())?;
        let is_absolute = name.starts_with(['/', '\\']) || name.get(1..2) == Some(":");
        let folder = file.directory(header).filter(|_| !is_absolute && file.directory_index() != 0);
        Some(match folder.and_then(|folder| self.unit.string(folder)).filter(|folder| !matches!(&**folder, "" | ".")) {
            Some(folder) => format!("{}/{name}", folder.trim_end_matches('/')),
            None => name,
        })
    }
}

fn program<'a>(unit: &Unit<'a>) -> Option<IncompleteLineProgram<SectionReader<'a>>> {
    let Value::DebugLineRef(position) = unit.root.attr_value(gimli::DW_AT_stmt_list)? else { return None };
    unit.dwarf.debug_line.program(position, unit.unit.header.address_size(), None, None).ok()
}

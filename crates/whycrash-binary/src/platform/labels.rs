//! Names with no size and no lines: the exports and COFF symbols of a PE file, and the symbols of a Mach-O file.

use std::sync::{Arc, OnceLock};

use object::{File, Object, ObjectSymbol, SymbolSection};

use super::pe::Image;
use crate::{Format, Names, ObjectFile, Symbol, SymbolKind, demangle};

/// Code further than this from a name without a size is taken to be some other function, which has no name.
pub(super) const LONGEST_UNSIZED_FUNCTION: u64 = 64 << 10;

/// The same for an export, where no table tells the functions apart. Most functions are not exported.
const LONGEST_EXPORT: u64 = 1 << 10;

pub(super) struct Labels {
    file: Arc<ObjectFile>,
    table: OnceLock<Table>,
}

#[derive(Default)]
struct Table {
    /// Sorted by offset.
    labels: Vec<(u64, Box<str>)>,
    /// Whether every function has a label.
    is_complete: bool,
    /// Where functions start, named or not, by Mach-O's `LC_FUNCTION_STARTS`.
    function_starts: Vec<u64>,
}

impl Labels {
    pub fn new(file: &Arc<ObjectFile>) -> Self {
        Self { file: Arc::clone(file), table: OnceLock::new() }
    }

    fn table(&self) -> &Table {
        self.table.get_or_init(|| Table::read(&self.file).unwrap_or_default())
    }

    fn symbol(&self, (offset, name): &(u64, Box<str>)) -> Symbol {
        let is_code = self.file.segment_at(*offset).is_some_and(|segment| segment.executable);
        let kind = if is_code { SymbolKind::Function } else { SymbolKind::Data };
        Symbol { name: demangle(name), offset: *offset, size: None, kind }
    }
}

impl Table {
    fn read(file: &ObjectFile) -> Option<Self> {
        let parsed = File::parse(&**file.bytes()).ok()?;
        let has_underscore = file.format() == Format::MachO || file.address_size() == 4;
        let defined = parsed
            .symbols()
            .filter(|symbol| matches!(symbol.section(), SymbolSection::Section(_)) && symbol.is_definition());
        let mut labels: Vec<(u64, Box<str>)> = defined
            .filter_map(|symbol| {
                let name = symbol.name().ok().filter(|name| !name.starts_with('.'))?;
                let name = name.strip_prefix('_').filter(|_| has_underscore).unwrap_or(name);
                Some((symbol.address().checked_sub(file.link_base())?, name.into()))
            })
            .collect();
        let is_complete = !labels.is_empty();
        if file.format() == Format::Pe {
            labels.extend(exports(&parsed).unwrap_or_default());
        }
        labels.sort();
        Some(Self { labels, is_complete, function_starts: super::macho::function_starts(&parsed).unwrap_or_default() })
    }
}

fn exports(file: &File) -> Option<Vec<(u64, Box<str>)>> {
    let table = match file {
        File::Pe32(pe) => pe.export_table(),
        File::Pe64(pe) => pe.export_table(),
        _ => return None,
    };
    let table = table.ok()??;
    let named = table.name_iter().filter_map(|(name, index)| {
        let name = str::from_utf8(table.name_from_pointer(name).ok()?).ok()?;
        Some((table.address_by_index(index).ok()?.into(), name.into()))
    });
    Some(named.collect())
}

impl Names for Labels {
    fn symbol_at(&self, offset: u64) -> Option<Symbol> {
        let table = self.table();
        let pe_start = || Image::of_file(&self.file)?.function_start(offset);
        let starts = &table.function_starts[..table.function_starts.partition_point(|&start| start <= offset)];
        let is_code = self.file.segment_at(offset)?.executable;
        let known_start = starts.last().copied().or_else(pe_start).filter(|_| is_code);
        let wanted = known_start.unwrap_or(offset);
        let label = table.labels[..table.labels.partition_point(|label| label.0 <= wanted)].last()?;
        let reach = match (known_start, table.is_complete) {
            (None, true) if is_code => LONGEST_UNSIZED_FUNCTION,
            // A leaf has no entry in the function table, so it cannot go on from a function that has one.
            (None, false)
                if is_code && !Image::of_file(&self.file).is_some_and(|image| image.lists_any(label.0..offset)) =>
            {
                LONGEST_EXPORT
            }
            _ => 0,
        };
        (wanted - label.0 <= reach).then(|| self.symbol(label))
    }

    fn symbol_named(&self, name: &str) -> Option<Symbol> {
        self.table().labels.iter().find(|label| *label.1 == *name).map(|label| self.symbol(label))
    }
}

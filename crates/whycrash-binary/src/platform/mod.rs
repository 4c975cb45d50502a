//! The names and unwind rules of Windows and Apple modules, and Breakpad's symbol files for modules of any system.

mod breakpad;
mod frame_data;
mod identity;
mod labels;
mod macho;
mod pdb;
mod pe;
mod postfix;
mod step;

use std::ops::Range;
use std::sync::Arc;

use self::breakpad::Breakpad;
pub(crate) use self::identity::pdb_reference;
pub use self::identity::{breakpad_id, debug_id, is_requested_file};
use self::labels::Labels;
use self::macho::CompactUnwind;
use self::pdb::Pdb;
use self::pe::Image;
pub use self::pe::lay_out_as_file;
use crate::{
    Bytes, Call, FileKind, Format, Mismatch, ModuleFile, Names, ObjectFile, Search, Step, Symbol, Tables, UnwindFrame,
    Unwinder,
};

/// Adds the unwind rules that a PE or Mach-O file holds itself.
pub(crate) fn add_own(tables: &mut Tables, executable: &Arc<ObjectFile>) {
    let unwinder = match executable.format() {
        Format::Pe => Image::of_file(executable).map(|image| Box::new(image) as Box<dyn Unwinder>),
        Format::MachO => CompactUnwind::of_file(executable).map(|table| Box::new(table) as Box<dyn Unwinder>),
        Format::Elf => None,
    };
    // The system unwinds by these tables, and by DWARF only where they say so.
    tables.unwinders.splice(..0, unwinder);
}

/// Adds a module's PDB or dSYM, and its Breakpad file unless the others tell everything.
///
/// A PE or Mach-O file's own symbols come last, since they may be no more than its exports.
pub(crate) fn add_separate(tables: &mut Tables, executable: Option<&Arc<ObjectFile>>, search: &Arc<Search>) {
    let module = &search.module;
    let debug = FileKind::Debug { link: module.debug_path.as_deref() };
    let referrer = executable.map(|file| file.path());
    let mut labelled = executable.cloned().filter(|_| module.format != Format::Elf);
    match module.format {
        Format::Pe if module.debug_id.is_some() => {
            let found = first_with_id(search, debug, referrer, pdb::debug_id);
            add_both(tables, found.map(Pdb::new));
        }
        Format::MachO => {
            if let Some(file) = search.object_file(debug, referrer, |file| module.fits(file)) {
                tables.add_dwarf(&file, search);
                labelled = Some(file);
            }
        }
        _ => {}
    }
    let has_debug_info = !tables.names.is_empty() || executable.is_some_and(|file| file.has_section(".debug_info"));
    if executable.is_none() || !has_debug_info {
        let id_of = |text: &Bytes| breakpad::header(text).map(|(_, id)| id.to_owned());
        add_both(tables, first_with_id(search, FileKind::Breakpad, referrer, id_of).map(Breakpad::new));
    }
    tables.labels = labelled.map(|file| Box::new(Labels::new(&file)) as Box<dyn Names>);
}

fn first_with_id(
    search: &Search,
    kind: FileKind,
    referrer: Option<&std::path::Path>,
    id_of: impl Fn(&Bytes) -> Option<String>,
) -> Option<Bytes> {
    let wanted = identity::debug_id(&search.module)?;
    search.candidates(kind, referrer).find_map(|candidate| {
        let found = id_of(&candidate.bytes)?;
        if found.eq_ignore_ascii_case(&wanted) {
            return Some(candidate.bytes);
        }
        search.reject(Mismatch { path: candidate.path, build_id: Some(found), is_executable: false });
        None
    })
}

fn add_both<T: Names + Unwinder + 'static>(tables: &mut Tables, source: Option<T>) {
    if let Some(source) = source.map(Arc::new) {
        tables.names.push(Box::new(Shared(Arc::clone(&source))));
        tables.unwinders.push(Box::new(Shared(source)));
    }
}

/// One file in both of a module's lists.
struct Shared<T>(Arc<T>);

impl<T: Names> Names for Shared<T> {
    fn symbol_at(&self, offset: u64) -> Option<Symbol> {
        self.0.symbol_at(offset)
    }

    fn calls_at(&self, offset: u64) -> Vec<Call> {
        self.0.calls_at(offset)
    }

    fn variable_in(&self, module: &ModuleFile, register: &str, offset: u64) -> Option<String> {
        self.0.variable_in(module, register, offset)
    }
}

impl<T: Unwinder> Unwinder for Shared<T> {
    fn step(&self, frame: &UnwindFrame) -> Option<Step> {
        self.0.step(frame)
    }

    fn function_at(&self, offset: u64) -> Option<Range<u64>> {
        self.0.function_at(offset)
    }
}

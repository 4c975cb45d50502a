//! A module of a crashed process, with all the files that describe it.

mod cache;
mod id;
mod search;
mod tables;

use std::ops::Range;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use rustc_hash::FxHashMap;

pub use self::cache::Modules;
pub use self::id::ModuleId;
pub use self::search::{Mismatch, Search};
pub use self::tables::Tables;
use crate::symbols::SymbolTable;
use crate::{Call, FileKind, Names, ObjectFile, Step, Symbol, SymbolKind, UnwindFrame, Unwinder};

/// An executable or library and its debug files. Offsets count from its load base.
///
/// Only files of the right build are ever consulted, and a debug file is looked for only when a question needs it.
pub struct ModuleFile {
    search: Arc<Search>,
    executable: Option<Arc<ObjectFile>>,
    own: OnceLock<Tables>,
    separate: OnceLock<Tables>,
    calls: RwLock<FxHashMap<u64, Vec<Call>>>,
}

impl ModuleFile {
    fn find(search: Search) -> Self {
        // A debug file has the same build id and program headers, but none of the code.
        let holds_code = |file: &Arc<ObjectFile>| {
            !file.has_section(".debug_info") && !file.has_section(".symtab") || file.has_section(".text")
        };
        let executable =
            search.object_files(FileKind::Executable, None, |file| search.module.fits(file)).find(holds_code);
        Self::new(search, executable)
    }

    fn new(mut search: Search, executable: Option<Arc<ObjectFile>>) -> Self {
        // Where the dump gives no build id, that of the executable leads to the debug file.
        if search.module.build_id.is_none() {
            search.module.build_id = executable.as_ref().and_then(|file| file.build_id().map(str::to_owned));
        }
        if let Some(file) = executable.as_ref().filter(|_| search.module.debug_id.is_none()) {
            (search.module.debug_path, search.module.debug_id) = crate::platform::pdb_reference(file).unzip();
        }
        let (own, separate, calls) = Default::default();
        Self { search: Arc::new(search), executable, own, separate, calls }
    }

    /// What is known of the module: what the dump said, and the executable's build id if the dump gave none.
    pub fn id(&self) -> &ModuleId {
        &self.search.module
    }

    /// The executable or library itself, if it was found.
    pub fn executable(&self) -> Option<&ObjectFile> {
        self.executable.as_deref()
    }

    /// The files of another build that have been passed over so far, where no right one turned up in their place.
    pub fn mismatches(&self) -> Vec<Mismatch> {
        let has_debug_file = self.separate.get().is_some_and(|tables| !tables.names.is_empty());
        let mut mismatches = self.search.mismatches();
        mismatches.retain(|mismatch| if mismatch.is_executable { self.executable.is_none() } else { !has_debug_file });
        mismatches
    }

    /// The file's bytes from `offset` to the end of that segment, before any relocation. Empty if they are not known.
    pub fn bytes_at(&self, offset: u64) -> &[u8] {
        self.executable().map_or(&[], |file| file.bytes_at(offset))
    }

    /// The function or variable that covers `offset`.
    pub fn symbol_at(&self, offset: u64) -> Option<Symbol> {
        self.names().find_map(|names| names.symbol_at(offset))
    }

    /// The function or variable with this name, spelt as the linker knows it.
    pub fn symbol_named(&self, name: &str) -> Option<Symbol> {
        self.names().find_map(|names| names.symbol_named(name))
    }

    /// The same among an ELF module's exports alone, so that a miss costs no search for a debug file.
    pub fn export_named(&self, name: &str) -> Option<Symbol> {
        SymbolTable::exports(self.executable.as_ref()?)?.symbol_named(name)
    }

    /// The names of the symbols that an ELF module takes from others.
    pub fn imports(&self) -> Vec<String> {
        let table = self.executable.as_ref().and_then(SymbolTable::exports);
        table.map(|table| table.imports().map(str::to_owned).collect()).unwrap_or_default()
    }

    /// The calls that are under way at `offset`: those that were inlined, innermost first, then the function itself.
    ///
    /// Empty if nothing is known. For a return address, ask about the byte before it.
    pub fn calls_at(&self, offset: u64) -> Vec<Call> {
        if let Some(calls) = self.calls.read().unwrap_or_else(PoisonError::into_inner).get(&offset) {
            return calls.clone();
        }
        let mut calls =
            self.names().map(|names| names.calls_at(offset)).find(|calls| !calls.is_empty()).unwrap_or_default();
        if calls.last().is_none_or(|outermost| outermost.function.is_none())
            && let Some(symbol) = self.symbol_at(offset).filter(|symbol| symbol.kind == SymbolKind::Function)
        {
            let place = calls.pop().unwrap_or_default();
            calls.push(Call { function: Some(symbol.name), function_start: Some(symbol.offset), ..place });
        }
        self.calls.write().unwrap_or_else(PoisonError::into_inner).insert(offset, calls.clone());
        calls
    }

    /// The source expression, such as `conn->config`, that the register with this canonical name holds before the
    /// instruction at `offset` runs. `None` unless the debug information and the code leave no doubt.
    pub fn variable_in(&self, register: &str, offset: u64) -> Option<String> {
        self.names().find_map(|names| names.variable_in(self, register, offset))
    }

    /// Steps out of `frame`. `None` if no rule covers it, or the rule needs a register or memory that is not known.
    pub fn step(&self, frame: &UnwindFrame<'_>) -> Option<Step> {
        self.unwinders().find_map(|unwinder| unwinder.step(frame))
    }

    /// The offsets of the function that covers `offset`, by the unwind tables. This works in stripped files too.
    pub fn function_at(&self, offset: u64) -> Option<Range<u64>> {
        self.unwinders().find_map(|unwinder| unwinder.function_at(offset))
    }

    pub(crate) fn frame_address_at(&self, offset: u64) -> Option<(u16, i64)> {
        self.unwinders().find_map(|unwinder| unwinder.frame_address_at(offset))
    }

    /// Whether a separate file of debug information or symbols is found.
    pub fn has_debug_file(&self) -> bool {
        self.tables().last().is_some_and(|separate| !separate.names.is_empty())
    }

    fn has_own_debug_info(&self) -> bool {
        self.executable().is_some_and(|file| file.has_section(".debug_info"))
    }

    fn names(&self) -> impl Iterator<Item = &dyn Names> {
        self.tables().flat_map(|tables| tables.names.iter().chain(&tables.labels)).map(Box::as_ref)
    }

    fn unwinders(&self) -> impl Iterator<Item = &dyn Unwinder> {
        self.tables().flat_map(|tables| &tables.unwinders).map(Box::as_ref)
    }

    /// The executable's tables, and then, only if the iterator gets that far, those of the other files.
    fn tables(&self) -> impl Iterator<Item = &Tables> {
        let own = self.executable.as_ref().map(|file| self.own.get_or_init(|| Tables::own(file, &self.search)));
        let separate = || self.separate.get_or_init(|| Tables::separate(self.executable.as_ref(), &self.search));
        own.into_iter().chain(std::iter::once_with(separate))
    }
}

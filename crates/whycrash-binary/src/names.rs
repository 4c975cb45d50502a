//! What a place in a module is called, whichever format says so.

use crate::ModuleFile;

/// A source of names: a symbol table, DWARF, a PDB or a Breakpad file. Offsets count from the module's load base.
pub trait Names: Send + Sync {
    /// The function or variable that covers `offset`.
    fn symbol_at(&self, _offset: u64) -> Option<Symbol> {
        None
    }

    /// The function or variable with this name, spelt as the linker knows it.
    fn symbol_named(&self, _name: &str) -> Option<Symbol> {
        None
    }

    /// The calls that are under way at `offset`: those that were inlined, innermost first, then the function itself.
    fn calls_at(&self, _offset: u64) -> Vec<Call> {
        Vec::new()
    }

    /// The source expression that a register holds before the instruction at `offset` of `module` runs.
    fn variable_in(&self, _module: &ModuleFile, _register: &str, _offset: u64) -> Option<String> {
        None
    }
}

/// A function or variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Its demangled name.
    pub name: String,
    /// Where it starts.
    pub offset: u64,
    /// Its size in bytes, if that is recorded.
    pub size: Option<u64>,
    /// Whether it is code or data.
    pub kind: SymbolKind,
}

/// Whether a symbol is code or data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    /// Code.
    Function,
    /// Data.
    Data,
}

/// A function that is running at some offset, and how far it has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// Its demangled name.
    pub function: Option<String>,
    /// The offset at which its code starts. Inlined calls have none.
    pub function_start: Option<u64>,
    /// The source file.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// Whether it was inlined into the next call of the list.
    pub inlined: bool,
}

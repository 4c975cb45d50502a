//! A stopped process, whichever format recorded it.

mod memory;
mod module;
mod words;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use whycrash_binary::{ModuleFile, Modules, Symbol};
use whycrash_isa::{Arch, Instruction, LONGEST_INSTRUCTION, Registers};
use whycrash_model::{AddressRange, Crash, Mapping};

pub use memory::{DumpedMemory, Segment};
pub use module::LoadedModule;
pub use words::Words;

/// A stopped process: its memory, modules and threads.
pub struct Process {
    /// What the dump states outright: the architecture, system, process, CPU, mappings, observations and gaps, and
    /// as `fault` the signal that ended the process. `mappings` must be sorted and disjoint.
    ///
    /// `inputs`, `threads`, `modules` and `memory` are left empty. [`Dump`](crate::Dump) fills them in.
    pub facts: Crash,
    /// Its byte order and pointer size.
    pub words: Words,
    /// Its threads, the crashed one first.
    pub threads: Vec<ThreadState>,
    /// Where the main stack's auxiliary vector starts. No frame is above it, but the arguments and environment are.
    pub(crate) start_data: Option<u64>,
    memory: DumpedMemory,
    /// Sorted by address.
    modules: Vec<LoadedModule>,
    files: Arc<Modules>,
    /// The bytes of modules that have been copied out of the dump.
    copied: AtomicU64,
}

/// A thread as the dump recorded it.
#[derive(Clone, Debug, Default)]
pub struct ThreadState {
    /// The operating system's id for it.
    pub id: Option<u64>,
    /// Its name.
    pub name: Option<String>,
    /// Whether it got the fatal signal.
    pub crashed: bool,
    /// The registers from which it is unwound.
    pub registers: Registers,
    /// The extent of its stack, if the dump states it.
    pub stack: Option<AddressRange>,
    /// The signals that it had blocked, with signal 1 in the lowest bit.
    pub blocked_signals: u64,
}

impl Process {
    /// A process that has no modules yet.
    pub fn new(
        facts: Crash,
        words: Words,
        memory: DumpedMemory,
        threads: Vec<ThreadState>,
        files: Arc<Modules>,
    ) -> Self {
        Self { facts, words, threads, start_data: None, memory, modules: Vec::new(), files, copied: AtomicU64::new(0) }
    }

    /// Adds loaded modules, in any order. Unloaded ones belong in `facts.modules`.
    pub fn add_modules(&mut self, modules: impl IntoIterator<Item = LoadedModule>) {
        self.modules.extend(modules);
        self.modules.sort_by_key(|module| module.range.start);
    }

    /// Its architecture, if that is one that has a name here.
    pub fn arch(&self) -> Option<Arch> {
        self.facts.arch
    }

    /// The memory that the dump itself holds.
    pub fn dumped(&self) -> &DumpedMemory {
        &self.memory
    }

    /// Where the files of modules come from.
    pub fn files(&self) -> &Modules {
        &self.files
    }

    /// Its executables and libraries, in the order of their addresses.
    pub fn modules(&self) -> &[LoadedModule] {
        &self.modules
    }

    /// The module of the program itself.
    pub(crate) fn program(&self) -> Option<&LoadedModule> {
        self.modules.iter().find(|module| Some(module.name()) == self.facts.process.name.as_deref())
    }

    /// The module that covers `address`.
    pub fn module_at(&self, address: u64) -> Option<&LoadedModule> {
        let before = self.modules.partition_point(|module| module.range.start <= address);
        self.modules[..before].last().filter(|module| module.range.contains(address))
    }

    /// The mapping that covers `address`.
    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        self.mappings_from(address).first().filter(|mapping| mapping.range.contains(address))
    }

    /// The mappings that end after `address`.
    pub fn mappings_from(&self, address: u64) -> &[Mapping] {
        let mappings = &self.facts.mappings;
        &mappings[mappings.partition_point(|mapping| mapping.range.end <= address)..]
    }

    /// The symbols, tables and code of a module. They are looked for on first use.
    pub fn file<'a>(&self, module: &'a LoadedModule) -> &'a ModuleFile {
        module.file(self)
    }

    /// The address of a module's function or variable.
    pub fn symbol_address(&self, module: &LoadedModule, name: &str) -> Option<u64> {
        module.range.start.checked_add(self.file(module).symbol_named(name)?.offset)
    }

    /// The symbol that covers `address`, and the distance from its start.
    pub fn symbol_at(&self, address: u64) -> Option<(Symbol, u64)> {
        let module = self.module_at(address)?;
        let offset = address - module.range.start;
        let symbol = self.file(module).symbol_at(offset)?;
        let distance = offset.checked_sub(symbol.offset)?;
        Some((symbol, distance))
    }

    /// The addresses of the function that covers `address`, by the unwind tables.
    pub fn function_at(&self, address: u64) -> Option<AddressRange> {
        let module = self.module_at(address)?;
        let offsets = self.file(module).function_at(address - module.range.start)?;
        Some(AddressRange::sized(
            module.range.start.checked_add(offsets.start)?,
            offsets.end.saturating_sub(offsets.start),
        ))
    }

    /// Whether `address` may hold code. Where the dump does not say, the module's file does.
    pub fn is_executable(&self, address: u64) -> bool {
        if let Some(permissions) = self.mapping_at(address).and_then(|mapping| mapping.permissions) {
            return permissions.execute;
        }
        self.module_at(address).is_some_and(|module| {
            self.file(module).executable().is_none_or(|file| {
                file.segment_at(address - module.range.start).is_some_and(|segment| segment.executable)
            })
        })
    }

    /// The bytes from `address` on in its module's file, unless the process could have changed them.
    pub fn file_bytes(&self, address: u64) -> &[u8] {
        let in_file = || {
            let module = self.module_at(address)?;
            let (file, offset) = (self.file(module).executable()?, address - module.range.start);
            (!file.segment_at(offset)?.writable).then(|| file.bytes_at(offset))
        };
        in_file().unwrap_or_default()
    }

    /// Fills `buffer` up to the first unknown byte, and returns the number of bytes read.
    ///
    /// Code and constants that the dump lacks come from the module's file, if that is of the right build.
    pub fn read_some(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut filled = self.memory.read_some(address, buffer);
        while filled < buffer.len() {
            let position = address + filled as u64;
            let in_file = self.file_bytes(position);
            let next_dumped = self.memory.segments_from(position).first().map(|segment| segment.range.start);
            let lacking = next_dumped.filter(|&start| start > position).unwrap_or(u64::MAX) - position;
            let count = lacking.min(in_file.len().min(buffer.len() - filled) as u64) as usize;
            if count == 0 {
                break;
            }
            buffer[filled..filled + count].copy_from_slice(&in_file[..count]);
            filled += count;
            filled += self.memory.read_some(address + filled as u64, &mut buffer[filled..]);
        }
        filled
    }

    /// Fills `buffer`, and tells whether all of it is known.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.read_some(address, buffer) == buffer.len()
    }

    /// Up to `size` bytes at `address`, ending at the first that is unknown. The caller bounds `size`.
    pub fn bytes(&self, address: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        let filled = self.read_some(address, &mut bytes);
        bytes.truncate(filled);
        bytes
    }

    /// The known bytes, up to `size`, that end just before `address`.
    pub fn bytes_before(&self, address: u64, size: usize) -> Vec<u8> {
        let whole = |length: usize| {
            let bytes = self.bytes(address.checked_sub(length as u64)?, length);
            (bytes.len() == length).then_some(bytes)
        };
        whole(1).and_then(|_| (1..=size).rev().find_map(whole)).unwrap_or_default()
    }

    /// The unsigned integer of `size` bytes, at most 8, at `address`.
    pub fn unsigned(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, bytes.get_mut(..size)?).then(|| self.words.unsigned(&bytes, 0, size))?
    }

    /// The pointer at `address`.
    pub fn pointer(&self, address: u64) -> Option<u64> {
        self.unsigned(address, self.words.pointer_size)
    }

    /// The string at `address`, if a zero ends it within `limit` bytes.
    pub fn c_string(&self, address: u64, limit: usize) -> Option<String> {
        let bytes = self.bytes(address, limit);
        Some(String::from_utf8_lossy(&bytes[..memchr::memchr(0, &bytes)?]).into_owned())
    }

    /// The instruction at `address`.
    pub fn instruction_at(&self, address: u64) -> Option<Instruction> {
        whycrash_isa::decode(self.arch()?, &self.bytes(address, LONGEST_INSTRUCTION), address)
    }

    /// The bytes in which the instruction that ends at `address` lies. Empty if they are unknown.
    pub(crate) fn code_before(&self, address: u64) -> Vec<u8> {
        self.bytes_before(address, LONGEST_INSTRUCTION + 1)
    }
}

//! What an address is.

use whycrash_binary::Symbol;
use whycrash_model::{Frame, Mapping, MappingKind, Module, Thread, Trust};

use crate::runtimes::ManagedPlace;
use crate::unwind::{self, Site};
use crate::{Dump, stack_extent};

/// All that a dump knows about one address.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// The mapping that covers it.
    pub mapping: Option<Mapping>,
    /// The last mapping that ends at or below it.
    pub below: Option<Mapping>,
    /// The first mapping that starts above it.
    pub above: Option<Mapping>,
    /// The module that covers it.
    pub module: Option<Module>,
    /// The symbol that covers it, and the distance from its start.
    pub symbol: Option<(Symbol, u64)>,
    /// If it is in a module's code, the calls that are under way there, the inlined ones first.
    pub calls: Vec<Frame>,
    /// The thread on whose stack or stack guard it is, without frames, and that thread's stack pointer.
    pub stack_of: Option<(Thread, u64)>,
    /// What it is to a managed runtime.
    pub managed: Option<ManagedPlace>,
}

impl Dump {
    /// What `address` is.
    pub fn place(&self, address: u64) -> Place {
        let process = self.process();
        let mut mappings = process.facts.mappings.clone();
        let stacks = self.stacks();
        stacks.iter().filter_map(|(thread, _)| thread.stack).for_each(|stack| stack_extent::mark(&mut mappings, stack));
        let index = mappings.partition_point(|mapping| mapping.range.end <= address);
        let mapping = mappings.get(index).filter(|mapping| mapping.range.contains(address));
        let guarded = mapping.filter(|mapping| mapping.kind == MappingKind::StackGuard);
        let on_stack = guarded.map_or(address, |guard| guard.range.end);
        let site = Site { pc: address, lookup_pc: address, trust: Trust::Context, is_trampoline: false };
        let is_code = process.module_at(address).is_some() && process.is_executable(address);
        // Stacks without guards share one mapping. Each lies just above its own stack pointer.
        let holders =
            stacks.into_iter().filter(|(thread, _)| thread.stack.is_some_and(|stack| stack.contains(on_stack)));
        Place {
            mapping: mapping.cloned(),
            below: mappings[..index].last().cloned(),
            above: mappings.get(index + usize::from(mapping.is_some())).cloned(),
            module: process.module_at(address).map(|module| module.describe()),
            symbol: process.symbol_at(address),
            calls: if is_code { unwind::native_frames(process, site) } else { Vec::new() },
            stack_of: holders.min_by_key(|(_, sp)| sp.abs_diff(address)),
            managed: self.runtimes().iter().find_map(|runtime| runtime.locate(process, address)),
        }
    }

    /// Each thread with each of its stacks, an alternate one included, and its stack pointer there.
    fn stacks(&self) -> Vec<(Thread, u64)> {
        let process = self.process();
        let mut stacks = Vec::new();
        for state in &process.threads {
            let current = process.arch().and_then(|arch| state.registers.get(arch.stack_pointer()));
            let interrupted = if state.crashed { self.interrupted_registers(state) } else { Vec::new() };
            let others = interrupted.iter().filter_map(|registers| registers.get(process.arch()?.stack_pointer()));
            for sp in current.into_iter().chain(others) {
                let stack = stack_extent::find(process, state, &[sp]);
                stacks.push((Thread { stack, ..self.bare_thread(state) }, sp));
            }
        }
        stacks
    }
}

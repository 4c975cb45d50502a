//! Tells a library's ordinary exports from kernels that it leaves to its callers to check for.

use std::sync::OnceLock;

use rustc_hash::FxHashSet;

use super::Context;
use crate::machine::Traits;
use crate::program::{FAR, FunctionId, Link, To};

/// A library that exports so many kernels does so on purpose, and a call of one from another export proves nothing.
const SOME_KERNELS: usize = 2;
/// One that exports so many hides nothing, so its exports include the wrappers of its kernels.
const MANY_KERNELS: usize = 8;

pub struct Exports {
    /// In order. A program has none, and neither are the functions that run unasked among them.
    pub all: Vec<FunctionId>,
    kernels: usize,
    picked: OnceLock<FxHashSet<FunctionId>>,
}

impl Exports {
    pub fn new(context: &Context<'_>) -> Self {
        let program = context.program;
        let unasked: FxHashSet<_> = context.roots.iter().map(|root| root.0).collect();
        let exports = program.image.exports.iter().filter(|_| program.image.entry.is_none());
        let mut all: Vec<_> = exports
            .filter_map(|export| program.starting_at(export.address))
            .filter(|id| !unasked.contains(id))
            .collect();
        all.sort_unstable();
        all.dedup();
        Self { kernels: all.iter().filter(|&&id| !context.is_routine(id)).count(), all, picked: OnceLock::new() }
    }

    pub fn are_mostly_kernels(&self) -> bool {
        self.kernels >= MANY_KERNELS && self.kernels >= self.all.len() / 4
    }

    /// Whether they are kernels for several kinds of CPU, side by side: many are built for AVX, and the file is not.
    pub fn are_variants(&self, context: &Context<'_>) -> bool {
        let for_avx = self.all.iter().filter(|&&id| context.program.function(id).traits.contains(Traits::NEW_VECTOR));
        self.are_mostly_kernels() && !context.built_for_avx && for_avx.count() >= self.all.len() / 4
    }

    pub fn is_kernel(&self, context: &Context<'_>, id: FunctionId) -> bool {
        self.kernels >= SOME_KERNELS && !context.is_routine(id) && self.all.binary_search(&id).is_ok()
    }

    /// The exports that start in code that the CPU can run, and that nothing marks as part of a kernel.
    pub fn ordinary(&self, context: &Context<'_>) -> Vec<FunctionId> {
        let (program, guards) = (context.program, &context.guards);
        let mut ordinary = self.all.clone();
        ordinary.retain(|&id| match (guards.gates(id), context.distances[id as usize]) {
            (Some(gates), _) if gates.tests_cpu => self.kernels < MANY_KERNELS,
            (_, 0) if !program.function(id).features.intersects(context.faulting) => true,
            (_, 0) => {
                !guards.probes
                    && context.is_routine(id)
                    && !program.function(id).traits.contains(Traits::NEW_VECTOR)
                    && self.kernels < SOME_KERNELS
            }
            (_, distance) => distance != FAR && self.kernels < MANY_KERNELS,
        });
        ordinary.retain(|&id| !self.is_picked(context, id));
        ordinary
    }

    /// What the file itself picks by pointer, or calls behind a check, is for callers that check.
    pub fn is_picked(&self, context: &Context<'_>, id: FunctionId) -> bool {
        let (program, guards) = (context.program, &context.guards);
        let find = || {
            let mut picked = FxHashSet::default();
            for pointer in program.image.pointers().iter().filter(|pointer| !program.is_linkage_slot(pointer)) {
                picked.extend(program.function_behind(pointer));
            }
            for id in program.ids() {
                let is_closed =
                    |link: &Link| guards.checked(id, program.function(id).start + u64::from(link.site)).is_none();
                let is_aware = guards.gates(id).is_some();
                picked.extend(program.links(id).iter().filter_map(|link| match link.to() {
                    To::Takes(taken) => Some(taken),
                    _ => link.local_callee().filter(|_| is_aware && is_closed(link)),
                }));
            }
            picked
        };
        guards.may_check() && self.picked.get_or_init(find).contains(&id)
    }
}

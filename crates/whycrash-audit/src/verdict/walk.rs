//! Breadth-first walks over the links that no check closes.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use whycrash_isa::FeatureSet;

use super::{Context, roots};
use crate::guards::{Closeness, Facts};
use crate::machine::Access;
use crate::program::{FAR, FunctionId, Link, To};
use crate::report::Root;

/// After so many unchecked calls of routine code that uses a feature, a walk stops looking for the shape of a check in
/// front of others.
const CONVINCING_CALLS: usize = 50;

/// A longer way back is cut, since reports show only its ends.
pub const LONGEST_PATH: usize = 64;

/// Which function pointers a walk follows. All follow those that are picked after a test that the CPU passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointers {
    None,
    /// Those that something is sure to call: thread functions, and what `main` hands to a runtime.
    Certain,
    /// All that are not taken beside a test of the CPU.
    All,
}

/// How a walk got to a function.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub from: Option<FunctionId>,
    pub root: Root,
    /// What has been checked since the root, or since the last pointer that a table may have chosen.
    pub facts: Facts,
}

pub type Seed = (FunctionId, Visit);

pub fn seed(id: FunctionId, root: Root, facts: Facts) -> Seed {
    (id, Visit { from: None, root, facts })
}

pub struct Walk {
    /// For each function: zero, or one more than its place in `order`.
    places: Vec<u32>,
    visits: Vec<Visit>,
    /// The visited functions: the nearest first, and those behind a passed check last.
    pub order: Vec<FunctionId>,
}

struct Walker<'a> {
    context: &'a Context<'a>,
    pointers: Pointers,
    /// With no check on the way, and with one.
    queues: [VecDeque<Seed>; 2],
    queued: Vec<[bool; 2]>,
    /// The tables that have been followed, or must not be.
    tables: FxHashSet<u64>,
    /// By the lacking features of the function that is called.
    unchecked_calls: FxHashMap<FeatureSet, usize>,
    /// The features of which those calls have convinced it.
    everywhere: FeatureSet,
}

impl Walk {
    pub fn new(context: &Context<'_>, pointers: Pointers, seeds: impl IntoIterator<Item = Seed>) -> Self {
        let count = context.program.functions.len();
        let mut walk = Self { places: vec![0; count], visits: Vec::new(), order: Vec::new() };
        let mut walker = Walker {
            context,
            pointers,
            queues: Default::default(),
            queued: vec![[false; 2]; count],
            tables: FxHashSet::default(),
            unchecked_calls: FxHashMap::default(),
            everywhere: FeatureSet::EMPTY,
        };
        if pointers == Pointers::All {
            walker.tables.extend(
                context.candidates().filter_map(|to| if let To::Data(_, table) = to { Some(table) } else { None }),
            );
        }
        seeds.into_iter().for_each(|(id, visit)| walker.reach(id, visit));
        while let Some((id, visit)) = walker.queues.iter_mut().find_map(VecDeque::pop_front) {
            if walk.places[id as usize] == 0 {
                walk.visits.push(visit);
                walk.order.push(id);
                walk.places[id as usize] = walk.order.len() as u32;
                walker.expand(id, visit);
            }
        }
        walk
    }

    pub fn visit(&self, id: FunctionId) -> Option<Visit> {
        Some(self.visits[self.places[id as usize].checked_sub(1)? as usize])
    }

    /// The functions from `id` back to a seed.
    pub fn way_back(&self, id: FunctionId) -> impl Iterator<Item = FunctionId> {
        std::iter::successors(Some(id), |&id| self.visit(id)?.from)
    }
}

impl Walker<'_> {
    fn reach(&mut self, id: FunctionId, visit: Visit) {
        let queue = usize::from(visit.facts != Facts::NONE);
        if !std::mem::replace(&mut self.queued[id as usize][queue], true) {
            self.queues[queue].push_back((id, visit));
        }
    }

    fn expand(&mut self, id: FunctionId, visit: Visit) {
        let (context, program) = (self.context, self.context.program);
        let (gates, onward) = (context.guards.gates(id), Visit { from: Some(id), ..visit });
        for selection in gates.iter().flat_map(|gates| &gates.selections) {
            self.reach(selection.function, Visit { facts: visit.facts | selection.facts, ..onward });
        }
        // A function that tests the CPU takes the addresses of all its candidates, often before the test.
        let chooses =
            gates.is_some_and(|gates| gates.tests_cpu) || (visit.root == Root::Resolver && visit.from.is_none());
        let pointers = if chooses { Pointers::None } else { self.pointers };
        for (index, link) in program.links(id).iter().enumerate() {
            match (link.to(), link.local_callee()) {
                (_, Some(callee)) if self.pointers != Pointers::None || context.distances[callee as usize] != FAR => {
                    self.follow(id, link, callee, onward)
                }
                (To::Takes(taken), _)
                    if pointers != Pointers::None && roots::is_callback(program, id, index, visit) =>
                {
                    self.follow(id, link, taken, onward)
                }
                (To::Takes(taken), _) if pointers == Pointers::All => {
                    self.follow(id, link, taken, Visit { facts: Facts::NONE, ..onward })
                }
                (To::Data(access, address), _)
                    if self.pointers == Pointers::All
                        && (access == Access::Address || (access == Access::Read && !chooses))
                        && context.guards.checked(id, program.function(id).start + u64::from(link.site)).is_some() =>
                {
                    self.expand_table(access, address, Visit { facts: Facts::NONE, ..onward });
                }
                _ => {}
            }
        }
    }

    fn follow(&mut self, id: FunctionId, link: &Link, target: FunctionId, visit: Visit) {
        let context = self.context;
        if self.queued[target as usize][0] {
            return;
        }
        let is_routine = context.borders[target as usize] == Some(Closeness::Near);
        let is_convinced =
            is_routine && !self.everywhere.is_empty() && self.everywhere.contains_all(context.wrapped_features(target));
        let facts = match is_convinced {
            true => context.guards.checked(id, context.program.function(id).start + u64::from(link.site)),
            false => context.gate(id, link, target),
        };
        if let Some(facts) = facts {
            let features = context.program.function(target).features & (context.lacking - context.families.system);
            if is_routine && !is_convinced && link.callee().is_some() && features.intersects(context.faulting) {
                let calls = self.unchecked_calls.entry(features).or_default();
                *calls += 1;
                self.everywhere |= if *calls >= CONVINCING_CALLS { features } else { FeatureSet::EMPTY };
            }
            self.reach(target, Visit { facts: visit.facts | facts, ..visit });
        }
    }

    /// Follows the pointers of a table, which is taken to end where the next address that anything mentions is.
    fn expand_table(&mut self, access: Access, address: u64, visit: Visit) {
        let (program, image) = (self.context.program, self.context.program.image);
        let mut pending = vec![(address, access == Access::Address)];
        while let Some((address, whole)) = pending.pop() {
            if whole && !self.tables.insert(address) {
                continue;
            }
            let end = if whole { self.context.table_end(address) } else { address.saturating_add(1) };
            let pointers = image.pointers_in(address..end);
            for pointer in pointers.iter().take_while(|pointer| !whole || !program.is_linkage_slot(pointer)) {
                let Some(target) = pointer.address() else { continue };
                match program.starting_at(target) {
                    Some(id) => self.reach(id, visit),
                    None if image.code_at(target).is_none() => pending.push((target, true)),
                    None => {}
                }
            }
        }
    }
}

//! Breadth-first walks over the links that no check closes.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;
use whycrash_binary::image::Target;

use super::{Context, roots};
use crate::guards::Facts;
use crate::machine::Access;
use crate::program::{FunctionId, To};
use crate::report::Root;

/// Which function pointers a walk follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointers {
    /// None, except those picked after a test that the CPU passes.
    None,
    /// Also those that something is sure to call: Python methods, thread functions, Rust's `main`.
    Certain,
    /// Also all that are not taken beside a test of the CPU.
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

pub struct Walk {
    pub visits: Vec<Option<Visit>>,
    /// The visited functions: the nearest first, and those behind a passed check last.
    pub order: Vec<FunctionId>,
}

struct Walker<'a> {
    context: &'a Context<'a>,
    pointers: Pointers,
    queues: [VecDeque<(FunctionId, Visit)>; 2],
    queued: Vec<[bool; 2]>,
    tables: FxHashSet<u64>,
}

impl Walk {
    pub fn new(
        context: &Context<'_>,
        pointers: Pointers,
        seeds: impl IntoIterator<Item = (FunctionId, Visit)>,
    ) -> Self {
        let count = context.program.functions.len();
        let mut walk = Self { visits: vec![None; count], order: Vec::new() };
        let mut walker = Walker {
            context,
            pointers,
            queues: Default::default(),
            queued: vec![[false; 2]; count],
            tables: FxHashSet::default(),
        };
        seeds.into_iter().for_each(|(id, visit)| walker.reach(id, visit));
        while let Some((id, visit)) = walker.queues.iter_mut().find_map(VecDeque::pop_front) {
            if walk.visits[id as usize].is_none() {
                walk.visits[id as usize] = Some(visit);
                walk.order.push(id);
                walker.expand(id, visit);
            }
        }
        walk
    }

    /// The functions from a seed to `id`.
    pub fn path_to(&self, id: FunctionId) -> Vec<FunctionId> {
        let mut path: Vec<_> = std::iter::successors(Some(id), |&id| self.visits[id as usize]?.from).collect();
        path.reverse();
        path
    }
}

impl Walker<'_> {
    fn reach(&mut self, id: FunctionId, visit: Visit) {
        let queue = usize::from(visit.facts != Facts::NONE);
        let matters = self.pointers != Pointers::None
            || self.context.distances[id as usize] != u8::MAX
            || self.context.leads_to_check[id as usize];
        if matters && !std::mem::replace(&mut self.queued[id as usize][queue], true) {
            self.queues[queue].push_back((id, visit));
        }
    }

    fn expand(&mut self, id: FunctionId, visit: Visit) {
        let (program, gates) = (self.context.program, self.context.guards.gates(id));
        let onward = |facts| Visit { from: Some(id), root: visit.root, facts };
        for selection in &gates.selections {
            self.reach(selection.function, onward(visit.facts | selection.facts));
        }
        // A function that tests the CPU takes the addresses of all its candidates, often before the test.
        let follows_pointers = self.pointers != Pointers::None;
        let chooses = self.context.guards.is_aware(id)
            && (gates.tests_cpu || visit.root == Root::Resolver || self.pointers == Pointers::All);
        for (index, link) in program.links(id).iter().enumerate() {
            if link.local_callee().is_none() && !(follows_pointers && matches!(link.to, To::Takes(_) | To::Data(..))) {
                continue;
            }
            let Some(facts) = gates.at(program.function(id).start + u64::from(link.site)) else { continue };
            match link.to {
                To::Takes(taken) if Some(id) == self.context.main || roots::is_callback(program, id, index) => {
                    if !chooses {
                        self.reach(taken, onward(visit.facts | facts));
                    }
                }
                To::Takes(taken) if self.pointers == Pointers::All && !chooses => {
                    self.reach(taken, onward(Facts::NONE))
                }
                To::Data(access, address)
                    if access != Access::Write
                        && (self.context.is_python_module || (self.pointers == Pointers::All && !chooses)) =>
                {
                    self.expand_table(access, address, onward(visit.facts | facts), chooses);
                }
                _ => link.local_callee().into_iter().for_each(|callee| self.reach(callee, onward(visit.facts | facts))),
            }
        }
    }

    /// Follows the pointers of a table, which is taken to end where the next address that anything mentions is.
    fn expand_table(&mut self, access: Access, address: u64, visit: Visit, only_certain: bool) {
        let (program, image) = (self.context.program, self.context.program.image);
        let mut pending = vec![(address, access == Access::Address)];
        while let Some((address, whole)) = pending.pop() {
            if whole && !self.tables.insert(address) {
                continue;
            }
            let end = if whole { self.context.table_end(address) } else { address.saturating_add(1) };
            for pointer in image.pointers_in(address..end) {
                let Target::Address(target) = pointer.target else { continue };
                match program.starting_at(target) {
                    Some(id) if self.context.is_python_module && roots::is_python_entry(image, pointer.slot) => {
                        self.reach(id, visit)
                    }
                    Some(id) if self.pointers == Pointers::All && !only_certain => {
                        self.reach(id, Visit { facts: Facts::NONE, ..visit })
                    }
                    None if image.code_at(target).is_none() => pending.push((target, true)),
                    _ => {}
                }
            }
        }
    }
}

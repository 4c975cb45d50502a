//! An image's functions, and the links between them and its data. None of this depends on the CPU that is asked about.

mod blocks;
mod callers;
mod link;
mod linker;
mod neighbours;
mod scan;
mod stretches;
mod sweep;

use std::ops::Range;

pub use blocks::{Blocks, Dominators};
pub use callers::FAR;
pub use link::{Callee, Link, To};
use neighbours::Neighbours;
use rustc_hash::FxHashSet;
pub use stretches::{Stretch, stretches};
use whycrash_binary::image::{AddressIndex, Image, Pointer};
use whycrash_isa::FeatureSet;

use crate::machine::{self, Access, Decoder, Job, Operation, Step, Traits};
use crate::platform::Role;

/// An index into [`Program::functions`].
pub type FunctionId = u32;

/// An unbroken sequence of instructions with one entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub start: u64,
    pub end: u64,
    /// Where its links are, and before there are any, its mentions.
    part: u32,
    links: Range<u32>,
    pub traits: Traits,
    pub features: FeatureSet,
}

impl Function {
    /// Its own among the links or the mentions of its part.
    fn share_of<'a, T>(&self, part: &'a [T]) -> &'a [T] {
        &part[self.links.start as usize..self.links.end as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct VariableUse {
    pub address: u64,
    pub access: Access,
    pub function: FunctionId,
}

pub struct Program<'a> {
    pub image: &'a Image<'a>,
    /// In order, without overlap.
    pub functions: Vec<Function>,
    /// In parts, as the threads made them.
    links: Vec<Vec<Link>>,
    /// The links to writable data.
    pub variable_uses: Vec<VariableUse>,
    starts: AddressIndex,
    callers: Neighbours,
    linkage_slots: FxHashSet<u64>,
    /// For each import.
    roles: Vec<Option<Role>>,
}

impl<'a> Program<'a> {
    pub fn new(image: &'a Image<'a>) -> Self {
        linker::link(image, sweep::Sweep::new(image))
    }

    pub fn ids(&self) -> Range<FunctionId> {
        0..self.functions.len() as FunctionId
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id as usize]
    }

    pub fn starting_at(&self, address: u64) -> Option<FunctionId> {
        self.starts.find(address)
    }

    pub fn function_behind(&self, pointer: &Pointer) -> Option<FunctionId> {
        self.starting_at(pointer.address()?)
    }

    pub fn holding(&self, address: u64) -> Option<FunctionId> {
        let index = self.functions.partition_point(|function| function.start <= address).checked_sub(1)?;
        (address < self.functions[index].end).then_some(index as FunctionId)
    }

    /// In the order of their sites.
    pub fn links(&self, id: FunctionId) -> &[Link] {
        let function = self.function(id);
        function.share_of(&self.links[function.part as usize])
    }

    /// What the instruction at `address` calls or jumps to.
    pub fn callee_at(&self, id: FunctionId, address: u64) -> Option<Callee> {
        let (links, site) = (self.links(id), (address - self.function(id).start) as u32);
        links[links.partition_point(|link| link.site < site)..]
            .iter()
            .take_while(|link| link.site == site)
            .find_map(Link::callee)
    }

    /// Whether it runs CPUID and holds AVX code, but never asks the operating system whether that may run.
    pub fn may_skip_xgetbv(&self) -> bool {
        let traits = self.functions.iter().fold(Traits::empty(), |all, function| all | function.traits);
        traits.contains(Traits::CPUID | Traits::NEW_VECTOR) && !traits.contains(Traits::XGETBV)
    }

    /// Whether code uses a pointer by its own address, as it does those of the global offset table and no other table.
    pub fn is_linkage_slot(&self, pointer: &Pointer) -> bool {
        pointer.fixed && self.linkage_slots.contains(&pointer.slot)
    }

    /// The part that an imported function plays in the platform's interface.
    pub fn role(&self, callee: Callee) -> Option<Role> {
        if let Callee::Import(import) = callee { self.roles[import as usize] } else { None }
    }

    pub fn never_returns(&self, callee: Callee) -> bool {
        self.never_returns_within(callee, 3)
    }

    fn never_returns_within(&self, callee: Callee, depth: u32) -> bool {
        const MOST_JUMPS: usize = 8;
        let Callee::Local(id) = callee else {
            return matches!(self.role(callee), Some(Role::Exits | Role::Fails | Role::Unreachable));
        };
        if depth == 0 || self.function(id).traits.contains(Traits::RETURNS) {
            return false;
        }
        let jumps =
            self.links(id).iter().filter_map(|link| if let To::Jump(callee) = link.to() { Some(callee) } else { None });
        jumps.enumerate().all(|(count, callee)| count < MOST_JUMPS && self.never_returns_within(callee, depth - 1))
    }

    /// Whether `callee` is an import that passes `test`, or calls one within `depth` calls.
    pub fn reaches_role(&self, callee: Callee, depth: u32, test: &impl Fn(Role) -> bool) -> bool {
        const MOST_CALLS: usize = 64;
        match callee {
            Callee::Import(_) => self.role(callee).is_some_and(test),
            Callee::Local(id) => {
                depth > 0
                    && self
                        .links(id)
                        .iter()
                        .filter_map(Link::callee)
                        .take(MOST_CALLS)
                        .any(|callee| self.reaches_role(callee, depth - 1, test))
            }
        }
    }

    /// Calls `visit` for each instruction of a function.
    pub fn for_each_step(&self, id: FunctionId, visit: impl FnMut(&Step)) {
        for_each_step(self.image, self.function(id), visit);
    }

    /// Calls `visit` for each instruction of a function, with what it does.
    pub fn for_each_lifted(&self, id: FunctionId, visit: impl FnMut(&Step, &[Operation])) {
        let function = self.function(id);
        machine::decode(
            self.image,
            function.start,
            Visit { addresses: function.start..function.end, lifts: true, visit },
        );
    }
}

pub fn for_each_step(image: &Image<'_>, function: &Function, mut visit: impl FnMut(&Step)) {
    let visit = |step: &Step, _: &[Operation]| visit(step);
    machine::decode(image, function.start, Visit { addresses: function.start..function.end, lifts: false, visit });
}

struct Visit<F> {
    addresses: Range<u64>,
    lifts: bool,
    visit: F,
}

impl<F: FnMut(&Step, &[Operation])> Job for Visit<F> {
    type Output = ();

    fn run<D: Decoder>(mut self, mut decoder: D) {
        let (mut address, mut operations) = (self.addresses.start, Vec::new());
        while address < self.addresses.end {
            let step = decoder.step(address);
            if self.lifts {
                operations.clear();
                decoder.lift(&mut operations);
            }
            (self.visit)(&step, &operations);
            address = step.end();
        }
    }
}

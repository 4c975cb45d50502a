//! Finds the CPU checks of a program, and says for any instruction whether the CPU asked about gets past them.
//!
//! Feature bits are followed from where they are read (CPUID, XGETBV, HWCAP) through registers, the stack, global
//! variables, arguments and results, to the branches that test them. Whatever is not understood counts as a check
//! that works, so that doubt never raises an alarm.

mod facts;
mod function;
mod interpret;
mod knowledge;
mod lost_flags;
mod spread;
mod state;
mod value;

use std::sync::OnceLock;

pub use facts::{Facts, Subject};
use function::Evaluation;
pub use interpret::Selection;
use knowledge::Knowledge;
use lost_flags::Shape;
use rustc_hash::FxHashMap;
use value::{Flag, Origin};

use crate::machine::{Access, Convention, Flow, Traits};
use crate::platform;
use crate::program::{Callee, FunctionId, Program, To};

/// A lost flag is believed to guard only code that is at most so many calls away.
const NEAR: u8 = 2;

/// The conditions of one function's blocks. `None` is a block that the CPU does not get to.
#[derive(Default)]
pub struct Gates {
    /// Each block's first address, and what holds in it.
    blocks: Vec<(u64, Option<Facts>)>,
    /// The addresses of branches out of the function, and what holds when they are taken.
    branches: Vec<(u64, Option<Facts>)>,
    pub selections: Vec<Selection>,
    /// Whether a branch in it depends on the CPU.
    pub tests_cpu: bool,
    /// The address of the first block behind a test for AVX or one of its successors.
    pub tests_avx: Option<u64>,
}

impl Gates {
    fn shut() -> Self {
        Self { blocks: vec![(0, None)], tests_cpu: true, ..Self::default() }
    }

    /// What has been checked on the way to `address`, or `None` if a check keeps the CPU from it.
    pub fn at(&self, address: u64) -> Option<Facts> {
        let block = self.blocks[..self.blocks.partition_point(|block| block.0 <= address)].last();
        let branch =
            self.branches.binary_search_by_key(&address, |branch| branch.0).ok().map(|index| &self.branches[index]);
        branch.or(block).map_or(Some(Facts::NONE), |gate| gate.1)
    }
}

pub struct Guards<'a> {
    knowledge: Knowledge<'a>,
    convention: Option<Convention>,
    /// For each function: whether it handles something that is known to depend on the CPU.
    aware: Vec<bool>,
    /// For each function: how many direct calls away the nearest instruction is that the CPU lacks.
    distances: &'a [u8],
    /// Whether the image itself asks for features.
    pub probes: bool,
    /// Whether one of its libraries may do that for it.
    pub may_delegate: bool,
    /// Whether checks are looked for by their shape too.
    by_shape: bool,
    gates: Vec<OnceLock<Option<Box<Gates>>>>,
    open: Gates,
    /// For each global that code writes by its address: whether an aware function does.
    writers: OnceLock<FxHashMap<u64, bool>>,
}

impl<'a> Guards<'a> {
    pub fn new(program: &'a Program<'a>, subject: Subject, distances: &'a [u8], by_shape: bool) -> Self {
        let (mut knowledge, convention) = (Knowledge::new(program, subject), Convention::of(program.image));
        let spread = spread::spread(&mut knowledge, convention);
        let may_delegate = !program.image.needed.iter().all(|library| platform::is_system_library(library));
        let gates = program.ids().map(|_| OnceLock::new()).collect();
        Self {
            knowledge,
            convention,
            aware: spread.aware,
            distances,
            probes: spread.probes,
            may_delegate,
            by_shape,
            gates,
            open: Gates::default(),
            writers: OnceLock::new(),
        }
    }

    pub fn subject(&self) -> &Subject {
        &self.knowledge.subject
    }

    pub fn is_aware(&self, id: FunctionId) -> bool {
        self.aware[id as usize]
    }

    /// Whether the function tests the CPU and, for the one asked about, ends the process.
    pub fn refuses(&self, id: FunctionId) -> bool {
        self.knowledge.summaries.get(&id).is_some_and(|summary| summary.after.contains(Facts::OTHER_CPU))
    }

    /// What is known to have been checked once the function has returned.
    pub fn after(&self, id: FunctionId) -> Facts {
        self.knowledge.summaries.get(&id).map_or(Facts::NONE, |summary| summary.after)
    }

    pub fn gates(&self, id: FunctionId) -> &Gates {
        self.gates[id as usize].get_or_init(|| self.find_gates(id).map(Box::new)).as_deref().unwrap_or(&self.open)
    }

    fn is_near(&self, to: To) -> bool {
        matches!(to, To::Call(Callee::Local(id)) | To::Jump(Callee::Local(id)) | To::Takes(id) if self.distances[id as usize] <= NEAR)
    }

    fn find_gates(&self, id: FunctionId) -> Option<Gates> {
        let program = self.knowledge.program;
        let borders_new_code =
            || self.distances[id as usize] == 0 || program.links(id).iter().any(|link| self.is_near(link.to));
        if !(self.is_aware(id) || (self.by_shape && borders_new_code())) {
            return None;
        }
        let Some(evaluation) = self.convention.and_then(|convention| Evaluation::new(&self.knowledge, convention, id))
        else {
            return self.is_aware(id).then(Gates::shut);
        };
        let shape = Shape {
            evaluation: &evaluation,
            may_be_feature: &|flag| self.by_shape && self.may_be_feature(flag, id),
            is_alternative: &|callee| matches!(callee, Callee::Local(_)) && !program.never_returns(callee),
        };
        let (start, blocks) = (program.function(id).start, &evaluation.blocks);
        let mut relevant = vec![false; blocks.blocks.len()];
        for link in program.links(id).iter().filter(|link| self.is_near(link.to)) {
            relevant[blocks.holding(start + u64::from(link.site))] = true;
        }
        let mut gates = Gates { selections: evaluation.selections(), ..Gates::default() };
        for (index, conditions) in evaluation.conditions.iter().enumerate().take(blocks.switch) {
            let steps = blocks.steps_of(index);
            let relevant = relevant[index] || steps.iter().any(|step| step.features.intersects(self.subject().lacking));
            let gate = |facts: Option<Facts>, at_branch| {
                facts.filter(|facts| {
                    !(facts.contains(Facts::OTHER_CPU) || (relevant && shape.protects(index, at_branch)))
                })
            };
            gates.blocks.push((steps[0].address, gate(conditions.facts, false)));
            if let Some(last) =
                steps.last().filter(|last| matches!(last.flow, Flow::Branch(_)) && blocks.blocks[index].taken.is_none())
            {
                gates.branches.push((last.address, gate(conditions.facts_if_taken, true)));
            }
            gates.tests_cpu |= conditions.tests_cpu;
            if conditions
                .facts_if_taken
                .is_some_and(|facts| facts != Facts::EVERYTHING && facts.contains(Facts::CHECKED_AVX))
            {
                gates.tests_avx.get_or_insert(steps[0].address);
            }
        }
        Some(gates)
    }

    fn may_be_feature(&self, flag: Flag, id: FunctionId) -> bool {
        let program = self.knowledge.program;
        let function = program.function(id);
        // No compiler mixes the old and the new way in one function, so a person did, and chooses between them.
        let is_mixed = function.traits.contains(Traits::OLD_VECTOR | Traits::NEW_VECTOR)
            || (function.traits.contains(Traits::OLD_SCALAR) && self.distances[id as usize] == 0);
        match flag.origin {
            _ if is_mixed => true,
            Origin::Argument | Origin::Field => self.probes || self.may_delegate || flag.masked,
            Origin::Foreign => self.probes || self.may_delegate,
            Origin::Global(address) => {
                self.may_delegate || (self.probes && self.writers().get(&address).is_none_or(|&aware| aware))
            }
        }
    }

    fn writers(&self) -> &FxHashMap<u64, bool> {
        self.writers.get_or_init(|| {
            let (program, mut writers) = (self.knowledge.program, FxHashMap::default());
            for id in program.ids() {
                for link in program.links(id) {
                    if let To::Data(Access::Write, address) = link.to {
                        *writers.entry(address).or_default() |= self.is_aware(id);
                    }
                }
            }
            writers
        })
    }
}

//! What is kept of a function's evaluation: the checks that hold in each of its blocks.

use super::facts::Facts;
use super::function::Evaluation;
use super::interpret::Selection;
use crate::machine::Flow;
use crate::platform::Role;
use crate::program::{Blocks, Program};

/// A value for every instruction of a function, stored by block.
#[derive(Default)]
pub struct ByAddress<T>(Vec<(u64, T)>);

impl<T: Copy + PartialEq> ByAddress<T> {
    pub fn uniform(value: T) -> Self {
        Self(vec![(0, value)])
    }

    /// `value` is given each block, and whether the question is about taking its branch out of the function.
    pub fn new(blocks: &Blocks, mut value: impl FnMut(usize, bool) -> T) -> Self {
        let mut values = Vec::new();
        for index in 0..blocks.switch {
            let steps = blocks.steps_of(index);
            values.push((steps[0].address, value(index, false)));
            let leaving = steps
                .last()
                .filter(|last| matches!(last.flow, Flow::Branch(_)) && blocks.blocks[index].taken.is_none());
            values.extend(leaving.map(|last| (last.address, value(index, true))));
        }
        values.dedup_by_key(|entry| entry.1);
        Self(values)
    }

    pub fn at(&self, address: u64) -> Option<T> {
        self.0[..self.0.partition_point(|entry| entry.0 <= address)].last().map(|entry| entry.1)
    }
}

pub struct Gates {
    /// `None` where the CPU does not get to.
    facts: ByAddress<Option<Facts>>,
    pub selections: Vec<Selection>,
    /// Whether a branch or a choice in it depends on the CPU.
    pub tests_cpu: bool,
    /// The address of a test for AVX or one of its successors.
    pub tests_avx: Option<u64>,
    /// Whether it raises an exception in the host language, right after a test that the CPU may fail.
    pub raises: bool,
}

impl Gates {
    /// For a function that could not be followed.
    pub fn shut() -> Self {
        Self {
            facts: ByAddress::uniform(None),
            selections: Vec::new(),
            tests_cpu: true,
            tests_avx: None,
            raises: false,
        }
    }

    pub fn new(program: &Program<'_>, evaluation: &Evaluation) -> Self {
        let (blocks, conditions) = (&evaluation.blocks, &evaluation.conditions);
        let facts = |index: usize, taken| {
            let facts = if taken { conditions[index].facts_if_taken } else { conditions[index].facts };
            facts.filter(|facts| !facts.contains(Facts::OTHER_CPU) && !facts.is_nameless())
        };
        let knows_avx = |facts: Option<Facts>| {
            facts.is_some_and(|facts| facts != Facts::EVERYTHING && facts.contains(Facts::CHECKED_AVX))
        };
        let tests_avx = (0..blocks.switch).find(|&index| {
            conditions[index].tests_cpu
                && (knows_avx(conditions[index].facts_if_taken)
                    || blocks.successors(index).any(|next| knows_avx(conditions[next].facts)))
        });
        Self {
            facts: ByAddress::new(blocks, facts),
            selections: evaluation.selections(),
            tests_cpu: conditions.iter().any(|block| block.tests_cpu) || evaluation.effects.selects,
            tests_avx: tests_avx.and_then(|index| Some(blocks.steps_of(index).last()?.address)),
            raises: evaluation.calls_on_failed_check(&|callee| program.role(callee) == Some(Role::Raises)),
        }
    }

    /// What has been checked on the way to `address`, or `None` if a check keeps the CPU from it.
    pub fn at(&self, address: u64) -> Option<Facts> {
        self.facts.at(address).flatten()
    }
}

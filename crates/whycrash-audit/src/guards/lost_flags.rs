//! Checks whose flag cannot be followed back to the processor, because it came through the heap or another library.
//!
//! Such a check is known by its shape: a test of a flag or small level, right in front of the newer code, whose other
//! side does the work some other way.

use super::function::Evaluation;
use super::value::Flag;
use crate::machine::{Flow, Traits};
use crate::program::Callee;

/// How many of the nearest controlling branches may be the check.
const NEAREST_BRANCHES: usize = 3;
/// How far up the dominator tree they are looked for.
const FARTHEST_BLOCK: usize = 48;
/// How many blocks of the other side are looked at.
const ALTERNATIVE_BLOCKS: usize = 24;
/// So many instructions are a way to do the work even if they call nothing.
const INLINE_ALTERNATIVE: usize = 12;

pub struct Shape<'a> {
    pub evaluation: &'a Evaluation,
    /// Whether a flag from this source can be about the CPU.
    pub may_be_feature: &'a dyn Fn(Flag) -> bool,
    /// Whether a callee can stand in for the newer code.
    pub is_alternative: &'a dyn Fn(Callee) -> bool,
}

impl Shape<'_> {
    /// Whether such a check decides if `block` runs. With `at_branch`, the question is about its own branch's target.
    pub fn protects(&self, block: usize, at_branch: bool) -> bool {
        let (blocks, dominators) = (&self.evaluation.blocks, &self.evaluation.dominators);
        let own = at_branch.then_some((block, None));
        let chain = std::iter::successors(Some(block), |&block| dominators.parent(block)).take(FARTHEST_BLOCK);
        let earlier = chain.filter_map(|side| {
            let branch = dominators.parent(side)?;
            let only_way_in = dominators.predecessors[side]
                .iter()
                .all(|&from| from == branch || dominators.rank[from] >= dominators.rank[side]);
            let is_branch = matches!(blocks.steps_of(branch).last()?.flow, Flow::Branch(_));
            (is_branch && only_way_in).then_some((branch, Some(side)))
        });
        own.into_iter().chain(earlier).take(NEAREST_BRANCHES).any(|(branch, side)| {
            let flag = self.evaluation.conditions[branch].tests.filter(|&flag| (self.may_be_feature)(flag));
            flag.is_some_and(|flag| flag.masked || self.has_alternative(branch, side))
        })
    }

    fn has_alternative(&self, branch: usize, side: Option<usize>) -> bool {
        let blocks = &self.evaluation.blocks;
        let meeting = self.evaluation.post_dominators.parent(branch);
        if side.is_some() && blocks.blocks[branch].callee.is_some_and(self.is_alternative) {
            return true;
        }
        let is_new = |seen: &[usize], block: usize| {
            Some(block) != side && Some(block) != meeting && block != branch && !seen.contains(&block)
        };
        let mut seen: Vec<usize> = blocks.successors(branch).filter(|&block| is_new(&[], block)).collect();
        let (mut next, mut instructions) = (0, 0);
        while let Some(&block) = seen.get(next).filter(|_| next < ALTERNATIVE_BLOCKS) {
            next += 1;
            let steps = blocks.steps_of(block);
            instructions += steps.len();
            let loops = blocks.blocks[block].taken.is_some_and(|taken| seen[..next].contains(&taken));
            let old_way = steps.iter().any(|step| step.traits.contains(Traits::OLD_SCALAR));
            if blocks.blocks[block].callee.is_some_and(self.is_alternative)
                || loops
                || old_way
                || instructions >= INLINE_ALTERNATIVE
            {
                return true;
            }
            let successors: Vec<usize> =
                blocks.successors(block).take(2).filter(|&block| is_new(&seen, block)).collect();
            seen.extend(successors);
        }
        false
    }
}

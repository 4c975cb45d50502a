//! Checks whose flag cannot be followed back to the processor, because it came through the heap or another library.
//!
//! Such a check is known by its shape: a test of a flag or a small level whose other side does the work some other
//! way, or a switch over the kinds of an object.

use super::function::Evaluation;
use super::gates::ByAddress;
use super::value::{Flag, Origin};
use crate::machine::{Flow, Traits};
use crate::program::{Callee, Program};

/// A check is near if it is among so many of the nearest controlling branches.
const NEAR_BRANCHES: u8 = 3;
/// How many blocks of the other side are looked at.
const ALTERNATIVE_BLOCKS: usize = 24;
/// So many instructions are a way to do the work even if they call nothing.
const INLINE_ALTERNATIVE: usize = 12;

/// Where the nearest such check is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closeness {
    Absent,
    /// Somewhere on every path from the function's entry.
    Distant,
    /// Right in front.
    Near,
}

pub struct Shapes(ByAddress<Closeness>);

struct Finder<'a> {
    program: &'a Program<'a>,
    evaluation: &'a Evaluation,
    may_be_feature: &'a dyn Fn(Flag) -> bool,
}

impl Shapes {
    /// For a function that could not be followed.
    pub fn unknown(file_probes: bool) -> Self {
        Self(ByAddress::uniform(if file_probes { Closeness::Distant } else { Closeness::Absent }))
    }

    /// `may_be_feature` says whether a flag from some source can be about the CPU.
    pub fn new(program: &Program<'_>, evaluation: &Evaluation, may_be_feature: &dyn Fn(Flag) -> bool) -> Self {
        let finder = Finder { program, evaluation, may_be_feature };
        let (blocks, dominators) = (&evaluation.blocks, &evaluation.dominators);
        // For each block: how many controlling branches back the nearest check is. An unreached block never runs.
        let mut since: Vec<Option<u8>> = vec![Some(0); blocks.blocks.len()];
        // A test of named bits is so likely a check that it covers all that it leads to, however far.
        let mut covered = vec![false; blocks.blocks.len()];
        for &side in &dominators.order {
            let Some(branch) = dominators.parent(side) else {
                since[side] = None;
                continue;
            };
            let ways_in = dominators.predecessors(side).filter(|&from| dominators.rank[from] < dominators.rank[side]);
            let only_way_in = ways_in.clone().all(|from| from == branch);
            let tests_bits = evaluation.conditions[branch].tests.is_some_and(|flag| flag.origin == Origin::BitTest);
            covered[side] = covered[branch] || (tests_bits && only_way_in && finder.is_check(branch, Some(side)));
            // A compiler may copy a test to the end of each path that leads to it.
            let may_follow_copies = !only_way_in && evaluation.meeting_after(branch) != Some(side);
            let follows_copies = may_follow_copies && ways_in.clone().all(|from| finder.is_check(from, Some(side)));
            let is_checked = |from: usize| since[from].is_some() || finder.is_check(from, Some(side));
            since[side] = match blocks.steps_of(branch).last().map(|step| step.flow) {
                _ if covered[side] || follows_copies => Some(0),
                None if may_be_feature(Flag::FIELD) => Some(since[branch].unwrap_or(NEAR_BRANCHES).min(NEAR_BRANCHES)),
                Some(Flow::Branch(_)) if only_way_in && finder.is_check(branch, Some(side)) => Some(0),
                Some(Flow::Branch(_)) if only_way_in => since[branch].map(|count| count.saturating_add(1)),
                _ if since[branch].is_none() && may_follow_copies && ways_in.clone().all(is_checked) => {
                    Some(NEAR_BRANCHES)
                }
                _ => since[branch],
            };
        }
        Self(ByAddress::new(blocks, |block, taken| match since[block] {
            _ if taken && finder.is_check(block, None) => Closeness::Near,
            Some(count) if count < NEAR_BRANCHES => Closeness::Near,
            Some(_) => Closeness::Distant,
            None => Closeness::Absent,
        }))
    }

    pub fn at(&self, address: u64) -> Closeness {
        self.0.at(address).unwrap_or(Closeness::Absent)
    }
}

impl Finder<'_> {
    /// Whether `branch` is a check for the block `side`, or with `None` for its target outside the function.
    fn is_check(&self, branch: usize, side: Option<usize>) -> bool {
        let flag = self.evaluation.conditions[branch].tests.filter(|&flag| (self.may_be_feature)(flag));
        // `if (supports(feature)) add_more();` has no other side.
        let only_skips = || {
            self.evaluation
                .blocks
                .successors(branch)
                .any(|other| Some(other) != side && Some(other) == self.evaluation.meeting_after(branch))
        };
        let is_asked = |flag: Flag| {
            matches!(flag.origin, Origin::Foreign | Origin::Answer | Origin::BitTest)
                && (only_skips() || self.asks_again(branch, side))
        };
        flag.is_some_and(|flag| flag.masked || is_asked(flag) || self.has_alternative(branch, side))
    }

    /// Whether the other side asks the same function something else, as a chain of tests for features does.
    fn asks_again(&self, branch: usize, side: Option<usize>) -> bool {
        let blocks = &self.evaluation.blocks;
        let asked = branch.checked_sub(1).and_then(|earlier| blocks.blocks[earlier].callee);
        asked.is_some()
            && blocks.successors(branch).any(|other| Some(other) != side && blocks.blocks[other].callee == asked)
    }

    fn calls_alternative(&self, block: usize) -> bool {
        matches!(self.evaluation.blocks.blocks[block].callee, Some(callee @ Callee::Local(_)) if !self.program.never_returns(callee))
    }

    fn has_alternative(&self, branch: usize, side: Option<usize>) -> bool {
        let blocks = &self.evaluation.blocks;
        let meeting = self.evaluation.meeting_after(branch);
        if side.is_some() && self.calls_alternative(branch) {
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
            if loops
                || instructions >= INLINE_ALTERNATIVE
                || steps.iter().any(|step| step.traits.contains(Traits::OLD_SCALAR))
                || self.calls_alternative(block)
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

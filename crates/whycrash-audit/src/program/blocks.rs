//! A function's basic blocks, and which of them every path must pass.

use std::ops::Range;

use whycrash_binary::image::AddressIndex;

use super::neighbours::Neighbours;
use super::{Callee, FunctionId, Program};
use crate::machine::{Flow, Operation, Step, Traits};

#[derive(Clone, Debug)]
pub struct Block {
    /// Indexes of [`Blocks::steps`]. Only the last can branch or call.
    pub steps: Range<usize>,
    /// Where its branch or jump leads, within the function.
    pub taken: Option<usize>,
    /// The next block, if control can fall into it.
    pub next: Option<usize>,
    /// What its last instruction calls, or leaves the function for.
    pub callee: Option<Callee>,
    /// Whether control can go back to the caller from here.
    pub returns: bool,
}

/// The first block is the entry. Jump tables are not read: every indirect jump leads to one empty block, the
/// *switch*, which leads to all the blocks that nothing else does.
pub struct Blocks {
    pub steps: Vec<Step>,
    pub blocks: Vec<Block>,
    pub switch: usize,
    cases: Vec<usize>,
    operations: Vec<Operation>,
    /// For each step, the end of its operations.
    operation_ends: Vec<usize>,
}

impl Blocks {
    pub fn new(program: &Program<'_>, id: FunctionId) -> Self {
        let expected = (program.function(id).end - program.function(id).start).min(1 << 20) as usize / 3;
        let (mut steps, mut operations) = (Vec::with_capacity(expected), Vec::with_capacity(expected * 3 / 2));
        let mut operation_ends = Vec::with_capacity(expected);
        program.for_each_lifted(id, |step, own| {
            steps.push(*step);
            operations.extend_from_slice(own);
            operation_ends.push(operations.len());
        });
        let addresses = AddressIndex::new(steps.iter().map(|step| step.address).collect());
        let step_at = |address: u64| addresses.find(address).map(|index| index as usize);
        let mut leaders = vec![0, steps.len()];
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.flow != Flow::Next) {
            leaders.push(index + 1);
            if let Flow::Branch(target) | Flow::Jump(target) = step.flow {
                leaders.extend(step_at(target));
            }
        }
        leaders.sort_unstable();
        leaders.dedup();
        let switch = leaders.len() - 1;
        let block = |(index, bounds): (usize, &[usize])| {
            let last = &steps[bounds[1] - 1];
            let callee = (last.flow != Flow::Next).then(|| program.callee_at(id, last.address)).flatten();
            let comes_back = callee.is_none_or(|callee| !program.never_returns(callee));
            let (taken, leaves) = match last.flow {
                Flow::Branch(target) | Flow::Jump(target) => {
                    let taken = step_at(target).and_then(|step| leaders.binary_search(&step).ok());
                    (taken, taken.is_none())
                }
                Flow::JumpIndirect => (last.reference.is_none().then_some(switch), true),
                flow => (None, matches!(flow, Flow::Return | Flow::MayReturn | Flow::Invalid | Flow::Unrecognised)),
            };
            let goes_on = last.flow.falls_through() && (comes_back || !last.flow.is_call());
            let runs_off = goes_on && index + 1 == switch && !last.flow.is_call();
            let next = (goes_on && index + 1 < switch).then_some(index + 1);
            Block { steps: bounds[0]..bounds[1], taken, next, callee, returns: (leaves && comes_back) || runs_off }
        };
        let mut blocks: Vec<Block> = leaders.windows(2).enumerate().map(block).collect();
        blocks.push(Block { steps: 0..0, taken: None, next: None, callee: None, returns: false });
        let mut graph = Self { steps, blocks, switch, cases: Vec::new(), operations, operation_ends };
        graph.find_cases();
        graph
    }

    fn find_cases(&mut self) {
        let mut entered = vec![false; self.blocks.len()];
        for index in 0..self.switch {
            let block = &self.blocks[index];
            block.taken.into_iter().for_each(|taken| entered[taken] = true);
        }
        for index in 0..self.switch {
            let block = &self.blocks[index];
            let is_dead_padding = index > 0
                && !entered[index]
                && self.steps[block.steps.clone()].iter().all(|step| step.traits.contains(Traits::PADDING));
            if !is_dead_padding {
                block.next.into_iter().for_each(|next| entered[next] = true);
                self.cases.extend((index > 0 && !entered[index]).then_some(index));
            }
        }
        // With cases to go to, an indirect jump is not a tail call.
        let (switch, has_cases) = (self.switch, !self.cases.is_empty());
        for block in self.blocks.iter_mut().filter(|block| block.taken == Some(switch)) {
            (block.returns, block.taken) = (!has_cases, has_cases.then_some(switch));
        }
    }

    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> + '_ {
        let cases = if index == self.switch { &self.cases[..] } else { &[] };
        self.blocks[index].taken.into_iter().chain(self.blocks[index].next).chain(cases.iter().copied())
    }

    pub fn steps_of(&self, index: usize) -> &[Step] {
        &self.steps[self.blocks[index].steps.clone()]
    }

    pub fn operations_of(&self, step: usize) -> &[Operation] {
        &self.operations
            [step.checked_sub(1).map_or(0, |earlier| self.operation_ends[earlier])..self.operation_ends[step]]
    }

    fn edges(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        (0..self.blocks.len()).flat_map(|from| self.successors(from).map(move |to| (from, to)))
    }

    /// For each block, the last block that every path from the entry to it passes.
    pub fn dominators(&self) -> Dominators {
        Dominators::new(self.blocks.len(), 0, self.edges())
    }

    /// For each block, the first block that every path from it passes. One past the last block stands for the exit.
    pub fn post_dominators(&self) -> Dominators {
        let exit = self.blocks.len();
        let leaves = |&index: &usize| {
            let conditional = matches!(self.steps_of(index).last(), Some(Step { flow: Flow::Branch(_), .. }));
            self.blocks[index].returns || self.successors(index).count() < 1 + usize::from(conditional)
        };
        Dominators::new(
            exit + 1,
            exit,
            self.edges().map(|(from, to)| (to, from)).chain((0..exit).filter(leaves).map(|index| (exit, index))),
        )
    }
}

/// A dominator tree, by the algorithm of Cooper, Harvey and Kennedy.
pub struct Dominators {
    /// The reachable nodes, each before its successors except around loops.
    pub order: Vec<usize>,
    /// Each reachable node's place in `order`.
    pub rank: Vec<usize>,
    parent: Vec<Option<usize>>,
    predecessors: Neighbours,
}

impl Dominators {
    fn new(count: usize, root: usize, edges: impl Iterator<Item = (usize, usize)>) -> Self {
        /// Real code settles in three or four passes.
        const MOST_PASSES: usize = 12;
        let edges: Vec<(u32, u32)> = edges.map(|(from, to)| (from as u32, to as u32)).collect();
        let successors = Neighbours::new(count, edges.iter().copied());
        let (mut order, mut seen) = (Vec::with_capacity(count), vec![false; count]);
        let mut stack = vec![(root, successors.of(root).iter())];
        seen[root] = true;
        while let Some((node, untried)) = stack.last_mut() {
            match untried.next_back().map(|&next| next as usize) {
                Some(next) if !std::mem::replace(&mut seen[next], true) => {
                    stack.push((next, successors.of(next).iter()))
                }
                Some(_) => {}
                None => {
                    order.push(*node);
                    stack.pop();
                }
            }
        }
        order.reverse();
        let predecessors =
            Neighbours::new(count, edges.iter().filter(|edge| seen[edge.0 as usize]).map(|&(from, to)| (to, from)));
        let mut tree = Self { rank: vec![usize::MAX; count], parent: vec![None; count], order, predecessors };
        tree.order.iter().enumerate().for_each(|(rank, &node)| tree.rank[node] = rank);
        for _ in 0..MOST_PASSES {
            let mut changed = false;
            for &node in &tree.order[1..] {
                let placed = tree.predecessors(node).filter(|&other| other == root || tree.parent[other].is_some());
                let parent = placed.reduce(|one, other| tree.common(one, other));
                changed |= std::mem::replace(&mut tree.parent[node], parent) != parent;
            }
            if !changed {
                break;
            }
        }
        tree
    }

    /// The last node that every path to either of two reachable nodes passes.
    pub fn common(&self, mut one: usize, mut other: usize) -> usize {
        while one != other {
            let later = if self.rank[one] > self.rank[other] { &mut one } else { &mut other };
            *later = self.parent[*later].unwrap_or(self.order[0]);
        }
        one
    }

    /// One entry for each edge from a reachable node.
    pub fn predecessors(&self, node: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        self.predecessors.of(node).iter().map(|&other| other as usize)
    }

    pub fn parent(&self, node: usize) -> Option<usize> {
        self.parent[node]
    }
}

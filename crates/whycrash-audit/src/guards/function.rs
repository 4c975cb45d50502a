//! Follows the data flow of one function until it settles, and says under which conditions each block runs.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use whycrash_isa::{Arch, Hwcap};

use super::facts::Facts;
use super::interpret::{Effects, Interpreter, Selection};
use super::knowledge::{Knowledge, Store, Summary};
use super::state::{Dependence, State};
use super::value::{Flag, Value};
use crate::machine::{Convention, Flow, Traits};
use crate::platform::Role;
use crate::program::{Blocks, Callee, Dominators, FunctionId};

/// A function with more blocks is not followed.
const MOST_BLOCKS: usize = 20_000;
/// Nor is one whose blocks are visited more often than this, on average.
const MOST_VISITS: usize = 16;

/// A longer function that does not itself ask the processor is not taken to return feature bits.
const LARGEST_GETTER: u64 = 2048;

/// The conditions of a block.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    /// `None` if nothing leads to it, or only a check that is not understood.
    pub facts: Option<Facts>,
    /// What its own branch tests, if that may be a feature flag.
    pub tests: Option<Flag>,
    /// Whether its own branch depends on the CPU.
    pub tests_cpu: bool,
    /// The same as `facts`, once its own branch is taken.
    pub facts_if_taken: Option<Facts>,
}

/// What the latest run of a block has given, if there is anything besides its conditions.
struct Outcome {
    effects: Effects,
    /// The state in which it leaves the function.
    exit: Option<State>,
}

pub struct Evaluation {
    pub blocks: Blocks,
    pub dominators: Dominators,
    post_dominators: OnceCell<Dominators>,
    pub conditions: Vec<Conditions>,
    pub effects: Effects,
    pub summary: Summary,
}

impl Evaluation {
    /// `None` if the function is too large or does not settle.
    pub fn new(knowledge: &Knowledge<'_>, convention: Convention, id: FunctionId) -> Option<Self> {
        let blocks = Some(Blocks::new(knowledge.program, id)).filter(|blocks| blocks.blocks.len() <= MOST_BLOCKS)?;
        let (dominators, post_dominators) = (blocks.dominators(), OnceCell::new());
        let conditions = vec![Conditions::default(); blocks.blocks.len()];
        let mut evaluation = Self {
            blocks,
            dominators,
            post_dominators,
            conditions,
            effects: Effects::default(),
            summary: Summary::default(),
        };
        evaluation.follow(Interpreter { knowledge, convention, new_words: &[], effects: Effects::default() }, id)?;
        // `word |= bit` reads the word, so what it stores is known only once the word is known to be one.
        let is_new = |store: &&Store| store.records_cpu() && !knowledge.has_word_in(store.address, 1);
        let new_words: Vec<Store> = evaluation.effects.stores.iter().filter(is_new).take(256).cloned().collect();
        if !new_words.is_empty() {
            evaluation.follow(
                Interpreter { knowledge, convention, new_words: &new_words, effects: Effects::default() },
                id,
            )?;
        }
        Some(evaluation)
    }

    fn follow(&mut self, mut interpreter: Interpreter<'_>, id: FunctionId) -> Option<()> {
        let (knowledge, convention) = (interpreter.knowledge, interpreter.convention);
        let mut entry = State::at_entry(convention);
        for (&number, value) in knowledge.arguments.get(&id).into_iter().flatten() {
            entry.registers[usize::from(number)] = value.clone();
        }
        let image = knowledge.program.image;
        if image.arch == Arch::Aarch64 && image.resolvers.binary_search(&knowledge.program.function(id).start).is_ok() {
            (entry.registers[0], entry.registers[1]) = (knowledge.subject.hwcap(Hwcap::First).into(), Value::Vague);
        }
        let outcomes = self.settle(&mut interpreter, entry)?;

        let (mut exit, mut returns_other): (Option<State>, _) = (None, false);
        self.effects = Effects::default();
        for outcome in outcomes.into_iter().flatten() {
            self.effects.add(outcome.effects);
            if let Some(state) = outcome.exit {
                returns_other |= matches!(
                    state.registers[usize::from(convention.results[0])],
                    Value::Unknown | Value::Flag(_) | Value::Stack(_)
                );
                exit.get_or_insert_with(|| state.clone()).merge(&state, knowledge.program);
            }
        }
        let may_refuse = self.dominators.order.iter().any(|&index| self.conditions[index].facts.is_none());
        // What is left in a result register by chance must not make every caller aware.
        let function = knowledge.program.function(id);
        let is_getter = function.traits.contains(Traits::PROBE)
            || self.effects.probes
            || (function.end - function.start <= LARGEST_GETTER && !returns_other);
        let result = |number: u8| {
            let exit = exit.as_ref().filter(|exit| is_getter && exit.fresh >> number & 1 == 1);
            let is_meant = number == convention.results[0] || self.effects.probes;
            exit.map(|exit| exit.registers[usize::from(number)].clone())
                .filter(|value| is_meant && value.depends_on_cpu())
                .unwrap_or_default()
        };
        let program = knowledge.program;
        let exits =
            |callee| program.never_returns(callee) && program.reaches_role(callee, 2, &|role| role == Role::Exits);
        let after = match &exit {
            Some(exit) if may_refuse && exit.path.vague_until.is_some() && self.calls_on_failed_check(&exits) => {
                Facts::OTHER_CPU
            }
            Some(exit) => exit.path.facts,
            None => Facts::NONE,
        };
        self.summary = Summary { results: convention.results.map(result), spills: self.effects.spills, after };
        Some(())
    }

    /// Runs the blocks until nothing changes, and keeps the conditions and the outcome of each one's last run.
    fn settle(&mut self, interpreter: &mut Interpreter<'_>, entry: State) -> Option<Vec<Option<Box<Outcome>>>> {
        let count = self.blocks.blocks.len();
        let (mut states, mut outcomes) = (vec![None; count], Vec::new());
        outcomes.resize_with(count, || None);
        states[0] = Some(Box::new(entry));
        let (mut pending, mut visits) = (BTreeSet::from([0]), 0);
        // Passes go through the blocks in order, so that a loop does not hold up what follows it.
        let mut from = 0;
        while let Some(&rank) = pending.range(from..).next().or(pending.first()) {
            pending.remove(&rank);
            (from, visits) = (rank + 1, visits + 1);
            if visits > MOST_VISITS * count {
                return None;
            }
            let index = self.dominators.order[rank];
            let mut state: Box<State> =
                if self.is_meeting(index) { states[index].clone() } else { states[index].take() }?;
            let (dependence, outcome) = self.visit(interpreter, index, &mut state);
            outcomes[index] = outcome;
            let (before, mut state) = (state.path, Some(state));
            let mut successors = self.blocks.successors(index).enumerate().peekable();
            while let Some((position, successor)) = successors.next() {
                let arriving = state.as_mut()?;
                arriving.path = before;
                self.branch(index, dependence, position == 0 && self.blocks.blocks[index].taken.is_some(), arriving);
                match &mut states[successor] {
                    Some(known) if self.is_meeting(successor) => {
                        if !self.merge_into(known, arriving, successor, interpreter.knowledge) {
                            continue;
                        }
                    }
                    own => *own = if successors.peek().is_some() { state.clone() } else { state.take() },
                }
                pending.insert(self.dominators.rank[successor]);
            }
        }
        Some(outcomes)
    }

    /// Whether several ways lead to a block, so that its state must be kept.
    fn is_meeting(&self, index: usize) -> bool {
        index == 0 || index == self.blocks.switch || self.dominators.predecessors(index).len() > 1
    }

    /// The first block that every path from `index` passes.
    pub fn meeting_after(&self, index: usize) -> Option<usize> {
        self.post_dominators.get_or_init(|| self.blocks.post_dominators()).parent(index)
    }

    /// Takes `state` through a block, and returns what its branch depends on.
    fn visit(
        &mut self,
        interpreter: &mut Interpreter<'_>,
        index: usize,
        state: &mut State,
    ) -> (Dependence, Option<Box<Outcome>>) {
        state.path.vague_until.take_if(|until| *until == index);
        let facts = state.path.vague_until.is_none().then_some(state.path.facts);
        let dependence = self.run_block(interpreter, index, state);
        let tests = if let Dependence::Flag(flag) = dependence { Some(flag) } else { None };
        let (tests_cpu, facts_if_taken) = match dependence {
            Dependence::Cpu(bit) => (true, facts.filter(|_| !bit.is_vague()).map(|facts| facts | bit.set)),
            _ => (false, facts),
        };
        self.conditions[index] = Conditions { facts, tests, tests_cpu, facts_if_taken };
        let returns = self.blocks.blocks[index].returns;
        let outcome = (returns || !interpreter.effects.is_empty()).then(|| {
            let mut exit = returns.then(|| state.clone());
            exit.iter_mut().for_each(|exit| self.leave(interpreter, index, dependence, exit));
            Box::new(Outcome { effects: std::mem::take(&mut interpreter.effects), exit })
        });
        (dependence, outcome)
    }

    fn merge_into(&self, known: &mut State, arriving: &mut State, block: usize, knowledge: &Knowledge<'_>) -> bool {
        if block != self.blocks.switch {
            return known.merge(arriving, knowledge.program);
        }
        // Which jump leads to which case is not known, so a case counts as guarded if any jump is.
        let before = known.path;
        known.path.facts = known.path.facts | arriving.path.facts;
        known.path.vague_until = known.path.vague_until.or(arriving.path.vague_until);
        arriving.path = known.path;
        known.merge(arriving, knowledge.program) || before != known.path
    }

    fn branch(&self, index: usize, dependence: Dependence, taken: bool, state: &mut State) {
        let Dependence::Cpu(bit) = dependence else { return };
        let facts = bit.equal_to(taken).set;
        if facts != Facts::EVERYTHING {
            state.path.facts = state.path.facts | facts;
        }
        if bit.is_vague() {
            state.path.vague_until.get_or_insert_with(|| self.meeting_after(index).unwrap_or(usize::MAX));
        }
    }

    fn run_block(&self, interpreter: &mut Interpreter<'_>, index: usize, state: &mut State) -> Dependence {
        let block = &self.blocks.blocks[index];
        let dependence = block.steps.clone().map(|step| interpreter.run(state, self.blocks.operations_of(step))).last();
        if self.blocks.steps_of(index).last().is_some_and(|step| step.flow.is_call()) {
            interpreter.call(state, block.callee);
        }
        dependence.unwrap_or_default()
    }

    /// Takes the return or the tail call that ends a block.
    fn leave(&self, interpreter: &mut Interpreter<'_>, index: usize, dependence: Dependence, state: &mut State) {
        self.branch(index, dependence, true, state);
        if self.blocks.steps_of(index).last().is_some_and(|step| step.flow == Flow::Return) {
            interpreter.note_selection(state, &state.registers[usize::from(interpreter.convention.results[0])], false);
        } else {
            interpreter.call(state, self.blocks.blocks[index].callee);
        }
    }

    /// Whether a branch on the CPU leads this CPU, as far as is known, straight to a call that passes `test`.
    pub fn calls_on_failed_check(&self, test: &dyn Fn(Callee) -> bool) -> bool {
        let follows_check = |index: usize| {
            if self.conditions[index].facts.is_some_and(|facts| facts.contains(Facts::OTHER_CPU)) {
                return false;
            }
            let mut earlier =
                std::iter::successors(self.dominators.parent(index), |&block| self.dominators.parent(block)).take(16);
            earlier
                .find(|&block| self.blocks.successors(block).count() > 1)
                .is_some_and(|block| self.conditions[block].tests_cpu)
        };
        self.blocks
            .blocks
            .iter()
            .enumerate()
            .any(|(index, block)| block.callee.is_some_and(test) && follows_check(index))
    }

    /// The functions that it picks after a test that the CPU passes. A stored one may be replaced after a later test.
    pub fn selections(&self) -> Vec<Selection> {
        let fails_a_test = self
            .conditions
            .iter()
            .any(|block| block.facts.is_some_and(|facts| facts.contains(Facts::OTHER_CPU | Facts::CHECKED)));
        self.effects.selections.iter().filter(|selection| !(selection.stored && fails_a_test)).copied().collect()
    }
}

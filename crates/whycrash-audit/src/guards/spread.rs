//! Follows knowledge of the CPU from the functions that ask for it to all that use it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use whycrash_isa::Arch;

use super::facts::Facts;
use super::function::Evaluation;
use super::gates::Gates;
use super::interpret::Effects;
use super::knowledge::{Knowledge, Summary};
use super::value::Value;
use crate::machine::{Access, Convention, Traits};
use crate::platform::Role;
use crate::program::{Callee, FunctionId, Link, Program, To};

/// Each round takes the knowledge one function or variable further.
const ROUNDS: usize = 8;
/// Arguments are followed only into functions with so few calls. The others are general helpers.
const MOST_CALLS: usize = 4;
/// Code may reach a variable from the address of a structure that starts up to so far before it.
const LARGEST_STRUCTURE: u64 = 32;
/// No detection takes more variables than this, so more means that the knowledge has leaked.
const MOST_WORD_BYTES: usize = 1 << 14;

#[derive(Default)]
pub struct Spread {
    pub aware: FxHashMap<FunctionId, Gates>,
    pub probes: bool,
}

pub fn spread(knowledge: &mut Knowledge<'_>) -> Spread {
    let program = knowledge.program;
    let is_probe = |callee| matches!(knowledge.role(callee), Some(Role::AuxiliaryVector | Role::DescribesCpu));
    let imports = (0..program.image.imports.len() as u32).map(Callee::Import);
    let probes: Vec<Callee> = imports
        .chain(knowledge.own_probes.keys().map(|&id| Callee::Local(id)))
        .filter(|&callee| is_probe(callee))
        .take(64)
        .collect();
    let calls_probe = |link: &Link| link.callee().is_some_and(|callee| probes.contains(&callee));
    let names_file = |link: &Link| names_feature_file(program, link);
    let ids = program.ids().into_par_iter().with_min_len(4096);
    let askers: Vec<FunctionId> =
        ids.filter(|&id| program.links(id).iter().any(|link| calls_probe(link) || names_file(link))).collect();
    let askers_by = |test: &dyn Fn(&Link) -> bool| -> BTreeSet<FunctionId> {
        askers.iter().copied().filter(|&id| program.links(id).iter().any(test)).collect()
    };
    let (mut pending, readers) = (askers_by(&calls_probe), askers_by(&names_file));
    pending.extend(program.ids().filter(|&id| program.function(id).traits.contains(Traits::PROBE)));
    pending.extend(program.image.resolvers.iter().filter_map(|&address| program.starting_at(address)));

    let mut spread =
        Spread { aware: FxHashMap::default(), probes: !program.image.resolvers.is_empty() || !readers.is_empty() };
    let Some(convention) = Convention::of(program.image) else {
        return Spread {
            probes: spread.probes || !pending.is_empty(),
            aware: pending.into_iter().map(|id| (id, Gates::shut())).collect(),
        };
    };
    pending.extend(readers);
    for round in 1..=ROUNDS {
        // The largest go first, so that no thread is left alone with one at the end.
        let mut by_size: Vec<FunctionId> = pending.into_iter().collect();
        by_size.sort_by_key(|&id| Reverse(program.function(id).end - program.function(id).start));
        let mut evaluated: Vec<_> =
            by_size.into_iter().par_bridge().map(|id| (id, evaluate(knowledge, convention, id))).collect();
        evaluated.sort_unstable_by_key(|evaluated| evaluated.0);
        let mut news = News::default();
        if round < ROUNDS {
            for (_, (_, effects, _)) in &evaluated {
                news.take_arguments(knowledge, &effects.arguments);
            }
        }
        for (id, (gates, effects, summary)) in evaluated {
            spread.aware.insert(id, gates);
            spread.probes |= effects.probes;
            // What a function stores is never taken back, so it waits until the function's arguments are known.
            if round < ROUNDS && !news.arguments.contains(&id) {
                news.take(knowledge, id, effects, summary);
            }
        }
        pending = news.readers(program);
        if pending.is_empty() {
            break;
        }
    }
    spread
}

fn evaluate(knowledge: &Knowledge<'_>, convention: Convention, id: FunctionId) -> (Gates, Effects, Summary) {
    match Evaluation::new(knowledge, convention, id) {
        Some(evaluation) => (Gates::new(knowledge.program, &evaluation), evaluation.effects, evaluation.summary),
        None if knowledge.program.function(id).traits.contains(Traits::PROBE) => {
            let summary = Summary { results: [Value::Vague, Value::Unknown], spills: true, after: Facts::NONE };
            (Gates::shut(), Effects { probes: true, ..Effects::default() }, summary)
        }
        None => (Gates::shut(), Effects::default(), Summary::default()),
    }
}

/// What one round has changed.
#[derive(Default)]
struct News {
    bytes: BTreeSet<u64>,
    summaries: FxHashSet<FunctionId>,
    arguments: BTreeSet<FunctionId>,
}

impl News {
    fn take(&mut self, knowledge: &mut Knowledge<'_>, id: FunctionId, effects: Effects, summary: Summary) {
        let (recording, other): (Vec<_>, Vec<_>) = effects.stores.iter().partition(|store| store.records_cpu());
        for store in recording.into_iter().chain(other) {
            if knowledge.words.len() < MOST_WORD_BYTES && knowledge.record(store) {
                self.bytes.extend((store.address..).take(store.width.into()));
            }
        }
        if knowledge.summaries.insert(id, summary.clone()).unwrap_or_default() != summary {
            self.summaries.insert(id);
        }
    }

    fn take_arguments(&mut self, knowledge: &mut Knowledge<'_>, arguments: &[(FunctionId, u8, Value)]) {
        let program = knowledge.program;
        let mut passed: FxHashMap<(FunctionId, u8), Value> = FxHashMap::default();
        for (callee, register, value) in arguments.iter().cloned() {
            if program.callers(callee).len() <= MOST_CALLS {
                passed
                    .entry((callee, register))
                    .and_modify(|known| *known = known.merge(&value, Default::default(), program))
                    .or_insert(value);
            }
        }
        for ((callee, register), value) in passed {
            let known = knowledge.arguments.entry(callee).or_default();
            let merged = known
                .get(&register)
                .map_or_else(|| value.clone(), |known| known.merge(&value, Default::default(), program));
            if known.insert(register, merged.clone()) != Some(merged) {
                self.arguments.insert(callee);
            }
        }
    }

    /// The functions that must be looked at again.
    fn readers(mut self, program: &Program<'_>) -> BTreeSet<FunctionId> {
        let touches =
            |address: u64, length: u64| self.bytes.range(address..address.saturating_add(length)).next().is_some();
        let span = self
            .bytes
            .first()
            .zip(self.bytes.last())
            .map_or(0..0, |(first, last)| first.saturating_sub(LARGEST_STRUCTURE)..last + 1);
        let uses = program.variable_uses.iter().filter(|used| {
            span.contains(&used.address)
                && touches(used.address, if used.access == Access::Address { LARGEST_STRUCTURE } else { 4 })
        });
        let callers = self.summaries.iter().flat_map(|&id| program.callers(id)).copied();
        let mut readers: BTreeSet<FunctionId> = uses.map(|used| used.function).chain(callers).collect();
        readers.append(&mut self.arguments);
        readers
    }
}

/// Whether `link` mentions a file in which Linux lists the features.
fn names_feature_file(program: &Program<'_>, link: &Link) -> bool {
    let To::Data(Access::Address, address) = link.to() else { return false };
    let (text, has_hwcap) = (program.image.bytes_at(address), program.image.arch != Arch::X86_64);
    text.starts_with(b"/proc/cpuinfo") || (has_hwcap && text.starts_with(b"/proc/self/auxv"))
}

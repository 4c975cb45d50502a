//! Applies the grounds that the parent module lists.

use std::cell::LazyCell;

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use whycrash_isa::FeatureSet;

use super::certain::{self, Witness};
use super::exports::Exports;
use super::step_up::StepUp;
use super::walk::{LONGEST_PATH, Pointers, Seed, Walk, seed};
use super::{Context, Exposure, baseline, indexed, roots};
use crate::guards::Facts;
use crate::program::{FAR, FunctionId, Link};
use crate::report::Root;

#[derive(Default)]
pub struct Judgement {
    /// The roots that cannot avoid a fault.
    pub unavoidable: Vec<(Root, Witness)>,
    /// The firmest first.
    pub exposures: Vec<Exposure>,
    /// The function that tests the CPU at the start, and turns this one away.
    pub refusal: Option<(FunctionId, Root)>,
    /// Whether the whole file was compiled for a lacking feature.
    pub raised_baseline: bool,
    /// How many exports hold lacking instructions and are left to their callers.
    pub exported_kernels: usize,
}

struct Judge<'a> {
    context: &'a Context<'a>,
    judgement: Judgement,
    flagged: FxHashSet<FunctionId>,
    /// The features that count on the lesser grounds.
    counted: FeatureSet,
}

/// What all the starts of a step lead to, whether they are exposed or not.
struct Trial {
    step: StepUp,
    starts: Vec<FunctionId>,
    found: Vec<FunctionId>,
}

impl Judgement {
    pub fn new(context: &Context<'_>) -> Self {
        let checked_elsewhere = if context.guards.probes { context.families.random } else { FeatureSet::EMPTY };
        let counted = context.lacking - context.families.system - checked_elsewhere;
        let mut judge = Judge { context, judgement: Self::default(), flagged: FxHashSet::default(), counted };
        if !context.distances.contains(&0) {
            return judge.judgement;
        }
        let (mut seeds, checked) = judge.unasked_seeds();
        judge.judgement.unavoidable = certain::prove(context, &seeds);
        let is_open = judge.judgement.refusal.is_none() && judge.add_python_entries(&mut seeds, checked);
        let steps = StepUp::ALL.into_par_iter().filter(|_| is_open);
        let (firm, trials) = rayon::join(
            || judge.walk_from_unasked(&mut seeds),
            || steps.map(|step| judge.try_all_starts(step)).collect(),
        );
        let unchecked_system = if context.guards.probes { FeatureSet::EMPTY } else { context.lacking };
        judge.flag(&firm, None, |id, _| {
            if firm.way_back(id).nth(2).is_none() { context.lacking } else { counted | unchecked_system }
        });
        if is_open {
            let exports = Exports::new(context);
            let walk = Walk::new(
                context,
                Pointers::None,
                exports.ordinary(context).into_iter().map(|id| seed(id, Root::Export, checked)),
            );
            judge.flag(&walk, None, |id, facts| {
                if facts == Facts::NONE && exports.is_kernel(context, id) { FeatureSet::EMPTY } else { counted }
            });
            judge.flag_behind_pointers(seeds, &exports, checked, trials);
            let is_kernel = |&&id: &&FunctionId| {
                context.program.function(id).features.intersects(context.faulting) && !judge.flagged.contains(&id)
            };
            judge.judgement.exported_kernels = exports.all.iter().filter(is_kernel).count();
        }
        judge.judgement
    }
}

impl Judge<'_> {
    /// The unasked roots up to one that turns this CPU away, and what the constructors have checked.
    fn unasked_seeds(&mut self) -> (Vec<Seed>, Facts) {
        let (mut seeds, mut checked) = (Vec::new(), Facts::NONE);
        for &(id, root) in &self.context.roots {
            seeds.push(seed(id, root, checked));
            if root == Root::Constructor {
                checked = checked | self.context.guards.after(id);
            }
            if checked.contains(Facts::OTHER_CPU) {
                self.judgement.refusal = Some((id, root));
                break;
            }
        }
        (seeds, checked)
    }

    /// A module can have a method table for each CPU, so a table counts only if no check stands before its use.
    fn walk_from_unasked(&self, seeds: &mut Vec<Seed>) -> Walk {
        let context = self.context;
        let walk = Walk::new(context, Pointers::Certain, seeds.iter().copied());
        let is_hit = |&id: &FunctionId| {
            context.distances[id as usize] == 0 && walk.visit(id).is_some_and(|visit| visit.root == Root::Method)
        };
        if !context.guards.may_check() || context.built_for_avx || !walk.order.iter().any(is_hit) {
            return walk;
        }
        let exposed =
            Walk::new(context, Pointers::All, seeds.iter().copied().filter(|seed| seed.1.root != Root::Method));
        seeds.retain(|seed| exposed.visit(seed.0).is_some());
        Walk::new(context, Pointers::Certain, seeds.iter().copied())
    }

    /// Adds what Python calls, and says whether the module lets itself be loaded on this CPU.
    fn add_python_entries(&self, seeds: &mut Vec<Seed>, checked: Facts) -> bool {
        let (context, entries) = (self.context, roots::python_entries(self.context.program));
        seeds.extend(entries.set_up.iter().map(|&id| seed(id, Root::LoadHook, checked)));
        let callees =
            |id: FunctionId| std::iter::once(id).chain(context.program.links(id).iter().filter_map(Link::local_callee));
        let hooks = seeds.iter().filter(|seed| seed.1.root == Root::LoadHook).map(|seed| seed.0);
        let near: FxHashSet<FunctionId> = hooks.flat_map(callees).collect();
        if near.into_iter().flat_map(callees).any(|id| context.guards.gates(id).is_some_and(|gates| gates.raises)) {
            return false;
        }
        seeds.extend(entries.methods.iter().map(|&id| seed(id, Root::Method, checked)));
        true
    }

    fn flag_behind_pointers(&mut self, mut seeds: Vec<Seed>, exports: &Exports, checked: Facts, trials: Vec<Trial>) {
        let (context, counted) = (self.context, self.counted);
        let exposed = LazyCell::new(|| {
            let open = exports.all.iter().filter(|&&id| context.built_for_avx || !exports.is_picked(context, id));
            seeds.extend(open.map(|&id| seed(id, Root::Export, checked)));
            Walk::new(context, Pointers::All, seeds)
        });
        let unchecked = !context.guards.may_check();
        let raised = if exports.are_variants(context) {
            FeatureSet::EMPTY
        } else {
            baseline::raised_features(context) & counted
        };
        self.judgement.raised_baseline = !raised.is_empty();
        if unchecked || context.built_for_avx || !raised.is_empty() {
            let walk: &Walk = &exposed;
            self.flag(walk, None, |id, _| {
                let is_exported_kernel = || {
                    walk.visit(id).is_some_and(|visit| visit.root == Root::Export)
                        && walk.way_back(id).all(|id| context.distances[id as usize] != FAR)
                };
                let flags_did_it =
                    ((unchecked && !exports.are_mostly_kernels()) || context.built_for_avx) && context.is_routine(id);
                let nobody_checks =
                    (unchecked && !is_exported_kernel()) || (context.built_for_avx && !context.guards.probes);
                if flags_did_it || nobody_checks { counted } else { raised }
            });
        }

        // Finding what is exposed is costly, so it is done only if all the starts together lead to something.
        let fruitful = trials.into_iter().filter(|trial| trial.found.iter().any(|id| !self.flagged.contains(id)));
        for Trial { step, starts, .. } in fruitful.collect::<Vec<_>>() {
            let seeds = starts.iter().filter_map(|&id| Some(seed(id, exposed.visit(id)?.root, Facts::NONE)));
            let seeds = seeds.filter(|seed| !indexed::is_behind_table(context, &exposed, seed.0));
            let walk = Walk::new(context, Pointers::None, seeds);
            self.flag(&walk, Some(&exposed), step.counted(context, &walk, counted));
        }
    }

    fn try_all_starts(&self, step: StepUp) -> Trial {
        let (context, starts) = (self.context, step.starts(self.context));
        let walk = Walk::new(context, Pointers::None, starts.iter().map(|&id| seed(id, Root::Export, Facts::NONE)));
        let exposures = self.expose(&walk, step.counted(context, &walk, self.counted));
        Trial { step, starts, found: exposures.iter().map(|exposure| exposure.function).collect() }
    }

    /// `counted` gives the features that count in a function after some checks.
    fn expose(&self, walk: &Walk, counted: impl Fn(FunctionId, Facts) -> FeatureSet + Sync) -> Vec<Exposure> {
        let candidates: Vec<_> = walk
            .order
            .iter()
            .filter(|&id| self.context.distances[*id as usize] == 0 && !self.flagged.contains(id))
            .collect();
        candidates
            .into_par_iter()
            .filter_map(|&id| Exposure::new(self.context, id, walk.visit(id)?, |facts| counted(id, facts)))
            .collect()
    }

    /// Flags what `walk` has reached. Its seeds were themselves reached by the walk `earlier`.
    fn flag(&mut self, walk: &Walk, earlier: Option<&Walk>, counted: impl Fn(FunctionId, Facts) -> FeatureSet + Sync) {
        for mut exposure in self.expose(walk, counted) {
            exposure.path = walk.way_back(exposure.function).take(LONGEST_PATH).collect();
            if let Some((earlier, &start)) = earlier.zip(exposure.path.last()) {
                exposure.path.extend(earlier.way_back(start).skip(1).take(LONGEST_PATH));
            }
            exposure.path.reverse();
            self.flagged.insert(exposure.function);
            self.judgement.exposures.push(exposure);
        }
    }
}

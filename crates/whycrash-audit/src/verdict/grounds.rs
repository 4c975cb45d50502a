//! Applies the grounds that the parent module lists.

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use whycrash_binary::image::Target;
use whycrash_isa::FeatureSet;

use super::Context;
use super::certain::{Prover, Witness};
use super::walk::{Pointers, Visit, Walk};
use crate::guards::Facts;
use crate::machine::{Flow, Traits};
use crate::platform::Role;
use crate::program::{Callee, FunctionId, To};
use crate::report::Root;

/// A function in which the CPU can run into something.
#[derive(Clone, Debug)]
pub struct Exposure {
    pub function: FunctionId,
    pub root: Root,
    /// The functions from the root to this one.
    pub path: Vec<FunctionId>,
    /// What has been checked on that path.
    pub facts: Facts,
    /// The first faulting instruction, and what has been checked on the way to it.
    pub fault: Option<(u64, Facts)>,
    /// The features of all its faulting instructions, and their number.
    pub features: FeatureSet,
    pub places: usize,
    /// The first instruction that the CPU runs as another.
    pub misread: Option<u64>,
    /// Where it runs into bytes that cannot be decoded.
    pub undecodable: Option<u64>,
}

#[derive(Default)]
pub struct Judgement {
    /// The roots that cannot avoid a fault.
    pub unavoidable: Vec<(Root, Witness)>,
    /// The firmest first.
    pub exposures: Vec<Exposure>,
    /// The function that tests the CPU at the start, and ends the process on this one.
    pub refusal: Option<FunctionId>,
    /// Whether the whole file was compiled for a lacking feature.
    pub raised_baseline: bool,
    /// Exports that hold lacking instructions and are left to their callers.
    pub exported_kernels: Vec<FunctionId>,
}

struct Judge<'a> {
    context: &'a Context<'a>,
    judgement: Judgement,
    flagged: FxHashSet<FunctionId>,
}

fn seed(id: FunctionId, root: Root, facts: Facts) -> (FunctionId, Visit) {
    (id, Visit { from: None, root, facts })
}

impl Judgement {
    pub fn new(context: &Context<'_>) -> Self {
        let mut judge = Judge { context, judgement: Self::default(), flagged: FxHashSet::default() };
        let (mut seeds, checked) = judge.unasked_seeds();
        judge.prove(&seeds);
        let firm = Walk::new(context, Pointers::Certain, seeds.iter().copied());
        judge.flag(&firm, None, |_, _| context.lacking);
        if judge.judgement.refusal.is_none() {
            let exports = judge.exports();
            judge.flag_from_exports(&exports, checked);
            seeds.extend(exports.iter().map(|&id| seed(id, Root::Export, checked)));
            judge.flag_behind_pointers(seeds);
            let is_kernel = |id: &FunctionId| {
                context.program.function(*id).features.intersects(context.faulting) && !judge.flagged.contains(id)
            };
            judge.judgement.exported_kernels = exports.into_iter().filter(is_kernel).collect();
        }
        judge.judgement
    }
}

impl Judge<'_> {
    /// The unasked roots up to one that turns this CPU away, and what they have all checked.
    fn unasked_seeds(&mut self) -> (Vec<(FunctionId, Visit)>, Facts) {
        let (mut seeds, mut checked) = (Vec::new(), Facts::NONE);
        for &(id, root) in &self.context.roots {
            seeds.push(seed(id, root, checked));
            if root == Root::Constructor && self.context.guards.refuses(id) {
                self.judgement.refusal = Some(id);
                break;
            } else if root == Root::Constructor {
                checked = checked | self.context.guards.after(id);
            }
        }
        (seeds, checked)
    }

    fn prove(&mut self, seeds: &[(FunctionId, Visit)]) {
        let (context, mut prover) = (self.context, Prover::new(self.context));
        // A library may hold several modules, of which only one is ever loaded.
        let hooks = seeds.iter().filter(|seed| seed.1.root == Root::LoadHook).count();
        for &(id, visit) in seeds {
            let surely_runs = match visit.root {
                Root::LoadHook => hooks == 1 && context.program.image.entry.is_none(),
                Root::Resolver => false,
                _ => true,
            };
            match surely_runs.then(|| prover.always_faults(id)).flatten() {
                Some(witness) => self.judgement.unavoidable.push((visit.root, witness)),
                None if visit.root == Root::Constructor
                    && self.judgement.unavoidable.is_empty()
                    && self.may_divert(id) =>
                {
                    break;
                }
                None => {}
            }
        }
    }

    /// Whether a constructor may end the process, or make it survive a fault, before later roots run.
    fn may_divert(&self, id: FunctionId) -> bool {
        let program = self.context.program;
        let may_check = self.context.leads_to_check[id as usize] || self.context.guards.may_delegate;
        let diverts = |role| role == Role::Exits || role == Role::Diverts || (role == Role::Fails && may_check);
        let never_returns = |link: &crate::program::Link| matches!(link.callee(), Some(callee @ Callee::Local(_)) if program.never_returns(callee));
        let stops_itself =
            program.function(id).traits.contains(Traits::SYSTEM_CALL) || program.links(id).iter().any(never_returns);
        program.reaches_role(Callee::Local(id), 3, &diverts) || (may_check && stops_itself)
    }

    fn exports(&self) -> Vec<FunctionId> {
        let program = self.context.program;
        let exports = program.image.exports.iter().filter(|_| program.image.entry.is_none());
        let mut exports: Vec<_> = exports.filter_map(|export| program.starting_at(export.address)).collect();
        exports.sort_unstable();
        exports.dedup();
        let unasked: FxHashSet<_> = self.context.roots.iter().map(|root| root.0).collect();
        exports.retain(|id| !unasked.contains(id));
        exports
    }

    fn is_routine(&self, id: FunctionId) -> bool {
        !self.context.program.function(id).traits.contains(Traits::DELIBERATE)
    }

    fn flag_from_exports(&mut self, exports: &[FunctionId], checked: Facts) {
        let (context, program) = (self.context, self.context.program);
        let is_exported = |id: FunctionId| exports.binary_search(&id).is_ok();
        let mut ordinary: FxHashSet<FunctionId> = exports.iter().copied().collect();
        ordinary.retain(|&id| context.distances[id as usize] != 0 || context.guards.is_aware(id));
        // An export that the file itself picks by pointer, or calls behind a check, is a kernel or a wrapper of one.
        let pointed_to = program.image.pointers.iter().filter_map(|pointer| match pointer.target {
            Target::Address(address) if !program.is_linkage_slot(pointer) => program.starting_at(address),
            _ => None,
        });
        let taken = program
            .ids()
            .flat_map(|id| program.links(id))
            .filter_map(|link| if let To::Takes(id) = link.to { Some(id) } else { None });
        if context.guards.probes || context.guards.may_delegate {
            pointed_to.chain(taken).for_each(|id| _ = ordinary.remove(&id));
        }
        let is_guarded = |id: FunctionId, caller: FunctionId| {
            let mut calls = program.links(caller).iter().filter(|link| link.local_callee() == Some(id));
            calls.any(|call| {
                context.guards.gates(caller).at(program.function(caller).start + u64::from(call.site)).is_none()
            })
        };
        let is_ordinary = |&&id: &&FunctionId| {
            ordinary.contains(&id)
                && (context.distances[id as usize] == u8::MAX
                    || !context
                        .callers
                        .of(id)
                        .iter()
                        .take(16)
                        .any(|&caller| context.guards.is_aware(caller) && is_guarded(id, caller)))
        };
        let walk = Walk::new(
            context,
            Pointers::None,
            exports.iter().filter(is_ordinary).map(|&id| seed(id, Root::Export, checked)),
        );
        let counted = context.lacking - context.families.system;
        let routine: Vec<bool> = program.ids().map(|id| self.is_routine(id)).collect();
        self.flag(&walk, None, |id, facts| {
            if facts != Facts::NONE || !is_exported(id) || routine[id as usize] { counted } else { FeatureSet::EMPTY }
        });
    }

    fn flag_behind_pointers(&mut self, seeds: Vec<(FunctionId, Visit)>) {
        let (context, program, families) = (self.context, self.context.program, self.context.families);
        let walk = Walk::new(context, Pointers::All, seeds);
        let counted = context.lacking - families.system;
        let unchecked = !context.guards.probes && !context.guards.may_delegate;
        let baseline = if context.built_for_avx && context.lacking.contains_all(families.new_vector) {
            counted
        } else {
            FeatureSet::EMPTY
        };
        self.judgement.raised_baseline = !baseline.is_empty();
        self.flag(&walk, None, |id, facts| {
            let routine = !program.function(id).traits.contains(Traits::DELIBERATE);
            let from_outside = walk.visits[id as usize].is_some_and(|visit| {
                visit.root == Root::Export
                    && walk.path_to(id).iter().all(|&id| context.distances[id as usize] != u8::MAX)
            });
            if facts != Facts::NONE
                || (unchecked && (routine || !from_outside))
                || (context.built_for_avx && (routine || !context.guards.probes))
            {
                counted
            } else {
                baseline & counted
            }
        });

        let is_old_vector =
            |id| program.function(id).traits & (Traits::OLD_VECTOR | Traits::NEW_VECTOR) == Traits::OLD_VECTOR;
        self.flag_from_anchors(&walk, is_old_vector, |id| program.function(id).traits.contains(Traits::NEW_VECTOR));
        let is_old_scalar = |id| {
            program.function(id).traits.contains(Traits::OLD_SCALAR)
                && !program.function(id).features.intersects(families.new_scalar)
        };
        self.flag_from_anchors(&walk, is_old_scalar, |id| {
            program.function(id).features.intersects(families.new_scalar)
        });
    }

    /// Flags routine uses in functions built the new way that are called from functions built the old way.
    fn flag_from_anchors(
        &mut self,
        exposed: &Walk,
        is_old: impl Fn(FunctionId) -> bool,
        is_new: impl Fn(FunctionId) -> bool + Sync,
    ) {
        let (context, program) = (self.context, self.context.program);
        let anchors = exposed.order.iter().filter(|&&id| {
            context.distances[id as usize] != u8::MAX && context.distances[id as usize] != 0 && is_old(id)
        });
        let anchors = anchors.filter_map(|&id| Some(seed(id, exposed.visits[id as usize]?.root, Facts::NONE)));
        let walk = Walk::new(context, Pointers::None, anchors);
        self.flag(&walk, Some(exposed), |id, _| {
            match is_new(id) && !program.function(id).traits.contains(Traits::DELIBERATE) {
                true => context.lacking - context.families.system,
                false => FeatureSet::EMPTY,
            }
        });
    }

    /// Flags the visited functions. `counted` gives the features that count in a function after some checks.
    fn flag(&mut self, walk: &Walk, earlier: Option<&Walk>, counted: impl Fn(FunctionId, Facts) -> FeatureSet + Sync) {
        let candidates =
            walk.order.par_iter().filter(|&id| self.context.distances[*id as usize] == 0 && !self.flagged.contains(id));
        let exposures: Vec<Exposure> =
            candidates.filter_map(|&id| self.expose(id, walk.visits[id as usize]?, &counted)).collect();
        for mut exposure in exposures {
            let own = walk.path_to(exposure.function);
            exposure.path = earlier.map(|earlier| earlier.path_to(own[0])).unwrap_or_default();
            exposure.path.pop();
            exposure.path.extend(own);
            self.flagged.insert(exposure.function);
            self.judgement.exposures.push(exposure);
        }
    }

    fn expose(
        &self,
        id: FunctionId,
        visit: Visit,
        counted: &impl Fn(FunctionId, Facts) -> FeatureSet,
    ) -> Option<Exposure> {
        let (context, function) = (self.context, self.context.program.function(id));
        let unchecked = counted(id, visit.facts);
        let undecodable = function.traits.intersects(Traits::INVALID | Traits::UNRECOGNISED) && !unchecked.is_empty();
        if !function.features.intersects(unchecked) && !undecodable && !context.guards.is_aware(id) {
            return None;
        }
        let gates = context.guards.gates(id);
        let mut exposure = Exposure {
            function: id,
            root: visit.root,
            path: Vec::new(),
            facts: visit.facts,
            fault: None,
            features: FeatureSet::EMPTY,
            places: 0,
            misread: None,
            undecodable: None,
        };
        context.program.for_each_step(id, |step| {
            let is_undecoded = matches!(step.flow, Flow::Invalid | Flow::Unrecognised);
            let Some(facts) =
                (is_undecoded || step.features.intersects(context.lacking)).then(|| gates.at(step.address)).flatten()
            else {
                return;
            };
            let lacking =
                step.features & if facts == Facts::NONE { unchecked } else { counted(id, visit.facts | facts) };
            if lacking.intersects(context.faulting) {
                exposure.fault.get_or_insert((step.address, visit.facts | facts));
                (exposure.features, exposure.places) =
                    (exposure.features | (lacking & context.faulting), exposure.places + 1);
            } else if !lacking.is_empty() {
                exposure.misread.get_or_insert(step.address);
            } else if is_undecoded && undecodable {
                exposure.undecodable = Some(step.address);
            }
        });
        (exposure.fault.is_some() || exposure.misread.is_some() || exposure.undecodable.is_some()).then_some(exposure)
    }
}

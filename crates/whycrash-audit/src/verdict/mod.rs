//! Decides which instructions a CPU can run into.
//!
//! A place is flagged on one of these grounds, from the firmest down:
//!
//! 1. Something that runs unasked gets there by calls, and by pointers that are sure to be called.
//! 2. An export that is ordinary code gets there by calls.
//! 3. Some pointer leads there, and nothing can have chosen it: the file has no check, or the feature is its baseline.
//! 4. Some pointer leads to a function that was visibly built without the feature, and that calls the place.
//!
//! A pointer that leads straight to newer code is otherwise taken for dispatch.

mod baseline;
mod certain;
mod exports;
mod exposure;
mod grounds;
mod indexed;
mod roots;
mod step_up;
mod walk;

use std::sync::OnceLock;

pub use exposure::Exposure;
pub use grounds::Judgement;
use rayon::slice::ParallelSliceMut;
use whycrash_binary::image::Pointer;
use whycrash_isa::FeatureSet;

use crate::families::Families;
use crate::guards::{Closeness, Facts, Guards, Subject};
use crate::machine::{Access, Traits};
use crate::program::{FAR, FunctionId, Link, Program, To};
use crate::report::Root;

/// One program on one CPU.
pub struct Context<'a> {
    pub program: &'a Program<'a>,
    pub guards: Guards<'a>,
    pub families: Families,
    pub lacking: FeatureSet,
    /// What is lacking, less what runs as something else.
    pub faulting: FeatureSet,
    pub roots: Vec<(FunctionId, Root)>,
    /// For each function: how many direct calls away the nearest lacking or undecodable instruction is.
    distances: Vec<u8>,
    /// For each function that holds lacking instructions, or is a thin wrapper of one: how close something with the
    /// shape of a check must be to its call to be believed.
    borders: Vec<Option<Closeness>>,
    built_for_avx: bool,
    table_starts: OnceLock<Vec<u64>>,
}

impl<'a> Context<'a> {
    pub fn new(program: &'a Program<'a>, lacking: FeatureSet) -> Self {
        let arch = program.image.arch;
        let families = Families::of(arch);
        let is_foreign = |id| {
            program.function(id).features.intersects(lacking)
                || program.function(id).traits.intersects(Traits::INVALID | Traits::UNRECOGNISED)
        };
        let (distances, roots) = rayon::join(|| program.distances(is_foreign), || roots::unasked(program));
        let follow = distances.contains(&0) || program.may_skip_xgetbv();
        let main = roots.last().filter(|root| root.1 == Root::Start).map(|root| root.0);
        let mut context = Self {
            program,
            guards: Guards::new(program, Subject::new(arch, lacking, families.new_vector), main, follow),
            families,
            lacking,
            faulting: lacking - families.silent,
            roots,
            distances,
            borders: Vec::new(),
            built_for_avx: baseline::is_built_for_avx(program),
            table_starts: OnceLock::new(),
        };
        context.borders = context.find_borders();
        context
    }

    /// Whether a function's newer instructions are only those that compilers scatter through ordinary code.
    fn is_routine(&self, id: FunctionId) -> bool {
        !self.program.function(id).traits.contains(Traits::DELIBERATE)
    }

    /// Whether the file is built for AVX and the CPU has none, so that hardly any of it runs.
    fn is_all_lacking(&self) -> bool {
        self.built_for_avx && self.lacking.contains_all(self.families.new_vector)
    }

    /// Whether a function may be a kernel that only moves data: it calls nothing, and the file does test the CPU.
    fn may_be_plain_kernel(&self, id: FunctionId) -> bool {
        let calls = self.program.links(id).iter().any(|link| link.callee().is_some());
        self.guards.probes
            && !self.built_for_avx
            && !calls
            && self.program.function(id).traits.contains(Traits::NEW_VECTOR)
    }

    fn find_borders(&self) -> Vec<Option<Closeness>> {
        const LARGEST_WRAPPER: u64 = 1024;
        const MOST_CALLS_OF_WRAPPER: usize = 4;
        let own = |id: FunctionId| match (self.distances[id as usize], self.is_routine(id)) {
            (0, true) if self.may_be_plain_kernel(id) => Some(Closeness::Distant),
            (0, true) => (!self.is_all_lacking()).then_some(Closeness::Near),
            (0, false) => Some(if self.guards.probes { Closeness::Distant } else { Closeness::Near }),
            _ => None,
        };
        let mut borders: Vec<_> = self.program.ids().map(own).collect();
        for distance in 1..=2 {
            for id in self.program.ids().filter(|&id| self.distances[id as usize] == distance) {
                let function = self.program.function(id);
                let is_thin = function.end - function.start <= LARGEST_WRAPPER
                    && self.program.callers(id).len() <= MOST_CALLS_OF_WRAPPER;
                // A kernel for AVX2 may well leave all that is newer than AVX to its helpers.
                if is_thin || (function.traits.contains(Traits::NEW_VECTOR) && !self.built_for_avx) {
                    borders[id as usize] = self.nearer_callees(id).filter_map(|callee| borders[callee as usize]).max();
                }
            }
        }
        borders
    }

    /// The functions that `id` calls and that are nearer to a lacking instruction.
    fn nearer_callees(&self, id: FunctionId) -> impl Iterator<Item = FunctionId> {
        let callees = self.program.links(id).iter().filter_map(Link::local_callee);
        callees.filter(move |&callee| self.distances[callee as usize] < self.distances[id as usize])
    }

    /// The lacking features of a function that has a border, or of those that it wraps.
    fn wrapped_features(&self, id: FunctionId) -> FeatureSet {
        let wrapped = self.nearer_callees(id).filter(|&callee| self.borders[callee as usize].is_some());
        wrapped.map(|callee| self.wrapped_features(callee)).collect::<FeatureSet>()
            | (self.program.function(id).features & self.lacking)
    }

    /// What has been checked when `id` follows `link` to `target`, or `None` if a check keeps the CPU from doing so.
    fn gate(&self, id: FunctionId, link: &Link, target: FunctionId) -> Option<Facts> {
        let address = self.program.function(id).start + u64::from(link.site);
        let facts = self.guards.checked(id, address)?;
        let picks_kernel = link.callee().is_none() && !self.is_routine(target);
        // Between two functions that the compiler has filled with the feature, no check is to be expected.
        let has_avx = |id| self.program.function(id).features.intersects(self.families.new_vector);
        let has_bmi =
            |id| self.program.function(id).features.intersects(self.families.new_scalar | self.families.silent);
        let is_older = |id| self.program.function(id).traits.contains(Traits::OLD_SCALAR) && !has_bmi(id);
        let steps_up = self.distances[id as usize] != 0
            || (has_avx(target) && !has_avx(id) && !self.built_for_avx)
            || (has_bmi(target) && is_older(id) && self.guards.probes);
        let border = self.borders[target as usize]
            .map(|border| if picks_kernel { Closeness::Distant } else { border })
            .filter(|&border| border == Closeness::Distant || steps_up);
        border.is_none_or(|border| self.guards.shape_before(id, address) < border).then_some(facts)
    }

    pub fn holds_unrecognised_code(&self) -> bool {
        self.program.functions.iter().any(|function| function.traits.contains(Traits::UNRECOGNISED))
    }

    /// Whether a check leads to `id`: one closes a link to it or to a function that calls it, or picks its address.
    pub fn is_behind_check(&self, id: FunctionId) -> bool {
        let distances = self.program.distances(|other| other == id);
        let leads_there = |checker: FunctionId, link: &Link| match (link.to(), link.local_callee()) {
            (To::Takes(taken), _) => distances[taken as usize] != FAR && self.guards.gates(checker).is_some(),
            (_, callee) => callee
                .is_some_and(|callee| distances[callee as usize] <= 2 && self.gate(checker, link, callee).is_none()),
        };
        self.program.ids().any(|checker| self.program.links(checker).iter().any(|link| leads_there(checker, link)))
    }

    /// The functions and tables that are mentioned beside a test of the CPU, and so are its candidates.
    fn candidates(&self) -> impl Iterator<Item = To> {
        let is_hook = |id| self.roots.contains(&(id, Root::LoadHook));
        let choosers = self
            .program
            .ids()
            .filter_map(|id| Some((id, self.guards.gates(id).filter(|gates| gates.tests_cpu)?, is_hook(id))));
        choosers.collect::<Vec<_>>().into_iter().flat_map(|(id, gates, is_hook)| {
            let start = self.program.function(id).start;
            let links = self
                .program
                .links(id)
                .iter()
                .filter(move |link| !is_hook || gates.at(start + u64::from(link.site)).is_none());
            links.map(|link| link.to()).filter(|to| matches!(to, To::Takes(_) | To::Data(Access::Address, _)))
        })
    }

    /// The first address after `address` that code or data mentions.
    fn table_end(&self, address: u64) -> u64 {
        let starts = self.table_starts.get_or_init(|| {
            let (program, image) = (self.program, self.program.image);
            let links = program.ids().flat_map(|id| program.links(id));
            let mut starts: Vec<u64> = links
                .filter_map(
                    |link| if let To::Data(Access::Address, address) = link.to() { Some(address) } else { None },
                )
                .collect();
            starts.extend(image.pointers().iter().filter_map(Pointer::address));
            starts.extend(image.segments.iter().map(|segment| segment.addresses.end));
            let slots = image
                .pointers()
                .first()
                .zip(image.pointers().last())
                .map_or(0..0, |(first, last)| first.slot..last.slot + 1);
            starts.retain(|start| slots.contains(start) && image.code_at(*start).is_none());
            starts.par_sort_unstable();
            starts.dedup();
            starts
        });
        starts.get(starts.partition_point(|&start| start <= address)).copied().unwrap_or(u64::MAX)
    }
}

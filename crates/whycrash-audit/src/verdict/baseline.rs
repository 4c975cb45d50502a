//! Tells a file whose compiler flags raised its baseline from one that holds some kernels.

use whycrash_isa::FeatureSet;

use super::Context;
use crate::machine::Traits;
use crate::program::{FunctionId, Program};

/// With AVX allowed, a compiler encodes even scalar code with it. Libraries that are mostly kernels stay below this.
const AVX_SHARE: f64 = 0.9;

/// Other features leave no such mark. Kernels are few, and lie together, so a feature counts as the baseline if at least
/// so many functions use it in passing, and one in so many of all, in so many of 32 equal slices of the file.
const FEWEST_FUNCTIONS: usize = 10;
const RAREST: usize = 500;
const FEWEST_SLICES: u32 = 10;
/// So many functions on either side may come from the same source file.
const NEIGHBOURS: usize = 32;

/// Whether nearly every function that touches vector registers uses the AVX encodings.
pub fn is_built_for_avx(program: &Program<'_>) -> bool {
    let count =
        |test: &dyn Fn(Traits) -> bool| program.functions.iter().filter(|function| test(function.traits)).count();
    let new = count(&|traits| traits.contains(Traits::NEW_VECTOR));
    let old = count(&|traits| traits.contains(Traits::OLD_VECTOR) && !traits.contains(Traits::NEW_VECTOR));
    new > 0 && new as f64 >= AVX_SHARE * (new + old) as f64
}

/// The lacking features that the whole file was compiled for.
pub fn raised_features(context: &Context<'_>) -> FeatureSet {
    let (program, arch) = (context.program, context.program.image.arch);
    if context.is_all_lacking() {
        let routine = program.ids().filter(|&id| context.is_routine(id));
        return routine.map(|id| program.function(id).features & context.lacking).collect();
    }
    let candidates = context.lacking - context.families.new_vector - context.families.system;
    // Sources that are compiled once for each kind of CPU are all over the file too, but beside their copies for AVX.
    let is_beside_avx = |id: FunctionId| {
        let mut neighbours =
            program.functions.iter().skip((id as usize).saturating_sub(NEIGHBOURS)).take(2 * NEIGHBOURS);
        !context.built_for_avx && neighbours.any(|function| function.traits.contains(Traits::NEW_VECTOR))
    };
    let is_holder = |&id: &FunctionId| {
        let function = program.function(id);
        function.features.intersects(candidates)
            && !function.traits.contains(Traits::NEW_VECTOR)
            && context.guards.gates(id).is_none()
            && !is_beside_avx(id)
    };
    let holders: Vec<FunctionId> = program.ids().filter(is_holder).collect();
    let used: FeatureSet = holders.iter().map(|&id| program.function(id).features & candidates).collect();
    let fewest = FEWEST_FUNCTIONS.max(program.functions.len() / RAREST);
    let is_widespread = |feature: &FeatureSet| {
        let own = holders.iter().filter(|&&id| program.function(id).features.intersects(*feature));
        let (routine, deliberate): (Vec<FunctionId>, Vec<FunctionId>) = own.partition(|&&id| context.is_routine(id));
        let slices = routine
            .iter()
            .fold(0_u32, |slices, &id| slices | 1 << (u64::from(id) * 32 / program.functions.len() as u64));
        routine.len() >= fewest.max(deliberate.len()) && slices.count_ones() >= FEWEST_SLICES
    };
    used.features(arch).iter().map(|feature| FeatureSet::of(arch, [feature])).filter(is_widespread).collect()
}

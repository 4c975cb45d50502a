//! The kinds of call that no dispatch explains: from a function that is a *start* to one that is *telling*.

use whycrash_isa::FeatureSet;

use super::Context;
use super::walk::{LONGEST_PATH, Walk};
use crate::guards::Facts;
use crate::machine::Traits;
use crate::program::{FAR, FunctionId};

#[derive(Clone, Copy)]
pub enum StepUp {
    /// From the old vector encodings to routine code in the new ones.
    Vector,
    /// The same for scalar instructions.
    Scalar,
    /// Past a test for some other feature. A function that tests the CPU is not itself chosen by a test.
    Tested,
}

impl StepUp {
    pub const ALL: [Self; 3] = [Self::Vector, Self::Scalar, Self::Tested];

    /// Those that may lead to something.
    pub fn starts(self, context: &Context<'_>) -> Vec<FunctionId> {
        let may_lead = |id: FunctionId| context.distances[id as usize] != FAR || context.guards.gates(id).is_some();
        context.program.ids().filter(|&id| self.is_start(context, id) && may_lead(id)).collect()
    }

    /// Which of `features` count in a function that a walk from the starts has reached, after some checks.
    pub fn counted(
        self,
        context: &Context<'_>,
        walk: &Walk,
        features: FeatureSet,
    ) -> impl Fn(FunctionId, Facts) -> FeatureSet + Sync {
        move |id, facts| {
            let is_beyond_start = facts != Facts::NONE || walk.visit(id).is_some_and(|visit| visit.from.is_some());
            if is_beyond_start && self.is_telling(context, walk, id, facts) { features } else { FeatureSet::EMPTY }
        }
    }

    fn is_start(self, context: &Context<'_>, id: FunctionId) -> bool {
        let (program, function) = (context.program, context.program.function(id));
        // A template keeps the file's flags, even where a kernel with a target of its own is its only user.
        let serves_kernels = || {
            let callers = program.callers(id);
            context.guards.probes
                && !callers.is_empty()
                && callers.iter().all(|&caller| program.function(caller).traits.contains(Traits::NEW_VECTOR))
        };
        match self {
            Self::Vector => {
                function.traits & (Traits::OLD_VECTOR | Traits::NEW_VECTOR) == Traits::OLD_VECTOR && !serves_kernels()
            }
            Self::Scalar => {
                function.traits.contains(Traits::OLD_SCALAR)
                    && !function.features.intersects(context.families.new_scalar)
            }
            Self::Tested => context.guards.gates(id).is_some_and(|gates| gates.tests_cpu),
        }
    }

    fn is_telling(self, context: &Context<'_>, walk: &Walk, id: FunctionId, facts: Facts) -> bool {
        let (program, function) = (context.program, context.program.function(id));
        // What a kernel calls says no more than the kernel does.
        let is_kernel =
            |id| context.guards.probes && program.function(id).traits.contains(Traits::NEW_VECTOR | Traits::DELIBERATE);
        match self {
            Self::Vector => {
                function.traits.contains(Traits::NEW_VECTOR)
                    && context.is_routine(id)
                    && !context.may_be_plain_kernel(id)
                    && !walk.way_back(id).take(LONGEST_PATH).any(is_kernel)
            }
            Self::Scalar => function.features.intersects(context.families.new_scalar) && context.is_routine(id),
            Self::Tested => !context.guards.subject().features(facts).is_empty(),
        }
    }
}

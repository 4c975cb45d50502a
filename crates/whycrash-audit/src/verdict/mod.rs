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
mod grounds;
mod roots;
mod walk;

use std::sync::OnceLock;

use baseline::Callers;
pub use grounds::{Exposure, Judgement};
use whycrash_binary::image::Target;
use whycrash_isa::FeatureSet;

use crate::families::Families;
use crate::guards::{Guards, Subject};
use crate::machine::{Access, Traits};
use crate::program::{FunctionId, Program, To};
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
    callers: &'a Callers,
    /// For each function: how many direct calls away the nearest lacking or undecodable instruction is.
    distances: &'a [u8],
    /// For each function: whether it handles feature bits, or calls one that does.
    leads_to_check: Vec<bool>,
    built_for_avx: bool,
    main: Option<FunctionId>,
    is_python_module: bool,
    table_starts: OnceLock<Vec<u64>>,
}

/// Runs `work` with the analysis of `program` for a CPU that lacks `lacking`.
pub fn analyse<T>(program: &Program<'_>, lacking: FeatureSet, work: impl FnOnce(&Context<'_>) -> T) -> T {
    let (image, callers) = (program.image, Callers::new(program));
    let families = Families::of(image.arch);
    let distances = baseline::distances(program, &callers, |id| {
        program.function(id).features.intersects(lacking)
            || program.function(id).traits.intersects(Traits::INVALID | Traits::UNRECOGNISED)
    });
    let built_for_avx = baseline::is_built_for_avx(program);
    let by_shape = !(built_for_avx && lacking.contains_all(families.new_vector));
    let guards = Guards::new(program, Subject::new(image.arch, lacking, families.new_vector), &distances, by_shape);
    let leads_to_check = baseline::distances(program, &callers, |id| guards.is_aware(id))
        .iter()
        .map(|&distance| distance != u8::MAX)
        .collect();
    let roots = roots::unasked(program);
    let main = roots.last().filter(|root| root.1 == Root::Start).map(|root| root.0);
    work(&Context {
        program,
        guards,
        families,
        lacking,
        faulting: lacking - families.silent,
        roots,
        callers: &callers,
        distances: &distances,
        leads_to_check,
        built_for_avx,
        main,
        is_python_module: image.exports.iter().any(|export| export.name.starts_with(b"PyInit_")),
        table_starts: OnceLock::new(),
    })
}

impl Context<'_> {
    pub fn holds_unrecognised_code(&self) -> bool {
        self.program.functions.iter().any(|function| function.traits.contains(Traits::UNRECOGNISED))
    }

    /// Whether a check leads to `id`: one closes a link to it or to a function that calls it, or picks its address.
    pub fn is_behind_check(&self, id: FunctionId) -> bool {
        let program = self.program;
        let distances = baseline::distances(program, self.callers, |other| other == id);
        program.ids().filter(|&checker| self.guards.is_aware(checker) || distances[checker as usize] <= 2).any(
            |checker| {
                program.links(checker).iter().any(|link| {
                    let closed = || {
                        self.guards.gates(checker).at(program.function(checker).start + u64::from(link.site)).is_none()
                    };
                    match link.to {
                        To::Takes(taken) => distances[taken as usize] != u8::MAX && self.guards.is_aware(checker),
                        _ => {
                            link.local_callee().is_some_and(|callee| distances[callee as usize] != u8::MAX) && closed()
                        }
                    }
                })
            },
        )
    }

    /// The first address after `address` that code or data mentions.
    fn table_end(&self, address: u64) -> u64 {
        let starts = self.table_starts.get_or_init(|| {
            let (program, image) = (self.program, self.program.image);
            let links = program.ids().flat_map(|id| program.links(id));
            let mut starts: Vec<u64> = links
                .filter_map(|link| if let To::Data(Access::Address, address) = link.to { Some(address) } else { None })
                .collect();
            starts.extend(image.pointers.iter().filter_map(|pointer| {
                if let Target::Address(address) = pointer.target { Some(address) } else { None }
            }));
            starts.extend(image.segments.iter().map(|segment| segment.addresses.end));
            let slots = image
                .pointers
                .first()
                .zip(image.pointers.last())
                .map_or(0..0, |(first, last)| first.slot..last.slot + 1);
            starts.retain(|start| slots.contains(start) && image.code_at(*start).is_none());
            rayon::slice::ParallelSliceMut::par_sort_unstable(&mut starts[..]);
            starts.dedup();
            starts
        });
        starts.get(starts.partition_point(|&start| start <= address)).copied().unwrap_or(u64::MAX)
    }
}

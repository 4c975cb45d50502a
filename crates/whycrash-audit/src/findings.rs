//! Puts what the analysis has found into words, with names, lines and instructions.

use std::cell::OnceCell;
use std::sync::Arc;

use whycrash_binary::{ModuleFile, demangle};
use whycrash_isa::{Feature, FeatureSet};

use crate::float_mode::{self, Change};
use crate::guards::Facts;

use crate::program::FunctionId;
use crate::report::{Finding, FindingKind, Root};
use crate::verdict::{Context, Exposure, Judgement};

/// A longer path loses its middle.
const LONGEST_PATH: usize = 12;

/// A finding that has no names yet.
struct Draft {
    kind: FindingKind,
    address: u64,
    root: Option<Root>,
    path: Vec<FunctionId>,
    features: FeatureSet,
    checked: FeatureSet,
    places: usize,
    change: Option<Change>,
}

impl Draft {
    fn new(kind: FindingKind, address: u64, root: Option<Root>, path: &[FunctionId]) -> Self {
        Self {
            kind,
            address,
            root,
            path: path.to_vec(),
            features: FeatureSet::EMPTY,
            checked: FeatureSet::EMPTY,
            places: 1,
            change: None,
        }
    }
}

/// At most `limit` findings, the gravest first, and the number of the others. `module` gives source lines.
pub fn describe(
    context: &Context<'_>,
    judgement: &Judgement,
    limit: usize,
    module: &dyn Fn() -> Arc<ModuleFile>,
) -> (Vec<Finding>, usize) {
    let mut drafts = drafts(context, judgement);
    let total = drafts.len();
    // The first finding of each kind, and the first for each feature, are kept whatever the limit.
    let (mut features, mut kinds, mut kept) = (FeatureSet::EMPTY, Vec::new(), 0);
    drafts.retain(|draft| {
        let is_news = !features.contains_all(draft.features) || !kinds.contains(&draft.kind);
        (features, kept) = (features | draft.features, kept + 1);
        kinds.extend(is_news.then_some(draft.kind));
        is_news || kept <= limit
    });
    let program = context.program;
    let mut starts: Vec<u64> =
        drafts.iter().flat_map(|draft| &draft.path).map(|&id| program.function(id).start).collect();
    starts.sort_unstable();
    starts.dedup();
    let names = if starts.is_empty() { Vec::new() } else { program.image.names_of(&starts) };
    let describer = Describer { context, starts, names, module: OnceCell::new(), open_module: module };
    (drafts.iter().map(|draft| describer.finding(draft)).collect(), total - drafts.len())
}

fn drafts(context: &Context<'_>, judgement: &Judgement) -> Vec<Draft> {
    let program = context.program;
    let mut drafts = Vec::new();
    for (root, witness) in &judgement.unavoidable {
        let path: Vec<_> = witness.calls.iter().rev().copied().collect();
        drafts.push(Draft {
            features: witness.features,
            ..Draft::new(FindingKind::Unavoidable, witness.address, Some(*root), &path)
        });
    }
    let proven: rustc_hash::FxHashMap<_, _> =
        drafts.iter().enumerate().map(|(index, draft)| (draft.path.last().copied(), index)).collect();
    for exposure in &judgement.exposures {
        match proven.get(&Some(exposure.function)) {
            Some(&index) => {
                (drafts[index].features, drafts[index].places) =
                    (drafts[index].features | exposure.features, exposure.places.max(1))
            }
            None => drafts.extend(exposure_drafts(context, exposure)),
        }
    }
    for &(id, _) in context.roots.iter().filter(|root| root.1 == Root::Constructor) {
        drafts.extend(float_mode::find(program, id).map(|found| Draft {
            change: Some(found.change),
            ..Draft::new(FindingKind::FloatMode, found.address, Some(Root::Constructor), &found.path)
        }));
    }
    drafts.extend(
        judgement
            .refusal
            .map(|(id, root)| Draft::new(FindingKind::Refusal, program.function(id).start, Some(root), &[id])),
    );
    drafts.extend(check_without_xgetbv(context));
    drafts.sort_by_key(|draft| draft.kind);
    drafts
}

fn exposure_drafts(context: &Context<'_>, exposure: &Exposure) -> impl Iterator<Item = Draft> {
    let draft = |kind, address| Draft::new(kind, address, Some(exposure.root), &exposure.path);
    let fault = exposure.fault.map(|(address, facts)| {
        let checked = if facts == Facts::NONE { FeatureSet::EMPTY } else { context.guards.subject().features(facts) };
        let kind = if checked.is_empty() { FindingKind::Unguarded } else { FindingKind::WrongCheck };
        Draft { features: exposure.features, checked, places: exposure.places, ..draft(kind, address) }
    });
    let misread = exposure
        .misread
        .map(|address| Draft { features: context.families.silent, ..draft(FindingKind::WrongResult, address) });
    [fault, misread, exposure.undecodable.map(|address| draft(FindingKind::Undecodable, address))].into_iter().flatten()
}

/// A test of CPUID's AVX bits in a file that holds AVX code and never runs XGETBV.
fn check_without_xgetbv(context: &Context<'_>) -> Option<Draft> {
    let program = context.program;
    if !program.may_skip_xgetbv() {
        return None;
    }
    program
        .ids()
        .find_map(|id| Some(Draft::new(FindingKind::NoXgetbv, context.guards.gates(id)?.tests_avx?, None, &[id])))
}

struct Describer<'a> {
    context: &'a Context<'a>,
    starts: Vec<u64>,
    names: Vec<Option<&'a [u8]>>,
    module: OnceCell<Arc<ModuleFile>>,
    open_module: &'a dyn Fn() -> Arc<ModuleFile>,
}

fn listed(features: &[Feature]) -> String {
    features.iter().map(Feature::name).collect::<Vec<_>>().join(", ")
}

impl Describer<'_> {
    fn calls_at(&self, address: u64) -> Vec<whycrash_binary::Call> {
        self.module.get_or_init(self.open_module).calls_at(address.wrapping_sub(self.context.program.image.base))
    }

    fn name(&self, id: FunctionId) -> Option<String> {
        let start = self.context.program.function(id).start;
        match self.names[self.starts.binary_search(&start).ok()?] {
            Some(name @ [_, ..]) => Some(demangle(&String::from_utf8_lossy(name)).to_string()),
            _ => self.calls_at(start).pop()?.function,
        }
    }

    fn call_path(&self, path: &[FunctionId]) -> Vec<String> {
        let label = |&id: &FunctionId| {
            self.name(id).unwrap_or_else(|| format!("{:#x}", self.context.program.function(id).start))
        };
        if path.len() <= LONGEST_PATH {
            return path.iter().map(label).collect();
        }
        let (first, last) = (&path[..LONGEST_PATH / 2], &path[path.len() - LONGEST_PATH / 2..]);
        first.iter().map(label).chain(["...".to_owned()]).chain(last.iter().map(label)).collect()
    }

    fn finding(&self, draft: &Draft) -> Finding {
        let image = self.context.program.image;
        let instruction = whycrash_isa::decode(image.arch, image.bytes_at(draft.address), draft.address);
        let instruction = instruction
            .filter(|_| !matches!(draft.kind, FindingKind::Refusal | FindingKind::NoXgetbv | FindingKind::Undecodable));
        let source = self.calls_at(draft.address).into_iter().next();
        let (features, checked_features) =
            (draft.features.features(image.arch), draft.checked.without_implied(image.arch).features(image.arch));
        let mut flags: Vec<_> = draft
            .features
            .without_implied(image.arch)
            .features(image.arch)
            .iter()
            .filter_map(|feature| feature.info(image.arch)?.compiler_flag)
            .collect();
        flags.extend((draft.change == Some(Change::FlushesToZero)).then_some("-ffast-math"));
        flags.dedup();
        Finding {
            kind: draft.kind,
            summary: summary(draft, &listed(&features), &listed(&checked_features)),
            features,
            checked_features,
            address: Some(format!("{:#x}", draft.address)),
            instruction: instruction.map(|instruction| instruction.text),
            function: draft.path.last().and_then(|&id| self.name(id)),
            file: source.as_ref().and_then(|call| call.file.clone()),
            line: source.and_then(|call| call.line),
            places: draft.places,
            root: draft.root,
            call_path: self.call_path(&draft.path),
            likely_flag: (!flags.is_empty()).then(|| flags.join(" ")),
            library: None,
        }
    }
}

fn summary(draft: &Draft, features: &str, checked: &str) -> String {
    let root = match draft.root {
        Some(Root::Resolver) => "an IFUNC resolver",
        Some(Root::Constructor) => "a constructor",
        Some(Root::Start) => "the program's start",
        Some(Root::LoadHook) => "the module's load hook",
        Some(Root::Method) => "a Python method",
        Some(Root::Export) | None => "an export",
    };
    match draft.kind {
        FindingKind::Unavoidable => format!("{root} cannot avoid code that needs {features}"),
        FindingKind::WrongCheck => format!("code that needs {features} is behind a check for {checked} only"),
        FindingKind::Undecodable => format!("{root} reaches bytes that cannot be decoded"),
        FindingKind::WrongResult => {
            format!("{root} reaches `lzcnt`, which this CPU runs as `bsr`: a wrong result, with no fault")
        }
        FindingKind::NoXgetbv => {
            "AVX is tested with CPUID alone, never XGETBV, so it fails where the system has switched AVX off".to_owned()
        }
        FindingKind::FloatMode if draft.change == Some(Change::FlushesToZero) => {
            "a constructor turns on flush-to-zero for the whole process".to_owned()
        }
        FindingKind::FloatMode => "a constructor unmasks floating-point traps for the whole process".to_owned(),
        FindingKind::Refusal => "a constructor tests the CPU, and exits on this one".to_owned(),
        FindingKind::Unguarded | FindingKind::NeededLibrary | FindingKind::Requirement => {
            format!("{root} reaches code that needs {features} with no check")
        }
    }
}

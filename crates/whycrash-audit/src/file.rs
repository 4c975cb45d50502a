//! The audit of one image.

use std::sync::Arc;

use whycrash_binary::ModuleFile;
use whycrash_binary::image::Image;
use whycrash_isa::{Arch, Feature, FeatureSet, Model};

use crate::families::Families;
use crate::findings;
use crate::guards::Facts;
use crate::program::Program;
use crate::report::{FileAudit, FindingKind, Needs, Verdict};
use crate::verdict::{Context, Judgement};

/// What is asked about an image.
pub struct Request<'a> {
    pub path: String,
    /// What the CPU lacks, or `None` to find the oldest level that will do.
    pub lacking: Option<FeatureSet>,
    pub most_findings: usize,
    /// Opens the image's symbols and lines.
    pub module: &'a dyn Fn() -> Arc<ModuleFile>,
}

pub fn audit(image: &Image<'_>, request: &Request<'_>) -> FileAudit {
    let program = Program::new(image);
    match request.lacking {
        Some(lacking) => audit_for(&program, lacking, request),
        None => find_oldest_level(&program, request),
    }
}

fn used_features(program: &Program<'_>) -> FeatureSet {
    program.functions.iter().map(|function| function.features).collect()
}

fn audit_for(program: &Program<'_>, lacking: FeatureSet, request: &Request<'_>) -> FileAudit {
    let (arch, missing) = (program.image.arch, used_features(program) & lacking);
    let context = &Context::new(program, lacking);
    let judgement = Judgement::new(context);
    let (findings, more_findings) = findings::describe(context, &judgement, request.most_findings, request.module);
    let faults = judgement.exposures.iter().filter(|exposure| exposure.fault.is_some());
    let unguarded = faults
        .clone()
        .map(|exposure| exposure.features)
        .chain(judgement.unavoidable.iter().map(|proof| proof.1.features));
    FileAudit {
        path: request.path.clone(),
        arch,
        verdict: decide(context, &judgement, missing),
        missing_features: missing.features(arch),
        unguarded_features: unguarded.collect::<FeatureSet>().features(arch),
        unguarded_places: faults.clone().map(|exposure| exposure.places).sum(),
        unguarded_functions: faults.count(),
        raised_baseline: judgement.raised_baseline,
        findings,
        more_findings,
        exported_kernels: judgement.exported_kernels,
        needs: None,
        ignored: None,
    }
}

fn decide(context: &Context<'_>, judgement: &Judgement, missing: FeatureSet) -> Verdict {
    if !judgement.unavoidable.is_empty() {
        Verdict::WillCrash
    } else if judgement.exposures.iter().any(|exposure| exposure.fault.is_some()) {
        Verdict::MayCrash
    } else if judgement.exposures.iter().any(|exposure| exposure.undecodable.is_some()) {
        Verdict::Unknown
    } else if missing.is_empty() && !context.holds_unrecognised_code() {
        Verdict::Compatible
    } else {
        Verdict::Guarded
    }
}

fn levels(arch: Arch) -> impl Iterator<Item = &'static Model> {
    // Both byte orders of POWER have the same levels.
    let same = move |other: Arch| {
        other == arch || [other, arch].iter().all(|arch| matches!(arch, Arch::Ppc64 | Arch::Ppc64le))
    };
    Model::all().filter(move |model| model.maker.is_none() && same(model.arch))
}

/// Starts at the oldest level, and adds what the file runs into until it runs into nothing.
fn find_oldest_level(program: &Program<'_>, request: &Request<'_>) -> FileAudit {
    let arch = program.image.arch;
    // Little-endian POWER began later than its first level.
    let first = levels(arch).find(|level| arch == Arch::Ppc64le && level.name == "power8");
    let (mut required, mut reasons) = (first.map_or(FeatureSet::EMPTY, |level| level.features), Vec::new());
    let in_levels: FeatureSet = levels(arch).map(|level| level.features).collect();
    loop {
        let level = levels(arch)
            .find(|level| level.features.contains_all(required & in_levels))
            .or_else(|| levels(arch).last());
        let included = level.map_or(FeatureSet::EMPTY, |level| level.features);
        let mut audit = audit_for(program, FeatureSet::all(arch) - included - required.with_implied(arch), request);
        let mut found = FeatureSet::of(arch, &audit.unguarded_features);
        for finding in &audit.findings {
            found |= match finding.kind {
                FindingKind::WrongResult => Families::of(arch).silent,
                // What the check asks for is not known, so try the next level.
                FindingKind::Refusal => levels(arch)
                    .map(|level| level.features)
                    .find(|next| !included.contains_all(*next))
                    .unwrap_or_default(),
                _ => FeatureSet::EMPTY,
            };
        }
        // Where the baseline itself is lacking, checks count for little, so what is newer still must be judged afresh.
        let next = levels(arch).find(|level| level.features.intersects(found - required));
        let found = next.map_or(found, |level| found & level.features);
        if required.contains_all(found) {
            audit.needs = Some(Needs {
                oldest_level: level.map_or(arch.name(), |level| level.name).to_owned(),
                required_features: (required - included).features(arch),
                optional_features: audit.missing_features.clone(),
            });
            audit.findings.splice(0..0, reasons);
            return audit;
        }
        for mut finding in audit.findings.into_iter().filter(|finding| finding.kind != FindingKind::FloatMode) {
            let own = FeatureSet::of(arch, &finding.features) & found;
            if !required.contains_all(own) {
                (required, finding.kind) = (required | own, FindingKind::Requirement);
                reasons.push(finding);
            }
        }
        required |= found;
    }
}

/// The CPU check in front of an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Check {
    /// It is reachable with no check.
    None,
    /// The check is for these features, which do not cover it.
    OtherFeature(Vec<Feature>),
    /// No way to it without a check was found.
    Present,
}

/// What the audit knows of an instruction that has faulted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guarding {
    /// The check in front of it.
    pub check: Check,
    /// How many other instructions of the file the same CPU can run into.
    pub other_unguarded: usize,
}

/// Audits `file` for a CPU that lacks `missing`, and says how the instruction at `offset` from its load base is guarded.
///
/// `None` if the file cannot be audited, no such instruction is there, or the file does not show how it is reached.
pub fn guard_at(file: &[u8], offset: u64, missing: &[Feature]) -> Option<Guarding> {
    let holds_fault = |image: &Image<'_>| {
        let found = whycrash_isa::encoding(image.arch, image.bytes_at(image.base.wrapping_add(offset)));
        found.is_some_and(|found| found.features.intersects(FeatureSet::of(image.arch, missing)))
    };
    let image = Image::parse_all(file).into_iter().flatten().find(holds_fault)?;
    let (program, address, arch) = (Program::new(&image), image.base.wrapping_add(offset), image.arch);
    let id = program.holding(address)?;
    let context = &Context::new(&program, FeatureSet::of(arch, missing).with_dependents(arch));
    let judgement = Judgement::new(context);
    let exposure = judgement.exposures.iter().find(|exposure| exposure.function == id && exposure.fault.is_some());
    let own_facts = context.guards.checked(id, address);
    let facts = own_facts.zip(exposure).map(|(own, exposure)| own | exposure.facts);
    let check = match facts.map(|facts: Facts| context.guards.subject().features(facts)) {
        Some(checked) if checked.is_empty() => Check::None,
        Some(checked) => Check::OtherFeature(checked.without_implied(arch).features(arch)),
        None if own_facts.is_none() || judgement.refusal.is_some() || context.is_behind_check(id) => Check::Present,
        None if !context.guards.may_check() => Check::None,
        None => return None,
    };
    let places: usize = judgement.exposures.iter().map(|exposure| exposure.places).sum();
    Some(Guarding { check, other_unguarded: places - usize::from(facts.is_some()) })
}

//! What tells one bug from another: the cause, the place, and what the rule adds.
//!
//! A signature depends on one crash alone. Evidence without names cannot have the signature that it would have with
//! them, so each crash also gets the keys through which triage can find its better-documented twin.

mod normalise;

pub(crate) use normalise::module_name;
use normalise::{function_name, module_stem};
use whycrash_model::{Cause, Certainty, Frame, Kinship, Trust};

use crate::case::Case;
use crate::case::frames::is_helper;
use crate::case::values::NULL_PAGE;
use crate::finding::Finding;

/// How far down a stack a cycle of recursion is looked for.
const CYCLE_DEPTH: usize = 48;

pub(crate) fn of(case: &Case, finding: &Finding) -> (String, Kinship) {
    let cause = finding.diagnosis.cause;
    let frames = frames_that_matter(case, cause);
    let detail = finding.detail.as_deref().map(normalise::message);
    let mut places: Vec<String> = frames.iter().map(|frame| place(case, frame)).collect();
    places.sort();
    places.dedup();
    let signal = case.crash.fault.signal().map(|signal| signal.to_string());
    let place = match places.first() {
        // C's message names the function itself, with or without symbols.
        _ if cause == Cause::Assertion && detail.as_ref().is_some_and(|message| message.contains("Assertion")) => None,
        Some(place) => Some(place.clone()),
        None if detail.is_some() && matches!(cause, Cause::Assertion | Cause::UncaughtException) => None,
        None => case.crash.process.name.as_deref().map(module_name),
    };
    let parts = [Some(cause.to_string()), signal.filter(|_| cause == Cause::Unknown), place, detail.clone()];
    (parts.into_iter().flatten().collect::<Vec<_>>().join(" | "), kinship(case, finding, &frames, detail.as_deref()))
}

/// The frames of a recursion's cycle, or else the one frame of the program's own code.
fn frames_that_matter<'a>(case: &Case<'a>, cause: Cause) -> Vec<&'a Frame> {
    let frames = case.crash.frames();
    let start = frames
        .iter()
        .take(CYCLE_DEPTH)
        .position(|frame| frame.repeat.is_some())
        .filter(|_| cause == Cause::StackOverflow);
    let cycle = start
        .into_iter()
        .flat_map(|start| frames[start..].iter().take(frames[start].repeat.map_or(1, |repeat| repeat.frames)));
    let cycle: Vec<&Frame> =
        cycle.filter(|frame| !is_helper(frame) && (frame.function.is_some() || frame.module.is_some())).collect();
    if !cycle.is_empty() {
        return cycle;
    }
    // What a scan finds under a smashed stack differs from run to run.
    let culprit = case
        .culprit()
        .map(|frame| frame.value)
        .filter(|frame| frame.trust != Trust::Scan || cause != Cause::StackSmash);
    let top = case.top_frame().filter(|frame| frame.module.is_some() || frame.function.is_some());
    let waiting =
        || case.crash.threads.first()?.frames.iter().find(|frame| !is_helper(frame) && frame.function.is_some());
    culprit.or(top).or_else(|| waiting().filter(|_| case.crash.crashed_thread().is_none())).into_iter().collect()
}

fn place(case: &Case, frame: &Frame) -> String {
    if let Some(function) = &frame.function {
        return function_name(function);
    }
    let name = frame.module.as_deref().unwrap_or_default();
    let module = case.crash.modules.iter().find(|module| module.name() == name);
    let is_unpacked = module.is_some_and(|module| normalise::is_temporary_library(&module.path));
    let name =
        build_id(case, frame).filter(|_| is_unpacked).map_or_else(|| module_name(name), |id| format!("build {id:.12}"));
    // The kernel's log gives only the mapping that holds the pc.
    let in_mapping = || frame.pc.and_then(|pc| case.crash.mapping_at(pc.0).map(|mapping| pc.0 - mapping.range.start));
    match frame.module_offset.map(|offset| offset.0).or_else(in_mapping) {
        Some(offset) => format!("{name}+{offset:#x}"),
        None => name,
    }
}

fn build_id<'a>(case: &Case<'a>, frame: &Frame) -> Option<&'a str> {
    case.crash.modules.iter().find(|module| Some(module.name()) == frame.module.as_deref())?.build_id.as_deref()
}

/// One wild pointer lands in a gap on one run, and in a guard page or just past a mapping on the next.
fn family(case: &Case, finding: &Finding) -> String {
    let (cause, certainty) = (finding.diagnosis.cause, finding.diagnosis.certainty);
    let writes_constant =
        case.access.as_ref().is_some_and(|access| case.crash.module_at(access.address.value).is_some());
    let is_wild = match cause {
        Cause::InvalidAddress => true,
        Cause::ProtectionViolation => !writes_constant,
        Cause::OutOfBounds | Cause::UseAfterFree => certainty != Certainty::Proven,
        _ => false,
    };
    if is_wild { "wild pointer".to_owned() } else { cause.to_string() }
}

/// What is left to go by when there are no names: how the access or instruction failed.
fn shape(case: &Case, finding: &Finding) -> String {
    let access = case.access.as_ref().filter(|_| finding.diagnosis.cause != Cause::StackOverflow).map(|access| {
        let field = Some(access.address.value).filter(|address| *address < NULL_PAGE);
        format!("{} {}", access.verb(), field.map_or("far".to_owned(), |field| format!("{field:#x}")))
    });
    let in_library = case.top_frame().is_some_and(is_helper)
        && case.access.is_some()
        && finding.diagnosis.cause != Cause::StackOverflow;
    let features = finding.diagnosis.missing_features.first().map(ToString::to_string);
    let wording = matches!(finding.diagnosis.cause, Cause::IntegerDivide | Cause::FpTrap | Cause::HeapCorruption)
        .then(|| finding.diagnosis.summary.clone());
    [access, in_library.then(|| "library".to_owned()), features, wording]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" ")
}

fn kinship(case: &Case, finding: &Finding, frames: &[&Frame], detail: Option<&str>) -> Kinship {
    let is_unknown = finding.diagnosis.cause == Cause::Unknown;
    let (family, detail) = (family(case, finding), detail.unwrap_or_default());
    let names: Vec<String> = frames.iter().filter_map(|frame| frame.function.as_deref()).map(function_name).collect();
    let has_lines = frames.iter().any(|frame| frame.line.is_some());
    let signal = case.signal.map(|signal| signal.to_string()).unwrap_or_default();
    let instruction = case
        .instruction
        .as_ref()
        .filter(|_| finding.diagnosis.cause != Cause::StackOverflow && case.library_depth() == 0);
    let instruction = instruction.map_or("", |instruction| &instruction.value.text);
    let module = frames.first().and_then(|frame| frame.module.as_deref()).or(case.crash.process.name.as_deref());

    let issues = finding.diagnosis.known_issues.iter().take(1).map(|issue| format!("issue {}", issue.id));
    let functions = names.iter().map(|name| format!("function {family} {name} {detail}"));
    let builds = frames.iter().filter_map(|frame| {
        Some(format!("build {family} {}+{} {detail}", build_id(case, frame)?, frame.module_offset?))
    });
    let code = frames.iter().filter_map(|frame| {
        Some(format!("code {family} {} {} {instruction} {detail}", module_stem(module?), frame.module_offset?))
    });
    let signals = names.iter().map(|name| format!("signal {signal} {name}"));
    let shape =
        module.map(|module| format!("shape {family} {} {} {detail}", module_stem(module), shape(case, finding)));

    let certain: Vec<String> = issues.chain(functions).chain(builds).collect();
    let (mut offers, mut seeks) = (certain.clone(), certain);
    // Without line tables, an inlined function's crash bears its caller's name.
    seeks.extend(code.clone().filter(|_| !has_lines));
    offers.extend(code);
    match (is_unknown, names.is_empty()) {
        (true, _) => seeks.extend(signals),
        (false, true) => seeks.extend(shape),
        (false, false) => offers.extend(signals.chain(shape)),
    }
    let hashes = |keys: Vec<String>| keys.iter().map(|key| normalise::digest(key)).collect();
    let grade = if is_unknown { 0 } else { 3 } + u8::from(!names.is_empty()) + u8::from(has_lines);
    Kinship { grade, offers: hashes(offers), seeks: hashes(seeks) }
}

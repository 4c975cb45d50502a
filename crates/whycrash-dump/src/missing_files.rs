//! Says which files the stacks lack, and how to supply them.

use whycrash_model::Crash;

use crate::{LoadedModule, Process};

/// How many missing modules are named.
const MOST_NAMED: usize = 4;
pub(crate) const NO_SYMBOL: &str = "has no symbol for the faulting code.";
const SUPPLY: &str =
    "Pass `--sysroot DIR` with a copy of the crashed machine's files, or `--symbols DIR` with a folder that holds";

/// Notes a gap for each of `modules` whose file is missing or of another build, and for a fault that has no name.
pub(crate) fn note(process: &Process, modules: &[&LoadedModule], crash: &mut Crash) {
    let mut missing = Vec::new();
    for &module in modules {
        let file = process.file(module);
        let is_named =
            |frame: &whycrash_model::Frame| frame.function.is_some() && frame.module.as_deref() == Some(module.name());
        if let Some(other) = other_build(process, module) {
            let problem =
                format!("{other} is another build than the one that crashed{}, so it is not used.", build(module));
            crash.note_gap(problem, Some(format!("{SUPPLY} the right {}.", module.name())));
        } else if file.executable().is_none() && !crash.threads.iter().flat_map(|thread| &thread.frames).any(is_named) {
            missing.push(module);
        } else if module.is_unverifiable {
            let problem =
                format!("The dump does not show which build of {} crashed, so its file may be another.", module.name());
            crash.note_gap(problem, None);
        }
    }
    if let [first, rest @ ..] = missing.as_slice() {
        let mut names: Vec<String> =
            missing.iter().take(MOST_NAMED).map(|module| module.id.path.clone() + &build(module)).collect();
        if missing.len() > MOST_NAMED {
            names.push(format!("{} more", missing.len() - MOST_NAMED));
        }
        let them = if rest.is_empty() { first.name() } else { "them" };
        crash.note_gap(format!("Not found: {}.", names.join(", ")), Some(format!("{SUPPLY} {them}.")));
    }
    // A signal that was raised or sent arrives in the C library, whose names do not matter.
    let is_fault = !crash.fault.code.as_ref().is_some_and(|code| code.value.is_software());
    let unnamed = crash
        .frames()
        .first()
        .filter(|frame| is_fault && frame.function.is_none())
        .and_then(|frame| process.module_at(frame.pc?.0));
    if let Some(module) = unnamed.filter(|module| process.file(module).executable().is_some()) {
        crash.note_gap(
            format!("{}{} {NO_SYMBOL}", module.name(), build(module)),
            Some("Pass `--symbols DIR` with a folder that holds its debug file or an unstripped copy.".into()),
        );
    }
}

/// The path of a file that was passed over for `module`, if no right one was found.
fn other_build(process: &Process, module: &LoadedModule) -> Option<String> {
    if process.file(module).executable().is_some() {
        return None;
    }
    let searched = process.files().get(&module.id);
    let mismatch =
        searched.mismatches().into_iter().find(|mismatch| mismatch.is_executable).map(|mismatch| mismatch.path);
    let path = mismatch.or_else(|| searched.executable().map(|rejected| rejected.path().to_owned()))?;
    Some(path.display().to_string())
}

fn build(module: &LoadedModule) -> String {
    module.id.build_id.as_ref().map(|id| format!(" (build id {id})")).unwrap_or_default()
}

//! Says which files the stacks lack, and how to supply them.

use rustc_hash::FxHashMap;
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
    // The code that called `main` is the same in every crash.
    let own_frames = crash.threads.iter().flat_map(|thread| {
        let main = thread.frames.iter().position(|frame| frame.function.as_deref() == Some("main"));
        thread.frames.iter().take(main.map_or(usize::MAX, |main| main + 1))
    });
    let mut has_names: FxHashMap<String, bool> = FxHashMap::default();
    for (name, frame) in own_frames.filter_map(|frame| Some((frame.module.clone()?, frame))) {
        *has_names.entry(name).or_default() |= frame.function.is_some();
    }
    for &module in modules {
        let Some(&is_named) = has_names.get(module.name()) else { continue };
        let (file, may_be_rebuilt) = (process.file(module), module.may_be_rebuilt(process));
        if may_be_rebuilt {
            note_newer_file(module, crash);
        }
        if let Some(other) = other_build(process, module) {
            let problem =
                format!("{other} is another build than the one that crashed{}, so it is not used.", build(module));
            crash.note_gap(problem, Some(format!("{SUPPLY} the right {}.", module.name())));
        } else if let Some(stale) = file.mismatches().into_iter().find(|mismatch| !mismatch.is_executable) {
            let problem =
                format!("{} describes another build of {}, so it is not used.", stale.path.display(), module.name());
            crash.note_gap(problem, Some("Pass `--symbols DIR` with a folder that holds the right debug file.".into()));
        } else if file.executable().is_none() && !is_named {
            missing.push(module);
        } else if module.is_unverifiable && !may_be_rebuilt {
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
    note_unnamed_fault(process, crash);
}

fn note_newer_file(module: &LoadedModule, crash: &mut Crash) {
    let described = crash.modules.iter_mut().filter(|described| described.range == Some(module.range));
    described.for_each(|described| described.may_be_rebuilt = true);
    crash.note_gap(
        format!(
            "{} is newer than the dump, which holds no build id for it, so its code proves nothing.",
            module.name()
        ),
        Some("If it has only been copied, copy it again with its time (`cp -p`).".into()),
    );
}

fn note_unnamed_fault(process: &Process, crash: &mut Crash) {
    // A signal that was raised or sent arrives in the C library, whose names do not matter.
    let is_fault = !crash.fault.is_software();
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

//! Gives frames their modules, functions, lines and inlined calls.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use whycrash_binary::Call;
use whycrash_model::{Address, Frame, FrameKind, Repeat};

use super::{Entry, Listing, Site};
use crate::{LoadedModule, Process};

/// Looks up every native frame of `listings`, each module on a thread of its own, and returns those modules.
pub(crate) fn load_names<'a, 'b>(
    process: &'a Process,
    listings: impl Iterator<Item = &'b Listing>,
) -> Vec<&'a LoadedModule> {
    let mut wanted: BTreeMap<u64, (&LoadedModule, BTreeSet<u64>)> = BTreeMap::new();
    for entry in listings.flat_map(Listing::entries) {
        if let Entry::Native(site) = entry
            && let Some(module) = process.module_at(site.lookup_pc)
        {
            let base = module.range.start;
            wanted.entry(base).or_insert_with(|| (module, BTreeSet::new())).1.insert(site.lookup_pc - base);
        }
    }
    let wanted: Vec<_> = wanted.into_values().collect();
    process.files().prefetch(&wanted.iter().map(|(module, _)| module.id.clone()).collect::<Vec<_>>());
    wanted.par_iter().with_max_len(1).for_each(|(module, offsets)| {
        offsets.iter().for_each(|&offset| drop(process.file(module).calls_at(offset)));
    });
    wanted.into_iter().map(|(module, _)| module).collect()
}

/// The frames of a listing, with a frame for each inlined call.
pub(crate) fn name(process: &Process, listing: Listing) -> Vec<Frame> {
    let mut frames = Vec::new();
    for run in listing.runs {
        let first = frames.len();
        for entry in run.entries {
            match entry {
                Entry::Native(site) => frames.extend(native_frames(process, site)),
                Entry::Managed(frame) => frames.push(*frame),
            }
        }
        if run.times > 1 {
            frames[first].repeat = Some(Repeat { frames: frames.len() - first, times: run.times });
        }
    }
    frames
}

/// At least one frame.
pub(crate) fn native_frames(process: &Process, site: Site) -> Vec<Frame> {
    let kind = if site.is_trampoline { FrameKind::SignalTrampoline } else { FrameKind::Native };
    let bare = Frame { pc: Some(Address(site.pc)), trust: site.trust, kind, ..Frame::default() };
    let Some(module) = process.module_at(site.lookup_pc) else { return vec![bare] };
    let offset = site.pc - module.range.start;
    let placed = Frame { module: Some(module.name().to_owned()), module_offset: Some(Address(offset)), ..bare };
    let calls = process.file(module).calls_at(site.lookup_pc - module.range.start);
    frames_of_calls(placed, calls)
}

/// A copy of `frame` for each of the calls at its offset, named after it. Without calls, the frame itself.
pub fn frames_of_calls(frame: Frame, calls: Vec<Call>) -> Vec<Frame> {
    if calls.is_empty() {
        return vec![frame];
    }
    let named = |call: Call| Frame {
        function: call.function,
        function_offset: call.function_start.and_then(|start| frame.module_offset?.0.checked_sub(start)).map(Address),
        file: call.file,
        line: call.line,
        inlined: call.inlined,
        ..frame.clone()
    };
    calls.into_iter().map(named).collect()
}

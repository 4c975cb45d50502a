//! The `crashreport.json` that createdump writes.

use serde_json::Value;
use whycrash_model::{Address, Arch, Frame, FrameKind, RuntimeKind, Signal};

use crate::cue::{Cue, Hit, opening};
use crate::draft::{Draft, Producer, Role, message};
use crate::frames::{Listed, names, roles};
use crate::parse::json::{self, Document, items, text_of};
use crate::parse::scan::Scan;

pub(super) const CUES: &[Cue] = &[opening("\"protocol_version\"", start)];

fn start(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    hit.after.contains("\"1.0.0\"").then_some(())?;
    draft.begin(Producer::Runtime(RuntimeKind::Dotnet));
    Document::start(draft, hit.body, read);
    Some(())
}

fn read(draft: &mut Draft, text: &str) {
    let value = |key: &str| json::value(text, key).unwrap_or_default();
    let configuration = value("configuration");
    draft.crash.arch = Arch::from_name(text_of(&configuration["architecture"]));
    // Its third number is that of the build, and its hundreds are the patch release.
    let release: Vec<u32> = text_of(&configuration["version"]).split('.').map_while(Scan::decimal).collect();
    if let [major, minor, build, ..] = release[..] {
        draft.set_version(Some(&format!("{major}.{minor}.{}", build / 100)));
    }
    draft.set_program(text_of(&value("process_name")));
    match json::number(&value("ExceptionType")).map(|kind| kind >> 24) {
        Some(0x03) => draft.set_signal(Signal::Trap),
        // This stands for any signal on a thread that has a managed exception.
        Some(0x05) => draft.imply_signal(Signal::Abrt),
        Some(0x20) => draft.set_signal(Signal::Segv),
        Some(0x30) => draft.set_signal(Signal::Abrt),
        Some(0x50) => draft.set_signal(Signal::Ill),
        Some(0x60) => draft.set_signal(Signal::Bus),
        Some(0x70) => draft.set_signal(Signal::Fpe),
        _ => {}
    }
    items(&value("threads")).for_each(|record| thread(draft, record));
    draft.is_harmless = !draft.stacks.has(Role::Crashed);
}

fn thread(draft: &mut Draft, record: &Value) {
    let is_crashed = record["crashed"] == "true";
    draft.stacks.start(if is_crashed { Role::Crashed } else { Role::Bystander }).id =
        json::number(&record["native_thread_id"]);
    for entry in items(&record["stack_frames"]) {
        let is_cycle = entry["repeated_frames"].is_array();
        items(&entry["repeated_frames"])
            .chain((!is_cycle).then_some(entry))
            .for_each(|record| draft.push_frame(frame(record)));
    }
    if is_crashed {
        // It is the thread's last exception, which may have been caught.
        let is_fail_fast = |frame: &Frame| frame.function.as_deref() == Some("System.Environment.FailFast");
        if !draft.stacks.frames().iter().any(is_fail_fast) {
            super::dotnet::exception(draft, text_of(&record["managed_exception_type"]));
            draft.crash.observations.iter_mut().for_each(|fact| fact.inferred = true);
        }
        mark_end_of_handler(draft.stacks.frames());
    }
}

/// The thread is stopped inside the runtime, which is waiting for createdump.
fn mark_end_of_handler(frames: &mut [Frame]) {
    let is_runtimes = |frame: &&Frame| frame.module.as_deref() == Some("libcoreclr.so");
    let last = frames.iter().skip(1).take_while(is_runtimes).count();
    if last > 0 {
        let has_trampoline = frames.get(last + 1).is_some_and(roles::is_in_c_library);
        frames[last + usize::from(has_trampoline)].kind = FrameKind::SignalTrampoline;
    }
}

fn frame(record: &Value) -> Listed {
    let pc = json::number(&record["native_address"]);
    let mut listed = Listed::at(pc);
    if record["is_managed"] == "true" {
        listed.frame.kind = FrameKind::Managed;
        listed.frame.function = record["method_name"].as_str().map(|name| message(names::without_parameters(name)));
        listed.frame.module = record["filename"].as_str().map(message);
    } else {
        listed.set_module(text_of(&record["native_module"]));
        listed.set_function(text_of(&record["unmanaged_name"]));
        let base = json::number(&record["module_address"]).filter(|&base| base != 0);
        listed.frame.module_offset = pc.zip(base).and_then(|(pc, base)| pc.checked_sub(base)).map(Address);
    }
    listed
}

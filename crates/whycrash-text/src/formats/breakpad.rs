//! What Breakpad's and rust-minidump's stack walkers print, and crash servers show.

use whycrash_model::{Address, FaultCode, ListedInstruction, Observation};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer, Role, Step, Style, message};
use crate::frames::{Listed, set_source};
use crate::parse::exceptions;
use crate::parse::scan::Scan;
use crate::parse::signals;

use super::apple;

pub(super) const CUES: &[Cue] =
    &[opening("Crash reason: ", reason), detail("Crashing instruction: `", instruction), detail("(crashed)", thread)];

/// The exceptions that Breakpad describes in words of its own.
const DESCRIBED: [(&str, u32); 2] = [("Out of Memory", 0xE000_0008), ("Unhandled C++ Exception", 0xE06D_7363)];

/// `SIGSEGV /SEGV_MAPERR`, `EXC_BAD_ACCESS / KERN_INVALID_ADDRESS` or `EXCEPTION_ACCESS_VIOLATION_READ`.
fn reason(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let reason = hit.after.trim().to_owned();
    let described = DESCRIBED.iter().find(|(words, _)| reason == *words).map(|row| row.1);
    let is_requested = reason.starts_with_any(&["DUMP_REQUESTED", "Simulated Exception"]);
    let is_known = described.is_some() || is_requested || reason.starts_with_any(&["SIG", "EXC", "STATUS_"]);
    is_known.then(|| draft.begin_at(Producer::Breakpad, hit))?;
    if is_requested {
        draft.observe(Observation::DumpRequested { reason: message(&reason) });
        return Some(());
    }
    let read = move |draft: &mut Draft, address: Option<u64>| {
        if let Some(signal) = signals::leading(&reason) {
            // A code that it has no name for is given in hex. Zero may only mean that none was recorded.
            let number = reason.hex_after("/").filter(|&number| number != 0);
            let numbered = number.and_then(|number| FaultCode::from_linux(signal, number as i32));
            draft.set_siginfo(signal, signals::code_in(signal, &reason).or(numbered), address);
        } else if let Some(code) = exceptions::code_named(&reason).or(described) {
            // Without the kind of access, the address is that of the instruction.
            let has_access = reason.contains_any(&["_READ", "_WRITE", "_EXEC"]);
            let access = address.filter(|_| has_access).map(|address| vec![exceptions::access_in(&reason), address]);
            let subcode = exceptions::fast_fail_named(&reason).map(|subcode| vec![subcode]);
            draft.set_exception(code, &subcode.or(access).unwrap_or_default());
        } else {
            let place = address.map(|address| format!(" at {address:#x}")).unwrap_or_default();
            apple::exception(draft, &format!("{reason}{place}"), None);
        }
    };
    read(draft, None);
    draft.follow_once(move |draft, line| line.hex_after("Crash address: ").map(|address| read(draft, Some(address))));
    Some(())
}

fn instruction(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let text = ListedInstruction::Text(message(hit.after.until("`")));
    draft.within(Producer::Breakpad).map(|()| draft.crash.instruction = draft.stated(text))
}

/// The registers after the first frame are the only ones that are those of the fault.
fn thread(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    hit.before.starts_with("Thread ").then(|| draft.join(Producer::Breakpad))?;
    draft.stacks.start(Role::Crashed);
    draft.follow(|draft: &mut Draft, line: &str| {
        if let Some(listed) = frame(line) {
            draft.past_fault = listed.index != Some(0);
            draft.push_frame(listed);
            return Step::Took;
        }
        if line.starts_with("Thread ") {
            draft.stacks.start(Role::Bystander);
        }
        let is_part = line.is_empty() || line.contains(" = 0x") || line.starts_with_any(&["Thread ", "Found by"]);
        if is_part { Step::Passed } else { Step::Ended }
    });
    Some(())
}

/// `0  module!function [file : 12 + 0x3]`, `0  module + 0x1c` or `0  0x7f00`.
fn frame(line: &str) -> Option<Listed> {
    let (index, call) = line.split_once("  ")?;
    let mut listed = Listed { index: Some(index.parse().ok()?), style: Style::Debugger, ..Listed::default() };
    let (module, call) = call.split_once('!').unwrap_or((call, ""));
    match module.strip_prefix("0x") {
        Some(pc) => listed.frame.pc = pc.hex().map(Address),
        None => listed.set_module(module),
    }
    let (function, source) = call.rsplit_once(" [").unwrap_or((call, ""));
    listed.set_function(function);
    set_source(&mut listed.frame, &source.until(" + ").trim_end_matches(']').replace(" : ", ":"));
    Some(listed)
}

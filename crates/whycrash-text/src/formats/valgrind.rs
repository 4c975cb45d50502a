//! valgrind's errors. Leaks and uses of undefined values end no process.

use whycrash_model::{Access, Arch, CheckerFinding, ListedInstruction, Observation, Signal};

use super::sanitizers;
use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer, Role, Style, message};
use crate::frames::{Listed, set_source};
use crate::parse::scan::Scan;
use crate::parse::{hex_dump, signals};

pub(super) const CUES: &[Cue] = &[
    opening("Invalid read of size", |draft, hit| error(draft, hit, Some(Access::Read))),
    opening("Invalid write of size", |draft, hit| error(draft, hit, Some(Access::Write))),
    opening("Jump to the invalid address", |draft, hit| error(draft, hit, Some(Access::Execute))),
    opening("Invalid free() / delete", |draft, hit| error(draft, hit, None)),
    opening("Mismatched free() / delete", |draft, hit| error(draft, hit, None)),
    opening("unhandled instruction bytes: ", unhandled_bytes),
    opening("disInstr(arm64): unhandled instruction ", unhandled_word),
    opening("Unrecognised instruction at address ", unrecognised),
    opening("Process terminating with default action of signal ", terminating),
    opening("Stack overflow in thread #", overflow),
    detail("Address 0x", block),
    detail("Block was alloc'd at", |draft, _| stack(draft, Role::Allocated)),
];

fn stack(draft: &mut Draft, role: Role) -> Option<()> {
    draft.within(Producer::Valgrind)?;
    draft.stacks.start(role);
    draft.follow_while(frame);
    Some(())
}

/// `at 0x4A6573: function (file.c:415)`, or `(in /path)`.
fn frame(draft: &mut Draft, line: &str) -> Option<()> {
    let (address, call) = line.strip_prefix("at ").or_else(|| line.strip_prefix("by "))?.split_once(": ")?;
    let mut listed = Listed { style: Style::Debugger, ..Listed::at(Some(address.hex()?)) };
    let (function, place) = call.strip_suffix(')').and_then(|call| call.rsplit_once(" (")).unwrap_or((call, ""));
    listed.set_function(function);
    match place.strip_prefix("in ") {
        Some(path) => listed.set_module(path),
        None => _ = set_source(&mut listed.frame, place),
    }
    draft.push_frame(listed);
    Some(())
}

fn error(draft: &mut Draft, hit: &Hit<'_>, access: Option<Access>) -> Option<()> {
    (!hit.is_prose() && !hit.is_in_source_code()).then(|| draft.begin_at(Producer::Valgrind, hit))?;
    match access {
        Some(access) => draft.crash.fault.access = draft.stated(access),
        None => sanitizers::observe(draft, "valgrind", CheckerFinding::BadFree, hit.onward),
    }
    // It also says this where one of the two operators was inlined.
    if hit.cue.starts_with("Mismatched") {
        draft.doubt_last_observation();
    }
    stack(draft, Role::Crashed)
}

/// What the address of an invalid access is.
fn block(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Valgrind).filter(|()| !draft.has_seen("address"))?;
    draft.mark_seen("address");
    let is_stray = hit.after.contains("is not stack'd");
    let is_freed = hit.after.ends_with(" free'd") && !is_stray;
    if draft.crash.fault.access.is_some() {
        draft.crash.fault.address = draft.stated(hit.after.hex()?);
        if is_freed && hit.after.contains(" inside ") {
            sanitizers::observe(draft, "valgrind", CheckerFinding::UseAfterFree, hit.onward);
        } else if hit.after.contains(" block of size ") {
            sanitizers::observe(draft, "valgrind", CheckerFinding::OutOfBounds, hit.onward);
            // An access that starts inside a block may be to a part that the program fenced off, and one that is only near
            // a freed block, or in the allocator's spare room, may be through any bad pointer.
            if is_freed || hit.after.contains_any(&[" inside ", " in arena "]) {
                draft.doubt_last_observation();
            }
        } else if is_stray {
            draft.imply_signal(Signal::Segv);
        }
    }
    stack(draft, if is_freed { Role::Freed } else { Role::Allocated })
}

fn unhandled(draft: &mut Draft, arch: Arch, bytes: Vec<u8>) {
    draft.begin(Producer::Valgrind);
    draft.crash.arch = Some(arch);
    draft.crash.instruction = draft.stated(ListedInstruction::Bytes(bytes));
    draft.observe_emulator("valgrind");
    draft.set_signal(Signal::Ill);
}

fn unhandled_bytes(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    Arch::from_name(hit.before.between("vex ", "->")?)
        .map(|arch| unhandled(draft, arch, hex_dump::byte_list(hit.after)))
}

fn unhandled_word(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    u32::try_from(hit.after.hex()?).ok().map(|word| unhandled(draft, Arch::Aarch64, word.to_le_bytes().to_vec()))
}

fn unrecognised(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    if draft.producer != Producer::Valgrind || draft.signal() != Some(Signal::Ill) || draft.crash.pc().is_some() {
        draft.begin(Producer::Valgrind);
        draft.set_signal(Signal::Ill);
    }
    draft.crash.process.id = draft.stream.pid;
    draft.set_pc(hit.after.hex());
    stack(draft, Role::Crashed)
}

fn overflow(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    if draft.producer != Producer::Valgrind || !draft.has_seen("end") {
        draft.begin(Producer::Valgrind);
    }
    if !draft.has_last_words() {
        draft.observe(Observation::StackExhausted { message: message(hit.onward) });
    }
    Some(())
}

fn terminating(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let signal = signals::named_in(hit.after).filter(|&signal| signals::is_fatal(signal))?;
    draft.begin_at(Producer::Valgrind, hit);
    draft.set_signal(signal);
    draft.mark_seen("end");
    // The process outlived the errors before this one.
    draft.put_first();
    draft.stacks.start(Role::Crashed);
    draft.follow_while(move |draft, line| {
        frame(draft, line).or_else(|| {
            if line.starts_with("Stack overflow in thread") {
                draft.observe(Observation::StackExhausted { message: message(line) });
                return Some(());
            }
            let is_reason = line.contains_any(&[" at address ", "General Protection"]);
            is_reason.then(|| draft.set_described_siginfo(signal, line, line.hex_after(" at address ")))
        })
    });
    Some(())
}

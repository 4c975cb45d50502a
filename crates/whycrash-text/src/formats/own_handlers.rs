//! What programs' own handlers say about a fault, as in Zig, Bun, Dart, ClickHouse and game engines.

use whycrash_model::{Fact, FaultCode, Os, Signal};

use super::windows_messages;
use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer};
use crate::frames::{Listed, set_source};
use crate::parse::scan::Scan;
use crate::parse::signals;

pub(super) const CUES: &[Cue] = &[
    opening("Segmentation fault at address ", signal_at),
    opening("Illegal instruction at address ", signal_at),
    opening("Bus error at address ", signal_at),
    opening("si_signo=Seg", siginfo),
    detail("si_signo=", siginfo),
    opening("EXCEPTION_ACCESS_VIOLATION", exception),
    opening("EXCEPTION_ILLEGAL_INSTRUCTION", exception),
    opening("EXCEPTION_INT_DIVIDE_BY_ZERO", exception),
    opening("EXCEPTION_STACK_OVERFLOW", exception),
    opening("Access violation (0x", exception),
    detail("reading address ", address),
    detail("writing address ", address),
    detail("inaccessible data at ", address),
    detail("ault address: ", address),
    detail("Address: ", |draft, hit| {
        (hit.before.is_empty() || hit.before.ends_with(": ")).then(|| address(draft, hit))?
    }),
    detail(" @ 0x", frame),
];

/// A handler gives the address within this many lines of the signal.
const LINES_TO_ADDRESS: u64 = 6;

/// Begins a piece that the following lines may add an address and a stack to.
pub(super) fn begin(draft: &mut Draft) {
    draft.begin(Producer::Message);
    draft.mark_seen("handler");
}

fn signal_at(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (signal, address) = (signals::leading(hit.cue)?, hit.after.hex().filter(|_| !hit.is_in_source_code())?);
    begin(draft);
    draft.set_siginfo(signal, None, Some(address));
    draft.set_pc(Some(address).filter(|_| signal == Signal::Ill));
    Some(())
}

/// `si_signo=Segmentation fault(11), si_code=1, si_addr=0x10`. Only macOS has the number in the description too.
fn siginfo(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (described, rest) = hit.onward.after("=")?.split_once(", si_code=").filter(|_| !hit.before.contains('{'))?;
    let signal = signals::leading(described).filter(|signal| signal.is_hardware())?;
    let numbered = || FaultCode::from_linux(signal, rest.decimal().filter(|&code| code != 0)?);
    begin(draft);
    draft.crash.os = described.contains(": ").then_some(Os::Macos);
    draft.set_siginfo(
        signal,
        signals::code_in(signal, rest).or_else(numbered),
        rest.after("si_addr=").and_then(Scan::pointer),
    );
    draft.distrust_apple_code();
    Some(())
}

/// A Windows exception's name: beside its code, after a heading, or on a line of its own.
fn exception(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let code = signals::windows_code(hit.cue)?;
    let is_code = |word: &str| word.trim_matches(['(', ')', ',']).hex() == Some(code.into());
    let is_beside = is_code(hit.before.trim_end_matches([' ', '(']).last_word()) || is_code(hit.after.split_word().0);
    let has_heading = hit.before.to_ascii_lowercase().ends_with("unhandled exception: ");
    let is_reported = (is_beside || has_heading || hit.body == hit.cue) && !hit.after.contains(" at pc=");
    let is_known = draft.signal() == Some(Signal::Windows(code)) && draft.producer != Producer::Message;
    (is_reported && !is_known && !hit.is_prose() && !hit.is_in_source_code()).then(|| begin(draft))?;
    draft.set_exception(code, &[]);
    if let Some(place) = hit.after.after(" at address ") {
        let mut site = Listed::at(place.hex());
        site.set_module(place.between(" (", ")").unwrap_or(""));
        draft.set_site(site);
    }
    Some(())
}

/// Only its label and its place say that the number is the fault's address, so it is a guess.
fn address(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.lines_since("handler").filter(|&lines| lines <= LINES_TO_ADDRESS && draft.crash.fault.address.is_none())?;
    let address = hit.after.pointer().filter(|_| hit.after.starts_with_any(&["0x", "(nil)", "NULL"]))?;
    match draft.signal()? {
        Signal::Windows(code) => draft.set_exception(code, &[windows_messages::access_in(hit.body), address]),
        signal => draft.set_described_siginfo(signal, hit.after, Some(address)),
    }
    let fault = &mut draft.crash.fault;
    fault.address = fault.address.take().map(|address| Fact { inferred: true, ..address });
    Some(())
}

/// `3. file:line: function @ 0x401000 in /path`. The file may be missing.
fn frame(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (numbered, call) = hit.before.split_once(". ").filter(|_| draft.has_seen("handler"))?;
    numbered.last_word().parse::<u16>().ok()?;
    let mut listed = Listed::at(Some(hit.after.hex()?));
    let located = call.split_once(": ").filter(|(source, _)| set_source(&mut listed.frame, source).is_some());
    listed.set_function(located.map_or(call, |(_, function)| function));
    listed.set_module(hit.after.after(" in ").unwrap_or(""));
    draft.push_frame(listed);
    Some(())
}

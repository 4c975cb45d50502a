//! One-line reports of an exception: Windows' dialog, Delphi, `ctypes`, Wine and Visual Studio's popup.

use whycrash_model::{Access, Arch};

use crate::cue::{Cue, Hit, opening};
use crate::draft::{Draft, Producer};
use crate::frames::Listed;
use crate::parse::scan::Scan;
use crate::parse::signals;

pub(super) const CUES: &[Cue] = &[
    opening(" referenced memory at ", dialog),
    opening("Access violation at address ", delphi),
    opening("exception: access violation ", ctypes),
    opening("Unhandled page fault on ", wine_page_fault),
    opening("wine: Unhandled ", wine_exception),
    opening("read access violation.", popup),
    opening("write access violation.", popup),
];

pub(super) const ACCESS_VIOLATION: u32 = 0xC000_0005;

/// The exception's first parameter, from the word for the access.
pub(super) fn access_in(text: &str) -> u64 {
    match () {
        () if text.contains_any(&["writ", "Writ", "WRIT"]) => 1,
        () if text.contains_any(&["execut", "Execut", "EXEC"]) => 8,
        () => 0,
    }
}

/// The subcode of the fast-fail that `text` names.
pub(super) fn fast_fail_named(text: &str) -> Option<u64> {
    const NAMES: [(&str, u64); 6] = [
        ("STACK_COOKIE_CHECK_FAILURE", 2),
        ("CORRUPT_LIST_ENTRY", 3),
        ("INVALID_ARG", 5),
        ("FATAL_APP_EXIT", 7),
        ("RANGE_CHECK_FAILURE", 8),
        ("GUARD_ICALL_CHECK_FAILURE", 10),
    ];
    let name = text.after("FAST_FAIL_").or_else(|| text.after("FAIL_FAST_"))?;
    NAMES.iter().find(|(known, _)| name.starts_with(known)).map(|row| row.1)
}

fn record(draft: &mut Draft, hit: &Hit<'_>, pc: Option<u64>, address: u64) -> Option<()> {
    (!hit.is_in_source_code()).then(|| {
        draft.begin(Producer::Message);
        draft.set_exception(ACCESS_VIOLATION, &[access_in(hit.onward), address]);
        draft.set_pc(pc);
    })
}

/// `The instruction at 0x7ff6 referenced memory at 0x10. The memory could not be read.`
fn dialog(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let pc = hit.before.last_word().trim_matches('"').hex()?;
    record(draft, hit, Some(pc), hit.after.trim_start_matches('"').hex()?)
}

/// `Access violation at address 0040A1B2 in module 'app.exe'. Read of address 00000008.`
fn delphi(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    record(draft, hit, Some(hit.after.hex()?), hit.after.hex_after(" of address ")?)?;
    let is_wide = hit.after.split_word().0.trim_end_matches('.').len() > 8;
    draft.crash.arch = Some(if is_wide { Arch::X86_64 } else { Arch::X86 });
    let mut site = Listed::default();
    site.set_module(hit.after.between("module '", "'").unwrap_or(""));
    draft.set_site(site);
    Some(())
}

/// `OSError: exception: access violation reading 0x0000000000000010`.
fn ctypes(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    record(draft, hit, None, hit.after.split_word().1.hex()?)
}

/// `Unhandled page fault on read access to 00000010 at address 0040A1B2 (thread 0024)`.
fn wine_page_fault(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    record(draft, hit, hit.after.hex_after(" at address "), hit.after.hex_after(" access to ")?)
}

fn wine_exception(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let numbered = || u32::try_from(hit.after.hex_after("exception ")?).ok();
    let code = signals::windows_code(hit.after).or_else(numbered)?;
    draft.begin(Producer::Message);
    draft.set_exception(code, &[]);
    draft.set_pc(hit.after.hex_after(" at address "));
    Some(())
}

/// The next line has the pointer's value, which the address is only near: `this was nullptr.`
fn popup(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    hit.before.trim_end().ends_with("thrown:").then(|| draft.begin(Producer::Debugger))?;
    draft.set_exception(ACCESS_VIOLATION, &[]);
    draft.crash.fault.access = draft.stated(if hit.cue.starts_with("write") { Access::Write } else { Access::Read });
    let pointer = |draft: &mut Draft, line: &str| {
        let value = line.after(" was ").or_else(|| line.after(" returned "))?;
        draft.crash.fault.address = draft.inferred(if value.starts_with("nullptr") { 0 } else { value.hex()? });
        Some(())
    };
    if pointer(draft, hit.after).is_none() {
        draft.follow_once(pointer);
    }
    Some(())
}

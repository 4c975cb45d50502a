//! One-line reports of an exception: Windows' dialog, Delphi, `ctypes`, Wine and Visual Studio's popup.

use whycrash_model::{Access, Arch};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer};
use crate::frames::Listed;
use crate::parse::exceptions::{self, ACCESS_VIOLATION, access_in};
use crate::parse::scan::Scan;

pub(super) const CUES: &[Cue] = &[
    opening(" referenced memory at ", dialog),
    opening("Access violation at address ", delphi),
    detail(".exe'", delphi),
    detail(".dll'", delphi),
    detail(".bpl'", delphi),
    opening("exception: access violation ", ctypes),
    opening("Unhandled page fault on ", wine_page_fault),
    opening("wine: Unhandled ", wine_exception),
    opening("read access violation.", popup),
    opening("write access violation.", popup),
];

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

/// `Access violation at address 0040A1B2 in module 'app.exe'. Read of address 00000008.` Its translations keep the
/// order of the two addresses.
fn delphi(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let is_translated = hit.cue.starts_with('.');
    let text = if is_translated { hit.body } else { hit.after };
    let is_address = |word: &&str| {
        matches!(word.len(), 8 | 16) && word.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'))
    };
    let addresses: Vec<&str> = text.split([' ', '.', ',']).filter(is_address).take(3).collect();
    let [pc, address] = addresses[..] else { return None };
    // Dates and counts may have as many digits, but have no letters and start with no zero.
    let is_count = pc.bytes().all(|byte| byte.is_ascii_digit()) && !pc.starts_with('0');
    (pc.len() == address.len() && !(is_count && is_translated)).then_some(())?;
    record(draft, hit, pc.hex(), address.hex()?)?;
    if is_translated {
        draft.crash.fault.access = None;
        draft.crash.fault.address.iter_mut().for_each(|address| address.inferred = true);
    }
    draft.crash.arch = Some(if pc.len() > 8 { Arch::X86_64 } else { Arch::X86 });
    let mut site = Listed::default();
    site.set_module(text.between(" '", "'").unwrap_or(""));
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
    let code = exceptions::code_named(hit.after).or_else(numbered)?;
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

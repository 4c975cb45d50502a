//! What Linux logs about a process that dies of a signal.

use whycrash_model::{AddressRange, Arch, FaultCode, Mapping, MappingKind, Os, Signal};

use crate::cue::{Cue, Hit, detail, harmless, opening};
use crate::draft::{Draft, Producer};
use crate::frames::Listed;
use crate::parse::scan::Scan;
use crate::parse::{hex_dump, platform, signals};

pub(super) const CUES: &[Cue] = &[
    opening("segfault at ", x86_page_fault),
    opening("trap invalid opcode", |draft, hit| x86_trap(draft, hit, Signal::Ill, FaultCode::InvalidOpcode)),
    opening("trap divide error", |draft, hit| x86_trap(draft, hit, Signal::Fpe, FaultCode::IntegerDivide)),
    opening("trap int3 ip", |draft, hit| x86_trap(draft, hit, Signal::Trap, FaultCode::Breakpoint)),
    opening("trap stack segment", |draft, hit| x86_trap(draft, hit, Signal::Bus, FaultCode::GeneralProtection)),
    opening("trap alignment check", |draft, hit| x86_trap(draft, hit, Signal::Bus, FaultCode::Misaligned)),
    opening("trap simd exception", |draft, hit| x86_trap(draft, hit, Signal::Fpe, FaultCode::Float(None))),
    opening("general protection", |draft, hit| x86_trap(draft, hit, Signal::Segv, FaultCode::GeneralProtection)),
    opening("control protection", |draft, hit| x86_trap(draft, hit, Signal::Segv, FaultCode::ControlProtection)),
    opening("]: unhandled ", other_architecture),
    opening("]: undefined instruction", other_architecture),
    opening("]: segfault (", other_architecture),
    opening("]: illegal instruction (", other_architecture),
    opening("]: bus error (", other_architecture),
    opening("]: floating point exception (", other_architecture),
    opening("MCE: Killing ", memory_failure),
    opening("potentially unexpected fatal signal ", fatal_signal),
    detail("Code: ", code),
    detail("]: code: ", code),
    detail(" Comm: ", task),
    detail("RIP: 0033:", |draft, hit| draft.within(Producer::Kernel).map(|()| draft.set_pc(hit.after.hex()))),
    // The kernel's own failures also print registers and code.
    detail("[ cut here ]", harmless),
    detail("RIP: 0010:", harmless),
    detail("Internal error: Oops", harmless),
];

/// Begins a piece from the `name[id]` that precedes the cue. Both are those of the thread.
fn begin(draft: &mut Draft, hit: &Hit<'_>) {
    draft.begin(Producer::Kernel);
    draft.crash.os = Some(Os::Linux);
    let task = hit.before.trim_end_matches([':', ' ', ']']).rsplit_once('[');
    let Some((name, id)) = task.and_then(|(name, id)| Some((name, id.parse::<u32>().ok()?))) else { return };
    let name = name.rsplit(": ").next().and_then(|name| name.rsplit("] ").next()).unwrap_or(name);
    name_task(draft, name.trim_start_matches(['`', '"']), id);
}

fn name_task(draft: &mut Draft, name: &str, id: u32) {
    // The kernel keeps 15 characters. Any more were in front of the line.
    let name = name.char_indices().nth_back(14).map_or(name, |(start, _)| &name[start..]).trim();
    (draft.crash.process.id, draft.crash.process.name) = (Some(id), Some(name.to_owned()));
    draft.set_thread(Some(id.into()), Some(name));
}

/// Reads ` in name[start+size]` or ` in name[offset,start+size]`. They describe the mapping, not the whole file.
pub(super) fn mapping(draft: &mut Draft, text: &str) -> Option<()> {
    let place = text.after(" in ")?;
    let (name, extent) = place.split_once('[').unwrap_or((place.split_word().0.until("`"), ""));
    let (offset, extent) =
        extent.until("]").split_once(',').map_or((None, extent), |(offset, rest)| (offset.hex(), rest));
    let range = extent.hex().zip(extent.hex_after("+")).map(|(start, size)| AddressRange::sized(start, size));
    // Where nothing is mapped at the pc, the kernel names the next mapping.
    if range.zip(draft.crash.pc()).is_some_and(|(range, pc)| !range.contains(pc)) {
        return None;
    }
    let mut site = Listed::default();
    site.set_module(name);
    draft.set_site(site);
    let range = range?;
    let file_offset =
        offset.zip(draft.crash.pc()).and_then(|(offset, pc)| offset.checked_sub(pc.checked_sub(range.start)?));
    let path = draft.site.module.clone();
    draft.crash.mappings.push(Mapping { range, permissions: None, kind: MappingKind::File, path, file_offset });
    Some(())
}

fn x86_place(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let value = |names: [&str; 2]| names.iter().find_map(|name| hit.onward.hex_after(name));
    let (pc, stack) = (value(["ip:", "ip "]), value(["sp:", "sp "]));
    // People also quote the line without its addresses.
    (pc.is_some() || hit.before.ends_with("] ") && hit.before.contains("traps: ")).then_some(())?;
    begin(draft, hit);
    let narrow_stacks = 0xb000_0000..=u64::from(u32::MAX);
    let is_narrow = stack.is_some_and(|stack| narrow_stacks.contains(&stack)) && pc <= Some(u32::MAX.into());
    draft.crash.arch = Some(if is_narrow { Arch::X86 } else { Arch::X86_64 });
    draft.set_pc(pc);
    draft.stack_pointer = stack.and_then(|stack| draft.stated(stack));
    mapping(draft, hit.after);
    Some(())
}

fn x86_trap(draft: &mut Draft, hit: &Hit<'_>, signal: Signal, code: FaultCode) -> Option<()> {
    x86_place(draft, hit).map(|()| draft.set_siginfo(signal, Some(code), None))
}

fn x86_page_fault(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    const PAGE_IS_PRESENT: u64 = 1;
    const END_OF_USER_SPACE: u64 = 0x7fff_ffff_f000;
    let address = hit.after.hex()?;
    x86_place(draft, hit)?;
    draft.set_siginfo(Signal::Segv, None, Some(address));
    let Some(error) = hit.after.hex_after("error ") else { return Some(()) };
    draft.crash.fault.access = draft.stated(platform::x86_access(error));
    // The kernel sets the bit for all of its own addresses. Without it, the page may also be a guard or untouched.
    let is_denied = error & PAGE_IS_PRESENT != 0 && address < END_OF_USER_SPACE;
    draft.crash.fault.code =
        if is_denied { draft.stated(FaultCode::AccessDenied) } else { draft.inferred(FaultCode::Unmapped) };
    Some(())
}

/// The lines of aarch64, POWER and RISC-V.
fn other_architecture(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let text = hit.onward;
    let syndrome = text.hex_after("esr 0x").or_else(|| text.hex_after("ESR 0x"));
    let number = text.decimal_after("signal ").or_else(|| text.decimal_after("(")).map(Signal::from_linux);
    let is_undefined = text.contains("undefined instruction") || syndrome.is_some_and(|syndrome| syndrome >> 26 == 0);
    let (implied, code) = match () {
        () if text.contains("tag check fault") => (Some(Signal::Segv), Some(FaultCode::MemoryTag)),
        () if text.contains_any(&["external abort", "ECC error"]) => {
            (Some(Signal::Bus), Some(FaultCode::HardwareError))
        }
        // A pointer failed its authentication.
        () if text.contains("FPAC, ") => (Some(Signal::Ill), Some(FaultCode::ControlProtection)),
        () if text.contains("alignment") => (Some(Signal::Bus), Some(FaultCode::Misaligned)),
        () if text.contains("permission fault") => (Some(Signal::Segv), Some(FaultCode::AccessDenied)),
        () if text.contains("translation fault") => (Some(Signal::Segv), None),
        () if is_undefined => (Some(Signal::Ill), Some(FaultCode::InvalidOpcode)),
        () => (text.contains("BRK").then_some(Signal::Trap), None),
    };
    let signal = number.or(implied).filter(|&signal| signals::is_fatal(signal))?;
    begin(draft, hit);
    // Before 4.14 the upper half held the kernel's own class of the signal.
    let numbered = text.hex_after(" code ").and_then(|code| FaultCode::from_linux(signal, (code as i16).into()));
    draft.set_pc(text.hex_after(" nip ").or_else(|| text.hex_after("pc=")));
    draft.set_siginfo(signal, code.or(numbered), text.hex_after(" at "));
    // The same fault raises SIGBUS where the page is past the end of a mapped file.
    if number.is_none() && text.contains("translation fault") {
        draft.crash.fault.signal = draft.inferred(signal);
    }
    if let Some(pc) = text.after("instruction: pc=") {
        draft.crash.arch = Some(if pc.split_word().0.len() > 8 { Arch::Aarch64 } else { Arch::Arm });
    }
    // Linux on POWER has been little-endian since it loads libraries this high.
    if text.hex_after(" nip ").is_some_and(|pc| pc >> 44 == 7) {
        draft.crash.arch = Some(Arch::Ppc64le);
    }
    if let Some(syndrome) = syndrome {
        draft.crash.arch = Some(Arch::Aarch64);
        draft.crash.fault.access = platform::arm_access(syndrome).and_then(|access| draft.stated(access));
    }
    mapping(draft, text);
    Some(())
}

/// `MCE: Killing name:pid due to hardware memory corruption fault at 7f00`.
fn memory_failure(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (task, address) = hit.after.split_once(" due to hardware memory corruption fault at ")?;
    let (name, id) = task.rsplit_once(':')?;
    let id = id.parse().ok()?;
    begin(draft, hit);
    name_task(draft, name, id);
    draft.set_siginfo(Signal::Bus, Some(FaultCode::HardwareError), address.hex());
    Some(())
}

fn fatal_signal(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let signal = Signal::from_linux(hit.after.decimal()?);
    let known = draft.crash.fault.signal.as_ref();
    let is_same = known.is_some_and(|known| known.value == signal || known.inferred && signal == Signal::Bus);
    if draft.producer != Producer::Kernel || !is_same || draft.has_seen("fatal signal") {
        draft.begin(Producer::Kernel);
    }
    draft.set_signal(signal);
    draft.mark_seen("fatal signal");
    Some(())
}

fn task(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Kernel)?;
    let name = hit.after.until(" Not tainted").until(" Tainted").until(" Kdump");
    hit.before.decimal_after("PID: ").map(|id| name_task(draft, name, id))
}

/// The bytes or words around the pc. Only the marked one is known to be at it.
fn code(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Kernel).filter(|()| draft.memory.is_empty())?;
    let (before, marked) = hit.after.split_once(['<', '('])?;
    let pc = draft.crash.pc().or(draft.registers.pc())?;
    let word_size = marked.until(">").until(")").hex_digits().filter(|digits| matches!(digits, 2 | 8))? / 2;
    let words = |text: &str| -> Vec<u64> {
        let words = text.split([' ', '>', ')']).filter(|word| !word.is_empty());
        words.map_while(|word| word.hex().filter(|_| word.len() == 2 * word_size)).collect()
    };
    let before =
        Some(words(before)).filter(|words| words.len() == before.split_whitespace().count()).unwrap_or_default();
    let address = pc.checked_sub((before.len() * word_size) as u64)?;
    let words = [before, words(marked)].concat();
    draft.memory.push(hex_dump::Row { address, word_size, words, line: draft.stream.line });
    Some(())
}

//! Go's fatal signals, panics and tracebacks.

use whycrash_model::{
    Address, Arch, Fact, FaultCode, FrameKind, ListedInstruction, Observation, Os, RuntimeKind, Signal,
};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer, Role, Step, message};
use crate::frames::{Listed, names, set_source};
use crate::parse::scan::Scan;
use crate::parse::{hex_dump, platform, signals};

pub(super) const CUES: &[Cue] = &[
    opening("SIGSEGV: segmentation violation", signal),
    opening("SIGILL: illegal instruction", signal),
    opening("SIGBUS: bus error", signal),
    opening("SIGABRT: abort", signal),
    opening("SIGFPE: floating-point exception", signal),
    opening("SIGTRAP: trace trap", signal),
    opening("SIGSYS: bad system call", signal),
    opening("Exception 0xc0", exception),
    opening("Exception 0x8000000", exception),
    opening("Exception 0xe0", exception),
    opening("[signal SIG", panic_signal),
    opening("[signal 0xc", panic_signal),
    detail("[signal 0x", panic_signal),
    opening("panic: ", panic),
    opening("fatal error: ", panic),
    opening("runtime: goroutine stack exceeds", stack_overflow),
    detail("PC=0x", place),
    detail("signal arrived during ", |draft, _| draft.within(GO).map(|()| draft.mark_seen("foreign code"))),
    detail("instruction bytes: ", instruction),
    detail("goroutine ", goroutine),
    detail("runtime stack:", goroutine),
];

const GO: Producer = Producer::Runtime(RuntimeKind::Go);

/// What the runtime makes up on macOS for a general-protection fault.
const ADDRESS_OF_NO_ADDRESS: u64 = 0x0b01_dfac_edeb_ac1e;
/// How the collector and the stack's copier say that they met a bad pointer.
const BAD_REFERENCES: [&str; 6] = [
    "found bad pointer",
    "found bad interior pointer",
    "found pointer to free object",
    "invalid pointer found on stack",
    "greyobject: obj not pointer-aligned",
    "sweep increased allocation count",
];

fn signal(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let is_alone = !hit.before.contains("signal") && (hit.after.trim().is_empty() || hit.after.contains("PC=0x"));
    let signal = signals::leading(hit.cue).filter(|_| is_alone && !hit.is_in_source_code())?;
    draft.begin_at(GO, hit);
    draft.set_signal(signal);
    Some(())
}

/// `Exception 0xc0000005 0x0 0x8 0x7ff6`: the code, its two parameters and the pc.
fn exception(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let values: Vec<u64> = hit.onward.split_whitespace().skip(1).take(5).map_while(Scan::hex).collect();
    let [code, first, second, pc] = values[..] else { return None };
    draft.begin_at(GO, hit);
    draft.set_exception(code as u32, &[first, second]);
    draft.set_pc(Some(pc));
    Some(())
}

fn siginfo(draft: &mut Draft, signal: Signal, raw_code: Option<u64>, address: Option<u64>) {
    if address == Some(ADDRESS_OF_NO_ADDRESS) {
        return draft.set_siginfo(signal, Some(FaultCode::GeneralProtection), None);
    }
    let code = raw_code.and_then(|code| FaultCode::from_linux(signal, code as i32));
    // Nothing says which system it is, and macOS gives 0 where it has no code.
    draft.set_siginfo(
        signal,
        code.filter(|_| raw_code != Some(0) || !signal.is_hardware()),
        address.filter(|_| signal != Signal::Ill),
    );
    if matches!(signal, Signal::Bus | Signal::Fpe) {
        draft.crash.fault.code = draft.crash.fault.code.take().map(|code| Fact { inferred: true, ..code });
    }
    // Only macOS loads programs just above 4 GiB.
    if draft.crash.pc().is_some_and(|pc| pc >> 32 == 1) {
        draft.crash.os = Some(Os::Macos);
        draft.distrust_apple_code();
    }
    // Nearly always it is x86 that reports an unknown opcode as an illegal operand.
    if (signal, raw_code) == (Signal::Ill, Some(2)) {
        draft.epilogue =
            Some(|draft| draft.crash.arch = draft.crash.arch.or(draft.registers.arch()).or(Some(Arch::X86_64)));
    }
}

fn place(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let signal = draft.within(GO).and(draft.signal())?;
    draft.set_pc(hit.after.hex());
    if !matches!(signal, Signal::Windows(_)) {
        siginfo(draft, signal, hit.after.decimal_after("sigcode="), hit.after.hex_after("addr="));
    }
    Some(())
}

/// `[signal SIGSEGV: segmentation violation code=0x1 addr=0x0 pc=0x47b]`. The panic before it was only its effect.
fn panic_signal(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let text = &hit.onward["[signal ".len()..];
    let signal = match Signal::from_name(text.split([':', ' ']).next()?)? {
        // Early releases print the number of a POSIX signal in the same way.
        Signal::Windows(number @ ..64) => signals::of_fault(number),
        signal => signal,
    };
    let pc = text.hex_after("pc=")?;
    draft.join_before_signal(GO);
    draft.is_harmless = false;
    draft.crash.observations.clear();
    draft.set_pc(Some(pc));
    // The BSDs give a forbidden access the same code as a page that nothing backs.
    let (code, address) = (text.hex_after("code=").filter(|_| !text.starts_with("0xa ")), text.hex_after("addr="));
    match signal {
        Signal::Windows(exception) => draft.set_exception(exception, &Vec::from_iter(code.into_iter().chain(address))),
        _ => siginfo(draft, signal, code, address),
    }
    Some(())
}

fn stack_overflow(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.begin_at(GO, hit);
    draft.observe(Observation::StackExhausted { message: message(hit.onward) });
    Some(())
}

fn panic(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    // Zig's handler of signals starts in the same way.
    if signals::leading(hit.after).is_some() && hit.after.contains(" at address ") {
        return None;
    }
    let is_runtime = hit.after.starts_with_any(&[
        "runtime error: ",
        "runtime: ",
        "concurrent map ",
        "all goroutines ",
        "unexpected signal",
    ]);
    (hit.before.is_empty()
        || is_runtime && !hit.is_in_source_code() && !hit.is_prose() && !hit.before.contains("ecover"))
    .then_some(())?;
    // One panic may lead to the next, and the runtime may say more before it gives up.
    if draft.producer == GO && draft.stacks.is_empty() && draft.has_last_words() && !draft.is_harmless {
        return Some(());
    }
    draft.begin_at(GO, hit);
    // Compilers and other programs print such lines too. Go's are followed by a traceback.
    draft.is_harmless = !is_runtime;
    let text = message(hit.onward);
    if hit.after.contains_any(&["out of memory", "cannot allocate memory", "failed to reserve page summary memory"]) {
        draft.observe(Observation::AllocationFailed { message: text });
    } else if hit.after.starts_with("stack overflow") {
        draft.observe(Observation::StackExhausted { message: text });
    } else if hit.after.starts_with_any(&BAD_REFERENCES) {
        draft.observe_bad_reference(&text, None);
    } else {
        draft.observe_failed_check(&text, None);
    }
    Some(())
}

fn instruction(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let bytes =
        Some(hex_dump::byte_list(hit.after)).filter(|bytes| !bytes.is_empty() && !hit.before.contains("unhandled"))?;
    draft.join(GO);
    draft.imply_signal(Signal::Ill);
    draft.crash.instruction = draft.stated(ListedInstruction::Bytes(bytes));
    Some(())
}

fn goroutine(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let is_heading = hit.after.is_empty() || hit.after.decimal::<u64>().is_some() && hit.after.ends_with("]:");
    draft.within(GO).filter(|()| is_heading)?;
    draft.is_harmless = false;
    // The runtime's own stack comes first, and is empty when C code was running.
    if !draft.stacks.has(Role::Crashed) {
        draft.stacks.start(Role::Crashed);
        if draft.has_seen("foreign code") {
            draft.push_frame(Listed::at(draft.crash.pc()));
        }
    } else if draft.stacks.frames().iter().any(|frame| frame.function.is_some()) {
        draft.stacks.start(Role::Bystander).name = Some(message(hit.onward.until(" gp=").until(" [")));
    }
    let mut call: Option<Listed> = None;
    draft.follow(move |draft: &mut Draft, line: &str| frame(draft, &mut call, line));
    Some(())
}

/// A frame is two lines: `function(arguments)`, and `file:line +0x1c pc=0x47b`.
fn frame(draft: &mut Draft, call: &mut Option<Listed>, line: &str) -> Step {
    if let Some(mut listed) = call.take()
        && set_source(&mut listed.frame, line.until(" +0x").until(" fp=")).is_some()
    {
        listed.frame.pc = line.hex_after(" pc=").map(Address);
        listed.frame.function_offset = line.hex_after(" +0x").map(Address);
        let file = listed.frame.file.as_deref().unwrap_or("");
        draft.crash.arch =
            draft.crash.arch.or(file.strip_suffix(".s").and_then(|file| platform::arch_in(file.rsplit('/').next()?)));
        draft.stacks.resume();
        draft.push_frame(listed);
        return Step::Took;
    }
    let name = names::without_parameters(line);
    if line.ends_with(')') && !name.contains(' ') && (name.contains('.') || name == "panic") {
        let is_entry = name == "runtime.sigpanic" || name == "panic" && draft.signal().is_some();
        *call = Some(Listed::of_method(
            message(name),
            if is_entry { FrameKind::SignalTrampoline } else { FrameKind::Native },
        ));
        return Step::Took;
    }
    if line.contains_any(&[".go:", "created by "]) { Step::Took } else { Step::Passed }
}

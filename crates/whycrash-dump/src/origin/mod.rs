//! Finds the original fault, where a handler aborted, crashed or raised the signal again.
//!
//! Only signal frames that the walk of a stack arrives at are looked at, so one that is left over from an earlier
//! handler is never taken for the fault.

mod delivery;
mod replay;

use whycrash_isa::Registers;
use whycrash_model::{Fact, Fault, FaultCode, Signal};

use crate::machine::{Machine, SIGNAL_FRAME_SIZE, SignalFrame};
use crate::unwind::Walk;
use crate::{Process, ThreadState};
use delivery::Delivery;

/// How many signal frames of one stack are looked at, from the outermost.
const MOST_SIGNAL_FRAMES: usize = 64;
/// How far below the stack pointer the frame of a handler that has just returned may start.
const FARTHEST_RETURNED_FRAME: usize = 32 << 10;

/// A fault beneath handlers.
pub(crate) struct Origin {
    /// The position of the faulting frame in the walk.
    pub position: usize,
    pub fault: Fault,
}

/// The outermost signal on a stack that tells of a crash. The signal of a timer whose handler crashed does not.
pub(crate) fn beneath_handlers(process: &Process, thread: &ThreadState, walk: &Walk) -> Option<Origin> {
    let last = last_signal(process);
    walk.interruptions.iter().enumerate().rev().take(MOST_SIGNAL_FRAMES).find_map(|(index, interruption)| {
        let frame = interruption.frame(process)?;
        let inner = walk.interruptions[..index].last().and_then(|inner| inner.frame(process));
        let blocked = inner.map_or(thread.blocked_signals, |inner| inner.blocked_signals);
        let delivery = Delivery::new(process, thread, &frame, blocked);
        let mut fault = delivery.fault()?;
        let signal = fault.signal.as_ref()?.value;
        if !signal.is_hardware() && !matches!(signal, Signal::Abrt | Signal::Sys) && Some(signal) != last {
            return None;
        }
        if interruption.is_guess && !delivery.is_still_blocked(signal) {
            if signal == Signal::Segv && last != Some(signal) && replay::would_succeed(process, &frame.registers) {
                return None;
            }
            doubt(&mut fault);
        }
        fault.final_signal = last.filter(|&last| last != signal);
        Some(Origin { position: interruption.position, fault })
    })
}

/// The fault that a runtime turned into a panic, over which it then aborted.
pub(crate) fn beneath_panic(process: &Process, walk: &Walk) -> Option<Origin> {
    let (position, fault) = walk.kept_fault.clone()?;
    let final_signal = last_signal(process).filter(|&last| Some(last) != fault.signal());
    Some(Origin { position, fault: Fault { final_signal, ..fault } })
}

/// The fault of which a handler kept only the registers, if their instruction would fault again.
pub(crate) fn from_registers(process: &Process, registers: &Registers) -> Option<Origin> {
    const SOURCE: &str = "core: the runtime's copy of the registers";
    let pc = Some(Fact::stated(registers.get(process.arch()?.program_counter())?, SOURCE));
    let fault =
        Fault { pc, registers: Some(Fact::stated(registers.clone(), SOURCE)), ..replay::fault(process, registers)? };
    Some(Origin { position: 0, fault })
}

/// The fatal signal of a thread that is in no handler for it.
pub(crate) fn without_handler(process: &Process, thread: &ThreadState) -> Fault {
    let mut fault = process.facts.fault.clone();
    let (Some(signal), Some(registers)) = (last_signal(process), process.facts.fault.registers.as_ref()) else {
        return fault;
    };
    let registers = &registers.value;
    if fault.code.is_none() && raised_signal(process, thread, registers) == Some(signal) {
        fault.code =
            Some(Fact::stated(FaultCode::Raised { sender: process.facts.process.id }, "core: arguments of tgkill"));
    } else if signal == Signal::Segv
        && fault.code.as_ref().is_some_and(|code| code.value == FaultCode::GeneralProtection)
        && let Some(original) = replay::page_fault(process, registers)
    {
        // With no room on the stack for a handler's frame, Linux sends a SIGSEGV that has no address.
        (fault.code, fault.address) = (original.code, original.address);
    } else if signal.is_hardware() && is_from_itself(process) && !follows_syscall(process, registers) {
        // A handler raised the signal again while it was blocked, so it arrived once the handler had returned.
        let returned = returned_frame(process, registers);
        let delivered =
            returned.and_then(|frame| Delivery::new(process, thread, &frame, thread.blocked_signals).fault());
        if let Some(original) = delivered.filter(|original| original.signal() == Some(signal)) {
            return Fault { registers: fault.registers, ..original };
        }
        if replay::resumes_after_fault(registers) || replay::fault(process, registers).is_some() {
            fault.code = None;
        }
    }
    fault
}

/// Whether the fault may be on another thread than the one that got the fatal signal.
///
/// A handler that calls `kill` has its own signal blocked, so any other thread takes it.
pub(crate) fn may_be_elsewhere(process: &Process) -> bool {
    let is_sent = process.facts.fault.code.as_ref().is_some_and(|code| matches!(code.value, FaultCode::Sent { .. }));
    last_signal(process).is_none() || is_sent && is_from_itself(process)
}

/// Whether `thread` may be waiting in the handler of a fault, for a crash reporter's thread that has now aborted.
pub(crate) fn may_await_reporter(process: &Process, thread: &ThreadState) -> bool {
    let blocks =
        |signal: Signal| signal.linux_number().is_some_and(|number| thread.blocked_signals >> (number - 1) & 1 == 1);
    last_signal(process) == Some(Signal::Abrt)
        && is_from_itself(process)
        && [Signal::Segv, Signal::Bus, Signal::Ill, Signal::Fpe].into_iter().any(blocks)
        && follows_syscall(process, &thread.registers)
}

/// Makes every fact of `fault` a guess.
pub(crate) fn doubt(fault: &mut Fault) {
    fault.signal.iter_mut().for_each(|fact| fact.inferred = true);
    fault.code.iter_mut().for_each(|fact| fact.inferred = true);
    fault.pc.iter_mut().chain(&mut fault.address).for_each(|fact| fact.inferred = true);
    fault.registers.iter_mut().for_each(|fact| fact.inferred = true);
}

fn last_signal(process: &Process) -> Option<Signal> {
    process.facts.fault.signal()
}

fn is_from_itself(process: &Process) -> bool {
    process.facts.fault.code.as_ref().is_some_and(|code| {
        matches!(code.value, FaultCode::Sent { sender } | FaultCode::Raised { sender } if sender.is_some() && sender == process.facts.process.id)
    })
}

fn follows_syscall(process: &Process, registers: &Registers) -> bool {
    process.arch().is_some_and(|arch| {
        let code = registers.get(arch.program_counter()).map(|pc| process.code_before(pc)).unwrap_or_default();
        (Machine::of(arch).ends_in_syscall)(&code, process.words)
    })
}

/// The signal that a thread has just sent to itself with `tgkill`, whose arguments are still in the registers.
fn raised_signal(process: &Process, thread: &ThreadState, registers: &Registers) -> Option<Signal> {
    let [target, signal] = Machine::of(process.arch()?).syscall_arguments.map(|name| registers.get(name));
    let number = u32::try_from(signal?).ok().filter(|number| (1..=64).contains(number))?;
    (target == thread.id && follows_syscall(process, registers)).then(|| Signal::from_linux(number))
}

/// The signal frame just below the stack pointer from which these very registers were restored.
fn returned_frame(process: &Process, registers: &Registers) -> Option<SignalFrame> {
    let arch = process.arch()?;
    let sp = registers.get(arch.stack_pointer())? & !7;
    let start = sp.saturating_sub(FARTHEST_RETURNED_FRAME as u64).max(process.dumped().segment_at(sp)?.range.start);
    let bytes = process.dumped().bytes(start, (sp - start) as usize + SIGNAL_FRAME_SIZE);
    let is_same = |frame: &SignalFrame| {
        [arch.program_counter(), arch.stack_pointer()]
            .iter()
            .all(|name| frame.registers.get(name) == registers.get(name))
    };
    let frame_at = |at: usize| (Machine::of(arch).signal_frame)(bytes.get(at..)?, start + at as u64, process.words);
    (0..(sp - start) as usize).step_by(8).filter_map(frame_at).find(is_same)
}

use std::ops::RangeInclusive;

use whycrash_isa::{DataException, Instruction, InstructionKind, Operand};
use whycrash_model::{Cause, FaultCode, Question, Signal};

use super::Rule;
use super::abort::FAST_FAIL_FATAL_APP_EXIT;
use crate::case::Case;
use crate::case::frames::{Role, cite, describe, is_in_system};
use crate::finding::Finding;
use crate::pattern::matches_any;

pub(super) const RULE: Rule = Rule {
    cause: Cause::DeliberateTrap,
    meaning: "The program ran an instruction that exists to stop it. The CPU is not at fault.",
    proven_by: &[
        "The instruction is `ud2`, `int3`, `brk`, `udf` with a code, or a compare-and-trap.",
        "The s390x data-exception code is that of a trap.",
    ],
    suggested_by: &[
        "A breakpoint signal or a fast-fail with no instruction known.",
        "The instruction is `hlt`.",
        "The trap is in ntdll or in unnamed code of a system library, or follows a failed pointer authentication.",
        "The fault's address is one that libraries write to in order to stop, such as `0xbbadbeef`.",
        "The process sent SIGTRAP to itself.",
        "The signal is not known, and the process ended in GLib's logging function.",
    ],
    check,
};

const SUMMARY: &str = "the program stopped itself with a trap instruction";
const STATUS_FAIL_FAST_EXCEPTION: u32 = 0xC000_0602;

const SUBCODES: [(u64, &str); 7] = [
    (3, "a damaged linked list"),
    (4, "an incorrect stack"),
    (5, "an invalid argument to the C runtime"),
    (14, "an invalid reference count"),
    (24, "an unsafe extension call"),
    (35, "an unexpected call"),
    (48, "a thread context that the shadow stack forbids"),
];

fn check(case: &Case) -> Option<Finding> {
    // Where its signal cannot kill the process, `abort` goes on to a trap.
    if case.stopped_by(Role::Abort).is_some()
        || case.halted_in_glibc().is_some()
        || case.failed_fast(&[FAST_FAIL_FATAL_APP_EXIT]).is_some()
    {
        return None;
    }
    let finding =
        failed_fast(case).or_else(|| trapped(case)).or_else(|| raised_by_itself(case)).or_else(|| in_glib_log(case))?;
    Some(finding.step(format!(
        "Read the check in {} that leads to the trap. Compilers also plant one for undefined behaviour, such as a missing `return`; `-fsanitize=undefined` names it.",
        case.place()
    )))
}

fn failed_fast(case: &Case) -> Option<Finding> {
    let finding = Finding::likely("the program ended itself with a fast-fail");
    if let Some(code) = case.exception(&[STATUS_FAIL_FAST_EXCEPTION]) {
        return Some(finding.because(format!("{} is the code of `RaiseFailFastException`.", code.value), code));
    }
    // The function takes any code that its caller likes.
    let mut innermost = case.crash.frames().iter().enumerate().take(2).filter(|_| case.code.is_none());
    if let Some((index, frame)) =
        innermost.find(|(_, frame)| frame.function.as_deref() == Some("RaiseFailFastException"))
    {
        return Some(finding.because("It called `RaiseFailFastException`.", &cite(index, frame)));
    }
    let code = case.crash.fault.code.as_ref()?;
    let FaultCode::FastFail { subcode } = code.value else { return None };
    let claim = match (subcode, SUBCODES.iter().find(|row| Some(row.0) == subcode)) {
        (_, Some((subcode, meaning))) => format!("Fast-fail subcode {subcode} reports {meaning}."),
        (Some(subcode), None) => {
            format!("The fast-fail subcode is {subcode:#x}. Only subcode 2 means a stack buffer overrun.")
        }
        (None, None) => "0xC0000409 is any fast-fail, whatever its name says. The subcode gives the reason.".to_owned(),
    };
    let finding = finding.because(claim, code);
    Some(if subcode.is_some() {
        finding
    } else {
        finding.or(Cause::Abort, "the subcode is 7").or(Cause::StackSmash, "the subcode is 2")
    })
}

fn raised_by_itself(case: &Case) -> Option<Finding> {
    let signal = case.crash.fault.signal.as_ref().filter(|signal| signal.value == Signal::Trap)?;
    let is_own = matches!(case.code, Some(FaultCode::Raised { .. })) || case.stopped_by(Role::Raise).is_some();
    let finding = Finding::likely("the program stopped itself by raising SIGTRAP")
        .or(Cause::Assertion, "a message about a failed check comes just before");
    is_own
        .then(|| finding.because("It sent SIGTRAP to itself, as GLib and OpenJ9's JIT do when a check fails.", signal))
}

/// GLib traps inside the function that logs a fatal message.
fn in_glib_log(case: &Case) -> Option<Finding> {
    const LOGGERS: &str = "g_logv g_log_structured_array g_log_writer_default _g_log_abort";
    let frame = case.top_frame().filter(|_| case.crash.fault.signal.is_none())?;
    matches_any(LOGGERS, frame.function.as_deref()?).then(|| {
        Finding::likely(SUMMARY)
            .because(
                format!("It ended in {}, where GLib traps after a fatal message.", describe(frame)),
                &cite(0, frame),
            )
            .or(Cause::InvalidAddress, "the signal is SIGSEGV")
    })
}

/// Some traps are how the system reports another fault, or are not the program's at all.
fn unless_for_deeper_reason(case: &Case, trap: &Instruction, finding: Finding) -> Finding {
    /// Clang's `brk` after a pointer has failed its authentication, with one code for each key.
    const FAILED_AUTHENTICATION: RangeInclusive<u64> = 0xc470..=0xc473;
    if matches!(trap.operands[..], [Operand::Immediate(code)] if FAILED_AUTHENTICATION.contains(&code)) {
        finding.only_if(false).or(Cause::StackSmash, "the pointer that failed its authentication is a return address")
    } else if case.is_in_module("ntdll ntdll.dll") {
        finding
            .only_if(false)
            .or(Cause::HeapCorruption, "a function of the heap is on the stack")
            .or(Cause::Unknown, "a debugger broke in, so that nothing crashed")
    } else if case.top_frame().is_some_and(|frame| is_in_system(frame) && frame.function.is_none()) {
        finding.only_if(false).or(Cause::Abort, "the library's symbols put the trap in `abort` or a failed check")
    } else {
        finding
    }
}

fn trapped(case: &Case) -> Option<Finding> {
    let signal = case.raised(&[Signal::Ill, Signal::Trap, Signal::Fpe, Signal::Segv])?;
    if let Some(instruction) = case.instruction_of(InstructionKind::Trap) {
        // Compilers fill the gaps between functions with `int3`, so a wild jump lands on it too.
        let in_padding = case.code_bytes().is_some_and(|code| code.value.starts_with(&[0xcc; 4]))
            && case.instruction_address.is_some_and(|address| case.crash.memory.before(address, 2) == [0xcc; 2]);
        let finding = Finding::proven(SUMMARY).because(
            format!("The instruction is `{}`, which traps on every CPU.", instruction.value.text),
            instruction,
        );
        // A trap touches no memory, so the pc that came with a failed access is not that of the access.
        let has_access = case.access.as_ref().is_some_and(|access| access.kind.is_some());
        return Some(
            unless_for_deeper_reason(case, &instruction.value, finding)
                .only_if(!in_padding && !has_access)
                .or(Cause::BadJump, "the pc is in the padding between functions")
                .asking([Question::CodeIntegrity]),
        );
    }
    if let Some(instruction) =
        case.instruction_of(InstructionKind::Privileged).filter(|instruction| instruction.value.mnemonic == "hlt")
    {
        return Some(
            Finding::likely(SUMMARY)
                .because("The instruction is `hlt`, which C libraries run to stop a process at once.", instruction),
        );
    }
    if let Some(address) = case.stopping_address() {
        let claim = format!("{:#x} is an address that some libraries write to when a check fails.", address.value);
        return Some(Finding::likely("the program stopped itself with a fault").because(claim, address));
    }
    let registers = case.crash.fault.registers.as_ref().filter(|_| case.signal == Some(Signal::Fpe));
    if let Some(registers) = registers
        .filter(|registers| registers.value.get("fpc").and_then(DataException::from_fpc) == Some(DataException::Trap))
    {
        return Some(Finding::proven(SUMMARY).because(
            "The data-exception code in the FPC is 0xff: a compare-and-trap instruction, not arithmetic.",
            registers,
        ));
    }
    // A debugger takes its own breakpoint out again before it writes a core. `int 3` and `icebp` end in the others.
    let last_byte = case.crash.pc().and_then(|pc| case.crash.memory.before(pc, 1).first());
    if case.is_x86() && case.instruction.is_some() && last_byte.is_some_and(|byte| ![0xcc, 0x03, 0xf1].contains(byte)) {
        return None;
    }
    (case.signal == Some(Signal::Trap) || case.code == Some(FaultCode::Breakpoint)).then(|| {
        Finding::likely(SUMMARY).because(
            format!("{} came from a trap instruction, which many programs run when a check fails.", signal.value),
            signal,
        )
    })
}

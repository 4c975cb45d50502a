use whycrash_isa::InstructionKind;
use whycrash_model::{Cause, FaultCode, FrameKind, Observation, Question, Signal, Trust};

use super::Rule;
use crate::case::Case;
use crate::case::frames::Role;
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::Unknown,
    meaning: "The evidence does not say. The report lists the candidates, what would tell them apart, and how to collect it.",
    proven_by: &[],
    suggested_by: &[],
    check: |case| Some(requested(case).unwrap_or_else(|| candidates(case))),
};

/// `COR_E_EXECUTIONENGINE`
const RUNTIME_FAILURE: u32 = 0x8013_1506;

fn requested(case: &Case) -> Option<Finding> {
    let reason = case.observed(|observation| match observation {
        Observation::DumpRequested { reason } => Some(reason),
        _ => None,
    })?;
    let finding =
        Finding::undetermined("nothing crashed: this dump was taken on request").noting(reason.value, &reason.source);
    Some(finding.step("If the program hung, see what every thread waits for: `--all-threads`."))
}

fn candidates(case: &Case) -> Finding {
    let finding = Finding::undetermined("the evidence does not settle the cause").asking([Question::CodeIntegrity]);
    let Some(signal) = &case.crash.fault.signal else {
        return finding
            .noting("Nothing says which signal or exception ended the process.", case.crash.inputs.join(", "));
    };
    let (name, source) = (signal.value, &signal.source);
    if let Some(code) = case.coded(FaultCode::HardwareError) {
        let finding = finding.noting("The memory hardware reported an error at the address.", &code.source);
        return finding.step("Check the machine's RAM: `dmesg` and `ras-mc-ctl --errors` list such errors.");
    }
    let is_outside_handlers = case.crash.frames().iter().all(|frame| {
        frame.kind != FrameKind::SignalTrampoline && !matches!(frame.trust, Trust::Scan | Trust::Reported)
    });
    if case.stopped_by(Role::Raise).is_some()
        && is_outside_handlers
        && case.runtime.is_none()
        && case.culprit().is_some()
    {
        return finding
            .noting(
                format!("The process raised {name} itself. No instruction faulted, and the thread is in no handler."),
                source,
            )
            .step(format!("Read the condition under which {} raises it.", case.place()));
    }
    if case.is_software_signal() {
        return finding
            .noting(format!("The process raised {name} itself, as a crash handler does after the real fault."), source)
            .steps(case.crash.holds_private_data.then(|| {
                "To catch a fault before any handler, run it again as `whycrash run -- COMMAND`.".to_owned()
            }));
    }
    if let Some(instruction) =
        case.instruction_of(InstructionKind::Privileged).filter(|_| case.access.is_none() && case.is_in_code())
    {
        return finding
            .noting(
                format!("`{}` is an instruction that needs a privilege.", instruction.value.text),
                &instruction.source,
            )
            .or(Cause::BadJump, "the program has no such instruction there")
            .step(format!("If {} means to run it, get the privilege first, or catch the fault.", case.place()));
    }
    let instruction = case
        .instruction
        .as_ref()
        .map(|instruction| instruction.with(format!("The instruction is `{}`.", instruction.value.text)));
    let access = case.access.as_ref().map(|access| access.address.with(access.claim(case)));
    let finding = finding.with_notes(instruction).with_notes(access);
    match case.signal {
        Some(Signal::Ill) => finding
            .noting(format!("{name} means that the CPU refused an instruction, which has several causes."), source)
            .or(Cause::UnsupportedInstruction, "the instruction needs a feature that the CPU lacks")
            .or(Cause::DeliberateTrap, "the instruction is `ud2`, `udf` or `brk`")
            .or(Cause::BadJump, "the bytes at the pc are no instruction"),
        Some(Signal::Fpe) => finding
            .noting(format!("{name} stands for two different faults, and its code is not known."), source)
            .or(Cause::IntegerDivide, "the instruction is `div` or `idiv`")
            .or(Cause::FpTrap, "the instruction is floating-point arithmetic, and traps were switched on"),
        Some(Signal::Bus) => finding
            .noting(format!("{name} stands for several faults, and its code is not known."), source)
            .or(Cause::MappedFileError, "the code is `BUS_ADRERR`")
            .or(Cause::MisalignedAccess, "the code is `BUS_ADRALN`"),
        Some(Signal::Segv) => finding
            .noting(format!("{name} means that a memory access failed. Its address would say why."), source)
            .or(Cause::NullDereference, "the address is near zero")
            .or(Cause::StackOverflow, "the address is next to the stack pointer")
            .or(Cause::InvalidAddress, "it is any other address"),
        _ if case.exception(&[RUNTIME_FAILURE]).is_some() => finding
            .noting(
                format!(
                    "{name} says only that the runtime gave up. The paired Application Error event has the real code."
                ),
                source,
            )
            .or(Cause::GcBadReference, "the fault is in the collector"),
        _ => finding.noting(format!("{name} is no code that whycrash has a rule for."), source),
    }
}

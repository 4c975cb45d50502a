use whycrash_isa::{DataException, FloatException, FloatState, Instruction, InstructionKind, Operand};
use whycrash_model::{Arch, Cause, Fact, FaultCode, Observation, Os, Question, Signal};

use super::Rule;
use crate::case::Case;
use crate::case::frames::{describe, is_in_system};
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::FpTrap,
    meaning: "A floating-point operation trapped. By default it would give infinity or NaN, so the cause is whoever unmasked the exception.",
    proven_by: &[
        "The signal's code or the exception code is that of a floating-point exception.",
        "SIGFPE at a floating-point instruction.",
        "SIGFPE with an exception that is both unmasked and flagged.",
    ],
    suggested_by: &[
        "SIGFPE after traps were switched on, or on a processor whose integer division does not trap.",
        "An illegal-instruction fault at a floating-point instruction on Apple's arm64.",
    ],
    check,
};

fn check(case: &Case) -> Option<Finding> {
    let registers = case.crash.fault.registers.as_ref();
    // A debugger's one-line message gives MXCSR and no architecture.
    let states = registers
        .map(|registers| FloatState::of(case.arch.unwrap_or(Arch::X86_64), &registers.value))
        .unwrap_or_default();
    let state = states
        .iter()
        .find(|state| !state.trapping().is_empty())
        .or(states.iter().find(|state| !state.unmasked.is_empty()));
    let kind = match case.code {
        Some(FaultCode::Float(Some(kind))) => Some(kind),
        _ => state.and_then(|state| state.trapping().first().copied()),
    };
    let what = kind.map_or("exception".to_owned(), |kind| kind.to_string());
    let all_masked = !states.is_empty() && state.is_none();
    let mut finding =
        trapped(case, state, format!("a floating-point {what} trapped, because something had unmasked it"))?
            .only_if(!all_masked && case.emulator().is_none())
            .or(Cause::IntegerDivide, "the instruction is `div` or `idiv`");
    if let Some(instruction) = case.instruction_of(InstructionKind::FloatingPoint) {
        finding = finding.noting(
            format!("The instruction is `{}`{}.", instruction.value.text, operands(case, &instruction.value)),
            &instruction.source,
        );
    }
    if let Some((state, registers)) = state.zip(registers) {
        let unmasked = state.unmasked.iter().map(FloatException::to_string).collect::<Vec<_>>().join(", ");
        let claim = format!(
            "{} is {:#x}, with {unmasked} unmasked. A program starts with none unmasked.",
            state.register, state.value
        );
        finding = finding.noting(claim, &registers.source);
    }
    let is_x87 = state.is_some_and(|state| state.register.contains("x87"));
    let earlier = case.register("fip").filter(|address| is_x87 && *address != 0 && Some(*address) != case.crash.pc());
    if let Some((address, registers)) = earlier.zip(registers) {
        let claim = format!("x87 traps late. The operation that failed is at {}.", case.name_address(address));
        finding = finding.noting(claim, &registers.source).asking([Question::Symbol(address)]);
    }
    Some(blame(case, finding))
}

fn trapped(case: &Case, state: Option<&FloatState>, summary: String) -> Option<Finding> {
    let instruction = case.instruction_of(InstructionKind::FloatingPoint);
    if matches!(case.os(), None | Some(Os::Macos))
        && case.arch == Some(Arch::Aarch64)
        && case.raised(&[Signal::Ill]).is_some()
    {
        return Some(
            Finding::likely(summary)
                .because("Apple's arm64 reports a floating-point trap as an illegal instruction.", instruction?),
        );
    }
    let signal = case.raised(&[Signal::Fpe])?;
    let data_exception = case.register("fpc").and_then(DataException::from_fpc);
    if case.instruction_of(InstructionKind::Trap).is_some() || data_exception == Some(DataException::Trap) {
        return None;
    }
    if let Some(code) = case.crash.fault.code.as_ref().filter(|code| matches!(code.value, FaultCode::Float(_))) {
        // Rosetta gives an integer division a floating-point code.
        let settled = case.os() != Some(Os::Macos) || instruction.is_some();
        return Some(
            Finding::proven(summary)
                .because("The system's code for the fault is that of a floating-point exception.", code)
                .only_if(settled),
        );
    }
    if let Some(instruction) = instruction {
        return Some(Finding::proven(summary).rests_on(instruction));
    }
    if state.is_some_and(|state| !state.trapping().is_empty()) {
        // Flags are sticky, so they alone do not rule out an integer division.
        return Some(
            Finding::proven(summary)
                .rests_on(case.crash.fault.registers.as_ref()?)
                .only_if(case.instruction.as_ref().is_some_and(|instruction| !instruction.inferred)),
        );
    }
    let was_enabled =
        case.crash.observations.iter().any(|fact| matches!(fact.value, Observation::FloatTrapsEnabled { .. }));
    let divides_quietly = matches!(case.arch, Some(Arch::Aarch64 | Arch::Ppc64le | Arch::Ppc64 | Arch::Riscv64));
    let claim = if was_enabled {
        "SIGFPE came with floating-point traps switched on."
    } else {
        "SIGFPE came on a processor whose integer division does not trap."
    };
    (was_enabled || divides_quietly || state.is_some()).then(|| Finding::likely(summary).because(claim, signal))
}

/// `, with xmm6 = 100 and xmm7 = 0`, or nothing.
fn operands(case: &Case, instruction: &Instruction) -> String {
    let Some(registers) = &case.crash.fault.registers else { return String::new() };
    let x86_single = instruction.mnemonic.contains("ss") && !instruction.mnemonic.ends_with("2ss")
        || instruction.mnemonic.ends_with("ps");
    // The first of three operands is only written, and so is that of a conversion or square root.
    let only_written =
        instruction.operands.len() > 2 || ["cvt", "sqrt"].iter().any(|part| instruction.mnemonic.contains(part));
    let value = |operand: &Operand| {
        let (name, bits, size) = match operand {
            Operand::Register { name, size } => {
                let size = if case.is_x86() { if x86_single { 4 } else { 8 } } else { (*size).min(8) };
                let bytes = registers.value.vector.get(name).filter(|_| !name.starts_with("st"))?.get(..size)?;
                (name.as_str(), bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte)), size)
            }
            Operand::Memory => {
                let (memory, size) = (instruction.memory.first()?, if x86_single { 4 } else { 8 });
                (
                    "the memory operand",
                    case.number_at(memory.address(&registers.value)?, size)
                        .filter(|_| !instruction.mnemonic.starts_with('f'))?
                        .value,
                    size,
                )
            }
            Operand::Immediate(_) => return None,
        };
        let number = if size == 4 { f64::from(f32::from_bits(bits as u32)) } else { f64::from_bits(bits) };
        Some(match number.abs() {
            _ if case.is_private(bits) => format!("{name} = {}", case.show(bits)),
            0.0 | 1e-4..1e15 => format!("{name} = {number}"),
            _ => format!("{name} = {number:e}"),
        })
    };
    let known: Vec<String> = instruction.operands.iter().skip(usize::from(only_written)).filter_map(value).collect();
    if known.is_empty() { String::new() } else { format!(", with {}", known.join(" and ")) }
}

fn blame(case: &Case, finding: Finding) -> Finding {
    let enabled = case.all_observed(|observation| match observation {
        Observation::FloatTrapsEnabled { by, frames } => {
            let callers: Vec<String> =
                frames.iter().filter(|frame| !is_in_system(frame)).take(4).map(describe).collect();
            Some((by, callers))
        }
        _ => None,
    });
    let enabled = enabled.last();
    let able: Vec<Fact<String>> = case
        .all_observed(|observation| match observation {
            Observation::CanChangeFloatMask { module, by } => Some(format!("{module} ({by})")),
            _ => None,
        })
        .collect();
    let (claim, culprit) = match &enabled {
        Some(fact @ Fact { value: (by, callers), .. }) => {
            let from =
                if callers.is_empty() { String::new() } else { format!(", called from {}", callers.join(" < ")) };
            (Some(fact.with(format!("It was unmasked by `{by}`{from}."))), callers.first().cloned())
        }
        None => {
            let names = able.iter().take(6).map(|fact| fact.value.as_str()).collect::<Vec<_>>().join(", ");
            (able.first().map(|fact| fact.with(format!("These modules can change the mask: {names}."))), None)
        }
    };
    let culprit = culprit.unwrap_or_else(|| "the host program, or a library that it loads,".to_owned());
    let (unmasks, holds) = match case.os() {
        Some(Os::Windows) => ("`_controlfp`, or the default of Delphi programs", "`_controlfp_s`"),
        _ => ("`feenableexcept`, `-ffpe-trap`", "`feholdexcept` and `fesetenv`"),
    };
    let find_it = (enabled.is_none() && matches!(case.os(), None | Some(Os::Linux)))
        .then(|| "Name the call that unmasked it: `whycrash run -- COMMAND`".to_owned());
    finding
        .with_notes(claim)
        .asking(enabled.is_none().then_some(Question::FloatMaskChangers))
        .step(format!("The blame lies with whoever unmasked it: {culprit} should leave the exceptions masked ({unmasks}), or mask them again before it calls other code."))
        .step(format!("If the host cannot be changed, a library can mask them around its own work and restore them afterwards ({holds}). If the trap is meant to catch bugs, fix the arithmetic in {}.", case.place()))
        .steps(find_it)
}

use whycrash_isa::{Instruction, InstructionKind, Operand};
use whycrash_model::{Cause, Fact, FaultCode, Observation, Os, Question, Signal};

use super::Rule;
use crate::case::Case;
use crate::case::frames::{Role, bare_name, cite, describe};
use crate::finding::Finding;
use crate::pattern::matches_any;

pub(super) const RULE: Rule = Rule {
    cause: Cause::IntegerDivide,
    meaning: "An integer was divided by zero, or the quotient did not fit. The shell calls this a floating point exception.",
    proven_by: &["The signal's code or the exception code says so.", "SIGFPE at an integer division."],
    suggested_by: &[
        "A library's divide-by-zero routine raised the signal, or a runtime's check stopped the division.",
        "The code is that of any integer overflow, and no division is seen.",
        "SIGFPE with no instruction known, under Rosetta or where the source takes a remainder.",
    ],
    check,
};

const BY_ZERO: &str = "an integer was divided by zero";

fn check(case: &Case) -> Option<Finding> {
    let routine = case
        .stopped_by(Role::DivideByZero)
        .map(|frame| frame.with(format!("{} reports a division by zero.", describe(frame.value))));
    let message = case.caught_division().map(|message| message.with(format!("It says: {}", message.value)));
    if let Some(sign) = routine.or(message).or_else(|| at_remainder(case)) {
        let finding = Finding::likely(BY_ZERO).because(&sign.value, &sign);
        return Some(finding.step(format!("Check the divisor in {}.", case.place())));
    }
    case.raised(&[Signal::Fpe])?;
    let instruction = case.instruction_of(InstructionKind::IntegerDivide);
    let code = case.coded(FaultCode::IntegerDivide).or(case.coded(FaultCode::IntegerOverflow));
    let divisor = instruction.and_then(|instruction| divisor(case, &instruction.value));
    let overflowed =
        divisor.as_ref().map_or(case.code == Some(FaultCode::IntegerOverflow), |divisor| divisor.value != 0);
    // Only Windows has a code for each.
    let may_be_either = divisor.is_none() && case.os() != Some(Os::Windows) && (case.is_x86() || case.arch.is_none());
    let summary = match overflowed {
        true => "the quotient of an integer division did not fit",
        false if may_be_either => "an integer was divided by zero, or the quotient did not fit",
        false => BY_ZERO,
    };
    let finding = match (instruction, code) {
        (Some(instruction), _) => Finding::proven(summary)
            .because(format!("The instruction is `{}`, an integer division.", instruction.value.text), instruction),
        (None, Some(code)) => Finding::proven(summary)
            .because("The system's code for the fault is that of integer division, not of floating point.", code)
            .only_if(code.value == FaultCode::IntegerDivide || only_division_overflows(case)),
        (None, None) => {
            let emulator =
                case.emulator().filter(|emulator| emulator.value.contains("Rosetta") && case.instruction.is_none())?;
            let finding = Finding::likely(summary)
                .because("It ran on Rosetta, which gives an integer division a floating-point code.", &emulator);
            finding.or(Cause::FpTrap, "the instruction is floating-point arithmetic")
        }
    };
    // With a sound divisor, only a dividend that needs both of its registers can overflow.
    let is_sound = divisor.as_ref().is_some_and(|divisor| !matches!(divisor.value, 0 | -1));
    let is_narrow = case.register("rdx").is_some_and(|high| [0, u32::MAX.into(), u64::MAX].contains(&high));
    let finding = finding
        .only_if(code.is_some() || !(is_sound && is_narrow))
        .or(Cause::Killed, "the signal's code says that it was sent");
    let register = instruction.and_then(|instruction| match instruction.value.operands.last()? {
        Operand::Register { name, .. } => Some(name.clone()),
        _ => None,
    });
    let variable = case.observed(|observation| match observation {
        Observation::Variable { register: held, expression } if Some(held) == register.as_ref() => {
            Some(format!(", `{expression}`,"))
        }
        _ => None,
    });
    let name = variable.map(|variable| variable.value).unwrap_or_default();
    let value = divisor.map(|divisor| match divisor.value {
        small @ -0xffff..=0xffff => divisor.with(format!("The divisor{name} is {small}.")),
        _ => divisor.with(format!("The divisor{name} is not zero.")),
    });
    let step = match overflowed {
        true => format!("Guard the division in {} against the most negative integer divided by -1.", case.place()),
        false => format!("Find why the divisor in {} is zero, and handle that case. `%` divides too.", case.place()),
    };
    Some(finding.with_notes(value).asking(register.map(Question::Variable)).step(step))
}

/// Checked arithmetic reports its overflow with the same code: by a trap, or on Windows by a call.
fn only_division_overflows(case: &Case) -> bool {
    case.os() == Some(Os::Windows) && case.instruction.is_none() && case.is_placed() && !case.may_be_raised_by_call()
}

/// In C and C++ only integers have `%`, and hash tables use it on their size.
fn at_remainder(case: &Case) -> Option<Fact<String>> {
    const TAKE_REMAINDERS: &str = "*_Mod_range_hashing* do_lookup_x __*div?i3 __*mod?i3";
    case.raised(&[Signal::Fpe]).filter(|_| case.code.is_none() && case.instruction.is_none())?;
    let line = case.observed(|observation| match observation {
        Observation::SourceLine { function, text } if case.is_in(function) && text.contains('%') => {
            Some(format!("SIGFPE came at `{text}`, and `%` divides integers."))
        }
        _ => None,
    });
    line.or_else(|| {
        let frame = case.top_frame()?;
        let is_known = matches_any(TAKE_REMAINDERS, &bare_name(frame.function.as_deref()?));
        is_known.then(|| cite(0, frame).with(format!("SIGFPE came in {}, which divides integers.", describe(frame))))
    })
}

fn divisor(case: &Case, division: &Instruction) -> Option<Fact<i64>> {
    let registers = case.crash.fault.registers.as_ref()?;
    let (value, size) = match division.operands.last()? {
        Operand::Register { name, size } => (registers.with(registers.value.get(name)?), *size),
        Operand::Memory => {
            let operand = division.memory.first()?;
            let size = operand.size.filter(|size| (1..=8).contains(size))?;
            (case.number_at(operand.address(&registers.value)?, size)?, size)
        }
        Operand::Immediate(_) => return None,
    };
    let unused = 64 - 8 * size.clamp(1, 8) as u32;
    Some(value.with((value.value << unused) as i64 >> unused))
}

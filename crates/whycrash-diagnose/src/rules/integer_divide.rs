use whycrash_isa::{Instruction, InstructionKind, Operand};
use whycrash_model::{Cause, Fact, FaultCode, Observation, Question, Signal};

use super::Rule;
use crate::case::Case;
use crate::case::frames::{Role, describe};
use crate::finding::Finding;

pub(super) const RULE: Rule = Rule {
    cause: Cause::IntegerDivide,
    meaning: "An integer was divided by zero, or the quotient did not fit. The shell calls this a floating point exception.",
    proven_by: &["The signal's code or the exception code says so.", "SIGFPE at an integer division."],
    suggested_by: &[
        "A library's divide-by-zero routine raised the signal.",
        "SIGFPE under Rosetta, with no instruction known.",
    ],
    check,
};

const BY_ZERO: &str = "an integer was divided by zero";

fn check(case: &Case) -> Option<Finding> {
    if let Some(frame) = case.stopped_by(Role::DivideByZero) {
        let finding =
            Finding::likely(BY_ZERO).because(format!("{} reports a division by zero.", describe(frame.value)), &frame);
        return Some(finding.step(format!("Check the divisor in {}.", case.place())));
    }
    case.raised(&[Signal::Fpe])?;
    let instruction = case.instruction_of(InstructionKind::IntegerDivide);
    let code = case.coded(FaultCode::IntegerDivide).or(case.coded(FaultCode::IntegerOverflow));
    let divisor = instruction.and_then(|instruction| divisor(case, &instruction.value));
    let overflowed =
        divisor.as_ref().map_or(case.code == Some(FaultCode::IntegerOverflow), |divisor| divisor.value != 0);
    let summary = if overflowed { "the quotient of an integer division did not fit" } else { BY_ZERO };
    let finding = match (instruction, code) {
        (Some(instruction), _) => Finding::proven(summary)
            .because(format!("The instruction is `{}`, an integer division.", instruction.value.text), instruction),
        (None, Some(code)) => Finding::proven(summary)
            .because("The system's code for the fault is that of integer division, not of floating point.", code),
        (None, None) => {
            let emulator =
                case.emulator().filter(|emulator| emulator.value.contains("Rosetta") && case.instruction.is_none())?;
            let finding = Finding::likely(summary)
                .because("It ran on Rosetta, which gives an integer division a floating-point code.", &emulator);
            finding.or(Cause::FpTrap, "the instruction is floating-point arithmetic")
        }
    };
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

//! Applies one row of call frame information to a frame.

use gimli::{
    AArch64, CfaRule, Encoding, EndianSlice, Evaluation, EvaluationResult, Register, RegisterRule, RunTimeEndian,
    UnwindExpression, Value,
};
use whycrash_isa::Arch;

use super::convention::Convention;
use super::{Caller, Step, UnwindFrame};

/// Real expressions have a handful of operations, and no loops.
const MOST_OPERATIONS: u32 = 256;

/// Linux gives a program addresses of 48 bits unless it asks for more. Authentication codes lie above them.
const AARCH64_ADDRESS_MASK: u64 = (1 << 48) - 1;

/// How to recover the caller's registers at one place in a function.
pub(super) struct Row {
    pub(super) frame_address: CfaRule<usize>,
    pub(super) registers: Vec<(Register, RegisterRule<usize>)>,
    pub(super) return_address: Register,
    pub(super) is_signal_trampoline: bool,
    pub(super) encoding: Encoding,
}

/// A row, the section that holds its expressions, and the frame to which it applies.
pub(super) struct Application<'a> {
    pub(super) row: &'a Row,
    pub(super) section: EndianSlice<'a, RunTimeEndian>,
    pub(super) frame: &'a UnwindFrame<'a>,
    /// What to add to an address in the file to get that in the process.
    pub(super) bias: u64,
}

impl Application<'_> {
    pub(super) fn step(&self) -> Option<Step> {
        let Self { row, frame, .. } = self;
        let rule_of = |wanted| row.registers.iter().find(|(register, _)| *register == wanted).map(|(_, rule)| rule);
        let return_rule = rule_of(row.return_address);
        if return_rule == Some(&RegisterRule::Undefined) {
            return Some(Step::Outermost);
        }
        let frame_address = match &row.frame_address {
            CfaRule::RegisterAndOffset { register, offset } => self.register(*register)?.wrapping_add_signed(*offset),
            CfaRule::Expression(expression) => self.evaluate(expression, None)?,
        };
        let mut pc = match return_rule {
            Some(rule) => self.recover(row.return_address, rule, frame_address)?,
            // A leaf function leaves its return address in the link register, which x86 does not have.
            None if frame.arch.is_x86() => return None,
            None => frame.registers.get(row.return_address.0)?,
        };
        if frame.arch == Arch::Aarch64
            && !matches!(rule_of(AArch64::RA_SIGN_STATE), None | Some(RegisterRule::Constant(0)))
        {
            pc &= AARCH64_ADDRESS_MASK;
        }
        let convention = Convention::of(frame.arch);
        let mut registers = frame.registers.preserved(frame.arch, pc);
        registers.set(convention.stack_pointer, frame_address.wrapping_sub(convention.frame_address_bias));
        // The call overwrote the caller's link register, so what the rule recovers is only its pc.
        for (register, rule) in row.registers.iter().filter(|(register, _)| *register != row.return_address) {
            let value = self.recover(*register, rule, frame_address);
            if value.is_some() || register.0 != convention.stack_pointer {
                registers.set(register.0, value);
            }
        }
        if frame.arch == Arch::Aarch64 {
            registers.set(AArch64::RA_SIGN_STATE.0, None);
        }
        Some(Step::Caller(Caller { registers, interrupted: row.is_signal_trampoline }))
    }

    fn register(&self, register: Register) -> Option<u64> {
        let is_pc = Convention::of(self.frame.arch).program_counter == Some(register.0);
        if is_pc { Some(self.frame.registers.pc) } else { self.frame.registers.get(register.0) }
    }

    fn recover(&self, register: Register, rule: &RegisterRule<usize>, frame_address: u64) -> Option<u64> {
        match rule {
            RegisterRule::Undefined | RegisterRule::Architectural => None,
            RegisterRule::SameValue => self.frame.registers.get(register.0),
            RegisterRule::Offset(offset) => self.frame.read_pointer(frame_address.wrapping_add_signed(*offset)),
            RegisterRule::ValOffset(offset) => Some(frame_address.wrapping_add_signed(*offset)),
            RegisterRule::Register(holder) => self.register(*holder),
            RegisterRule::Expression(place) => self.frame.read_pointer(self.evaluate(place, Some(frame_address))?),
            RegisterRule::ValExpression(value) => self.evaluate(value, Some(frame_address)),
            RegisterRule::Constant(value) => Some(*value),
        }
    }

    fn evaluate(&self, expression: &UnwindExpression<usize>, frame_address: Option<u64>) -> Option<u64> {
        let code = self.section.slice().get(expression.offset..)?.get(..expression.length)?;
        let mut evaluation =
            Evaluation::new(EndianSlice::new(code, gimli::Reader::endian(&self.section)), self.row.encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        if let Some(frame_address) = frame_address {
            evaluation.set_initial_value(frame_address);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.frame.read_integer(address, size.into())?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(self.bias))
                }
                _ => return None,
            };
        }
    }
}

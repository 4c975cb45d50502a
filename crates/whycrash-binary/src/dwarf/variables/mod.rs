//! Which source expression a register holds at an instruction.
//!
//! Location lists settle it when the register holds a variable. Otherwise the straight run of code before the
//! instruction is traced back to the loads that filled the register. Whatever is in doubt gives no answer.

mod effect;
mod expression;
mod run;
mod scope;

use whycrash_isa::{Arch, MemoryOperand};

use self::effect::Effect;
use self::expression::Expression;
use self::run::Run;
use self::scope::{Scope, Storage};
use super::Place;
use super::entry::Entry;
use crate::{ModuleFile, SymbolKind};

/// The most instructions that one answer may rest on.
const DEEPEST_TRACE: usize = 8;

pub(super) fn variable_in(place: &Place<'_>, module: &ModuleFile, register: &str, address: u64) -> Option<String> {
    let (function, _) = place.function.as_ref()?;
    let executable = module.executable()?;
    let (arch, link_base) = (executable.arch()?, executable.link_base());
    let run = Run::ending_at(address, function, place.lines, executable);
    let tracer = Tracer { arch, link_base, module, function, run: &run };
    match tracer.value(register, run.steps.len(), DEEPEST_TRACE)? {
        Value::Expression(expression, 0) => Some(expression.text),
        _ => None,
    }
}

enum Value<'a> {
    /// The value of an expression, plus a number of bytes.
    Expression(Expression<'a>, i64),
    /// An address in the module, as it was linked.
    Address(u64),
}

struct Tracer<'a, 'b> {
    arch: Arch,
    link_base: u64,
    module: &'b ModuleFile,
    function: &'b Entry<'a>,
    run: &'b Run,
}

impl<'a> Tracer<'a, '_> {
    fn scope(&self, step: usize) -> Scope<'a> {
        let address = self.run.address_of(step);
        Scope::at(self.function, address, self.module.frame_address_at(address.wrapping_sub(self.link_base)))
    }

    /// What `register` holds when `step` is about to run.
    fn value(&self, register: &str, step: usize, depth: usize) -> Option<Value<'a>> {
        let depth = depth.checked_sub(1)?;
        let number = self.arch.dwarf_number(register)?;
        if let Some(variable) = self.scope(step).in_register(number) {
            return Some(Value::Expression(variable, 0));
        }
        let (step, effect) = self.run.last_change(register, step, self.arch)?;
        match effect {
            Effect::Load { from, .. } => Some(Value::Expression(self.loaded(from, step, depth)?, 0)),
            Effect::Offset { source, amount, .. } => Some(match self.value(source, step, depth)? {
                Value::Expression(expression, bytes) => Value::Expression(expression, bytes.checked_add(*amount)?),
                Value::Address(address) => Value::Address(address.wrapping_add_signed(*amount)),
            }),
            Effect::Address { address, .. } => Some(Value::Address(*address)),
            Effect::Call { callee } if register == effect::result_register(self.arch)? => {
                let offset = (*callee)?.checked_sub(self.link_base)?;
                // On POWER, a call within the module skips the two instructions that set up the table of contents.
                let skipped = if self.arch == Arch::Ppc64le { 8 } else { 0 };
                let callee = self.module.symbol_at(offset).filter(|symbol| offset - symbol.offset <= skipped)?;
                Some(Value::Expression(Expression::untyped(format!("{}()", callee.name)), 0))
            }
            _ => None,
        }
    }

    /// What `step` loads from `operand`.
    fn loaded(&self, operand: &MemoryOperand, step: usize, depth: usize) -> Option<Expression<'a>> {
        let size = operand.size.filter(|_| operand.segment.is_none())? as u64;
        let displacement = operand.displacement;
        let Some(base) = &operand.base else {
            return self.global(displacement as u64, size, step).filter(|_| operand.index.is_none());
        };
        let local = Storage::Relative(self.arch.dwarf_number(base)?, displacement);
        if let Some(variable) = self.scope(step).in_memory(local, size).filter(|_| operand.index.is_none()) {
            return Some(variable);
        }
        match (self.value(base, step, depth)?, &operand.index) {
            (Value::Address(address), None) => self.global(address.wrapping_add_signed(displacement), size, step),
            (Value::Expression(pointer, bytes), None) => pointer.pointee_part(bytes.checked_add(displacement)?, size),
            (Value::Expression(pointer, 0), Some(index)) if displacement == 0 && operand.scale == size => {
                match self.value(index, step, depth) {
                    Some(Value::Expression(index, 0)) => pointer.element(&index.text, size),
                    _ => pointer.element("...", size),
                }
            }
            _ => None,
        }
    }

    fn global(&self, address: u64, size: u64, step: usize) -> Option<Expression<'a>> {
        let scope = self.scope(step);
        scope.in_memory(Storage::Fixed(address), size).or_else(|| {
            let offset = address.checked_sub(self.link_base)?;
            let symbol = self.module.symbol_at(offset).filter(|symbol| symbol.kind == SymbolKind::Data)?;
            match scope.global_named(&symbol.name) {
                Some(variable) => variable.part(offset - symbol.offset, size),
                None => (symbol.size == Some(size)).then(|| Expression::untyped(symbol.name)),
            }
        })
    }
}

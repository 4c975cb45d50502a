//! Which access failed, from the reported address and from the instruction's operands.

use whycrash_isa::MemoryOperand;
use whycrash_model::{Access, Arch, Fact, FaultCode, Observation, Question};

use super::Case;
use super::values::{NULL_PAGE, PAGE};

/// The load, store or fetch that faulted.
pub(crate) struct FailedAccess {
    pub address: Fact<u64>,
    pub kind: Option<Access>,
    /// The instruction's operand that gave the address.
    pub operand: Option<MemoryOperand>,
    /// Whether the system named the address. Otherwise it is only one that the instruction touches.
    pub reported: bool,
}

pub(super) fn identify(case: &Case) -> Option<FailedAccess> {
    case.memory_fault()?;
    let fault = &case.crash.fault;
    let operands = case.instruction.as_ref().map_or(&[][..], |instruction| &instruction.value.memory);
    let registers = fault.registers.clone().unwrap_or_else(|| Fact::stated(Default::default(), ""));
    let located: Vec<(&MemoryOperand, u64)> =
        operands.iter().filter_map(|operand| Some((operand, operand.address(&registers.value)?))).collect();
    let stated_kind = fault.access.as_ref().map(|access| access.value);
    let access = |address: Fact<u64>, operand: Option<&MemoryOperand>, reported: bool| FailedAccess {
        address,
        kind: stated_kind.or(operand.map(|operand| operand.access)),
        operand: operand.cloned(),
        reported,
    };

    // With no code, a zero on x86 may be the placeholder of a general-protection fault.
    let may_be_placeholder =
        |address: u64| address == 0 && case.code.is_none() && case.is_x86() && stated_kind.is_none();
    let suspect = located.iter().find(|(operand, address)| is_suspect(case, operand, *address));
    if let Some(reported) = fault.address.as_ref().filter(|fact| !may_be_placeholder(fact.value) || suspect.is_none()) {
        // s390x reports only the page.
        let paged = case.arch == Some(Arch::S390x);
        let covers = |(operand, start): &&(&MemoryOperand, u64)| {
            reported.value.wrapping_sub(*start) < operand.size.unwrap_or(1) as u64
                || paged && start / PAGE == reported.value / PAGE
        };
        return Some(match (located.iter().find(covers), operands) {
            (Some((operand, start)), _) if paged => access(reported.with(*start), Some(operand), true),
            (Some((operand, _)), _) => {
                // The instruction and its registers confirm an address that was only guessed.
                let is_confirmed = !registers.inferred && !case.instruction.as_ref()?.inferred;
                access(Fact { inferred: reported.inferred && !is_confirmed, ..reported.clone() }, Some(operand), true)
            }
            (None, [only]) if located.is_empty() => access(reported.clone(), Some(only), true),
            (None, _) => {
                let inferred = reported.inferred || case.may_be_raised_by_call();
                access(Fact { inferred, ..reported.clone() }, None, true)
            }
        });
    }
    // Only a late check of a tag has no address, and by then the pc has moved on from the access.
    if case.code == Some(FaultCode::MemoryTag) {
        return None;
    }
    let is_only = operands.len() == 1 && case.code != Some(FaultCode::GeneralProtection);
    let (operand, address) = suspect.or(located.first().filter(|_| is_only))?;
    let mut computed = registers.with(*address);
    computed.inferred |= case.instruction.as_ref()?.inferred;
    Some(access(computed, Some(operand), false))
}

fn is_suspect(case: &Case, operand: &MemoryOperand, address: u64) -> bool {
    let raises_general_protection =
        case.is_non_canonical(address) || operand.alignment.is_some_and(|alignment| !address.is_multiple_of(alignment));
    let raises_page_fault = address < NULL_PAGE || case.is_unmapped(address) || case.forbids(address, operand.access);
    raises_general_protection || raises_page_fault && case.code != Some(FaultCode::GeneralProtection)
}

impl FailedAccess {
    /// `read from`, `write to` or the like.
    pub fn verb(&self) -> &'static str {
        match self.kind {
            Some(Access::Read) => "read from",
            Some(Access::Write) => "write to",
            Some(Access::Execute) => "jump to",
            None => "access to",
        }
    }

    /// The alignment that the instruction needs, if the address lacks it.
    pub fn lacking_alignment(&self) -> Option<u64> {
        self.operand.as_ref()?.alignment.filter(|alignment| !self.address.value.is_multiple_of(*alignment))
    }

    /// The register that held the pointer, and its value.
    pub fn pointer<'a>(&'a self, case: &Case) -> Option<(&'a str, Option<u64>)> {
        let operand = self.operand.as_ref()?;
        let unscaled = operand.index.as_deref().filter(|_| operand.scale <= 1);
        // Either part of a plain sum can be the pointer, and a small one beside a large one is the offset.
        let is_small = |name: &&str| case.register(name).is_some_and(|value| value < NULL_PAGE);
        let is_swapped = operand.base.as_deref().is_some_and(|base| is_small(&base))
            && unscaled.is_some_and(|index| case.register(index).is_some() && !is_small(&index));
        let name = operand.base.as_deref().filter(|_| !is_swapped).or(unscaled)?;
        let by_subtraction = (operand.index.is_none() && operand.segment.is_none() && case.arch != Some(Arch::S390x))
            .then(|| self.address.value.wrapping_sub(operand.displacement as u64));
        Some((name, case.register(name).or(by_subtraction)))
    }

    /// The source expression of the pointer, such as `conn->config`.
    pub fn variable<'a>(&self, case: &Case<'a>) -> Option<Fact<&'a str>> {
        let (name, _) = self.pointer(case)?;
        case.observed(|observation| match observation {
            Observation::Variable { register, expression } if register == name => Some(expression.as_str()),
            _ => None,
        })
    }

    /// The questions that say more about a bad pointer.
    pub fn questions(&self, case: &Case) -> Vec<Question> {
        let variable = self.pointer(case).map(|(name, _)| Question::Variable(name.to_owned()));
        let mark =
            self.pointer(case).and_then(|(_, value)| value).filter(|value| value >> 48 != 0).map(Question::FreedMark);
        variable.into_iter().chain(mark).chain([Question::CodeIntegrity]).collect()
    }

    /// The sentence that says what failed.
    pub fn claim(&self, case: &Case) -> String {
        let (verb, address) = (self.verb(), case.show(self.address.value));
        match case.instruction.as_ref().filter(|_| self.operand.is_some()) {
            Some(instruction) => format!("`{}` faulted on its {verb} {address}.", instruction.value.text),
            None => format!("The {verb} {address} faulted."),
        }
    }

    /// Which register and variable held the pointer.
    pub fn holder(&self, case: &Case) -> Option<Fact<String>> {
        let Some((name, value)) = self.pointer(case) else {
            let mut equal = case.pointer_registers().filter(|register| register.value.1 == self.address.value);
            let register = equal.next().filter(|_| self.address.value >= NULL_PAGE)?;
            return Some(register.with(format!("{} holds that address.", register.value.0)));
        };
        let value = if value? == 0 { "null".to_owned() } else { case.show(value?) };
        Some(match self.variable(case) {
            Some(variable) => {
                variable.with(format!("The pointer is `{}`, in {name}, and it is {value}.", variable.value))
            }
            None => {
                let source = case.crash.fault.registers.as_ref().map_or(&self.address.source, |fact| &fact.source);
                Fact::stated(format!("The pointer, in {name}, is {value}."), source)
            }
        })
    }
}

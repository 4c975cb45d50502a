//! How control came to the faulting instruction, or would have left it.

use whycrash_isa::{Instruction, InstructionKind, Operand, Support};
use whycrash_model::{Access, Arch, Fact, Feature, Signal};

use super::Case;
use crate::pattern::matches_any;

/// `setcontext` loads the registers for arguments between its push and its return.
const LONGEST_EPILOGUE: usize = 12;

impl Case<'_> {
    /// The instruction that put the target of the faulting `ret` on the stack, which makes that an indirect jump.
    ///
    /// Retpolines and switches of context end this way.
    pub fn pushed_return_address(&self) -> Option<Fact<Instruction>> {
        let returning = self.instruction_of(InstructionKind::Return)?;
        let (arch, pc) = (self.arch.filter(|arch| arch.is_x86())?, self.instruction_address?);
        let code = self.crash.memory.before(pc, 8 * LONGEST_EPILOGUE);
        let earlier = whycrash_isa::disassemble_around(arch, code, pc - code.len() as u64, pc, LONGEST_EPILOGUE);
        let stack_pointer = arch.stack_pointer();
        let stores_target = |instruction: &Instruction| {
            instruction.mnemonic == "push"
                || instruction.mnemonic == "mov"
                    && instruction.memory.iter().any(|operand| {
                        operand.access == Access::Write
                            && operand.base.as_deref() == Some(stack_pointer)
                            && (operand.displacement, &operand.index) == (0, &None)
                    })
        };
        let keeps_stack = |instruction: &Instruction| {
            instruction.kind == InstructionKind::Other
                && !matches!(instruction.mnemonic.as_str(), "pop" | "leave")
                && !matches!(instruction.operands.first(), Some(Operand::Register { name, .. }) if name == stack_pointer)
        };
        let mut backwards = earlier.into_iter().rev().map(|(_, instruction)| instruction);
        let last = backwards.find(|instruction| stores_target(instruction) || !keeps_stack(instruction));
        last.filter(stores_target).map(|instruction| returning.with(instruction))
    }

    /// The true return address, if the faulting `ret` finds one word too many above it.
    ///
    /// x86-64 calls with the stack aligned to 16 bytes, so a return address is never at a multiple of 16.
    pub fn buried_return_address(&self) -> Option<Fact<u64>> {
        self.instruction_of(InstructionKind::Return).filter(|_| self.arch == Some(Arch::X86_64))?;
        let next = self.pointer_at(self.stack_pointer().filter(|sp| sp % 16 == 0)?.checked_add(8)?)?;
        (self.crash.module_at(next.value).is_some() && !self.forbids(next.value, Access::Execute)).then_some(next)
    }

    /// The instruction, if aarch64 refused it as the target of an indirect branch and has no other reason to.
    pub fn missed_landing_pad(&self) -> Option<&Fact<Instruction>> {
        const BRANCH_TYPE: u64 = 0b11 << 10;
        self.raised(&[Signal::Ill]).filter(|_| self.arch == Some(Arch::Aarch64))?;
        self.register("pstate").filter(|state| state & BRANCH_TYPE != 0)?;
        let is_ordinary = |instruction: &&Fact<Instruction>| {
            use InstructionKind::{Invalid, Privileged, Trap, Unrecognised};
            // Whether these run depends on a mode as well.
            let always_runs = |feature: &Feature| {
                !matches_any("sme* sve*", feature.name())
                    && self.crash.cpu.as_ref().is_some_and(|cpu| cpu.value.support(feature) == Support::Present)
            };
            !matches!(instruction.value.kind, Invalid | Privileged | Trap | Unrecognised)
                && instruction.value.features.iter().all(always_runs)
        };
        self.instruction.as_ref().filter(is_ordinary)
    }

    /// The address and the alignment that it lacks, on s390x, which reports that as an illegal instruction.
    pub fn misaligned_on_s390x(&self) -> Option<Fact<(u64, u64)>> {
        self.raised(&[Signal::Ill]).filter(|_| self.arch == Some(Arch::S390x))?;
        let registers = self.crash.fault.registers.as_ref()?;
        self.instruction.as_ref()?.value.memory.iter().find_map(|operand| {
            let (address, alignment) = (operand.address(&registers.value)?, operand.alignment?);
            (!address.is_multiple_of(alignment)).then(|| registers.with((address, alignment)))
        })
    }
}

//! Tells whether an instruction would fault if it ran now.

use whycrash_isa::{Access, Arch, InstructionKind, MemoryOperand, Registers, Support};
use whycrash_model::{Fault, FaultCode, MappingKind, Signal};

use crate::Process;

const SOURCE: &str = "core: the interrupted instruction";
/// x86 sets this flag in the state that it saves for a faulting instruction, and not for an interrupt or system call.
const RESUME_FLAG: u64 = 1 << 16;
/// The width of an ordinary address in an x86-64 process.
const ADDRESS_BITS: u32 = 47;
/// How far below the main stack an access makes it grow, by the usual limit.
const STACK_GROWTH: u64 = 8 << 20;

pub(super) fn resumes_after_fault(registers: &Registers) -> bool {
    registers.get("eflags").is_some_and(|flags| flags & RESUME_FLAG != 0)
}

/// The reason that the kernel gives for a failed access to `address`.
pub(super) fn code_for(process: &Process, address: u64) -> Option<FaultCode> {
    match process.mapping_at(address) {
        Some(_) => Some(FaultCode::AccessDenied),
        None => process.facts.all_mappings_known.then_some(FaultCode::Unmapped),
    }
}

/// The signal, code and address with which the instruction at the pc cannot but fault.
pub(super) fn fault(process: &Process, registers: &Registers) -> Option<Fault> {
    let arch = process.arch()?;
    let pc = registers.get(arch.program_counter())?;
    let segfault = |address| Fault::from_siginfo(Signal::Segv, code_for(process, address), Some(address), SOURCE);
    if is_refused(process, pc, Access::Execute) {
        return Some(segfault(pc));
    }
    let instruction = process.instruction_at(pc)?;
    let is_absent =
        |feature| process.facts.cpu.as_ref().is_some_and(|cpu| cpu.value.support(feature) == Support::Absent);
    let signal = match instruction.kind {
        InstructionKind::Trap if arch == Arch::Aarch64 && instruction.mnemonic == "brk" => Signal::Trap,
        InstructionKind::Trap if instruction.mnemonic.starts_with("ud") => Signal::Ill,
        InstructionKind::Invalid => Signal::Ill,
        _ if instruction.features.iter().any(is_absent) => Signal::Ill,
        _ => {
            let mut accesses =
                instruction.memory.iter().filter_map(|operand| Some((operand.address(registers)?, operand.access)));
            return accesses
                .find(|&(address, access)| is_refused(process, address, access))
                .map(|(address, _)| segfault(address));
        }
    };
    Some(Fault::from_siginfo(signal, None, None, SOURCE))
}

/// The page fault of an instruction that cannot have raised a general-protection fault.
pub(super) fn page_fault(process: &Process, registers: &Registers) -> Option<Fault> {
    let instruction = process.instruction_at(registers.get(process.arch()?.program_counter())?)?;
    let accesses: Vec<(u64, &MemoryOperand)> =
        instruction.memory.iter().map(|operand| Some((operand.address(registers)?, operand))).collect::<Option<_>>()?;
    let is_regular = |(address, operand): &(u64, &MemoryOperand)| {
        address >> ADDRESS_BITS == 0 && address.is_multiple_of(operand.alignment.unwrap_or(1))
    };
    let fails = |(address, operand): &&(u64, &MemoryOperand)| {
        process.mapping_at(*address).is_none() || is_refused(process, *address, operand.access)
    };
    let (address, _) = *accesses.iter().find(fails).filter(|_| accesses.iter().all(is_regular))?;
    Some(Fault::from_siginfo(Signal::Segv, code_for(process, address), Some(address), SOURCE))
}

/// Whether the instruction at the pc is known, and nothing in the map of memory stands in its way.
pub(super) fn would_succeed(process: &Process, registers: &Registers) -> bool {
    let instruction = process.arch().and_then(|arch| process.instruction_at(registers.get(arch.program_counter())?));
    let is_plain = |operand: &MemoryOperand| operand.alignment.is_none() && operand.address(registers).is_some();
    process.facts.all_mappings_known
        && instruction.is_some_and(|found| found.kind == InstructionKind::Other && found.memory.iter().all(is_plain))
        && fault(process, registers).is_none()
}

pub(super) fn is_refused(process: &Process, address: u64, access: Access) -> bool {
    let Some(mapping) = process.mapping_at(address) else {
        let stack = process.mappings_from(address).first().filter(|next| next.kind == MappingKind::Stack);
        let would_grow = stack.is_some_and(|stack| stack.range.end - address < STACK_GROWTH);
        return process.facts.all_mappings_known && !would_grow;
    };
    mapping.permissions.is_some_and(|permissions| match access {
        Access::Read => !permissions.read && !permissions.write && !permissions.execute,
        Access::Write => !permissions.write,
        Access::Execute => !permissions.execute,
    })
}

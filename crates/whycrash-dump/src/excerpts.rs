//! The few bytes of memory that rules look at.

use whycrash_model::{AddressRange, Crash, MappingKind};

use crate::Process;

/// Bytes of code on each side of the pc.
const CODE: usize = 128;
/// A return that went wrong has left its address just below the stack pointer.
const BELOW_STACK_POINTER: usize = 64;
const ABOVE_STACK_POINTER: usize = 256;
/// The size of the widest vector.
const LARGEST_OPERAND: usize = 64;

/// Adds the code around the pc and at the call that led there, the top of the stack and the memory operand.
pub(crate) fn add(process: &Process, crash: &mut Crash) {
    let (Some(arch), Some(registers)) = (crash.arch, crash.fault.registers.clone()) else { return };
    let registers = registers.value;
    let caller = crash.frames().iter().skip_while(|frame| frame.inlined).nth(1).and_then(|frame| frame.pc);
    // x87 reports an exception at a later instruction, and s390x records the last branch.
    let others = [caller.map(|pc| pc.0), registers.get("fip"), registers.get("bea")];
    for address in crash.pc().into_iter().chain(others.into_iter().flatten()) {
        let source = match process.module_at(address) {
            Some(module) => format!("{}+{:#x}", module.name(), address - module.range.start),
            None => format!("memory at {address:#x}"),
        };
        let before = process.bytes_before(address, CODE);
        insert(process, crash, address - before.len() as u64, before.len() + CODE, source);
    }
    if let Some(sp) = registers.get(arch.stack_pointer()) {
        let below = process.bytes_before(sp, BELOW_STACK_POINTER).len();
        insert(process, crash, sp - below as u64, below + ABOVE_STACK_POINTER, "the top of the stack".into());
    }
    for operand in crash.pc().and_then(|pc| process.instruction_at(pc)).into_iter().flat_map(|found| found.memory) {
        if let Some(address) = operand.address(&registers) {
            let size = operand.size.unwrap_or(arch.pointer_size()).min(LARGEST_OPERAND);
            insert(process, crash, address, size, format!("memory at {address:#x}"));
        }
    }
}

fn insert(process: &Process, crash: &mut Crash, start: u64, size: usize, source: String) {
    let end = private_strings(process).filter(|strings| strings.end > start).map_or(u64::MAX, |strings| strings.start);
    let bytes = process.bytes(start, end.saturating_sub(start).min(size as u64) as usize);
    if !bytes.is_empty() {
        crash.memory.insert(start, &bytes, source);
    }
}

/// The part of the main stack that holds the arguments and the environment.
fn private_strings(process: &Process) -> Option<AddressRange> {
    let start = process.start_data?;
    let stack = process.mapping_at(start).filter(|mapping| mapping.kind == MappingKind::Stack)?;
    Some(AddressRange { start, end: stack.range.end })
}

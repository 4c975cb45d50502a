//! Whether the pc is at an instruction that the module's file holds.

use whycrash_isa::{InstructionKind, Validity};
use whycrash_model::{Crash, Fact, Observation, Signal};

use crate::{LoadedModule, Process};

/// Bytes of code on each side of the pc that are compared with the file.
const COMPARED_CODE: u64 = 32;
/// How far into a function the pc may be for the function to be decoded.
const LONGEST_SWEEP: u64 = 64 << 10;
/// Many linkers map these with the code, so that a jump into them does not fault at once. Writable sections are left
/// out, because programs generate code in them.
const DATA_SECTIONS: [&str; 4] = [".rodata", ".eh_frame", ".dynsym", ".dynstr"];
const INSTRUCTIONS_TO_RECOVER: usize = 6;
const INT3: u8 = 0xcc;
const LOCK_PREFIX: u8 = 0xf0;

pub(super) fn flaw(process: &Process, crash: &Crash) -> Option<Fact<Observation>> {
    let pc = crash.pc()?;
    let is_past_trap =
        crash.fault.signal() == Some(Signal::Trap) && process.arch()?.is_x86() && process.bytes_before(pc, 1) == [INT3];
    let start = pc - u64::from(is_past_trap);
    changed_code(process, pc).or_else(|| in_data(process, start)).or_else(|| inside_instruction(process, start))
}

fn verified_module(process: &Process, pc: u64) -> Option<&LoadedModule> {
    process.module_at(pc).filter(|module| !module.is_unverifiable && !module.may_be_rebuilt(process))
}

/// The bytes near `pc` from the first to the last that differ from the file's.
fn changed_code(process: &Process, pc: u64) -> Option<Fact<Observation>> {
    let module = verified_module(process, pc)?;
    let start = (pc.saturating_sub(COMPARED_CODE)..=pc)
        .find(|&start| process.dumped().segment_at(start).is_some() && process.is_executable(start))?;
    let in_memory = process.dumped().bytes(start, (pc - start + COMPARED_CODE) as usize);
    let in_file = process.file_bytes(start);
    let mut differing =
        in_memory.iter().zip(in_file).enumerate().filter(|(_, (one, other))| one != other).map(|(at, _)| at);
    let first = differing.next()?;
    let changed = first..=differing.next_back().unwrap_or(first);
    let (in_memory, in_file) = (in_memory[changed.clone()].to_vec(), in_file[changed].to_vec());
    let observation = Observation::CodeChanged { address: start + first as u64, in_memory, in_file };
    Some(Fact::stated(observation, format!("the dump's memory and {}", module.name())))
}

fn in_data(process: &Process, pc: u64) -> Option<Fact<Observation>> {
    let module = process.module_at(pc)?;
    let (file, offset) = (process.file(module).executable()?, pc - module.range.start);
    let holds_pc = |name: &&str| file.section_offsets(name).is_some_and(|offsets| offsets.contains(&offset));
    // Code that was put among data on purpose has unwind tables.
    let section = DATA_SECTIONS.into_iter().find(holds_pc).filter(|_| process.function_at(pc).is_none())?;
    Some(Fact::stated(Observation::PcInData { section: section.to_owned() }, format!("sections of {}", module.name())))
}

fn inside_instruction(process: &Process, pc: u64) -> Option<Fact<Observation>> {
    let arch = process.arch().filter(|arch| arch.is_x86())?;
    let module = verified_module(process, pc)?;
    let function = process.function_at(pc)?.start;
    let distance = pc.checked_sub(function).filter(|distance| *distance <= LONGEST_SWEEP)? as usize;
    let code = process.file_bytes(function);
    let (mut starts, mut end) = (Vec::new(), 0);
    while end < distance {
        let found = whycrash_isa::encoding(arch, code.get(end..)?).filter(|found| found.validity == Validity::Valid)?;
        starts.push(end);
        end += found.length;
    }
    let start = starts.pop().filter(|_| end > distance)?;
    // Data can follow a jump or a trap, and puts decoding out of step for a while.
    let may_precede_data = |at: &usize| {
        let kind = whycrash_isa::decode(arch, &code[*at..], 0).map(|instruction| instruction.kind);
        matches!(kind, Some(InstructionKind::Jump | InstructionKind::Trap))
    };
    let is_out_of_step = starts.iter().rev().take(INSTRUCTIONS_TO_RECOVER).any(may_precede_data);
    // glibc jumps over the prefix while a process has one thread.
    let skips_lock = distance == start + 1 && code[start] == LOCK_PREFIX;
    let observation = Observation::PcInsideInstruction { start: function + start as u64 };
    (!is_out_of_step && !skips_lock).then(|| Fact::stated(observation, format!("code of {}", module.name())))
}

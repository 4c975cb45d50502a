//! Unwinding 32-bit Windows code by its frame data, which PDBs hold and Breakpad copies into `STACK WIN` records.

use super::postfix::Machine;
use crate::{Step, UnwindFrame};

const ESP: u16 = 4;
const EBP: u16 = 5;

/// A column that x86 does not use. It tells the next step how many bytes of parameters lie below the caller's frame.
const CALLEE_PARAMETERS: u16 = 64;

/// How many words may lie between the stated place of the return address and its real one. The compiler leaves out
/// what is pushed for a call that is under way, and expects debuggers to search.
const SEARCHED_WORDS: u64 = 40;

/// The layout of a frame over one range of code.
pub(super) struct FrameData<'a> {
    pub parameter_size: u32,
    pub saved_register_size: u32,
    pub local_size: u32,
    pub recovery: Recovery<'a>,
}

/// How the caller's registers are found.
pub(super) enum Recovery<'a> {
    /// By a postfix program.
    Program(&'a str),
    /// From the sizes alone. The function may use `ebp` as a general register, and has then saved it.
    Sizes { saves_frame_pointer: bool },
}

impl FrameData<'_> {
    pub fn unwind(&self, frame: &UnwindFrame) -> Option<Step> {
        let mut next = match self.recovery {
            Recovery::Program(program) => self.run(program, frame),
            Recovery::Sizes { saves_frame_pointer } => self.measure(saves_frame_pointer, frame),
        }?;
        if let Step::Caller(caller) = &mut next {
            caller.registers.set(CALLEE_PARAMETERS, u64::from(self.parameter_size));
        }
        Some(next)
    }

    /// Where the return address is if nothing but the described parts is on the stack.
    fn stated_return_slot(&self, frame: &UnwindFrame) -> Option<u64> {
        let own = u64::from(self.local_size) + u64::from(self.saved_register_size);
        frame.registers.get(ESP)?.checked_add(callee_parameters(frame) + own)
    }

    fn run(&self, program: &str, frame: &UnwindFrame) -> Option<Step> {
        let mut machine = Machine::new(frame);
        machine.assign(".cbParams", self.parameter_size.into());
        machine.assign(".cbCalleeParams", callee_parameters(frame));
        machine.assign(".cbSavedRegs", self.saved_register_size.into());
        machine.assign(".cbLocals", self.local_size.into());
        if program.contains(".raSearch") {
            // A frame that aligns its stack has padding of an unknown size, and keeps a frame pointer for that reason.
            let aligned = program.contains('@');
            let start = if aligned { frame.registers.get(EBP)?.checked_add(4) } else { self.stated_return_slot(frame) };
            let slot = search(start?, frame);
            machine.assign(".raSearch", slot);
            machine.assign(".raSearchStart", slot);
        }
        // Some compilers leave out the space after an assignment.
        machine.run(program.split_ascii_whitespace().flat_map(|word| word.split_inclusive('=')));

        let mut registers = frame.registers.clone();
        let mut pc = None;
        for &(name, value) in machine.assigned() {
            match (name, frame.register_named(name).or_else(|| codeview_register(name))) {
                ("$eip", _) => pc = Some(value),
                (_, Some(register)) => registers.set(register, value),
                _ => {}
            }
        }
        Some(frame.return_to(pc?, registers))
    }

    fn measure(&self, saves_frame_pointer: bool, frame: &UnwindFrame) -> Option<Step> {
        let mut slot = self.stated_return_slot(frame)?;
        // A system call's stub stops with its own return address still on the stack.
        if frame.is_interrupted() && frame.read_pointer(slot) == Some(frame.registers.pc) {
            slot = slot.checked_add(4)?;
        }
        let slot = search(slot, frame);
        let mut registers = frame.registers.clone();
        if saves_frame_pointer {
            let pushed = callee_parameters(frame) + u64::from(self.saved_register_size);
            registers.set(EBP, frame.read_pointer(registers.get(ESP)?.wrapping_add(pushed).wrapping_sub(8))?);
        }
        registers.set(ESP, slot.checked_add(4)?);
        Some(frame.return_to(frame.read_pointer(slot)?, registers))
    }
}

fn callee_parameters(frame: &UnwindFrame) -> u64 {
    frame.registers.get(CALLEE_PARAMETERS).unwrap_or(0)
}

fn search(start: u64, frame: &UnwindFrame) -> u64 {
    let mut slots = (0..SEARCHED_WORDS).map(|word| start.wrapping_add(word * 4));
    slots.find(|&slot| frame.read_pointer(slot).is_some_and(frame.is_return_address)).unwrap_or(start)
}

/// Programs also name registers by their numbers in `cvconst.h`, where `eax` is 17 and the order is DWARF's.
fn codeview_register(name: &str) -> Option<u16> {
    name.strip_prefix('$')?.parse::<u16>().ok()?.checked_sub(17).filter(|&register| register < 8)
}

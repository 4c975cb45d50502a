//! Unwinding by `STACK CFI` and `STACK WIN` records.

use std::ops::Range;

use whycrash_isa::Arch;

use super::Breakpad;
use super::index::{Fields, Index, Record};
use crate::platform::frame_data::{FrameData, Recovery};
use crate::platform::postfix::Machine;
use crate::{FrameRegisters, Step, UnwindFrame, Unwinder};

/// `STACK WIN` ranges nest, so the nearest start need not cover an address. This many are tried.
const NESTED_RANGES: usize = 32;

impl Unwinder for Breakpad {
    fn step(&self, frame: &UnwindFrame) -> Option<Step> {
        let has_frame_data = self.is_windows && frame.arch == Arch::X86;
        let by_frame_data = has_frame_data.then(|| self.frame_data(frame.offset)?.unwind(frame)).flatten();
        by_frame_data.or_else(|| apply(&self.rules(frame.offset)?, frame))
    }

    fn function_at(&self, offset: u64) -> Option<Range<u64>> {
        let mut record = self.call_frames.up_to(&self.text, offset).next()?;
        Some(record.key..record.key.checked_add(record.fields.hex()?)?).filter(|range| range.contains(&offset))
    }
}

impl Breakpad {
    /// The record of `index` whose address and size cover `offset`, read up to after its size.
    pub(super) fn covering<'a>(&'a self, index: &'a Index, offset: u64) -> Option<Record<'a>> {
        index.up_to(&self.text, offset).take(NESTED_RANGES).find_map(|mut record| {
            let size = record.fields.hex()?;
            (offset - record.key < size).then_some(record)
        })
    }

    fn frame_data(&self, offset: u64) -> Option<FrameData<'_>> {
        let record = self.covering(&self.frame_programs, offset).or_else(|| self.covering(&self.frame_sizes, offset));
        let mut fields = record?.fields;
        let sizes = [(); 7].map(|()| fields.hex().and_then(|size| u32::try_from(size).ok()));
        let [_prologue, _epilogue, parameters, saved_registers, locals, _largest_stack, has_program] = sizes;
        let recovery = match has_program? {
            0 => Recovery::Sizes { saves_frame_pointer: fields.hex()? != 0 },
            _ => Recovery::Program(str::from_utf8(fields.0).ok()?),
        };
        Some(FrameData {
            parameter_size: parameters?,
            saved_register_size: saved_registers?,
            local_size: locals?,
            recovery,
        })
    }

    /// Each register's name and expression, oldest first: a later rule replaces an earlier one.
    fn rules(&self, offset: u64) -> Option<Vec<(&str, Vec<&str>)>> {
        let first = self.covering(&self.call_frames, offset)?;
        let changes = first.following().map_while(|line| {
            let mut fields = Fields(line.strip_prefix(b"STACK CFI ")?);
            Some((fields.hex()?, fields))
        });
        let lines = changes.filter(|change| change.0 <= offset).map(|change| change.1);
        let mut rules: Vec<(&str, Vec<&str>)> = Vec::new();
        for line in std::iter::once(first.fields).chain(lines) {
            for word in str::from_utf8(line.0).ok()?.split_ascii_whitespace() {
                match word.strip_suffix(':') {
                    Some(name) => rules.push((name, Vec::new())),
                    None => rules.last_mut()?.1.push(word),
                }
            }
        }
        Some(rules)
    }
}

fn apply<'a>(rules: &[(&'a str, Vec<&'a str>)], frame: &'a UnwindFrame) -> Option<Step> {
    let latest = |name: &str| Some(rules.iter().rfind(|rule| rule.0 == name)?.1.iter().copied());
    let mut machine = Machine::new(frame);
    let frame_address = machine.run(latest(".cfa")?)?;
    machine.assign(".cfa", frame_address);

    let mut registers = frame.registers.clone();
    registers.set(FrameRegisters::stack_pointer_number(frame.arch), frame_address);
    for (name, expression) in rules {
        if let Some(register) = frame.register_named(name) {
            registers.set(register, machine.run(expression.iter().copied()));
        }
    }
    if latest(".ra")?.eq([".undef"]) {
        return Some(Step::Outermost);
    }
    Some(frame.return_to(machine.run(latest(".ra")?)?, registers))
}

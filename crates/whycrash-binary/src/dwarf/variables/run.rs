//! The instructions that must have run, in order, just before a given one.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;
use whycrash_isa::{Arch, Instruction, InstructionKind};

use super::effect::Effect;
use crate::dwarf::entry::Entry;
use crate::dwarf::lines::LineTable;
use crate::{FrameRegisters, ObjectFile};

const LONGEST_RUN: usize = 48;

/// A larger function is not searched for jumps, and so is not traced.
const LARGEST_FUNCTION: u64 = 256 << 10;

pub(super) struct Run {
    /// The address and effect of each instruction. Nothing jumps to any but the first.
    pub(super) steps: Vec<(u64, Effect)>,
    end: u64,
}

/// What decoding a whole function shows.
#[derive(Default)]
struct Survey {
    before_end: VecDeque<(u64, Instruction)>,
    targets: FxHashSet<u64>,
    has_computed_jump: bool,
}

impl Run {
    pub(super) fn ending_at(end: u64, function: &Entry<'_>, lines: &LineTable, file: &ObjectFile) -> Self {
        let mut steps = Vec::new();
        if let Some((arch, survey)) = file.arch().and_then(|arch| Some((arch, Survey::of(function, end, arch, file)?)))
        {
            let line = |address| lines.row_at(address).map(|row| (row.file, row.line));
            let mut next = end;
            for (address, instruction) in survey.before_end.iter().rev() {
                let adjoins = instruction.length.is_some_and(|length| address + length as u64 == next);
                // A jump table may lead anywhere but into the middle of a statement.
                let may_be_entered =
                    survey.targets.contains(&next) || (survey.has_computed_jump && line(*address) != line(next));
                if !adjoins || may_be_entered || !falls_through(instruction, arch) {
                    break;
                }
                steps.push((*address, Effect::of(instruction, arch)));
                next = *address;
            }
        }
        steps.reverse();
        Self { steps, end }
    }

    /// The address of a step, where the step after the last is the instruction in question.
    pub(super) fn address_of(&self, step: usize) -> u64 {
        self.steps.get(step).map_or(self.end, |(address, _)| *address)
    }

    /// The last step before `step` that may have changed `register`.
    pub(super) fn last_change(&self, register: &str, step: usize, arch: Arch) -> Option<(usize, &Effect)> {
        let survives_calls =
            arch.dwarf_number(register).is_some_and(|number| FrameRegisters::is_preserved(arch, number));
        let changes = |effect: &Effect| match effect {
            Effect::Nothing => false,
            Effect::Load { target, .. }
            | Effect::Offset { target, .. }
            | Effect::Address { target, .. }
            | Effect::Overwrite { target } => target == register,
            Effect::Call { .. } => !survives_calls,
            Effect::Unknown => true,
        };
        self.steps[..step].iter().map(|(_, effect)| effect).enumerate().rfind(|(_, effect)| changes(effect))
    }
}

impl Survey {
    fn of(function: &Entry<'_>, end: u64, arch: Arch, file: &ObjectFile) -> Option<Self> {
        let mut survey = Self::default();
        let mut budget = LARGEST_FUNCTION;
        for piece in function.unit.ranges(&function.fields) {
            budget = budget.checked_sub(piece.end - piece.start)?;
            let mut address = piece.start;
            while address < piece.end {
                let instruction =
                    whycrash_isa::decode(arch, file.bytes_at(address.checked_sub(file.link_base())?), address)?;
                let length = instruction.length.filter(|length| *length > 0)?;
                survey.targets.extend(instruction.target);
                survey.has_computed_jump |= instruction.kind == InstructionKind::Jump && instruction.target.is_none();
                if piece.contains(&end) && address < end {
                    if survey.before_end.len() == LONGEST_RUN {
                        survey.before_end.pop_front();
                    }
                    survey.before_end.push_back((address, instruction));
                }
                address = address.checked_add(length as u64)?;
            }
        }
        Some(survey)
    }
}

/// Code after an instruction that does not fall through is entered some other way, such as by an exception.
fn falls_through(instruction: &Instruction, arch: Arch) -> bool {
    match instruction.kind {
        InstructionKind::Jump if arch.is_x86() => instruction.mnemonic != "jmp",
        InstructionKind::Jump => !matches!(instruction.mnemonic.as_str(), "b" | "br" | "j" | "jg" | "bctr"),
        InstructionKind::Return | InstructionKind::Trap | InstructionKind::Invalid | InstructionKind::Unrecognised => {
            false
        }
        _ => true,
    }
}

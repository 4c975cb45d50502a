//! Finds constructors that leave the floating-point mode changed.

use rustc_hash::FxHashSet;
use whycrash_isa::Arch;

use crate::machine::{Arithmetic, Operand, Operation, Traits, mask_of};
use crate::platform::Role;
use crate::program::{FunctionId, Program};

/// How many functions are looked at for one constructor, the nearest first.
const MOST_FUNCTIONS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    FlushesToZero,
    UnmasksTraps,
}

pub struct ModeChange {
    pub change: Change,
    pub address: u64,
    /// The functions from the constructor to the one that does it.
    pub path: Vec<FunctionId>,
}

/// The bits of the control register that matter, and whether a trap's bit masks it or enables it.
struct Layout {
    flush: u64,
    traps: u64,
    bits_mask_traps: bool,
    /// Which bits of a constant, with which values, show that it is a whole new mode.
    whole: (u64, u64),
}

impl Layout {
    /// FTZ and DAZ, and the masks of all exceptions but "inexact" and "denormal".
    const MXCSR: Self = Self { flush: 0x8040, traps: 0xe80, bits_mask_traps: true, whole: (!0xeec0, 0x1100) };
    const X87: Self = Self { flush: 0, traps: 0x1d, bits_mask_traps: true, whole: (!0x1d5d, 0x222) };
    const FPCR: Self = Self { flush: 1 << 24, traps: 0xf00, bits_mask_traps: false, whole: (0, 0) };

    /// What an operation does, if its constant is one that only an edit of the control register would have.
    fn change(&self, operation: &Operation) -> Option<Change> {
        let (set, cleared) = match *operation {
            Operation::Compute { arithmetic: Arithmetic::Or, right: Operand::Constant(bits), .. } => (bits, 0),
            Operation::Compute { arithmetic: Arithmetic::And, right: Operand::Constant(bits), width, .. } => {
                (0, !bits & mask_of(width.min(4)))
            }
            Operation::Move { from: Operand::Constant(bits), .. } if !self.bits_mask_traps => (bits, 0),
            Operation::Move { from: Operand::Constant(bits), .. } if bits & self.whole.0 == self.whole.1 => {
                (bits & self.flush, !bits & self.traps)
            }
            _ => return None,
        };
        let enabled = if self.bits_mask_traps { cleared } else { set };
        if enabled & self.traps != 0 && enabled & !0x9fff == 0 {
            Some(Change::UnmasksTraps)
        } else {
            (set & self.flush != 0 && set & !(self.flush | 0xffff) == 0).then_some(Change::FlushesToZero)
        }
    }
}

pub fn find(program: &Program<'_>, constructor: FunctionId) -> Option<ModeChange> {
    let (mut paths, mut seen, mut next) = (vec![vec![constructor]], FxHashSet::from_iter([constructor]), 0);
    let mut writes = Vec::new();
    while let Some(path) = paths.get(next).cloned() {
        next += 1;
        let id = *path.last()?;
        for link in program.links(id) {
            if link.callee().and_then(|callee| program.role(callee)) == Some(Role::UnmasksFloatTraps) {
                let address = program.function(id).start + u64::from(link.site);
                return Some(ModeChange { change: Change::UnmasksTraps, address, path });
            } else if let Some(callee) =
                link.local_callee().filter(|&callee| paths.len() < MOST_FUNCTIONS && seen.insert(callee))
            {
                paths.push([&path[..], &[callee]].concat());
            }
        }
        if program.function(id).traits.contains(Traits::FLOAT_MODE) {
            writes.extend(writes_in(program, id).into_iter().map(|(address, change)| (address, change, path.clone())));
        }
    }
    // A last write whose value is not known may be one that restores the mode.
    let (address, change, path) = writes.pop()?;
    Some(ModeChange { change: change?, address, path })
}

/// The writes of the control register in a function, each with the change that is made since the one before.
fn writes_in(program: &Program<'_>, id: FunctionId) -> Vec<(u64, Option<Change>)> {
    let (mut since, mut writes) = (Vec::new(), Vec::new());
    program.for_each_lifted(id, |step, operations| {
        if !step.traits.contains(Traits::FLOAT_MODE) {
            return since.extend_from_slice(operations);
        }
        let layout = match program.image.arch {
            Arch::X86_64 if step.traits.contains(Traits::X87_MODE) => Layout::X87,
            Arch::X86_64 => Layout::MXCSR,
            _ => Layout::FPCR,
        };
        // Bits that were cleared to make room for a variable's may well be set again.
        let is_known = |operation: &Operation| {
            !layout.bits_mask_traps
                || !matches!(
                    operation,
                    Operation::Compute { arithmetic: Arithmetic::Or, right: Operand::Register(_), .. }
                )
        };
        let change = since.drain(..).rev().take_while(is_known).find_map(|operation| layout.change(&operation));
        writes.push((step.address, change));
    });
    writes
}

//! Dispatch by index: `table[level](…)`, where the level cannot be followed back to the processor.

use super::Context;
use super::walk::Walk;
use crate::machine::{Access, Arithmetic, Operand, Operation};
use crate::program::{FunctionId, Link, Program, To};

/// An entry of such a table may reach its kernel through so many functions.
const MOST_WRAPPERS: usize = 3;

/// Whether `walk` got to `id` from an entry of a table that is called by index, in a file that tests the CPU.
pub fn is_behind_table(context: &Context<'_>, walk: &Walk, id: FunctionId) -> bool {
    let program = context.program;
    let lists = |link: &Link, entry: FunctionId| {
        let To::Data(Access::Address, table) = link.to() else { return false };
        let pointers = program.image.pointers_in(table..context.table_end(table));
        pointers.iter().any(|pointer| program.function_behind(pointer) == Some(entry))
    };
    let mut hops = walk.way_back(id).zip(walk.way_back(id).skip(1)).take(MOST_WRAPPERS);
    context.guards.probes
        && hops.any(|(entry, user)| {
            program.links(user).iter().any(|link| lists(link, entry)) && calls_by_index(program, user)
        })
}

/// A virtual call, in contrast, reads its table at a fixed offset.
fn calls_by_index(program: &Program<'_>, id: FunctionId) -> bool {
    // The registers that hold an element, and those that hold a sum which may be its address.
    let (mut elements, mut sums, mut calls) = (0_u64, 0_u64, false);
    program.for_each_lifted(id, |_, operations| {
        for operation in operations {
            let is_element = |operand| match operand {
                Operand::Memory { indexed: true, .. } => true,
                Operand::Memory { base: Some(number), offset: 0, .. } => sums >> number & 1 == 1,
                Operand::Register(number) => elements >> number & 1 == 1,
                _ => false,
            };
            let (number, holds_element, holds_sum) = match *operation {
                Operation::Move { to: Operand::Register(number), from, width } => {
                    (number, width == 8 && is_element(from), false)
                }
                Operation::Compute { to: Operand::Register(number), arithmetic, right, .. } => {
                    (number, false, arithmetic == Arithmetic::Add && matches!(right, Operand::Register(_)))
                }
                Operation::Transfer(target) => {
                    calls |= is_element(target);
                    continue;
                }
                _ => continue,
            };
            elements = elements & !(1 << number) | u64::from(holds_element) << number;
            sums = sums & !(1 << number) | u64::from(holds_sum) << number;
        }
    });
    calls
}

//! AArch64 data flow, of the general registers only. Register 31 is the stack pointer.

use super::{field, formed_address, reads_identification};
use crate::machine::{Arithmetic, Condition, Operand, Operation, SCRATCH, displaced};

const TEMPORARY: Operand = Operand::Register(SCRATCH);
const SECOND_TEMPORARY: Operand = Operand::Register(SCRATCH + 1);

/// Whether bits 0 to 4 name a general register that the instruction sets.
pub fn writes_first_register(word: u32) -> bool {
    let is_load = word & 0x0e00_0000 == 0x0800_0000 && (field(word, 22, 1) == 1 || word & 0x3880_0000 == 0x3880_0000);
    let is_conditional_compare = word & 0x1fe0_0000 == 0x1a40_0000;
    let leaves_vector_register = word & 0x7f26_fc00 == 0x1e26_0000 && field(word, 16, 1) == 0;
    word & 0x1c00_0000 == 0x1000_0000
        || (word & 0x0e00_0000 == 0x0a00_0000 && !is_conditional_compare)
        || is_load
        || leaves_vector_register
        || word & 0xfff0_0000 == 0xd530_0000
}

/// The register in five bits from `lowest`, where 31 reads as zero and ignores writes.
fn register(word: u32, lowest: u32) -> Operand {
    match field(word, lowest, 5) as u8 {
        31 => Operand::Constant(0),
        number => Operand::Register(number),
    }
}

fn register_or_stack(word: u32, lowest: u32) -> Operand {
    Operand::Register(field(word, lowest, 5) as u8)
}

fn width(word: u32) -> u8 {
    if word >> 31 == 1 { 8 } else { 4 }
}

fn condition(code: u32) -> Condition {
    match code {
        0 | 1 => Condition::Zero(code == 0),
        4 | 5 => Condition::Negative(code == 4),
        _ => Condition::Other,
    }
}

fn compute(to: Operand, arithmetic: Arithmetic, left: Operand, right: Operand, width: u8) -> Operation {
    Operation::Compute { to, arithmetic, left, right, width }
}

fn constant(value: u32) -> Operand {
    Operand::Constant(value.into())
}

fn ones(count: u32) -> u64 {
    u64::MAX >> (63 - (count.max(1) - 1).min(63))
}

/// The manual's `DecodeBitMasks`.
fn logical_immediate(word: u32) -> u64 {
    let size = 1 << (field(word, 22, 1) << 6 | (!field(word, 10, 6) & 63) | 1).ilog2();
    let (run, rotation) = (ones((field(word, 10, 6) & (size - 1)) + 1), field(word, 16, 6) & (size - 1));
    let repeated = (0..64).step_by(size as usize).fold(0, |all: u64, shift| all | run << shift);
    repeated.rotate_right(rotation)
}

pub fn lift(address: u64, word: u32, out: &mut Vec<Operation>) {
    let (target, source, width) = (register(word, 0), register(word, 5), width(word));
    let branch_on = |value, width| {
        [Operation::Test { value, width, carries: false }, Operation::Branch(Condition::Zero(field(word, 24, 1) == 0))]
    };
    match word >> 24 {
        0x54 => out.push(Operation::Branch(condition(field(word, 0, 4)))),
        0x34 | 0x35 | 0xb4 | 0xb5 => out.extend(branch_on(target, width)),
        0x36 | 0x37 | 0xb6 | 0xb7 => {
            let bit = Operand::Constant(1 << (word >> 31 << 5 | field(word, 19, 5)));
            out.push(compute(TEMPORARY, Arithmetic::And, target, bit, 8));
            out.extend(branch_on(TEMPORARY, 8));
        }
        0xd6 | 0xd7 if field(word, 21, 3) < 2 => out.push(Operation::Transfer(source)),
        _ if reads_identification(word) => out.push(Operation::Probe(target)),
        _ if word & 0x1f00_0000 == 0x1000_0000 => {
            out.push(Operation::Move { to: target, from: Operand::Constant(formed_address(address, word)), width: 8 });
        }
        _ if word & 0x1c00_0000 == 0x1000_0000 => lift_immediate(word, out),
        _ if word & 0x0e00_0000 == 0x0a00_0000 => lift_registers(word, out),
        _ if word & 0x0a00_0000 == 0x0800_0000 => lift_memory(address, word, out),
        _ if writes_first_register(word) => out.push(Operation::Move { to: target, from: Operand::Unknown, width: 8 }),
        _ => {}
    }
}

fn lift_logic(word: u32, target: Operand, right: Operand, out: &mut Vec<Operation>) {
    let (kind, width) = (field(word, 29, 2), width(word));
    let arithmetic = [Arithmetic::And, Arithmetic::Or, Arithmetic::Xor, Arithmetic::And][kind as usize];
    out.push(match register(word, 5) {
        Operand::Constant(0) if arithmetic == Arithmetic::Or => Operation::Move { to: TEMPORARY, from: right, width },
        left => compute(TEMPORARY, arithmetic, left, right, width),
    });
    out.push(Operation::Move { to: target, from: TEMPORARY, width: 8 });
    out.extend((kind == 3).then_some(Operation::Test { value: TEMPORARY, width, carries: false }));
}

fn lift_immediate(word: u32, out: &mut Vec<Operation>) {
    let (target, source, width) = (register(word, 0), register(word, 5), width(word));
    match (field(word, 23, 3), field(word, 29, 2)) {
        (2, kind) => {
            let amount = u64::from(field(word, 10, 12) << (12 * field(word, 22, 1)));
            let (left, added) = (register_or_stack(word, 5), if kind >= 2 { amount.wrapping_neg() } else { amount });
            out.extend((kind & 1 == 1).then_some(Operation::Compare {
                left,
                right: Operand::Constant(added.wrapping_neg()),
                width,
            }));
            let to = if kind & 1 == 1 { target } else { register_or_stack(word, 0) };
            out.push(compute(to, Arithmetic::Add, left, Operand::Constant(added), width));
        }
        (4, _) => lift_logic(word, target, Operand::Constant(logical_immediate(word)), out),
        (5, kind) => {
            let shift = 16 * field(word, 21, 2);
            let part = u64::from(field(word, 5, 16)) << shift;
            match kind {
                3 => out.extend([
                    compute(target, Arithmetic::And, target, Operand::Constant(!(0xffff << shift)), width),
                    compute(target, Arithmetic::Or, target, Operand::Constant(part), width),
                ]),
                _ => out.push(Operation::Move {
                    to: target,
                    from: Operand::Constant(if kind == 0 { !part } else { part }),
                    width,
                }),
            }
        }
        // An unsigned bit-field move, which is also every shift by a constant.
        (6, 2) => {
            let (rotation, highest) = (field(word, 16, 6), field(word, 10, 6));
            let (arithmetic, shift) = match highest >= rotation {
                true => (Arithmetic::ShiftRight, rotation),
                false => (Arithmetic::ShiftLeft, (8 * u32::from(width)).saturating_sub(rotation)),
            };
            out.push(compute(TEMPORARY, Arithmetic::And, source, Operand::Constant(ones(highest + 1)), width));
            out.push(compute(target, arithmetic, TEMPORARY, constant(shift), width));
        }
        (6, 1) => out.push(compute(target, Arithmetic::Other, source, target, width)),
        _ => out.push(compute(target, Arithmetic::Other, source, source, width)),
    }
}

fn lift_registers(word: u32, out: &mut Vec<Operation>) {
    let (target, left, right, width) = (register(word, 0), register(word, 5), register(word, 16), width(word));
    if word & 0x1f00_0000 == 0x0a00_0000 {
        let shift = [Arithmetic::ShiftLeft, Arithmetic::ShiftRight, Arithmetic::Other, Arithmetic::Other]
            [field(word, 22, 2) as usize];
        out.push(compute(SECOND_TEMPORARY, shift, right, constant(field(word, 10, 6)), width));
        let invert = compute(SECOND_TEMPORARY, Arithmetic::Xor, SECOND_TEMPORARY, Operand::Constant(u64::MAX), width);
        out.extend((field(word, 21, 1) == 1).then_some(invert));
        lift_logic(word, target, SECOND_TEMPORARY, out);
    } else if word & 0x1fe0_0000 == 0x1a80_0000 {
        let (arithmetic, by) = match (field(word, 30, 1), field(word, 10, 1)) {
            (0, increment) => (Arithmetic::Add, constant(increment)),
            (_, 0) => (Arithmetic::Xor, Operand::Constant(u64::MAX)),
            _ => (Arithmetic::Other, right),
        };
        out.push(compute(TEMPORARY, arithmetic, right, by, width));
        out.push(Operation::Select {
            to: target,
            condition: condition(field(word, 12, 4)),
            then: left,
            otherwise: TEMPORARY,
            width,
        });
    } else if word & 0x1fe0_0000 == 0x1a40_0000 {
        // A conditional compare: the new flags depend on the old ones.
        out.push(Operation::Select { to: TEMPORARY, condition: Condition::Other, then: left, otherwise: left, width });
        out.push(Operation::Test { value: TEMPORARY, width, carries: false });
    } else {
        let sets_flags = word & 0x3f00_0000 == 0x2b00_0000;
        out.extend(sets_flags.then_some(Operation::Compare { left, right, width }));
        out.push(compute(target, Arithmetic::Other, left, right, width));
    }
}

fn lift_memory(address: u64, word: u32, out: &mut Vec<Operation>) {
    let (base, is_pair) = (field(word, 5, 5) as u8, word & 0x3800_0000 == 0x2800_0000);
    let (is_vector, loads) = (field(word, 26, 1) == 1, writes_first_register(word));
    let width: u8 = if is_pair {
        4 << (word >> 31) << (u32::from(is_vector) * field(word, 30, 2).min(1))
    } else {
        1 << (word >> 30)
    };
    // The offset, and the two bits that say whether the base moves after (1) or before (3) the access.
    let (offset, mode, indexed) = match word & 0x3b00_0000 {
        0x1800_0000 => {
            let from = Operand::Memory { base: None, offset: displaced(address, word >> 5, 19, 4), indexed: false };
            return out.extend((!is_vector).then_some(Operation::Move {
                to: register(word, 0),
                from,
                width: 4 << field(word, 30, 1),
            }));
        }
        0x3900_0000 => (u64::from(field(word, 10, 12)) * u64::from(width), 0, false),
        0x3800_0000 if field(word, 21, 1) == 0 => (displaced(0, word >> 12, 9, 1), field(word, 10, 2), false),
        0x3800_0000 => (0, 0, field(word, 10, 2) == 2),
        _ if is_pair => (displaced(0, word >> 15, 7, width.into()), field(word, 23, 2), false),
        _ => (0, 0, false),
    };
    out.push(Operation::Move { to: TEMPORARY, from: Operand::Register(base), width: 8 });
    for (index, lowest) in [0, 10].into_iter().enumerate().take(if is_vector { 0 } else { 1 + usize::from(is_pair) }) {
        let offset = if mode == 1 { 0 } else { offset }.wrapping_add(index as u64 * u64::from(width));
        let (place, value) = (Operand::Memory { base: Some(SCRATCH), offset, indexed }, register(word, lowest));
        out.push(if loads {
            Operation::Move { to: value, from: place, width }
        } else {
            Operation::Move { to: place, from: value, width }
        });
    }
    out.extend(
        (mode & 1 == 1)
            .then(|| compute(Operand::Register(base), Arithmetic::Add, TEMPORARY, Operand::Constant(offset), 8)),
    );
}

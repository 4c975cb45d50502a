//! Everything that is known at one place in a function.

use super::facts::{Bit, Facts};
use super::value::{Flag, Origin, Value, Way};
use crate::machine::{Arithmetic, Condition, Convention, REGISTERS, mask_of};
use crate::program::Program;

/// Beyond so many stack slots, only values that depend on the CPU are remembered.
const MOST_SLOTS: usize = 16;
/// A flag that is compared with a larger number is no CPU level.
const HIGHEST_LEVEL: u64 = 16;

/// What the branches that led to a place say of the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Path {
    pub facts: Facts,
    /// After a branch on the CPU that is not understood: the block in which its sides meet again.
    pub vague_until: Option<usize>,
}

/// What the condition flags were computed from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Flags {
    #[default]
    Unknown,
    /// From something that may be a feature flag. It is `ordered` if "less" and "greater" make sense for it.
    Flag {
        flag: Flag,
        ordered: bool,
    },
    Cpu {
        zero: Bit,
        negative: Bit,
        carry: Bit,
    },
}

/// What a condition depends on.
#[derive(Clone, Copy, Debug, Default)]
pub enum Dependence {
    #[default]
    Unknown,
    Flag(Flag),
    Cpu(Bit),
}

impl Flags {
    const VAGUE: Self = Self::Cpu { zero: Bit::UNSURE, negative: Bit::UNSURE, carry: Bit::UNSURE };

    fn equality(value: &Value, constant: u64, width: u8) -> Bit {
        let bits = value.bits();
        (0..8 * usize::from(width.min(8)))
            .map(|position| bits[position].equal_to(constant >> position & 1 == 1))
            .fold(Bit::ONE, Bit::and)
    }

    pub fn of_result(value: &Value, width: u8, carries: bool) -> Self {
        match value {
            Value::Bits(bits) => {
                let zero = Self::equality(value, 0, width);
                Self::Cpu {
                    zero,
                    negative: bits[8 * usize::from(width.min(8)) - 1],
                    carry: if carries { zero.not() } else { Bit::UNSURE },
                }
            }
            Value::Vague => Self::VAGUE,
            // A wide value is a pointer or a size, and a call's `int` is a status.
            &Value::Flag(flag) if flag.masked || width == 1 || (width <= 4 && flag.origin != Origin::Foreign) => {
                Self::Flag { flag, ordered: flag.masked }
            }
            _ => Self::Unknown,
        }
    }

    pub fn of_comparison(left: &Value, right: &Value, width: u8) -> Self {
        match (left, right) {
            (_, Value::Constant(0)) => Self::of_result(left, width, false),
            (Value::Bits(_), &Value::Constant(constant)) => {
                Self::Cpu { zero: Self::equality(left, constant, width), negative: Bit::UNSURE, carry: Bit::UNSURE }
            }
            _ if left.depends_on_cpu() || right.depends_on_cpu() => Self::VAGUE,
            (&Value::Flag(flag), Value::Constant(constant))
                if flag.masked || (width <= 4 && constant & mask_of(width) <= HIGHEST_LEVEL) =>
            {
                Self::Flag { flag, ordered: flag.origin != Origin::Argument || width == 1 }
            }
            _ => Self::Unknown,
        }
    }

    pub fn ask(self, condition: Condition) -> Dependence {
        match (self, condition) {
            (Self::Cpu { zero: bit, .. }, Condition::Zero(wanted))
            | (Self::Cpu { negative: bit, .. }, Condition::Negative(wanted))
            | (Self::Cpu { carry: bit, .. }, Condition::Carry(wanted)) => Dependence::Cpu(bit.equal_to(wanted)),
            (Self::Cpu { .. }, Condition::Other) => Dependence::Cpu(Bit::UNSURE),
            (Self::Flag { flag, .. }, Condition::Zero(_)) | (Self::Flag { flag, ordered: true }, _) => {
                Dependence::Flag(flag)
            }
            _ => Dependence::Unknown,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Slot {
    offset: i64,
    width: u8,
    value: Value,
}

impl Slot {
    fn overlaps(&self, offset: i64, width: u8) -> bool {
        self.offset < offset.saturating_add(width.into()) && offset < self.offset.saturating_add(self.width.into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub registers: [Value; REGISTERS],
    /// In order of their offsets from the stack pointer at the entry.
    slots: Vec<Slot>,
    pub flags: Flags,
    pub path: Path,
    /// A bit for each register that has been set since the last call, and so may be an argument of the next.
    pub fresh: u64,
    /// Whether the function has run CPUID on the way here, itself or through a wrapper.
    pub has_asked: bool,
}

impl State {
    pub fn at_entry(convention: Convention) -> Self {
        let mut registers = std::array::from_fn(|_| Value::flag(Origin::Argument));
        registers[usize::from(convention.stack_pointer)] = Value::Stack(0);
        Self { registers, slots: Vec::new(), flags: Flags::Unknown, path: Path::default(), fresh: 0, has_asked: false }
    }

    /// Whether a value is the small number that a function which ranks CPUs gives to those that get here.
    pub fn is_rank(&self, value: &Value, width: u8) -> bool {
        let is_after_check = self.path.facts != Facts::NONE || self.path.vague_until.is_some();
        self.has_asked && is_after_check && width <= 4 && matches!(value, Value::Constant(1..=HIGHEST_LEVEL))
    }

    pub fn load_slot(&self, offset: u64, width: u8) -> Value {
        let offset = offset as i64;
        let mut overlapping = self.slots.iter().filter(|slot| slot.overlaps(offset, width));
        match overlapping.clone().next() {
            Some(slot)
                if slot.width <= 8
                    && slot.offset <= offset
                    && offset - slot.offset + i64::from(width) <= i64::from(slot.width) =>
            {
                Value::compute(
                    Arithmetic::ShiftRight,
                    slot.value.clone(),
                    Value::Constant(8 * (offset - slot.offset) as u64),
                    8,
                )
                .narrowed(width)
            }
            _ if overlapping.any(|slot| slot.value.depends_on_cpu()) => Value::Vague,
            _ => Value::flag(if offset >= 0 { Origin::Argument } else { Origin::Field }),
        }
    }

    /// What a load with an unknown index from the array at `offset` may give.
    pub fn load_stack_array(&self, offset: u64) -> Value {
        if self.load_slot(offset, 64).depends_on_cpu() { Value::Vague } else { Value::Unknown }
    }

    pub fn store_slot(&mut self, offset: u64, width: u8, value: Value) {
        let offset = offset as i64;
        self.slots.retain(|slot| !(offset..offset.saturating_add(width.into())).contains(&slot.offset));
        // An empty slot reads as a flag anyway.
        let is_telling = !matches!(value, Value::Unknown | Value::Flag(Flag { masked: false, origin: Origin::Field }));
        if (value.depends_on_cpu() && self.slots.len() < 4 * MOST_SLOTS)
            || (is_telling && self.slots.len() < MOST_SLOTS)
        {
            self.slots.insert(self.slots.partition_point(|slot| slot.offset < offset), Slot { offset, width, value });
        }
    }

    /// Takes in another way to the same place, and says whether anything changed.
    pub fn merge(&mut self, other: &Self, program: &Program<'_>) -> bool {
        let facts = self.path.facts & other.path.facts;
        // The facts do not tell newer CPUs apart, and a function that ranks them gives each a number of its own.
        let shared = if self.has_asked && facts.contains(Facts::OTHER_CPU) { Facts::NONE } else { facts };
        let ways = [self.path, other.path]
            .map(|path| Way { facts: path.facts.without(shared), vague: path.vague_until.is_some() });
        let path = Path { facts, vague_until: self.path.vague_until.filter(|_| other.path.vague_until.is_some()) };
        let flags = match (self.flags, other.flags) {
            (one, other) if one == other => one,
            (Flags::Cpu { .. }, _) | (_, Flags::Cpu { .. }) => Flags::VAGUE,
            _ => Flags::Unknown,
        };
        let mut changed = std::mem::replace(&mut self.path, path) != path;
        changed |= std::mem::replace(&mut self.flags, flags) != flags;
        self.fresh |= other.fresh;
        self.has_asked |= other.has_asked;
        let mut merge = |own: &mut Value, theirs: &Value| {
            if own != theirs {
                let merged = own.merge(theirs, ways, program);
                changed |= merged != *own;
                *own = merged;
            }
        };
        self.registers.iter_mut().zip(&other.registers).for_each(|(own, theirs)| merge(own, theirs));
        let find = |slots: &[Slot], offset: i64| slots.binary_search_by_key(&offset, |slot| slot.offset);
        for own in &mut self.slots {
            match find(&other.slots, own.offset).map(|index| &other.slots[index]) {
                Ok(theirs) if theirs.width == own.width => merge(&mut own.value, &theirs.value),
                // A slot that is set on one way only is read on that way only.
                _ if own.value.depends_on_cpu() => {}
                _ => merge(&mut own.value, &Value::Unknown),
            }
        }
        for theirs in other.slots.iter().filter(|slot| slot.value.depends_on_cpu()) {
            if let Err(place) = find(&self.slots, theirs.offset)
                && self.slots.len() < 4 * MOST_SLOTS
            {
                self.slots.insert(place, theirs.clone());
                changed = true;
            }
        }
        changed
    }
}

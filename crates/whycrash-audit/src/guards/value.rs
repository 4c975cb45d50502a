//! What is known of a register's or variable's value.

use std::sync::Arc;

use super::facts::{Bit, Bits, Facts};
use crate::machine::{Arithmetic, mask_of};
use crate::program::{FunctionId, Program};

/// Where a value came from that may be a feature flag which was lost from sight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Argument,
    Field,
    Global(u64),
    /// The result of a call, or another module's variable.
    Foreign,
    /// The result of a call that has the form of a question: it is given a small number, or nothing.
    Answer,
    /// The result of a few instructions that are given a constant, as in `has(features, AVX2)`.
    BitTest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag {
    pub origin: Origin,
    /// Whether some bits have been picked out of it.
    pub masked: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Unknown,
    Constant(u64),
    /// The stack pointer at the function's entry, plus this.
    Stack(u64),
    Flag(Flag),
    /// One of these functions, each where its facts hold.
    Choice(Arc<[(FunctionId, Facts)]>),
    /// It depends on the CPU, bit by bit.
    Bits(Arc<Bits>),
    /// It depends on the CPU somehow.
    Vague,
}

impl Flag {
    pub const FIELD: Self = Self { origin: Origin::Field, masked: false };
}

/// What holds on one of two ways that meet, and not on the other.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Way {
    pub facts: Facts,
    pub vague: bool,
}

/// How far an instruction shifts that is told to shift by `amount`.
fn shift(amount: u64, width: u8) -> usize {
    (amount & if width == 8 { 63 } else { 31 }) as usize
}

pub fn bits_of(constant: u64) -> Bits {
    std::array::from_fn(|position| Bit::ONE.equal_to(constant >> position & 1 == 1))
}

/// A bit that is one where the first way is taken and the other where the second is.
pub fn merge_bit(one: Bit, other: Bit, ways: [Way; 2]) -> Bit {
    if one == other {
        return one;
    }
    let merged = one.given(ways[0].facts).either(other.given(ways[1].facts));
    Bit { unsure: merged.unsure || ways[0].vague || ways[1].vague, ..merged }
}

impl From<Bits> for Value {
    fn from(bits: Bits) -> Self {
        Self::Bits(Arc::new(bits))
    }
}

impl Value {
    pub fn flag(origin: Origin) -> Self {
        Self::Flag(Flag { origin, masked: false })
    }

    pub fn depends_on_cpu(&self) -> bool {
        matches!(self, Self::Bits(_) | Self::Vague)
    }

    pub fn bits(&self) -> Bits {
        match self {
            Self::Constant(constant) => bits_of(*constant),
            Self::Bits(bits) => **bits,
            _ => [Bit::UNSURE; 64],
        }
    }

    /// Its low `width` bytes.
    #[inline(always)]
    pub fn narrowed(self, width: u8) -> Self {
        match self {
            Self::Constant(constant) => Self::Constant(constant & mask_of(width)),
            Self::Bits(bits) if width < 8 => Self::narrowed_bits(bits, 8 * usize::from(width)),
            Self::Stack(_) if width < 8 => Self::Unknown,
            other => other,
        }
    }

    #[cold]
    fn narrowed_bits(bits: Arc<Bits>, count: usize) -> Self {
        if bits[count..].iter().all(|bit| *bit == Bit::ZERO) {
            return Self::Bits(bits);
        }
        std::array::from_fn(|position| if position < count { bits[position] } else { Bit::ZERO }).into()
    }

    /// The functions that it may point to.
    pub fn choices(&self, program: &Program<'_>) -> Vec<(FunctionId, Facts)> {
        match self {
            Self::Constant(address) => program.starting_at(*address).map(|id| (id, Facts::NONE)).into_iter().collect(),
            Self::Choice(choices) => choices.to_vec(),
            _ => Vec::new(),
        }
    }

    #[inline(always)]
    pub fn compute(arithmetic: Arithmetic, left: Self, right: Self, width: u8) -> Self {
        use Arithmetic::{Add, And, Or, ShiftLeft, ShiftRight, Xor};
        let result = match (arithmetic, left.narrowed(width), right) {
            (And, _, Self::Constant(0)) => Self::Constant(0),
            (Add | Or | ShiftLeft | ShiftRight, value, Self::Constant(0)) => value,
            (_, Self::Constant(left), Self::Constant(right)) => match arithmetic {
                And => Self::Constant(left & right),
                Or => Self::Constant(left | right),
                Xor => Self::Constant(left ^ right),
                Add => Self::Constant(left.wrapping_add(right)),
                ShiftLeft => Self::Constant(left << shift(right, width)),
                ShiftRight => Self::Constant(left >> shift(right, width)),
                Arithmetic::Other => Self::Unknown,
            },
            (Add, Self::Stack(offset), Self::Constant(by)) => Self::Stack(offset.wrapping_add(by)),
            // An aligned frame is as good as a new one far away.
            (And, Self::Stack(offset), Self::Constant(_)) => Self::Stack(offset.wrapping_sub(1 << 20)),
            (_, left, right) if left.depends_on_cpu() || right.depends_on_cpu() => {
                Self::compute_bits(arithmetic, &left, &right, width)
            }
            (And, Self::Flag(flag), Self::Constant(_)) | (And, Self::Constant(_), Self::Flag(flag)) => {
                Self::Flag(Flag { masked: true, ..flag })
            }
            (And | Or | Xor | ShiftRight, flag @ Self::Flag(_), _) | (And | Or, _, flag @ Self::Flag(_)) => flag,
            _ => Self::Unknown,
        };
        result.narrowed(width)
    }

    /// [`Value::compute`] where an operand depends on the CPU.
    #[cold]
    fn compute_bits(arithmetic: Arithmetic, left: &Self, right: &Self, width: u8) -> Self {
        let combine = match (arithmetic, left, right) {
            (Arithmetic::ShiftLeft, Self::Bits(bits), &Self::Constant(by)) => {
                let from = |position: usize| position.checked_sub(shift(by, width));
                return std::array::from_fn(|position| from(position).map_or(Bit::ZERO, |from| bits[from])).into();
            }
            (Arithmetic::ShiftRight, Self::Bits(bits), &Self::Constant(by)) => {
                let from = |position: usize| bits.get(position + shift(by, width));
                return std::array::from_fn(|position| from(position).copied().unwrap_or(Bit::ZERO)).into();
            }
            _ if [left, right].iter().any(|value| !matches!(value, Self::Bits(_) | Self::Constant(_))) => {
                return Self::Vague;
            }
            (Arithmetic::And, ..) => Bit::and,
            (Arithmetic::Or, ..) => Bit::or,
            (Arithmetic::Xor, ..) => Bit::xor,
            _ => return Self::Vague,
        };
        let (left, right) = (left.bits(), right.bits());
        std::array::from_fn(|position| combine(left[position], right[position])).into()
    }

    /// The value where two ways meet.
    pub fn merge(&self, other: &Self, ways: [Way; 2], program: &Program<'_>) -> Self {
        let chosen_by_cpu = ways != [Way::default(); 2];
        let is_number = |value: &Self| match value {
            Self::Constant(number) => *number < 1 << 16 || program.image.segment_at(*number).is_none(),
            other => matches!(other, Self::Bits(_)),
        };
        let tainted = self.depends_on_cpu() || other.depends_on_cpu();
        match (self, other) {
            (Self::Bits(one), Self::Bits(other)) if Arc::ptr_eq(one, other) => self.clone(),
            _ if self == other => self.clone(),
            // In a small file, the addresses of functions are small numbers too.
            (&Self::Constant(first), &Self::Constant(second))
                if chosen_by_cpu && [first, second].iter().all(|&address| program.starting_at(address).is_some()) =>
            {
                self.merge_choices(other, ways, program)
            }
            _ if (tainted || chosen_by_cpu) && is_number(self) && is_number(other) => {
                let (one, other) = (self.bits(), other.bits());
                std::array::from_fn(|position| merge_bit(one[position], other[position], ways)).into()
            }
            _ if tainted => Self::Vague,
            (Self::Stack(_), Self::Stack(_)) => self.clone(),
            (Self::Flag(_), _) => self.clone(),
            (_, Self::Flag(_)) => other.clone(),
            _ if chosen_by_cpu || matches!((self, other), (Self::Choice(_), _) | (_, Self::Choice(_))) => {
                self.merge_choices(other, ways, program)
            }
            _ => Self::Unknown,
        }
    }

    fn merge_choices(&self, other: &Self, ways: [Way; 2], program: &Program<'_>) -> Self {
        const MOST_CHOICES: usize = 16;
        let mut choices = Vec::new();
        for (value, way) in [self, other].into_iter().zip(ways) {
            let facts = way.facts | if way.vague { Facts::OTHER_CPU } else { Facts::NONE };
            choices.extend(value.choices(program).into_iter().map(|(id, own)| (id, own | facts)));
        }
        choices.sort_by_key(|choice| choice.0);
        choices.dedup_by(|later, earlier| {
            let same = later.0 == earlier.0;
            earlier.1 = if same { earlier.1 & later.1 } else { earlier.1 };
            same
        });
        if (1..=MOST_CHOICES).contains(&choices.len()) { Self::Choice(choices.into()) } else { Self::Unknown }
    }
}

//! Instructions in terms that hold for every architecture.
//!
//! A [`Step`] is cheap, and is computed for every instruction. [`Operation`]s describe data flow, and are computed only
//! for the few functions in which a CPU check may be.

mod aarch64;
mod coarse;
mod operation;
mod x86;

use std::ops::Range;

pub use operation::{Arithmetic, Condition, Convention, Operand, Operation, REGISTERS, SCRATCH, mask_of};
use whycrash_binary::image::Image;
use whycrash_isa::{Arch, FeatureSet, Validity};

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Next,
    Branch(u64),
    Jump(u64),
    Call(u64),
    /// Through a register, or through the pointer that the instruction's reference names.
    JumpIndirect,
    CallIndirect,
    Return,
    /// A return that depends on a condition.
    MayReturn,
    Trap,
    /// The bytes are no instruction.
    Invalid,
    /// The bytes may belong to an extension that is newer than the decoder.
    Unrecognised,
}

impl Flow {
    pub fn falls_through(self) -> bool {
        matches!(self, Self::Next | Self::Branch(_) | Self::MayReturn) || self.is_call()
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::CallIndirect)
    }
}

/// How an instruction uses a fixed address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Address,
    Read,
    Write,
}

bitflags::bitflags! {
    /// What an instruction is, or what a function holds.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Traits: u32 {
        /// Asks the processor what it can do.
        const PROBE = 1;
        const CPUID = 1 << 1;
        const XGETBV = 1 << 2;
        /// Sets the floating-point mode.
        const FLOAT_MODE = 1 << 3;
        const SYSTEM_CALL = 1 << 4;
        /// What linkers put between functions.
        const PADDING = 1 << 5;
        /// Valid, but far more common in data than in code.
        const IMPLAUSIBLE = 1 << 6;
        /// Legacy SSE, which a compiler that may use AVX never emits.
        const OLD_VECTOR = 1 << 7;
        const NEW_VECTOR = 1 << 8;
        /// A shift by CL or an exclusive load, which compilers replace when they may use BMI2 or LSE.
        const OLD_SCALAR = 1 << 9;
        /// Packed arithmetic, cryptography and the like: the work for which people write kernels.
        const DELIBERATE = 1 << 10;
        /// Indexes a table at its reference, which lies in a code section.
        const INLINE_TABLE = 1 << 11;
        /// Only asks how long the scalable vectors are.
        const VECTOR_LENGTH = 1 << 12;
        /// Sets the mode of the x87 unit, whose control word has a layout of its own.
        const X87_MODE = 1 << 13;

        /// Of a function: it holds a trap.
        const TRAP = 1 << 15;
        /// Of a function: it can come back to its caller.
        const RETURNS = 1 << 16;
        /// Of a function: it runs into bytes that are no instruction.
        const INVALID = 1 << 17;
        /// Of a function: it runs into an extension that is newer than the decoder.
        const UNRECOGNISED = 1 << 18;
        /// Of a function: nothing declares it, and it lies beside data.
        const DOUBTFUL = 1 << 19;
        /// Of a function: it only jumps through a pointer, as a PLT entry does.
        const STUB = 1 << 20;
    }
}

/// One instruction, as far as the sweep needs it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    pub reference: Option<(Access, u64)>,
    /// The features without which it faults, or gives a wrong result.
    pub features: FeatureSet,
    pub traits: Traits,
}

impl Step {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.length)
    }

    /// The step that the instruction tables alone give.
    fn from_tables(arch: Arch, address: u64, bytes: &[u8]) -> Self {
        let shortest = arch.instruction_alignment() as u8;
        let (length, features, flow) = match whycrash_isa::encoding(arch, bytes) {
            Some(found) if found.validity == Validity::Valid => (found.length as u8, found.features, Flow::Next),
            Some(found) if found.validity == Validity::Unrecognised => {
                (shortest, FeatureSet::EMPTY, Flow::Unrecognised)
            }
            _ => (shortest, FeatureSet::EMPTY, Flow::Invalid),
        };
        Self { address, length, features, flow, ..Self::default() }
    }
}

/// Several instructions in a row.
pub struct Passage {
    pub end: u64,
    pub instructions: u32,
    /// Their own, and those that they give their function.
    pub traits: Traits,
    /// That of the last that is no `nop`, without its target.
    pub flow: Option<Flow>,
}

/// A direct call, jump or branch in a [`Passage`].
#[derive(Clone, Copy, Default)]
pub struct Transfer {
    pub address: u64,
    pub target: u64,
    pub is_call: bool,
}

/// Decodes one architecture's instructions, within one executable section.
pub trait Decoder {
    /// Whether it has passages to begin and end.
    const SKIMS: bool = false;

    /// The instruction at `address`. Calls in address order let it follow addresses that take several instructions.
    fn step(&mut self, address: u64) -> Step;

    /// Begins to pass some of the instructions of `function` that start at `from`, in one of two lanes.
    ///
    /// They need no feature, mention no data, are plausible, and neither ask about the CPU nor set its mode. This is
    /// far quicker than taking their steps.
    fn begin_passage(&mut self, _lane: usize, _from: u64, _function: &Range<u64>) {}

    /// Goes on until a passage ends, and gives its lane, its calls and what leads out of its function. Its last
    /// instruction may reach past that function.
    fn end_passage(&mut self) -> Option<(usize, Option<Passage>, &[Transfer])> {
        None
    }

    /// Passes such instructions at the start of `addresses`, while they go on to the next and are not padding.
    fn pass_plain(&self, _addresses: Range<u64>) -> Option<Passage> {
        None
    }

    /// Appends what the instruction of the latest step does to registers and memory.
    fn lift(&mut self, operations: &mut Vec<Operation>);
}

/// Something to do with a decoder. It is generic so that the sweep's inner loop is compiled for each architecture.
pub trait Job {
    type Output;

    fn run<D: Decoder>(self, decoder: D) -> Self::Output;
}

/// Runs `job` with a decoder for the code from `start` on.
pub fn decode<J: Job>(image: &Image<'_>, start: u64, job: J) -> J::Output {
    match image.arch {
        Arch::X86_64 => job.run(x86::X86::new(image, start)),
        Arch::Aarch64 => job.run(aarch64::Aarch64::new(image, start)),
        _ => job.run(coarse::Coarse::new(image, start)),
    }
}

/// The bytes from `address` on, of `bytes` that are mapped at `start`.
fn bytes_from(bytes: &[u8], start: u64, address: u64) -> &[u8] {
    bytes.get(address.wrapping_sub(start) as usize..).unwrap_or_default()
}

/// `address` plus the signed number of `unit`s in the low `bits` of `field`.
fn displaced(address: u64, field: u32, bits: u32, unit: i64) -> u64 {
    address.wrapping_add_signed(i64::from((field << (32 - bits)) as i32 >> (32 - bits)) * unit)
}

//! x86-64 steps.

mod lift;

use std::ops::Range;
use std::sync::LazyLock;

use iced_x86::{
    DecoderOptions, EncodingKind, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register,
};
use whycrash_binary::image::{Format, Image};
use whycrash_isa::{Arch, FeatureSet, x86};

use super::{Access, Decoder, Flow, Operation, Step, Traits, bytes_from};

pub struct X86<'data> {
    decoder: iced_x86::Decoder<'data>,
    bytes: &'data [u8],
    start: u64,
    instruction: Instruction,
    /// The addresses that a plain number can stand for. Empty in position-independent code.
    absolute: Range<u64>,
    /// What the displacement of a Windows jump table counts from.
    table_base: Option<u64>,
    deliberate: &'static [bool],
    information: Option<InstructionInfoFactory>,
}

/// By mnemonic: whether it is kernel work, rather than what compilers scatter through ordinary code when they may.
static DELIBERATE: LazyLock<Vec<bool>> = LazyLock::new(|| {
    const ROUTINE: [&str; 34] = [
        "mov",
        "pxor",
        "xorp",
        "andp",
        "andn",
        "orp",
        "zeroupper",
        "pinsr",
        "pextr",
        "insert",
        "extract",
        "broadcast",
        "pbroadcast",
        "punpcklq",
        "unpcklp",
        "cvts",
        "cvtts",
        "cvtus",
        "ptest",
        "pcmpeq",
        "blendv",
        "shlx",
        "shrx",
        "sarx",
        "rorx",
        "mulx",
        "bzhi",
        "bls",
        "bextr",
        "popcnt",
        "lzcnt",
        "cmpxchg",
        "fisttp",
        "ahf",
    ];
    let is_deliberate = |mnemonic: Mnemonic| {
        let name = format!("{mnemonic:?}").to_ascii_lowercase();
        let name = name.strip_prefix('v').unwrap_or(&name);
        let scalar = !name.starts_with('p') && (name.ends_with("ss") || name.ends_with("sd"));
        !scalar && !ROUTINE.iter().any(|routine| name.starts_with(routine) || name[1..] == **routine)
    };
    Mnemonic::values().map(is_deliberate).collect()
});

/// Whether an instruction that starts with these bytes is one that compilers do not emit for user programs.
fn is_implausible(bytes: &[u8]) -> bool {
    match bytes {
        [0, 0, ..] => true,
        [0xc2, 0, 0, ..] | [0xcd, 0x29, ..] => false,
        [0xff, operand, ..] => matches!(operand >> 3 & 7, 3 | 5),
        [first, ..] => matches!(first,
            0x12 | 0x15 | 0x1a | 0x1d | 0x26 | 0x36 | 0x6c..=0x6f | 0x8c | 0x8e | 0x91..=0x97 | 0xa0..=0xa3 | 0xa6
            | 0xa7 | 0xac..=0xaf | 0xc2 | 0xc8 | 0xca | 0xcb | 0xcd | 0xcf | 0xd7 | 0xe0..=0xe2 | 0xe4..=0xe7
            | 0xec..=0xef | 0xf1 | 0xf5 | 0xfa | 0xfb),
        [] => true,
    }
}

impl<'data> X86<'data> {
    pub fn new(image: &Image<'data>, start: u64) -> Self {
        let bytes = image.bytes_at(start);
        let end = image.segments.last().filter(|_| image.position_dependent).map_or(0, |last| last.addresses.end);
        Self {
            decoder: iced_x86::Decoder::with_ip(64, bytes, start, DecoderOptions::NONE),
            bytes,
            start,
            instruction: Instruction::default(),
            absolute: image.base..end,
            table_base: (image.format == Format::Pe).then_some(image.base),
            deliberate: &DELIBERATE,
            information: None,
        }
    }

    #[inline]
    fn flow(&self) -> Flow {
        let instruction = &self.instruction;
        match instruction.flow_control() {
            FlowControl::Next if instruction.mnemonic() == Mnemonic::Hlt => Flow::Trap,
            FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
            FlowControl::ConditionalBranch => Flow::Branch(instruction.near_branch_target()),
            FlowControl::UnconditionalBranch => Flow::Jump(instruction.near_branch_target()),
            FlowControl::Call if instruction.is_call_near() => Flow::Call(instruction.near_branch_target()),
            FlowControl::Call => Flow::Next,
            FlowControl::IndirectBranch => Flow::JumpIndirect,
            FlowControl::IndirectCall => Flow::CallIndirect,
            FlowControl::Return => Flow::Return,
            FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
        }
    }

    #[inline]
    fn reference(&self, step: &mut Step) {
        let instruction = &self.instruction;
        let address = instruction.memory_displacement64();
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        if base == Register::RIP || (self.absolute.contains(&address) && step.flow == Flow::Next) {
            let access = match instruction.mnemonic() {
                Mnemonic::Lea => Access::Address,
                _ if index != Register::None || !matches!(base, Register::RIP | Register::None) => Access::Address,
                Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt | Mnemonic::Push | Mnemonic::Call | Mnemonic::Jmp => {
                    Access::Read
                }
                _ if instruction.op0_kind() == OpKind::Memory => Access::Write,
                _ => Access::Read,
            };
            step.reference = Some((access, address));
        }
        if matches!(instruction.op1_kind(), OpKind::Immediate32 | OpKind::Immediate32to64)
            && self.absolute.contains(&instruction.immediate32().into())
            && instruction.mnemonic() == Mnemonic::Mov
        {
            step.reference = Some((Access::Address, instruction.immediate32().into()));
        } else if let Some(table_base) = self.table_base
            && index != Register::None
            && instruction.memory_index_scale() == 4
            && table_base.wrapping_add(address) > step.address
        {
            step.reference = Some((Access::Read, table_base.wrapping_add(address)));
            step.traits |= Traits::INLINE_TABLE;
        }
    }

    #[inline]
    fn traits(&self) -> Traits {
        let instruction = &self.instruction;
        let is_vector = |register: Register| (Register::XMM0..=Register::ZMM31).contains(&register);
        if is_vector(instruction.op0_register()) || is_vector(instruction.op1_register()) {
            return if instruction.encoding() == EncodingKind::Legacy {
                Traits::OLD_VECTOR
            } else {
                Traits::NEW_VECTOR
            };
        }
        match instruction.mnemonic() {
            Mnemonic::Nop | Mnemonic::Int3 => Traits::PADDING,
            Mnemonic::Cpuid => Traits::PROBE | Traits::CPUID,
            Mnemonic::Xgetbv => Traits::PROBE | Traits::XGETBV,
            Mnemonic::Rdsspq | Mnemonic::Rdsspd => Traits::PROBE,
            Mnemonic::Syscall => Traits::SYSTEM_CALL,
            Mnemonic::Ldmxcsr | Mnemonic::Vldmxcsr | Mnemonic::Fldcw | Mnemonic::Fldenv => Traits::FLOAT_MODE,
            Mnemonic::Shl | Mnemonic::Shr | Mnemonic::Sar
                if instruction.op1_register() == Register::CL && instruction.op0_register() >= Register::EAX =>
            {
                Traits::OLD_SCALAR
            }
            _ => Traits::empty(),
        }
    }
}

impl Decoder for X86<'_> {
    #[inline]
    fn step(&mut self, address: u64) -> Step {
        let bytes = bytes_from(self.bytes, self.start, address);
        if self.decoder.ip() != address {
            self.decoder.set_ip(address);
            self.decoder.set_position(self.bytes.len() - bytes.len()).expect("the position is within the bytes");
        }
        self.decoder.decode_out(&mut self.instruction);
        if self.instruction.is_invalid() {
            let step = Step::from_tables(Arch::X86_64, address, bytes);
            return if step.flow == Flow::Next { Step { flow: Flow::Unrecognised, ..step } } else { step };
        }
        let mut features = x86::required_features(&self.instruction);
        if self.instruction.mnemonic() == Mnemonic::Lzcnt {
            features |= x86::misread_without(&self.instruction);
        }
        let length = self.instruction.len() as u8;
        let mut step = Step { address, length, flow: self.flow(), reference: None, features, traits: self.traits() };
        self.reference(&mut step);
        if is_implausible(bytes) {
            step.traits |= Traits::IMPLAUSIBLE;
        }
        if features != FeatureSet::EMPTY && self.deliberate[self.instruction.mnemonic() as usize] {
            step.traits |= Traits::DELIBERATE;
        }
        step
    }

    fn lift(&mut self, operations: &mut Vec<Operation>) {
        lift::lift(&self.instruction, self.information.get_or_insert_with(InstructionInfoFactory::new), operations);
    }
}

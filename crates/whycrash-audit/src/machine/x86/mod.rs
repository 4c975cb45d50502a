//! x86-64 steps.

mod forms;
mod lanes;
mod lessons;
mod lift;
mod skim;

use std::ops::Range;

use forms::Form;
use iced_x86::{DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use lanes::Lanes;
use whycrash_binary::image::{Format, Image};
use whycrash_isa::Arch;

use super::{Access, Decoder, Flow, Operation, Passage, Step, Traits, Transfer, bytes_from};

/// When a number in an instruction is an address.
struct Numbers {
    /// The addresses that a plain number can stand for. Empty in position-independent code.
    absolute: Range<u64>,
    /// What the displacement of a Windows jump table counts from.
    table_base: Option<u64>,
}

pub struct X86<'data> {
    decoder: iced_x86::Decoder<'data>,
    bytes: &'data [u8],
    start: u64,
    /// The address of the latest step.
    latest: u64,
    /// The latest that was decoded.
    instruction: Instruction,
    numbers: Numbers,
    lanes: Option<Box<Lanes<'data>>>,
    information: Option<InstructionInfoFactory>,
}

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
        let absolute = if image.position_dependent { image.span() } else { 0..0 };
        let table_base = (image.format == Format::Pe).then_some(image.base);
        Self::over(image.bytes_at(start), start, Numbers { absolute, table_base })
    }

    fn over(bytes: &'data [u8], start: u64, numbers: Numbers) -> Self {
        Self {
            decoder: iced_x86::Decoder::with_ip(64, bytes, start, DecoderOptions::NONE),
            bytes,
            start,
            latest: start,
            instruction: Instruction::default(),
            numbers,
            lanes: None,
            information: None,
        }
    }

    fn reference(&self, step: &mut Step) {
        let instruction = &self.instruction;
        let address = instruction.memory_displacement64();
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        if base == Register::RIP || (self.numbers.absolute.contains(&address) && step.flow == Flow::Next) {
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
            && self.numbers.absolute.contains(&instruction.immediate32().into())
            && instruction.mnemonic() == Mnemonic::Mov
        {
            step.reference = Some((Access::Address, instruction.immediate32().into()));
        } else if let Some(table_base) = self.numbers.table_base
            && index != Register::None
            && instruction.memory_index_scale() == 4
            && table_base.wrapping_add(address) > step.address
        {
            step.reference = Some((Access::Read, table_base.wrapping_add(address)));
            step.traits |= Traits::INLINE_TABLE;
        }
    }

    fn decode(&mut self, address: u64) {
        if self.decoder.ip() != address {
            let rest = bytes_from(self.bytes, self.start, address).len();
            self.decoder.set_ip(address);
            self.decoder.set_position(self.bytes.len() - rest).expect("the position is within the bytes");
        }
        self.decoder.decode_out(&mut self.instruction);
    }

    #[inline(never)]
    fn decoded_step(&mut self, address: u64) -> Step {
        self.decode(address);
        let (instruction, bytes) = (&self.instruction, bytes_from(self.bytes, self.start, address));
        if instruction.is_invalid() {
            let step = Step::from_tables(Arch::X86_64, address, bytes);
            return if step.flow == Flow::Next { Step { flow: Flow::Unrecognised, ..step } } else { step };
        }
        let form = Form::of(instruction.code());
        let (length, flow, features) = (instruction.len() as u8, form.flow(instruction), form.features);
        let mut step = Step { address, length, flow, reference: None, features, traits: form.traits(instruction) };
        if is_implausible(bytes) {
            step.traits |= Traits::IMPLAUSIBLE;
        }
        if let Some(window) = bytes.first_chunk() {
            let operands = [instruction.op0_kind(), instruction.op1_kind(), instruction.op2_kind()];
            lessons::learn(window, &step, operands.contains(&OpKind::Memory));
        }
        self.reference(&mut step);
        step
    }
}

impl Decoder for X86<'_> {
    const SKIMS: bool = true;

    #[inline(always)]
    fn step(&mut self, address: u64) -> Step {
        self.latest = address;
        if let Some(window) = bytes_from(self.bytes, self.start, address).first_chunk()
            && let Some(step) = skim::step(window, address, &self.numbers)
        {
            return step;
        }
        self.decoded_step(address)
    }

    #[inline(always)]
    fn pass_plain(&self, addresses: Range<u64>) -> Option<Passage> {
        skim::pass_plain(bytes_from(self.bytes, self.start, addresses.start), addresses, &self.numbers)
    }

    #[inline(always)]
    fn begin_passage(&mut self, lane: usize, from: u64, function: &Range<u64>) {
        let lanes = self.lanes.get_or_insert_with(|| Box::new(Lanes::new(&self.numbers)));
        lanes.begin(lane, bytes_from(self.bytes, self.start, from), from, function);
    }

    #[inline(always)]
    fn end_passage(&mut self) -> Option<(usize, Option<Passage>, &[Transfer])> {
        self.lanes.as_mut()?.end()
    }

    fn lift(&mut self, operations: &mut Vec<Operation>) {
        if self.instruction.ip() != self.latest || self.instruction.is_invalid() {
            self.decode(self.latest);
        }
        lift::lift(&self.instruction, self.information.get_or_insert_with(InstructionInfoFactory::new), operations);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every head is learnt from one instruction, and tried on others that differ in all the rest.
    #[test]
    fn skimming_agrees_with_decoding() {
        const START: u64 = 0x40_0000;
        let tails: [&[u8]; 4] =
            [&[0; 6], &[0x25, 0, 0, 0x41, 0, 0xfe], &[0x88, 0, 0x41, 0, 0x80, 0xff], &[0, 0, 0, 0, 0, 0x41, 0]];
        let (mut skimmed, mut bytes) = (0, Vec::new());
        for prefix in [&[][..], &[0x66], &[0xf2], &[0xf3]] {
            for rexes in [[&[][..]; 2], [&[0x40], &[0x45]], [&[0x48], &[0x4f]]] {
                for (escape, opcode) in (0..=255).flat_map(|opcode| [(&[][..], opcode), (&[0x0f], opcode)]) {
                    bytes.clear();
                    for modrm in 0..=255 {
                        for (rex, tail) in rexes.into_iter().cycle().zip(tails) {
                            [prefix, rex, escape, &[opcode, modrm], tail]
                                .into_iter()
                                .for_each(|part| bytes.extend_from_slice(part));
                            bytes.resize(bytes.len().next_multiple_of(20), 0x11);
                        }
                    }
                    let table_base = rexes[0].is_empty().then_some(START);
                    let mut decoder = X86::over(&bytes, START, Numbers { absolute: START..2 * START, table_base });
                    for (address, window) in (START..).step_by(20).zip(bytes.as_chunks().0) {
                        let decoded = decoder.decoded_step(address);
                        if let Some(step) = skim::step(window, address, &decoder.numbers) {
                            assert_eq!(step, decoded, "{window:02x?}");
                            skimmed += 1;
                        }
                    }
                }
            }
        }
        assert!(skimmed > 1_000_000, "{skimmed}");
    }
}

//! s390x and ppc64le: facilities and control flow, with no data flow.

use whycrash_binary::image::Image;
use whycrash_isa::{Arch, FeatureSet};

use super::{Access, Decoder, Flow, Operation, Step, Traits, bytes_from, displaced};

pub struct Coarse<'data> {
    arch: Arch,
    bytes: &'data [u8],
    start: u64,
}

impl<'data> Coarse<'data> {
    pub fn new(image: &Image<'data>, start: u64) -> Self {
        Self { arch: image.arch, bytes: image.bytes_at(start), start }
    }
}

fn describe_s390x(step: &mut Step, bytes: &[u8]) {
    let near = |high: u8, low: u8| displaced(step.address, u16::from_be_bytes([high, low]).into(), 16, 2);
    let branch = |mask: u8, target| match mask >> 4 {
        0 => Flow::Next,
        15 => Flow::Jump(target),
        _ => Flow::Branch(target),
    };
    match *bytes {
        [0x07, 0xfe] => step.flow = Flow::Return,
        [0x07, 0xf1..=0xff] => step.flow = Flow::JumpIndirect,
        [0x07, 0x00..=0x0f] => step.traits = Traits::PADDING,
        [0x07, operands] if operands & 15 != 0 => step.flow = Flow::MayReturn,
        [0x0d, operands] if operands & 15 != 0 => step.flow = Flow::CallIndirect,
        [0x0a, _] => step.traits = Traits::SYSTEM_CALL,
        // `ppa` only runs after a transaction has failed.
        [0xb2, 0xe8, ..] => step.features = FeatureSet::named(Arch::S390x, "te"),
        [0xb2, 0xb0, ..] => step.traits = Traits::PROBE,
        [0xa7, mask, high, low] if mask & 15 == 4 => step.flow = branch(mask, near(high, low)),
        [0xa7, kind, high, low] if matches!(kind & 15, 6 | 7) => step.flow = Flow::Branch(near(high, low)),
        [0xec, _, high, low, _, 0x44 | 0x45 | 0x64 | 0x65 | 0x76 | 0x77 | 0x7c..=0x7f] => {
            step.flow = Flow::Branch(near(high, low))
        }
        [0xc0, kind, first, second, third, fourth] => {
            let target = displaced(step.address, u32::from_be_bytes([first, second, third, fourth]), 32, 2);
            match kind & 15 {
                0 => step.reference = Some((Access::Address, target)),
                4 => step.flow = branch(kind, target),
                5 => step.flow = Flow::Call(target),
                _ => {}
            }
        }
        _ => {}
    }
}

fn describe_ppc64(step: &mut Step, word: u32) {
    let (links, always) = (word & 1 == 1, word >> 21 & 0x14 == 0x14);
    match (word >> 26, word >> 1 & 0x3ff) {
        (18, _) if links => step.flow = Flow::Call(displaced(step.address, word >> 2, 24, 4)),
        (18, _) => step.flow = Flow::Jump(displaced(step.address, word >> 2, 24, 4)),
        (16, _) if !links => step.flow = Flow::Branch(displaced(step.address, word >> 2, 14, 4)),
        (19, 16 | 528) if links => step.flow = Flow::CallIndirect,
        (19, 16) if always => step.flow = Flow::Return,
        (19, 528) if always => step.flow = Flow::JumpIndirect,
        (19, 16 | 528) => step.flow = Flow::MayReturn,
        // An older processor runs the newer forms of `mffs` as the plain one, and C libraries rely on that.
        (63, 583) => step.features = FeatureSet::EMPTY,
        (17, _) => step.traits = Traits::SYSTEM_CALL,
        _ if word == 0x7fe0_0008 => step.flow = Flow::Trap,
        _ if word == 0x6000_0000 => step.traits = Traits::PADDING,
        // `lwz` or `ld` of the copies of AT_HWCAP and AT_HWCAP2 in the thread control block.
        _ if word & 0xfc1f_fffb == 0x800d_8f98 || word & 0xfc1f_ffff == 0xe80d_8f98 => step.traits = Traits::PROBE,
        _ => {}
    }
}

impl Decoder for Coarse<'_> {
    fn step(&mut self, address: u64) -> Step {
        let bytes = bytes_from(self.bytes, self.start, address);
        let mut step = Step::from_tables(self.arch, address, bytes);
        match bytes.get(..step.length.into()) {
            Some(bytes) if step.flow == Flow::Next && self.arch == Arch::S390x => describe_s390x(&mut step, bytes),
            // It starts the traceback table at the end of a ppc64 function.
            Some([0, 0, 0, 0]) => step.flow = Flow::Trap,
            Some(&[first, second, third, fourth]) if step.flow == Flow::Next => {
                describe_ppc64(&mut step, u32::from_le_bytes([first, second, third, fourth]));
            }
            _ => {}
        }
        step
    }

    fn lift(&mut self, _: &mut Vec<Operation>) {}
}

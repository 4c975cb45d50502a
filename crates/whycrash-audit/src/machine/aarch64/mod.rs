//! AArch64 steps. The masks are those of the encoding index in the Arm Architecture Reference Manual.

mod lift;

use whycrash_binary::image::Image;
use whycrash_isa::{Arch, FeatureSet, aarch64};

use super::{Access, Decoder, Flow, Operation, Step, Traits, bytes_from, displaced};

const NOP: u32 = 0xd503_201f;
/// What Go's assembler emits for `UNDEF`.
const GO_UNDEFINED: u32 = 0xbea7_1700;
const WRITE_FPCR: u32 = 0xd51b_4400;

/// What a register is known to hold.
#[derive(Clone, Copy, Default)]
enum Held {
    #[default]
    Unknown,
    Address(u64),
    LoadedFrom(u64),
}

pub struct Aarch64<'data> {
    bytes: &'data [u8],
    start: u64,
    latest: (u64, u32),
    held: [Held; 32],
    /// The features that compilers scatter through ordinary code when they may.
    routine: FeatureSet,
}

fn field(word: u32, lowest: u32, bits: u32) -> u32 {
    word >> lowest & ((1 << bits) - 1)
}

/// Whether this reads an identification register, which the kernel emulates.
fn reads_identification(word: u32) -> bool {
    word & 0xffff_f800 == 0xd538_0000
}

/// The result of `adr` or `adrp`.
fn formed_address(address: u64, word: u32) -> u64 {
    let distance = field(word, 5, 19) << 2 | field(word, 29, 2);
    if word >> 31 == 1 {
        displaced(address & !0xfff, distance, 21, 0x1000)
    } else {
        displaced(address, distance, 21, 1)
    }
}

fn flow(address: u64, word: u32) -> Flow {
    match word >> 24 {
        0x14..=0x17 => Flow::Jump(displaced(address, word, 26, 4)),
        0x94..=0x97 => Flow::Call(displaced(address, word, 26, 4)),
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(displaced(address, word >> 5, 19, 4)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(displaced(address, word >> 5, 14, 4)),
        0xd6 | 0xd7 => match field(word, 21, 3) {
            0 => Flow::JumpIndirect,
            1 => Flow::CallIndirect,
            _ => Flow::Return,
        },
        0xd4 if word & 3 == 0 => Flow::Trap,
        0 if word >> 16 == 0 => Flow::Trap,
        _ if word == GO_UNDEFINED => Flow::Trap,
        _ => Flow::Next,
    }
}

fn traits(word: u32) -> Traits {
    match word {
        NOP => Traits::PADDING,
        0 => Traits::PADDING | Traits::IMPLAUSIBLE,
        _ if word >> 16 == 0 && word != 0xdead => Traits::IMPLAUSIBLE,
        _ if reads_identification(word) => Traits::PROBE,
        _ if word & !31 == WRITE_FPCR => Traits::FLOAT_MODE,
        _ if word & 0xffe0_001f == 0xd400_0001 => Traits::SYSTEM_CALL,
        _ if word & 0x3fe0_0000 == 0x0840_0000 => Traits::OLD_SCALAR,
        // `cntb` to `cntd`, and `rdvl`.
        _ if word & 0xff30_fc00 == 0x0420_e000 || word & 0xffff_f800 == 0x04bf_5000 => Traits::VECTOR_LENGTH,
        _ => Traits::empty(),
    }
}

impl<'data> Aarch64<'data> {
    pub fn new(image: &Image<'data>, start: u64) -> Self {
        static ROUTINE: std::sync::LazyLock<FeatureSet> = std::sync::LazyLock::new(|| {
            FeatureSet::named(Arch::Aarch64, "atomics lrcpc ilrcpc lrcpc3 lse128 jscvt flagm frint paca cssc mops hbc")
        });
        Self { bytes: image.bytes_at(start), start, latest: (start, NOP), held: Default::default(), routine: *ROUTINE }
    }

    /// Follows `adrp` to the instruction that completes the address.
    fn reference(&mut self, address: u64, word: u32, flow: Flow) -> Option<(Access, u64)> {
        let (target, source) = (field(word, 0, 5) as usize, self.held[field(word, 5, 5) as usize]);
        let (held, reference) = match (flow, source) {
            (Flow::JumpIndirect | Flow::CallIndirect, Held::LoadedFrom(slot)) => {
                self.held[..19].fill(Held::Unknown);
                return Some((Access::Read, slot));
            }
            (Flow::Call(_) | Flow::CallIndirect, _) => {
                self.held[..19].fill(Held::Unknown);
                return None;
            }
            (Flow::Next, _) if word & 0x1f00_0000 == 0x1000_0000 => {
                let formed = formed_address(address, word);
                (Held::Address(formed), (word >> 31 == 0).then_some((Access::Address, formed)))
            }
            (Flow::Next, _) if word & 0x3b00_0000 == 0x1800_0000 => {
                let literal = displaced(address, word >> 5, 19, 4);
                (Held::LoadedFrom(literal), Some((Access::Read, literal)))
            }
            (Flow::Next, Held::Address(page)) if word & 0xffc0_0000 == 0x9100_0000 => {
                let formed = page.wrapping_add(field(word, 10, 12).into());
                (Held::Address(formed), Some((Access::Address, formed)))
            }
            (Flow::Next, Held::Address(page)) if word & 0x3b00_0000 == 0x3900_0000 => {
                let (is_vector, kind) = (field(word, 26, 1) == 1, field(word, 22, 2));
                let scale = if is_vector && kind >= 2 { 4 } else { word >> 30 };
                let place = page.wrapping_add((field(word, 10, 12) << scale).into());
                let access = if kind == 0 || (is_vector && kind == 2) { Access::Write } else { Access::Read };
                if is_vector || access == Access::Write {
                    return Some((access, place));
                }
                (Held::LoadedFrom(place), Some((access, place)))
            }
            (Flow::Next, _) if lift::writes_first_register(word) => (Held::Unknown, None),
            _ => return None,
        };
        self.held[target] = if target == 31 { Held::Unknown } else { held };
        reference
    }
}

impl Decoder for Aarch64<'_> {
    #[inline]
    fn step(&mut self, address: u64) -> Step {
        let bytes = bytes_from(self.bytes, self.start, address);
        let Some(word) = bytes.first_chunk().map(|&bytes| u32::from_le_bytes(bytes)) else {
            return Step { address, length: 4, flow: Flow::Invalid, ..Step::default() };
        };
        self.latest = (address, word);
        let (flow, mut traits) = (flow(address, word), traits(word));
        let features = match aarch64::required_features(word) {
            _ if flow == Flow::Trap || traits.contains(Traits::PROBE) => FeatureSet::EMPTY,
            Some(features) => features,
            None => return Step::from_tables(Arch::Aarch64, address, bytes),
        };
        traits.set(Traits::DELIBERATE, !self.routine.contains_all(features) && traits != Traits::VECTOR_LENGTH);
        Step { address, length: 4, flow, reference: self.reference(address, word, flow), features, traits }
    }

    fn lift(&mut self, operations: &mut Vec<Operation>) {
        lift::lift(self.latest.0, self.latest.1, operations);
    }
}

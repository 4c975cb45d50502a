//! Steps over ordinary instructions without decoding them, which is several times as fast.
//!
//! The prefix, the opcode and four bits of the ModRM byte settle nearly all that a step says. So the decoder's answer
//! for the first instruction with such a *head* is kept, and serves for all others with it.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Numbers, is_implausible};
use crate::machine::{Flow, Passage, Step, Traits};

/// Enough for the longest instruction.
pub type Window = [u8; 16];

/// By head: zero, or the traits and the fields below.
static LESSONS: [AtomicU32; 1 << 16] = [const { AtomicU32::new(0) }; 1 << 16];
const KNOWN: u32 = 1 << 31;
const HAS_ADDRESS: u32 = 1 << 30;
/// It may be part of a [`Passage`].
const PLAIN: u32 = 1 << 29;
/// Where the index into [`flows`] is.
const FLOW_SHIFT: u32 = 24;
const FLOWS: u32 = 7 << FLOW_SHIFT;
/// Where the number of bytes after the opcode is, not counting those of an address.
const REST_SHIFT: u32 = 16;

/// By whether the next byte would name no base as a SIB byte, and by ModRM byte: the length of SIB and displacement.
static ADDRESS_LENGTHS: [[u8; 256]; 2] = {
    let (mut lengths, mut modrm) = ([[0; 256]; 2], 0);
    while modrm < 0xc0 {
        let length = (modrm & 7 == 4) as u8 + [if modrm & 7 == 5 { 4 } else { 0 }, 1, 4][modrm >> 6];
        (lengths[0][modrm], lengths[1][modrm]) = (length, if modrm & 0xc7 == 4 { 5 } else { length });
        modrm += 1;
    }
    lengths
};

#[cold]
fn rarely() {}

fn traits_in(lesson: u32) -> Traits {
    Traits::from_bits_retain(lesson & ((1 << REST_SHIFT) - 1))
}

/// Passes the plain instructions of `addresses`, whose code starts `bytes`.
#[inline(always)]
pub fn pass_plain(bytes: &[u8], addresses: Range<u64>, numbers: &Numbers) -> Passage {
    let size = (addresses.end - addresses.start) as usize;
    let (mut offset, mut instructions, mut lessons) = (0, 0, 0);
    while let Some(window) = bytes.get(offset..).and_then(<[u8]>::first_chunk)
        && let Some((lesson, length)) = Head::new(window).measure(numbers)
        && lesson & PLAIN != 0
        && offset + length <= size
    {
        (offset, instructions, lessons) = (offset + length, instructions + 1, lessons | lesson);
    }
    Passage { end: addresses.start + offset as u64, instructions, traits: traits_in(lessons) }
}

fn flows(target: u64) -> [Flow; 8] {
    use Flow::{Branch, Call, CallIndirect, Jump, JumpIndirect, Next, Return, Trap};
    [Next, Branch(target), Jump(target), Call(target), JumpIndirect, CallIndirect, Return, Trap]
}

/// The start of an instruction, up to its opcode. It is read without branches, which would often be guessed wrongly.
pub struct Head<'a> {
    window: &'a Window,
    lesson: &'static AtomicU32,
    is_escaped: bool,
    length: usize,
    opcode: u8,
    /// The two bytes after the opcode, whatever they mean.
    modrm: u8,
    sib: u8,
}

impl<'a> Head<'a> {
    #[inline(always)]
    pub fn new(window: &'a Window) -> Self {
        let bytes = u128::from_le_bytes(*window) as u64;
        let (prefix, bytes) = match bytes as u8 {
            first @ (0x66 | 0xf2 | 0xf3) => {
                rarely();
                (1 + usize::from(first >> 7) + usize::from(first & 1), bytes >> 8)
            }
            _ => (0, bytes),
        };
        let (has_rex, is_wide) = (bytes & 0xf0 == 0x40, bytes & 0xf8 == 0x48);
        let bytes = select_unpredictable(has_rex, bytes >> 8, bytes);
        let is_escaped = bytes & 0xff == 0x0f;
        let [opcode, modrm, sib, ..] = select_unpredictable(is_escaped, bytes >> 8, bytes).to_le_bytes();
        let kind = prefix << 2 | usize::from(is_wide) << 1 | usize::from(is_escaped);
        Self {
            window,
            lesson: &LESSONS
                [kind << 12 | usize::from(opcode) << 4 | usize::from(modrm >= 0xc0) << 3 | usize::from(modrm >> 3 & 7)],
            is_escaped,
            length: 1 + usize::from(prefix != 0) + usize::from(has_rex) + usize::from(is_escaped),
            opcode,
            modrm,
            sib,
        }
    }

    #[inline(always)]
    fn address_length(&self) -> usize {
        usize::from(ADDRESS_LENGTHS[usize::from(self.sib & 7 == 5)][usize::from(self.modrm)])
    }

    #[inline(always)]
    fn number_at(&self, place: usize) -> i32 {
        self.window[place.min(12)..].first_chunk().map_or(0, |&bytes| i32::from_le_bytes(bytes))
    }

    /// The lesson and the length, unless the instruction may mention an address.
    #[inline(always)]
    fn measure(&self, numbers: &Numbers) -> Option<(u32, usize)> {
        let lesson = self.lesson.load(Ordering::Relaxed);
        let (has_address, rest) = (lesson & HAS_ADDRESS != 0, (lesson >> REST_SHIFT & 15) as usize);
        let length = self.length + rest + select_unpredictable(has_address, self.address_length(), 0);
        let mut mentions = has_address & (self.modrm & 0xc7 == 5);
        if !numbers.absolute.is_empty() {
            let Range { start, end } = numbers.absolute;
            let is_absolute = |place| u64::from(self.number_at(place) as u32).wrapping_sub(start) < end - start;
            // The last four bytes are the immediate or the displacement. With both, the decoder must look.
            let is_long = has_address & (self.address_length() >= 4);
            mentions |= (is_long & (rest > 1))
                | ((is_long | (rest >= 4)) & (lesson & FLOWS == 0) & is_absolute(length.wrapping_sub(4)));
        }
        if numbers.table_base.is_some() {
            mentions |= has_address & (self.modrm & 7 == 4) & (self.sib >> 6 == 2);
        }
        (!mentions).then_some((lesson, length))
    }

    /// `None` if the decoder is needed.
    #[inline(always)]
    pub fn step(&self, address: u64, numbers: &Numbers) -> Option<Step> {
        let (lesson, length) = self.measure(numbers).filter(|found| found.0 != 0)?;
        let is_short = length == self.length + 1;
        let distance = select_unpredictable(is_short, i32::from(self.modrm as i8), self.number_at(self.length));
        let target = (address + length as u64).wrapping_add_signed(distance.into());
        let (flow, traits) = (flows(target)[(lesson >> FLOW_SHIFT & 7) as usize], traits_in(lesson));
        Some(Step { address, length: length as u8, flow, traits, ..Step::default() })
    }

    /// Whether the meaning of the instruction depends on more than its head.
    fn is_ambiguous(&self) -> bool {
        let Self { opcode, modrm, .. } = *self;
        match (self.is_escaped, opcode) {
            (true, _) => {
                matches!(opcode, 0x00..=0x03 | 0x0d | 0x0f | 0x18..=0x1e | 0x20..=0x23 | 0x38 | 0x3a | 0xa6 | 0xa7 | 0xae | 0xc7)
            }
            (_, 0xc6 | 0xc7) => modrm >> 3 & 7 != 0,
            // More prefixes.
            (_, 0x2e | 0x3e | 0x40..=0x4f | 0x62 | 0x64..=0x67 | 0x8f | 0x9b | 0xc4 | 0xc5 | 0xf0 | 0xf2 | 0xf3) => {
                true
            }
            (_, 0x00 | 0x90 | 0xc2 | 0xcd | 0xd8..=0xdf) => true,
            _ => is_implausible(&[opcode, modrm]),
        }
    }

    /// Keeps what the decoder has made of the instruction, if that holds for all with the same head.
    pub fn learn(&self, step: &Step, has_address: bool) {
        let target = if let Flow::Branch(to) | Flow::Jump(to) | Flow::Call(to) = step.flow { to } else { 0 };
        if step.features.is_empty()
            && self.lesson.load(Ordering::Relaxed) == 0
            && !self.is_ambiguous()
            && let Some(flow) = flows(target).iter().position(|&flow| flow == step.flow)
        {
            let rest = usize::from(step.length) - self.length - usize::from(has_address) * self.address_length();
            let is_plain = step.flow == Flow::Next && !step.traits.contains(Traits::PADDING);
            let fields = (flow as u32) << FLOW_SHIFT | (rest as u32) << REST_SHIFT;
            let marks = KNOWN | (u32::from(has_address) * HAS_ADDRESS) | (u32::from(is_plain) * PLAIN);
            self.lesson.store(marks | fields | step.traits.bits(), Ordering::Relaxed);
        }
    }
}

//! Remembers what the decoder has said of ordinary instructions.
//!
//! The prefix, the opcode and the byte after it settle nearly all that a step says. So the decoder's answer for the
//! first instruction with such a *head* is kept as a *lesson*, and serves for all others with it.

use std::hint::select_unpredictable;
use std::ops::BitOr;
use std::sync::atomic::{AtomicU16, Ordering};

use super::Numbers;
use crate::machine::{Flow, Step, Traits};

/// Enough to read four bytes anywhere in the longest instruction.
pub type Window = [u8; 20];

/// What stands before an opcode, as a sum of these.
const ESCAPED: u8 = 1;
const REX: u8 = 2;
const WIDE_REX: u8 = 4;
const PREFIX: u8 = 6;
/// A power of two, which spares a check of the index.
const KINDS: usize = 32;

/// By head: zero, or the fields below. They are few, so that the common lessons stay in the fastest cache.
static LESSONS: [[AtomicU16; 1 << 16]; KINDS] = [const { [const { AtomicU16::new(0) }; 1 << 16] }; KINDS];
const LENGTH: u16 = 15;

/// The bytes after its opcode are the distance to its target.
const DIRECT: u16 = 1 << 4;
const CALLS: u16 = 1 << 5;
const JUMPS: u16 = 1 << 6;
const RETURNS: u16 = 1 << 7;
const TRAPS: u16 = 1 << 8;
const DIRECT_JUMP: u16 = DIRECT | JUMPS;
const DIRECT_CALL: u16 = DIRECT | CALLS;
const INDIRECT_JUMP: u16 = RETURNS | JUMPS;
const FLOW: u16 = DIRECT | CALLS | JUMPS | RETURNS | TRAPS;

const PADDING: u16 = 1 << 9;
/// The only traits that a lesson can hold.
const TRAITS: [(u16, Traits); 3] =
    [(PADDING, Traits::PADDING), (1 << 10, Traits::OLD_VECTOR), (1 << 11, Traits::OLD_SCALAR)];

/// Its SIB byte can put a displacement in place of the base.
const MAY_LACK_BASE: u16 = 1 << 12;
const HAS_SIB: u16 = 1 << 13;
/// Its last four bytes are an immediate or a displacement.
const ENDS_IN_NUMBER: u16 = 1 << 14;
/// It never holds, and only saves learning again.
const INCOMPLETE: u16 = 1 << 15;

/// For each of the three bytes that may stand before an opcode, in their order: the kind that each value stands for.
static LEADING_KINDS: [[u8; 256]; 3] = {
    let (mut kinds, mut low) = ([[0; 256]; 3], 0);
    (kinds[0][0x66], kinds[0][0xf2], kinds[0][0xf3]) = (PREFIX, 2 * PREFIX, 3 * PREFIX);
    while low < 8 {
        (kinds[1][0x40 + low], kinds[1][0x48 + low]) = (REX, WIDE_REX);
        low += 1;
    }
    kinds[2][0x0f] = ESCAPED;
    kinds
};

/// The same for a REX prefix or the escape, where that is the only such byte.
static FIRST_KINDS: [u8; 256] = {
    let mut kinds = LEADING_KINDS[1];
    kinds[0x0f] = ESCAPED;
    kinds
};

/// By whether the code has Windows' jump tables, and by SIB byte: the marks of the lessons that do not hold.
static SIB_DOUBTS: [[u16; 256]; 2] = {
    let (mut doubts, mut sib) = ([[0; 256]; 2], 0);
    while sib < 256 {
        doubts[0][sib] = INCOMPLETE | if sib & 7 == 5 { MAY_LACK_BASE } else { 0 };
        doubts[1][sib] = doubts[0][sib] | if sib >> 6 == 2 { HAS_SIB } else { 0 };
        sib += 1;
    }
    doubts
};

#[derive(Clone, Copy)]
pub struct Lesson(u16);

impl Lesson {
    pub const NONE: Self = Self(0);

    pub fn length(self) -> usize {
        usize::from(self.0 & LENGTH)
    }

    pub fn is_direct(self) -> bool {
        self.0 & DIRECT != 0
    }

    pub fn calls(self) -> bool {
        self.0 & CALLS != 0
    }

    pub fn is_nop(self) -> bool {
        self.0 & (FLOW | PADDING) == PADDING
    }

    /// Whether the instruction goes on to the next, and is not padding.
    pub fn is_plain(self) -> bool {
        self.0 & (FLOW | PADDING) == 0
    }

    /// The traits that the instruction gives its function.
    #[inline(always)]
    pub fn traits_of_function(self) -> Traits {
        let mut traits = self.traits();
        traits.set(Traits::RETURNS, self.0 & RETURNS != 0);
        traits.set(Traits::TRAP, self.0 & TRAPS != 0);
        traits
    }

    /// The instruction's last four bytes, or others if it is shorter.
    #[inline(always)]
    fn last_number(self, window: &Window) -> u32 {
        window[self.length().wrapping_sub(4) % 16..].first_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes))
    }

    /// Where the instruction leads, if it is direct.
    #[inline(always)]
    pub fn target(self, window: &Window, address: u64) -> u64 {
        let (short, long) = (window[self.length().wrapping_sub(1) % 16] as i8, self.last_number(window) as i32);
        // The compiler would turn a choice into a branch, which could not be predicted.
        let distance = [long, short.into()][usize::from(self.length() < 5)];
        (address + self.length() as u64).wrapping_add_signed(distance.into())
    }

    #[inline(always)]
    pub fn flow(self, target: u64) -> Flow {
        match self.0 & FLOW {
            DIRECT => Flow::Branch(target),
            DIRECT_JUMP => Flow::Jump(target),
            DIRECT_CALL => Flow::Call(target),
            CALLS => Flow::CallIndirect,
            INDIRECT_JUMP => Flow::JumpIndirect,
            RETURNS => Flow::Return,
            TRAPS => Flow::Trap,
            _ => Flow::Next,
        }
    }

    #[inline(always)]
    pub fn traits(self) -> Traits {
        TRAITS.into_iter().map(|(mark, own)| select_unpredictable(self.0 & mark != 0, own, Traits::empty())).collect()
    }
}

impl BitOr for Lesson {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The lesson that holds for an instruction.
#[inline(always)]
pub fn recall(window: &Window, doubts: &Doubts) -> Option<Lesson> {
    let mut head = Head::short(window);
    let mut lesson = head.lesson();
    if lesson.0 == 0 {
        head = Head::whole(window);
        lesson = Some(head.lesson()).filter(|lesson| lesson.0 != 0)?;
    }
    let is_address = u64::from(lesson.last_number(window)).wrapping_sub(doubts.lowest_address) < doubts.addresses;
    let doubted = doubts.by_sib[(head.rest >> 16) as u8 as usize] | (u16::from(is_address) * ENDS_IN_NUMBER);
    (lesson.0 & doubted == 0).then_some(lesson)
}

/// Keeps what the decoder has made of an instruction, if that holds for all with the same head.
pub fn learn(window: &Window, step: &Step, has_address: bool) {
    let head = Head::whole(window);
    if head.lesson().0 != 0 || head.is_ambiguous() {
        return;
    }
    let [_, modrm, sib, ..] = head.rest.to_le_bytes();
    let has_sib = has_address && modrm & 7 == 4;
    let may_lack_base = has_sib && modrm < 0x40;
    if may_lack_base && sib & 7 == 5 {
        return;
    }
    let target = if let Flow::Branch(to) | Flow::Jump(to) | Flow::Call(to) = step.flow { to } else { 0 };
    let Some(flow) = (0..=FLOW).step_by(DIRECT.into()).find(|&flow| Lesson(flow).flow(target) == step.flow) else {
        return;
    };
    let is_relative = has_address && modrm & 0xc7 == 5;
    let displacement = if has_address { [0, 1, 4, 0][usize::from(modrm >> 6)] } else { 0 };
    let address_length = usize::from(has_address) + usize::from(has_sib) + displacement;
    let immediate = usize::from(step.length) - head.length() - address_length;
    let marks = [
        (MAY_LACK_BASE, may_lack_base),
        (HAS_SIB, has_sib),
        (ENDS_IN_NUMBER, flow == 0 && (displacement == 4 || immediate >= 4)),
        (INCOMPLETE, is_relative || (displacement == 4 && immediate > 0) || !step.features.is_empty()),
    ];
    let marks = marks.into_iter().chain(TRAITS.map(|(mark, own)| (mark, step.traits.contains(own))));
    let lesson = marks.filter(|mark| mark.1).fold(u16::from(step.length) | flow, |lesson, mark| lesson | mark.0);
    head.slot().store(lesson | if Lesson(lesson).traits() == step.traits { 0 } else { INCOMPLETE }, Ordering::Relaxed);
}

/// Tells the instructions that may mention an address, which only the decoder can settle.
pub struct Doubts {
    by_sib: &'static [u16; 256],
    lowest_address: u64,
    addresses: u64,
}

impl Doubts {
    #[inline(always)]
    pub fn new(numbers: &Numbers) -> Self {
        Self {
            by_sib: &SIB_DOUBTS[usize::from(numbers.table_base.is_some())],
            lowest_address: numbers.absolute.start,
            addresses: numbers.absolute.end.saturating_sub(numbers.absolute.start),
        }
    }
}

/// The start of an instruction.
#[derive(Clone, Copy)]
struct Head {
    kind: u8,
    /// The opcode and at least four bytes after it, the first of them lowest.
    rest: u64,
}

impl Head {
    /// The head, if at most one byte stands before the opcode, as it nearly always does. Otherwise one with no lesson.
    #[inline(always)]
    fn short(window: &Window) -> Self {
        let bytes = window.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
        let kind = FIRST_KINDS[bytes as u8 as usize];
        Self { kind, rest: select_unpredictable(kind != 0, bytes >> 8, bytes) }
    }

    #[inline(always)]
    fn whole(window: &Window) -> Self {
        let mut head = Self { kind: 0, rest: window.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes)) };
        for kinds in &LEADING_KINDS {
            let kind = kinds[head.rest as u8 as usize];
            head = Self { kind: head.kind + kind, rest: head.rest >> (8 * u32::from(kind != 0)) };
        }
        head
    }

    /// The length up to and with the opcode.
    fn length(self) -> usize {
        1 + usize::from(self.kind >= PREFIX) + usize::from(self.kind % PREFIX >= REX) + usize::from(self.kind % REX)
    }

    #[inline(always)]
    fn slot(self) -> &'static AtomicU16 {
        // The lessons of one opcode lie together.
        &LESSONS[usize::from(self.kind) % KINDS][usize::from((self.rest as u16).swap_bytes())]
    }

    #[inline(always)]
    fn lesson(self) -> Lesson {
        Lesson(self.slot().load(Ordering::Relaxed))
    }

    /// Whether the meaning of the instruction depends on more than its head.
    fn is_ambiguous(self) -> bool {
        let [opcode, modrm, ..] = self.rest.to_le_bytes();
        match (self.kind % REX == ESCAPED, opcode) {
            (true, 0x1e) => modrm != 0xfa,
            (true, _) => matches!(opcode, 0x01 | 0x0f | 0x1a | 0x1b | 0x20..=0x23 | 0x38 | 0x3a | 0xa6 | 0xa7),
            (_, 0xc6 | 0xc7) => modrm >> 3 & 7 != 0,
            (_, 0x90) => self.kind % PREFIX >= REX,
            // More prefixes.
            (_, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x62 | 0x64..=0x67 | 0x8f | 0x9b | 0xc4 | 0xc5) => true,
            (_, 0xf0 | 0xf2 | 0xf3) => true,
            _ => matches!(opcode, 0xa0..=0xa3 | 0xc2 | 0xd7),
        }
    }
}

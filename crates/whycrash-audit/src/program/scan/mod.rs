//! Cuts a stretch of an executable section into functions, and leaves out what is data.
//!
//! Decoding is linear. A *run* is the instructions from one jump, return or trap to the next. A run is *trusted* if it
//! starts a declared function or a branch leads into it; any other run is dropped unless all of it looks like code.

mod batch;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub use batch::Batch;
use whycrash_binary::image::Image;
use whycrash_isa::FeatureSet;

use super::{Function, Stretch};
use crate::machine::{Access, Decoder, Flow, Passage, Step, Traits};

/// Where decoding is tried again after data.
const ALIGNMENT: u64 = 16;
/// In undeclared code, a forward branch of up to this length stays in its function.
const LONGEST_BRANCH: u64 = 128 << 10;
/// The same for a jump, which may also be a tail call.
const LONGEST_JUMP: u64 = 8 << 10;
/// So many functions after data are doubtful.
const SUSPICION: u32 = 3;
/// Data hardly ever passes for a function of so many instructions.
const CONVINCING_LENGTH: u32 = 32;

/// How an instruction mentions an address outside its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Call,
    Jump,
    CallThrough,
    JumpThrough,
    Data(Access),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mention {
    /// The instruction's distance from the start of its function.
    pub site: u32,
    pub usage: Use,
    pub address: u64,
}

/// Functions, whose `links` index the mentions.
#[derive(Default)]
pub struct Findings {
    pub functions: Vec<Function>,
    pub mentions: Vec<Mention>,
}

/// What has been gathered of the current function.
#[derive(Clone, Copy, Default)]
struct Progress {
    end: u64,
    mentions: usize,
    instructions: u32,
    traits: Traits,
    features: FeatureSet,
}

struct Scan<'a> {
    image: &'a Image<'a>,
    found: Findings,
    stretch: Stretch,
    start: u64,
    first_mention: usize,
    current: Progress,
    /// The state before the current run.
    settled: Progress,
    trusted: bool,
    latest: Flow,
    /// Forward targets. They are put in order only when a run's trust matters, which is rare.
    new_targets: Vec<u64>,
    targets: BinaryHeap<Reverse<u64>>,
    farthest_target: u64,
    suspicion: u32,
}

impl<'a> Scan<'a> {
    fn new(image: &'a Image<'a>, found: Findings) -> Self {
        Self {
            image,
            found,
            stretch: Stretch { addresses: 0..0, declared: false, whole: false },
            start: 0,
            first_mention: 0,
            current: Progress::default(),
            settled: Progress::default(),
            trusted: false,
            latest: Flow::Trap,
            new_targets: Vec::new(),
            targets: BinaryHeap::new(),
            farthest_target: 0,
            suspicion: 0,
        }
    }

    fn begin_stretch(&mut self, stretch: &Stretch) {
        (self.stretch, self.trusted, self.suspicion, self.farthest_target) = (stretch.clone(), stretch.declared, 0, 0);
        self.new_targets.clear();
        self.targets.clear();
        self.begin(stretch.addresses.start);
    }

    fn scan(&mut self, stretch: &Stretch, decoder: &mut impl Decoder) {
        self.begin_stretch(stretch);
        let mut address = stretch.addresses.start;
        while address < self.stretch.addresses.end {
            if let Some(passage) = decoder.pass_plain(address..self.stretch.addresses.end) {
                self.take_passage(&passage);
                address = passage.end;
                if address == self.stretch.addresses.end {
                    break;
                }
            }
            let step = decoder.step(address);
            address = step.end();
            if step.traits.contains(Traits::PADDING) && self.current.instructions == 0 && !self.trusted {
                self.begin(address);
            } else if self.is_undecoded(&step) || (self.is_implausible(&step) && !self.is_trusted(step.address)) {
                address = self.skip_data(&step);
            } else {
                self.take(&step);
            }
        }
        if self.runs_on() && self.current.end > self.settled.end {
            if self.is_trusted(self.current.end - 1) {
                self.mention(self.current.end - 1, Use::Jump, self.current.end);
            } else {
                self.current = self.settled;
            }
        }
        self.finish();
    }

    fn begin(&mut self, address: u64) {
        (self.start, self.first_mention, self.latest) = (address, self.found.mentions.len(), Flow::Trap);
        self.current = Progress { end: address, mentions: self.first_mention, ..Progress::default() };
        self.settled = self.current;
    }

    fn finish(&mut self) {
        let Progress { end, mentions, instructions, mut traits, features } = self.current;
        self.found.mentions.truncate(mentions);
        if end == self.start {
            return;
        }
        if self.suspicion > 0 && instructions < CONVINCING_LENGTH {
            traits |= Traits::DOUBTFUL;
        }
        self.suspicion = self.suspicion.saturating_sub(if instructions >= CONVINCING_LENGTH {
            SUSPICION
        } else {
            u32::from(instructions > 4)
        });
        let links = self.first_mention as u32..mentions as u32;
        self.found.functions.push(Function { start: self.start, end, part: 0, links, traits, features });
    }

    /// Whether the latest instruction surely goes on to the next.
    fn runs_on(&self) -> bool {
        self.latest.falls_through() && !self.latest.is_call()
    }

    fn is_undecoded(&self, step: &Step) -> bool {
        matches!(step.flow, Flow::Invalid | Flow::Unrecognised) || step.end() > self.stretch.addresses.end
    }

    #[inline]
    fn is_implausible(&self, step: &Step) -> bool {
        step.traits.contains(Traits::IMPLAUSIBLE)
            || (!self.trusted
                && matches!(step.flow, Flow::Branch(target) | Flow::Jump(target) | Flow::Call(target)
                    if !self.stretch.addresses.contains(&target) && self.image.code_at(target).is_none()))
    }

    /// Whether the current run is trusted, up to `address`.
    fn is_trusted(&mut self, address: u64) -> bool {
        self.targets.extend(self.new_targets.drain(..).map(Reverse));
        while let Some(&Reverse(target)) = self.targets.peek().filter(|target| target.0 <= address) {
            self.trusted |= target >= self.settled.end;
            self.targets.pop();
        }
        self.trusted
    }

    /// Ends the function at bytes that are not code, and returns where to go on.
    fn skip_data(&mut self, step: &Step) -> u64 {
        let undeclared = self.start > self.stretch.addresses.start || !self.stretch.declared;
        if !self.is_trusted(step.address) {
            self.current = self.settled;
        } else if !self.latest.is_call() && matches!(step.flow, Flow::Invalid | Flow::Unrecognised) {
            self.current.end = step.address + 1;
            self.current.traits |=
                Traits::RETURNS | if step.flow == Flow::Invalid { Traits::INVALID } else { Traits::UNRECOGNISED };
        }
        if undeclared && self.current.end > self.start {
            self.suspicion = SUSPICION;
        }
        self.finish();
        // Only a declared function's branches are believed: data has "branches" too.
        let target = self.targets.peek().filter(|_| self.stretch.whole).map(|target| target.0);
        let next = target.unwrap_or((step.address + 1).next_multiple_of(ALIGNMENT));
        if target.is_none() {
            self.targets.clear();
            (self.suspicion, self.farthest_target, self.stretch.whole) = (SUSPICION, 0, false);
        }
        self.trusted = false;
        self.begin(next);
        next
    }

    #[inline]
    fn mention(&mut self, site: u64, usage: Use, address: u64) {
        self.found.mentions.push(Mention { site: (site - self.start) as u32, usage, address });
        self.current.mentions += 1;
    }

    #[inline(always)]
    fn take_passage(&mut self, passage: &Passage) {
        (self.current.end, self.latest) = (passage.end, passage.flow.unwrap_or(self.latest));
        self.current.instructions += passage.instructions;
        self.current.traits |= passage.traits;
    }

    #[inline(always)]
    fn take(&mut self, step: &Step) {
        self.current.end = step.end();
        self.current.instructions += 1;
        self.current.traits |= step.traits;
        self.current.features |= step.features;
        if let Some((access, address)) = step.reference {
            self.take_reference(step, access, address);
        }
        match step.flow {
            // Padding after a call means that the call does not return.
            Flow::Next
                if step.traits.contains(Traits::PADDING) && !matches!(self.latest, Flow::Next | Flow::Branch(_)) =>
            {
                if self.latest.is_call() && step.end().is_multiple_of(ALIGNMENT) && !self.stretch.whole {
                    self.end_run();
                }
                return;
            }
            Flow::Call(target) => self.mention(step.address, Use::Call, target),
            Flow::Branch(target) | Flow::Jump(target) => self.take_branch(step, target),
            Flow::Trap => self.current.traits |= Traits::TRAP,
            Flow::Return | Flow::MayReturn => self.current.traits |= Traits::RETURNS,
            Flow::JumpIndirect if step.reference.is_none() => self.current.traits |= Traits::RETURNS,
            _ => {}
        }
        self.latest = step.flow;
        if !step.flow.falls_through() {
            self.end_run();
        }
    }

    /// Clang puts a function's jump tables at its end, as distances back from each table.
    fn is_own_jump_table(&self, step: &Step, address: u64) -> bool {
        let first_case = || {
            self.image
                .bytes_at(address)
                .first_chunk()
                .map(|&entry| address.wrapping_add_signed(i32::from_le_bytes(entry).into()))
        };
        self.stretch.whole
            && (step.end()..self.stretch.addresses.end).contains(&address)
            && first_case().is_some_and(|case| (self.start..=address).contains(&case))
    }

    fn take_reference(&mut self, step: &Step, access: Access, address: u64) {
        let usage = match step.flow {
            Flow::CallIndirect => Use::CallThrough,
            Flow::JumpIndirect => Use::JumpThrough,
            _ => Use::Data(access),
        };
        if step.traits.contains(Traits::INLINE_TABLE)
            || (access == Access::Address && self.is_own_jump_table(step, address))
        {
            if self.stretch.whole && address >= step.end() {
                self.stretch.addresses.end = self.stretch.addresses.end.min(address);
            }
            return;
        }
        // An x86 stub may start with `endbr64`, and an AArch64 one forms its address in up to four instructions.
        let longest_stub = if step.length == 4 { 5 } else { 2 };
        let earlier = &self.found.mentions[self.first_mention..];
        if usage == Use::JumpThrough
            && self.current.instructions <= longest_stub
            && self.farthest_target <= self.start
            && earlier.iter().all(|mention| mention.address == address)
        {
            self.current.traits |= Traits::STUB;
        }
        self.mention(step.address, usage, address);
    }

    #[inline]
    fn take_branch(&mut self, step: &Step, target: u64) {
        let inside = (self.start..self.stretch.addresses.end).contains(&target);
        if !inside || (!self.stretch.whole && target > step.address && step.flow == Flow::Jump(target)) {
            self.mention(step.address, Use::Jump, target);
        }
        if inside && target > step.address {
            let stays = match step.flow {
                _ if self.stretch.whole => true,
                Flow::Branch(_) => target - step.address <= LONGEST_BRANCH,
                _ => target - step.address <= LONGEST_JUMP && !target.is_multiple_of(ALIGNMENT),
            };
            if stays {
                self.new_targets.push(target);
                self.farthest_target = self.farthest_target.max(target);
            }
        }
    }

    fn end_run(&mut self) {
        (self.settled, self.trusted) = (self.current, false);
        if !self.stretch.whole && self.farthest_target < self.current.end {
            self.finish();
            self.new_targets.clear();
            self.begin(self.current.end);
        }
    }
}

//! Following control through one part of the code, to learn which of its bytes are instructions.

use std::ops::Range;

use whycrash_binary::image::Image;

use super::{Site, SiteKind};
use crate::machine::{self, Access, Decoder, Flow, Job, Step, Traits};
use crate::program::Stretch;

/// Where decoding is tried again after data.
const ALIGNMENT: u64 = 16;
/// Data hardly ever passes for so many instructions with so many branches among them.
const CONVINCING_INSTRUCTIONS: u32 = 24;
const CONVINCING_BRANCHES: u32 = 2;
/// The length of an x86 call or jump with a 32-bit displacement.
const LONG_TRANSFER: u8 = 5;

/// Says which instructions are wanted. Each needs a feature, or has a trait that no [`Passage`](crate::machine::Passage) has.
pub type Classify<'a> = &'a (dyn Fn(&Step) -> Option<SiteKind> + Sync);

/// Code that nothing was seen to lead to: a case of a switch, a landing pad, or a function that has no symbol.
pub struct Guess {
    pub addresses: Range<u64>,
    /// Where the unreached bytes begin, if the only reason to believe in it is the function around it.
    pub gap_start: Option<u64>,
    /// Whether that function jumps through a table, so that a pointer to these bytes is no sign of data.
    pub in_switch: bool,
    pub sites: Vec<Site>,
}

/// What the instructions that are connected to one entry have shown.
#[derive(Default)]
struct Walk {
    runs: Vec<Range<u64>>,
    instructions: u32,
    branches: u32,
    /// Calls and long jumps into code. Random bytes seldom aim so well.
    aimed_transfers: u32,
    is_flawed: bool,
}

/// The ways in which control can arrive in a stretch unseen.
#[derive(Clone, Copy, Default)]
struct Ways {
    switches: bool,
    calls: bool,
}

/// Neighbouring stretches of one section, which are one thread's job.
pub struct Zone<'a> {
    image: &'a Image<'a>,
    stretches: &'a [Stretch],
    classify: Classify<'a>,
    /// What to add to an address.
    to_file_offset: u64,
    ways: Vec<Ways>,
    /// A bit for each byte that belongs to an instruction.
    covered: Vec<u64>,
    pending: Vec<u64>,
    /// How many more instructions may be decoded for guesses. Failed ones can cover the same bytes again and again.
    patience: u64,
    /// Whether the gaps have been tried since it last changed.
    has_guessed: bool,
    /// Addresses that control is known to reach, and that have not been followed yet.
    pub entries: Vec<u64>,
    /// The targets in other stretches that the latest pass found.
    pub exits: Vec<u64>,
    /// The addresses in code sections that instructions use as data, or take.
    pub references: Vec<(u64, Access)>,
    /// Where each run of instructions ends.
    pub run_ends: Vec<u64>,
    pub sites: Vec<Site>,
    pub guesses: Vec<Guess>,
}

struct Pass<'z, 'a> {
    zone: &'z mut Zone<'a>,
    guesses: bool,
}

impl Job for Pass<'_, '_> {
    type Output = ();

    fn run<D: Decoder>(self, mut decoder: D) {
        let Self { zone, guesses } = self;
        let mut walk = Walk::default();
        for entry in std::mem::take(&mut zone.entries) {
            if let Some(index) = zone.stretch_at(entry) {
                walk.runs.clear();
                zone.follow(entry, index, &mut decoder, &mut walk, false);
            }
        }
        for index in (0..zone.stretches.len()).filter(|_| guesses) {
            zone.guess_in_gaps(index, &mut decoder);
        }
    }
}

impl<'a> Zone<'a> {
    pub fn new(image: &'a Image<'a>, stretches: &'a [Stretch], classify: Classify<'a>) -> Self {
        let start = stretches[0].addresses.start;
        let size = stretches[stretches.len() - 1].addresses.end - start;
        let declared = stretches.iter().filter(|stretch| stretch.declared);
        Self {
            image,
            stretches,
            classify,
            to_file_offset: image.file_offset(start).unwrap_or(0).wrapping_sub(start),
            ways: vec![Ways::default(); stretches.len()],
            covered: vec![0; size.div_ceil(64) as usize],
            pending: Vec::new(),
            patience: 2 * size,
            has_guessed: false,
            entries: declared.map(|stretch| stretch.addresses.start).collect(),
            exits: Vec::new(),
            references: Vec::new(),
            run_ends: Vec::new(),
            sites: Vec::new(),
            guesses: Vec::new(),
        }
    }

    pub fn start(&self) -> u64 {
        self.stretches[0].addresses.start
    }

    pub fn addresses(&self) -> Range<u64> {
        self.start()..self.stretches[self.stretches.len() - 1].addresses.end
    }

    /// Follows its entries, and then, with `guesses`, tries the bytes that are left.
    pub fn pass(&mut self, guesses: bool) {
        if guesses && !self.has_guessed || !self.entries.is_empty() {
            machine::decode(self.image, self.start(), Pass { zone: self, guesses });
            self.has_guessed = guesses;
        }
    }

    /// Whether `address`, which is not below its start, lies in the zone and in no known instruction.
    #[inline]
    pub fn is_open(&self, address: u64) -> bool {
        let bit = address - self.start();
        self.covered.get((bit / 64) as usize).is_some_and(|word| word >> (bit % 64) & 1 == 0)
    }

    /// The next address that an instruction covers, or else one at least 64 bytes on.
    fn open_until(&self, address: u64) -> u64 {
        let bit = address - self.start();
        let word = |index: u64| u128::from(self.covered.get(index as usize).copied().unwrap_or(u64::MAX));
        let ahead = (word(bit / 64 + 1) << 64 | word(bit / 64)) >> (bit % 64);
        address.saturating_add(u64::from(ahead.trailing_zeros()).min(128 - bit % 64))
    }

    fn stretch_at(&self, address: u64) -> Option<usize> {
        let index = self.stretches.partition_point(|stretch| stretch.addresses.end <= address);
        self.stretches.get(index)?.addresses.contains(&address).then_some(index)
    }

    fn mark(&mut self, addresses: &Range<u64>, is_covered: bool) {
        let (mut bit, end) = (addresses.start - self.start(), addresses.end - self.start());
        while bit < end {
            let count = (64 - bit % 64).min(end - bit);
            let (word, bits) = (&mut self.covered[(bit / 64) as usize], u64::MAX >> (64 - count) << (bit % 64));
            *word = if is_covered { *word | bits } else { *word & !bits };
            bit += count;
        }
    }

    /// The first address from `address` on that no instruction covers, or `end`.
    fn next_open(&self, mut address: u64, end: u64) -> u64 {
        while address < end && !self.is_open(address) {
            let bit = address - self.start();
            address += u64::from((self.covered[(bit / 64) as usize] >> (bit % 64)).trailing_ones());
        }
        address.min(end)
    }

    /// The first address within reach of an alignment from `address` that an instruction covers, or `end`.
    fn next_covered(&self, address: u64, end: u64) -> u64 {
        (address..end.min(address + ALIGNMENT)).find(|&address| !self.is_open(address)).unwrap_or(end)
    }

    /// Covers all that control can reach from `entry` within its stretch. A guess ends at its first flaw.
    fn follow(&mut self, entry: u64, index: usize, decoder: &mut impl Decoder, walk: &mut Walk, is_guess: bool) {
        self.pending.clear();
        self.pending.push(entry);
        while let Some(start) = self.pending.pop().filter(|_| !(is_guess && walk.is_flawed)) {
            let run = start..self.follow_run(start, index, decoder, walk);
            self.mark(&run, true);
            self.run_ends.push(run.end);
            walk.runs.push(run);
        }
    }

    /// Takes instructions from `address` until control leaves, and returns where that is.
    #[inline]
    fn follow_run(&mut self, mut address: u64, index: usize, decoder: &mut impl Decoder, walk: &mut Walk) -> u64 {
        let Stretch { addresses, whole, .. } = &self.stretches[index];
        let (mut settled, mut is_after_call) = (self.sites.len(), false);
        while address < addresses.end && self.is_open(address) {
            if let Some(passed) = decoder.pass_plain(address..addresses.end.min(self.open_until(address))) {
                walk.instructions += passed.instructions;
                (address, is_after_call) = (passed.end, false);
                if address == addresses.end || !self.is_open(address) {
                    break;
                }
            }
            let step = decoder.step(address);
            let is_odd = step.traits.contains(Traits::IMPLAUSIBLE);
            // What follows a call that does not return may be anything.
            if is_after_call && (is_odd || !whole && step.traits.contains(Traits::PADDING)) {
                return address;
            }
            if matches!(step.flow, Flow::Invalid | Flow::Unrecognised) || step.end() > addresses.end {
                self.sites.truncate(if step.flow == Flow::Unrecognised { self.sites.len() } else { settled });
                walk.is_flawed = true;
                return address;
            }
            if let Some((kind, file_offset)) =
                (self.classify)(&step).zip(address.wrapping_add(self.to_file_offset).try_into().ok())
            {
                let first_byte = self.image.data.get(file_offset as usize);
                self.sites.extend(first_byte.map(|&first_byte| Site { file_offset, first_byte, kind }));
            }
            walk.is_flawed |= is_odd;
            walk.instructions += 1;
            (address, is_after_call) = (step.end(), step.flow.is_call());
            if step.flow != Flow::Next || step.reference.is_some() {
                self.note_links(&step, index, walk);
                settled = if step.flow == Flow::Next { settled } else { self.sites.len() };
            }
            if !step.flow.falls_through() {
                return address;
            }
        }
        if address == addresses.end && !is_after_call {
            self.exits.push(address);
        }
        address
    }

    fn note_links(&mut self, step: &Step, index: usize, walk: &mut Walk) {
        if let Some((access, address)) = step.reference.filter(|(_, address)| self.image.code_at(*address).is_some()) {
            self.references.push((address, access));
        }
        self.ways[index].calls |= step.flow.is_call();
        self.ways[index].switches |= step.flow == Flow::JumpIndirect && step.reference.is_none();
        let (Flow::Branch(target) | Flow::Jump(target) | Flow::Call(target)) = step.flow else {
            let slot = step.reference.filter(|_| step.flow == Flow::CallIndirect);
            walk.aimed_transfers += u32::from(slot.is_some_and(|(_, slot)| self.image.segment_at(slot).is_some()));
            return;
        };
        if self.stretches[index].addresses.contains(&target) && !step.flow.is_call() {
            self.pending.push(target);
        } else if self.image.code_at(target).is_some() {
            self.exits.push(target);
        } else {
            walk.is_flawed = true;
        }
        walk.branches += u32::from(matches!(step.flow, Flow::Branch(_)));
        walk.aimed_transfers += u32::from(step.length >= LONG_TRANSFER && target.abs_diff(step.end()) > ALIGNMENT);
    }

    fn guess_in_gaps(&mut self, index: usize, decoder: &mut impl Decoder) {
        let Range { start: mut address, end } = self.stretches[index].addresses;
        // Data tends to go on, so the rest of a gap needs better evidence once some of it has failed.
        let (mut gap_start, mut is_after_data) = (address, false);
        while address < end && self.patience > 0 {
            if !self.is_open(address) {
                address = self.next_open(address, end);
                (gap_start, is_after_data) = (address, false);
                continue;
            }
            let first = decoder.step(address);
            if first.traits.contains(Traits::PADDING) {
                address = first.end();
                continue;
            }
            let (reached, verdict) = self.guess(address, gap_start, is_after_data, index, decoder);
            is_after_data = verdict == Verdict::Data || is_after_data && verdict != Verdict::Code;
            address = match verdict {
                Verdict::Data => (reached + 1).next_multiple_of(ALIGNMENT).min(self.next_covered(reached, end)),
                _ => reached,
            }
            .max(address + 1);
        }
    }

    /// Tries the bytes at `start` as code. Returns the end of the first run, and what they turned out to be.
    fn guess(
        &mut self,
        start: u64,
        gap_start: u64,
        is_after_data: bool,
        index: usize,
        decoder: &mut impl Decoder,
    ) -> (u64, Verdict) {
        let (ways, mut walk) = (self.ways[index], Walk::default());
        let (sites, exits, references) = (self.sites.len(), self.exits.len(), self.references.len());
        self.follow(start, index, decoder, &mut walk, true);
        self.patience = self.patience.saturating_sub(walk.instructions.into());
        let (sites, reached) = (self.sites.split_off(sites), walk.runs[0].end);
        let is_long = walk.instructions >= CONVINCING_INSTRUCTIONS && walk.branches >= CONVINCING_BRANCHES;
        let verdict = match walk.aimed_transfers + u32::from(is_long) {
            _ if walk.is_flawed => Verdict::Data,
            reasons if reasons > u32::from(is_after_data) => Verdict::Code,
            _ if !is_after_data && (ways.switches || ways.calls && self.stretches[index].whole) => Verdict::Attached,
            _ => Verdict::Unknown,
        };
        if matches!(verdict, Verdict::Data | Verdict::Unknown) {
            walk.runs.iter().for_each(|run| self.mark(run, false));
            self.references.truncate(references);
            self.run_ends.truncate(self.run_ends.len() - walk.runs.len());
            self.ways[index] = ways;
        } else if !sites.is_empty() {
            let gap_start = (verdict == Verdict::Attached).then_some(gap_start);
            self.guesses.push(Guess { addresses: start..reached, gap_start, in_switch: ways.switches, sites });
        }
        if verdict != Verdict::Code {
            self.exits.truncate(exits);
        }
        (reached, verdict)
    }
}

/// What unreached bytes turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Code,
    /// They decode, and lie in a function that has cases or landing pads.
    Attached,
    /// They decode, which short data may do too.
    Unknown,
    Data,
}

//! Passes the ordinary instructions of two functions side by side.
//!
//! Where an instruction starts is known only from the lesson of the one before, so in one function the processor mostly
//! waits. A second function fills that time.

use std::ops::Range;

use super::Numbers;
use super::lessons::{Doubts, Lesson, Window, recall};
use super::skim::passage;
use crate::machine::{Passage, Transfer};

/// A passage has room for so many instructions that are direct. Each takes two bytes or more.
const MOST: usize = 256;
const LONGEST_PASSAGE: u64 = 2 * (MOST as u64 - 1);

pub struct Lanes<'data> {
    lanes: [Lane<'data>; 2],
    doubts: Doubts,
    leaving: [Transfer; MOST],
}

struct Lane<'data> {
    is_open: bool,
    function: Range<u64>,
    from: u64,
    /// From the start of the passage, up to the end of the last window that starts in it.
    bytes: &'data [u8],
    progress: Progress,
    instructions: u32,
    latest: Lesson,
    /// Offsets and lessons. Which instructions are direct could not be predicted. So each is written down, and the next
    /// overwrites it if unwanted.
    direct: [(u32, Lesson); MOST],
}

/// What changes with each instruction, and so is kept in registers.
#[derive(Clone, Copy)]
struct Progress {
    offset: usize,
    direct: usize,
    lessons: Lesson,
}

impl Progress {
    const NONE: Self = Self { offset: 0, direct: 0, lessons: Lesson::NONE };
}

impl Lane<'_> {
    #[inline(always)]
    fn advance(&mut self, progress: &mut Progress, doubts: &Doubts) -> Option<()> {
        let lesson = recall(self.bytes.get(progress.offset..)?.first_chunk()?, doubts)?;
        self.direct[progress.direct % MOST] = (progress.offset as u32, lesson);
        self.latest = lesson;
        *progress = Progress {
            offset: progress.offset + lesson.length(),
            direct: progress.direct + usize::from(lesson.is_direct()),
            lessons: progress.lessons | lesson,
        };
        Some(())
    }

    /// The lesson of the last instruction that is no `nop`. Few passages end in one, so only those are gone over again.
    fn latest_before_nops(&self, doubts: &Doubts) -> Option<Lesson> {
        if !self.latest.is_nop() {
            return Some(self.latest);
        }
        let mut offset = self.direct[..self.progress.direct].last().map_or(0, |direct| direct.0 as usize);
        let next = || {
            let window = self.bytes[offset..].first_chunk().filter(|_| offset < self.progress.offset)?;
            recall(window, doubts).inspect(|lesson| offset += lesson.length())
        };
        std::iter::from_fn(next).filter(|lesson| !lesson.is_nop()).last()
    }
}

/// Returns which of `lanes` was the first that could not go on.
#[inline(never)]
fn race<const COUNT: usize>(lanes: &mut [Lane<'_>; COUNT], doubts: &Doubts) -> usize {
    let mut progress: [Progress; COUNT] = std::array::from_fn(|index| lanes[index].progress);
    let mut rounds = 0;
    let stopped = 'race: loop {
        for index in 0..COUNT {
            if lanes[index].advance(&mut progress[index], doubts).is_none() {
                break 'race index;
            }
        }
        rounds += 1;
    };
    for (index, lane) in lanes.iter_mut().enumerate() {
        lane.progress = progress[index];
        lane.instructions += rounds + u32::from(index < stopped);
    }
    stopped
}

impl<'data> Lanes<'data> {
    pub fn new(numbers: &Numbers) -> Self {
        let lanes = [(); 2].map(|()| Lane {
            is_open: false,
            function: 0..0,
            from: 0,
            bytes: &[],
            progress: Progress::NONE,
            instructions: 0,
            latest: Lesson::NONE,
            direct: [(0, Lesson::NONE); MOST],
        });
        Self { lanes, doubts: Doubts::new(numbers), leaving: [Transfer::default(); MOST] }
    }

    /// [`Decoder::begin_passage`](crate::machine::Decoder::begin_passage), for code that starts `bytes`.
    #[inline(always)]
    pub fn begin(&mut self, lane: usize, bytes: &'data [u8], from: u64, function: &Range<u64>) {
        let (lane, size) = (&mut self.lanes[lane], (function.end - from).min(LONGEST_PASSAGE) as usize);
        lane.bytes = &bytes[..bytes.len().min(size + size_of::<Window>() - 1)];
        (lane.is_open, lane.function, lane.from) = (true, function.clone(), from);
        (lane.progress, lane.instructions) = (Progress::NONE, 0);
    }

    /// [`Decoder::end_passage`](crate::machine::Decoder::end_passage).
    #[inline(always)]
    pub fn end(&mut self) -> Option<(usize, Option<Passage>, &[Transfer])> {
        let index = match self.lanes.iter().position(|lane| lane.is_open)? {
            0 if self.lanes[1].is_open => race(&mut self.lanes, &self.doubts),
            only => only + race(std::array::from_mut(&mut self.lanes[only]), &self.doubts),
        };
        let latest = self.lanes[index].latest_before_nops(&self.doubts);
        let Lane { is_open, function, from, bytes, progress, instructions, direct, .. } = &mut self.lanes[index];
        *is_open = false;
        let mut kept = 0;
        for &(offset, lesson) in &direct[..progress.direct] {
            let (address, is_call) = (*from + u64::from(offset), lesson.calls());
            let target = bytes[offset as usize..].first_chunk().map_or(0, |window| lesson.target(window, address));
            self.leaving[kept % MOST] = Transfer { address, target, is_call };
            kept += usize::from(is_call | (target.wrapping_sub(function.start) >= function.end - function.start));
        }
        let passage = passage(*from + progress.offset as u64, *instructions, progress.lessons, latest);
        Some((index, passage, &self.leaving[..kept]))
    }
}

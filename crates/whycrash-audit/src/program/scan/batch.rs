//! Takes one thread's stretches through the scan.
//!
//! Nearly every declared function is code throughout, so it is first *passed*, with no thought of runs. The decoder
//! passes two functions side by side, one from each half of the batch.

use std::ops::Range;

use whycrash_binary::image::Image;

use super::{Findings, Scan, Stretch, Use};
use crate::machine::{Decoder, Job, Passage, Traits, Transfer};

/// Few programs mention addresses more often.
const BYTES_FOR_A_MENTION: u64 = 20;

pub struct Batch<'a> {
    pub image: &'a Image<'a>,
    /// In order, and in one section.
    pub stretches: &'a [Stretch],
}

impl Job for Batch<'_> {
    /// In order.
    type Output = Vec<Findings>;

    fn run<D: Decoder>(self, mut decoder: D) -> Vec<Findings> {
        let Self { image, stretches } = self;
        let (Some(first), Some(last)) = (stretches.first(), stretches.last()) else { return Vec::new() };
        let middle = first.addresses.start.midpoint(last.addresses.end);
        let (low, high) = stretches.split_at(stretches.partition_point(|stretch| stretch.addresses.start < middle));
        let section = image.code_at(first.addresses.start).cloned().unwrap_or_default();
        let mut halves = [(0, low), (1, high)].map(|(lane, stretches)| {
            let size: u64 = stretches.iter().map(|stretch| stretch.addresses.end - stretch.addresses.start).sum();
            let functions = Vec::with_capacity(stretches.len());
            let found = Findings { functions, mentions: Vec::with_capacity((size / BYTES_FOR_A_MENTION) as usize) };
            Half { scan: Scan::new(image, found), lane, stretches, section: section.clone(), is_plain: true }
        });
        halves.iter_mut().for_each(|half| half.begin_function(&mut decoder));
        while let Some((lane, passage, transfers)) = decoder.end_passage() {
            halves[lane].take_passage(passage, transfers);
            halves[lane].go_on(&mut decoder);
        }
        halves.map(|half| half.scan.found).into()
    }
}

struct Half<'a> {
    scan: Scan<'a>,
    lane: usize,
    /// The one that is being passed, and those after it.
    stretches: &'a [Stretch],
    section: Range<u64>,
    /// Whether the trust of the function's runs has not mattered so far.
    is_plain: bool,
}

impl Half<'_> {
    /// Scans the stretches up to the next that can be passed, and begins to pass that.
    fn begin_function<D: Decoder>(&mut self, decoder: &mut D) {
        while let [stretch, later @ ..] = self.stretches {
            if D::SKIMS && stretch.whole {
                self.scan.begin_stretch(stretch);
                (self.scan.trusted, self.is_plain) = (false, true);
                return decoder.begin_passage(self.lane, stretch.addresses.start, &stretch.addresses);
            }
            self.scan.scan(stretch, decoder);
            self.stretches = later;
        }
    }

    fn take_passage(&mut self, passage: Option<Passage>, transfers: &[Transfer]) {
        for &Transfer { address, target, is_call } in transfers {
            self.is_plain &= self.section.contains(&target) || self.scan.image.code_at(target).is_some();
            self.scan.mention(address, if is_call { Use::Call } else { Use::Jump }, target);
        }
        passage.iter().for_each(|passage| self.scan.take_passage(passage));
    }

    /// Takes the step that ended a passage, and begins the next. A function that is not plain is scanned afresh.
    fn go_on(&mut self, decoder: &mut impl Decoder) {
        let scan = &mut self.scan;
        if scan.current.end < scan.stretch.addresses.end {
            let step = decoder.step(scan.current.end);
            self.is_plain &= !scan.is_undecoded(&step) && !scan.is_implausible(&step);
            scan.take(&step);
        }
        if self.is_plain && scan.current.end < scan.stretch.addresses.end {
            return decoder.begin_passage(self.lane, scan.current.end, &scan.stretch.addresses);
        }
        let fits = scan.current.end == scan.stretch.addresses.end;
        if self.is_plain && fits && !scan.runs_on() && !scan.current.traits.contains(Traits::STUB) {
            scan.finish();
        } else {
            scan.found.mentions.truncate(scan.first_mention);
            scan.scan(&self.stretches[0], decoder);
        }
        self.stretches = &self.stretches[1..];
        self.begin_function(decoder);
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::machine::{self, Operation, Step};
    use crate::program::Function;

    /// Takes every step, and passes nothing.
    struct Stepping<D>(D);

    impl<D: Decoder> Decoder for Stepping<D> {
        fn step(&mut self, address: u64) -> Step {
            self.0.step(address)
        }

        fn lift(&mut self, operations: &mut Vec<Operation>) {
            self.0.lift(operations);
        }
    }

    impl Job for Stepping<Batch<'_>> {
        type Output = Vec<Findings>;

        fn run<D: Decoder>(self, decoder: D) -> Vec<Findings> {
            self.0.run(Stepping(decoder))
        }
    }

    #[test]
    fn passing_instructions_finds_what_stepping_does() {
        let file = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        let image = Image::parse(&file).unwrap();
        let section = image.code.iter().max_by_key(|section| section.end - section.start).unwrap();
        let mut stretches = crate::program::stretches(&image);
        stretches.retain(|stretch| section.contains(&stretch.addresses.start));
        let mut stretches: Vec<Stretch> = stretches.iter().step_by(stretches.len() / 3000 + 1).cloned().collect();
        // Functions that are cut short, or start inside an instruction, make the quick way give up.
        stretches.iter_mut().step_by(7).for_each(|stretch| stretch.addresses.end -= 1);
        stretches.iter_mut().step_by(11).for_each(|stretch| stretch.addresses.start += 2);
        // Others take in the padding behind them, as those of a Mach-O file do.
        stretches.iter_mut().skip(1).step_by(3).for_each(|stretch| {
            stretch.addresses.end = stretch.addresses.end.next_multiple_of(16).min(section.end);
        });
        stretches.retain(|stretch| !stretch.addresses.is_empty());

        let passed = machine::decode(&image, section.start, Batch { image: &image, stretches: &stretches });
        let stepped = machine::decode(&image, section.start, Stepping(Batch { image: &image, stretches: &stretches }));
        let [passed, stepped] = [passed, stepped].map(|parts| {
            let functions = parts.iter().flat_map(|part| {
                part.functions.iter().map(|function| {
                    let mentions = function.share_of(&part.mentions);
                    (Function { links: 0..0, ..*function }, mentions.to_vec())
                })
            });
            functions.collect::<Vec<_>>()
        });
        assert!(stepped.iter().filter(|function| !function.1.is_empty()).count() > 1000);
        assert_eq!(passed.len(), stepped.len());
        passed.iter().zip(&stepped).for_each(|(one, other)| assert_eq!(one, other));
    }
}

//! Lists each cycle of recursion once, before any frame is named.

use super::Entry;

/// The most frames that are listed for one thread, once recursion is folded. The middle of a longer stack is left out.
pub const MOST_LISTED_FRAMES: usize = 1024;
const LONGEST_CYCLE: usize = 256;
const FEWEST_REPEATS: usize = 4;

/// Frames that follow each other, and how often they are on the stack in a row.
pub(crate) struct Run {
    pub entries: Vec<Entry>,
    pub times: u64,
}

/// The frames of a thread as they will be listed.
#[derive(Default)]
pub(crate) struct Listing {
    pub runs: Vec<Run>,
    /// How many frames are left out of the middle.
    pub omitted: usize,
}

impl Listing {
    /// Folds `order`, whose items are indexes into `entries`, into about `limit` frames at most.
    pub fn fold(entries: &[Entry], order: &[u32], limit: usize) -> Self {
        let (head, rest) = leading_runs(entries, order, limit - limit / 4);
        let omitted = rest.len().saturating_sub(limit / 4);
        let (tail, _) = leading_runs(entries, &rest[omitted..], limit);
        Self { runs: head.into_iter().chain(tail).collect(), omitted }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.runs.iter().flat_map(|run| &run.entries)
    }
}

/// The runs at the start of `order` that list `limit` frames, and the frames after them.
fn leading_runs<'a>(entries: &[Entry], mut order: &'a [u32], limit: usize) -> (Vec<Run>, &'a [u32]) {
    let (mut runs, mut listed) = (Vec::new(), 0);
    while !order.is_empty() && listed < limit {
        let (length, times) = leading_cycle(order).unwrap_or((1, 1));
        let cycle = order[..length].iter().map(|&index| entries[index as usize].clone());
        runs.push(Run { entries: cycle.collect(), times: times as u64 });
        listed += length;
        order = &order[length * times..];
    }
    (runs, order)
}

/// The length and count of the cycle that covers most of the start of `order`.
fn leading_cycle(order: &[u32]) -> Option<(usize, usize)> {
    let mut best: Option<(usize, usize)> = None;
    for length in 1..=LONGEST_CYCLE.min(order.len() / FEWEST_REPEATS) {
        // A cycle that fits twice into the best one so far is a multiple of it, or ends as early.
        if best.is_some_and(|(shorter, times)| shorter * times >= length + shorter) {
            continue;
        }
        let times = order.iter().zip(&order[length..]).take_while(|(one, next)| one == next).count() / length + 1;
        if times >= FEWEST_REPEATS {
            best = Some((length, times));
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use whycrash_model::Trust;

    use super::*;
    use crate::unwind::Site;

    fn fold(order: &[u32], limit: usize) -> (Vec<(Vec<u32>, u64)>, usize) {
        let site = |pc| Entry::Native(Site { pc, lookup_pc: pc, trust: Trust::Cfi, is_trampoline: false });
        let listing = Listing::fold(&(0..5000).map(site).collect::<Vec<_>>(), order, limit);
        let number = |entry: &Entry| if let Entry::Native(site) = entry { site.pc as u32 } else { u32::MAX };
        (
            listing.runs.iter().map(|run| (run.entries.iter().map(number).collect(), run.times)).collect(),
            listing.omitted,
        )
    }

    #[test]
    fn an_outer_cycle_wins_over_the_one_inside_it() {
        let order = [1, 1, 1, 1, 1, 2].repeat(1000);
        assert_eq!(fold(&order, 100), (vec![(vec![1, 1, 1, 1, 1, 2], 1000)], 0));
    }

    #[test]
    fn a_long_stack_without_cycles_keeps_both_ends() {
        let (runs, omitted) = fold(&(0..5000).collect::<Vec<_>>(), 100);
        assert_eq!((runs.len(), omitted), (100, 4900));
        assert_eq!((runs[0].0[0], runs[99].0[0]), (0, 4999));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn unfolding_gives_the_stack_back(order in prop::collection::vec(0u32..2, 0..200)) {
            let unfolded: Vec<u32> = fold(&order, 1000).0.iter().flat_map(|(cycle, times)| cycle.repeat(*times as usize)).collect();
            prop_assert_eq!(unfolded, order);
        }
    }
}

//! Address ranges that may overlap, each with a value.

use std::ops::Range;

pub(super) struct RangeMap<T> {
    /// Sorted by start. The last field is the highest end up to here, which tells a search when to stop.
    entries: Vec<(Range<u64>, T, u64)>,
}

impl<T> RangeMap<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The entries that cover `address`, the one that starts last first.
    pub(super) fn at(&self, address: u64) -> impl Iterator<Item = (&Range<u64>, &T)> {
        let before = &self.entries[..self.entries.partition_point(|(range, ..)| range.start <= address)];
        let within_reach = before.iter().rev().take_while(move |(.., reach)| *reach > address);
        within_reach.filter(move |(range, ..)| range.end > address).map(|(range, value, _)| (range, value))
    }
}

impl<T> FromIterator<(Range<u64>, T)> for RangeMap<T> {
    fn from_iter<I: IntoIterator<Item = (Range<u64>, T)>>(ranges: I) -> Self {
        let mut entries: Vec<_> = ranges.into_iter().map(|(range, value)| (range, value, 0)).collect();
        // Of entries that start together, such as functions that the linker folded, the first listed is found first.
        entries.reverse();
        entries.sort_by_key(|(range, ..)| range.start);
        let mut highest_end = 0;
        for (range, _, reach) in &mut entries {
            highest_end = range.end.max(highest_end);
            *reach = highest_end;
        }
        Self { entries }
    }
}

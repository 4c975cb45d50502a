//! Finds the opening cues in a large text at close to the speed of memory.
//!
//! There are too many cues for a SIMD search, and an automaton takes a step for each byte. But a long cue covers a
//! whole aligned word wherever it lies, so it is enough to look up one word in every few bytes. Each cue is known by
//! its *key*: of its parts that are just long enough for that, the one whose words the start of the text has least often.

use std::cmp::Reverse;

use aho_corasick::{AhoCorasick, MatchKind};
use rustc_hash::FxHashMap;

use crate::cue::CUES;

/// The bytes in a word.
const WORD: usize = 6;
/// The distance between the words that are looked up.
const STRIDE: usize = 6;
pub(crate) const SHORTEST_LONG_CUE: usize = WORD + STRIDE - 1;
/// Every shorter opening cue holds one of these. A SIMD search runs at full speed for up to eight, if their first three
/// bytes are rare.
const SHORT_MARKS: [&str; 8] = ["SIG", "Killed", "Abort", "Bus error", "panic: ", "xe, ", "[BUG] ", "ASSERT"];
const SLOT_BITS: u32 = 17;

/// The places at which keys can start, that are dismissed together.
const RUN: usize = 8 * STRIDE;
/// The places that are sifted before any is examined.
const PAGE: usize = u64::BITS as usize * RUN;
/// What is read beyond the last place.
const MARGIN: usize = 8;

type Key = [u8; SHORTEST_LONG_CUE];

pub(super) struct Sieve {
    /// By the hash of a word: a bit for each of the places up to it at which a key may start.
    slots: Box<[u8; 1 << SLOT_BITS]>,
    /// The long cues that have a key, with its place in them.
    cues_with: FxHashMap<Key, Vec<(usize, &'static str)>>,
    short_marks: AhoCorasick,
}

/// The hash of the word that starts `bytes`.
fn slot(bytes: &[u8; 8]) -> usize {
    // The zeros at the low end push the bytes after the word out of the product.
    const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15 << (8 * (8 - WORD));
    (u64::from_le_bytes(*bytes).wrapping_mul(FACTOR) >> (u64::BITS - SLOT_BITS)) as usize
}

/// The hashes of the words in `text`.
fn slots_of(text: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    text.windows(WORD).map(|word| {
        let mut padded = [0; 8];
        padded[..WORD].copy_from_slice(word);
        slot(&padded)
    })
}

/// The positions of the bits that are set.
fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// A cue's key and its start, by how often a sample has the words of each slot.
fn key_of<'a>(cue: &'a str, counts: &[u8]) -> Option<(usize, &'a Key)> {
    let keys = (0..).map_while(|start| Some((start, cue.as_bytes()[start..].first_chunk()?)));
    keys.min_by_key(|(_, key): &(usize, &Key)| {
        // What the sample does not show is most likely words in lower case.
        let rarity = key.iter().filter(|byte| !matches!(byte, b'a'..=b'z' | b' ')).count();
        (slots_of(*key).map(|slot| u32::from(counts[slot])).sum::<u32>(), Reverse(rarity))
    })
}

impl Sieve {
    /// Finds the opening cues in any text, and fastest in one that is like `sample`.
    pub(super) fn for_text_like(sample: &[u8]) -> Self {
        Self::new(CUES.iter().filter(|(_, cue)| cue.opens).map(|(_, cue)| cue.text), sample)
    }

    fn new(cues: impl Iterator<Item = &'static str>, sample: &[u8]) -> Self {
        let mut counts = vec![0_u8; 1 << SLOT_BITS];
        slots_of(sample).for_each(|slot| counts[slot] = counts[slot].saturating_add(1));
        let mut slots: Box<[u8; 1 << SLOT_BITS]> = vec![0; 1 << SLOT_BITS].try_into().expect("the same length");
        let mut cues_with = FxHashMap::<_, Vec<_>>::default();
        for (cue, (start, key)) in cues.filter_map(|cue| Some((cue, key_of(cue, &counts)?))) {
            slots_of(key).rev().enumerate().for_each(|(place, slot)| slots[slot] |= 1 << place);
            cues_with.entry(*key).or_default().push((start, cue));
        }
        let short_marks = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(SHORT_MARKS);
        Self { slots, cues_with, short_marks: short_marks.expect("the marks are few and short") }
    }

    /// Places in or at the start of cues, in order.
    pub(super) fn find_all(&self, text: &[u8]) -> Vec<usize> {
        let marks = self.short_marks.find_iter(text).map(|found| found.start());
        // As in ASSIGNED and UNSIGNED.
        let is_in_word = |start: usize| text[start] == b'S' && text[..start].last().is_some_and(u8::is_ascii_uppercase);
        let mut found: Vec<usize> = marks.filter(|&start| !is_in_word(start)).collect();
        for start in (0..text.len()).step_by(PAGE) {
            let examine = |place: usize| found.extend(self.cue_with_key_at(text, start + place));
            if let Some(page) = text[start..].first_chunk() {
                self.sift(page, examine);
            } else {
                let mut page = [0; PAGE + MARGIN];
                page[..text.len() - start].copy_from_slice(&text[start..]);
                self.sift(&page, examine);
            }
        }
        found.sort_unstable();
        found
    }

    /// Calls `examine` with each place at which a key may start.
    #[inline(never)]
    fn sift(&self, page: &[u8; PAGE + MARGIN], mut examine: impl FnMut(usize)) {
        // Which runs are marked could not be predicted, so they are gathered without a branch.
        let is_marked = |run| self.marks(page, run).fold(0, |any, mark| any | mark) != 0;
        let marked = (0..PAGE / RUN).rfold(0, |later, run| 2 * later + u64::from(is_marked(run)));
        for run in ones(marked) {
            let places = self.marks(page, run).rfold(0, |later, mark| later << STRIDE | u64::from(mark));
            ones(places).for_each(|place| examine(run * RUN + place));
        }
    }

    /// What the slots say of each word of a run.
    #[inline(always)]
    fn marks(&self, page: &[u8; PAGE + MARGIN], run: usize) -> impl DoubleEndedIterator<Item = u8> {
        let (slots, run) = (&*self.slots, &page[run * RUN..][..RUN + MARGIN]);
        (1..RUN / STRIDE + 1)
            .map(move |count| run[count * STRIDE - 1..].first_chunk().map_or(0, |word| slots[slot(word)]))
    }

    /// The start of a cue whose key is at `place`.
    fn cue_with_key_at(&self, text: &[u8], place: usize) -> Option<usize> {
        let key: &Key = text.get(place..)?.first_chunk()?;
        self.cues_with.get(key)?.iter().find_map(|&(offset, cue)| {
            place.checked_sub(offset).filter(|&start| text[start..].starts_with(cue.as_bytes()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_opening_cue_at_every_alignment_whatever_the_sample() {
        let opening: Vec<&str> = CUES.iter().filter(|(_, cue)| cue.opens).map(|(_, cue)| cue.text).collect();
        let ends: Vec<u8> = opening.iter().flat_map(|cue| cue.bytes().skip(cue.len() / 2)).collect();
        for sieve in [&[][..], &ends].map(Sieve::for_text_like) {
            let is_found = |cue: &str, lead: usize, tail: usize| {
                let found = sieve.find_all(format!("{}{cue}{}", "~".repeat(lead), "~".repeat(tail)).as_bytes());
                found.iter().any(|start| (lead..lead + cue.len()).contains(start))
            };
            let is_missed = |cue: &&&str| !(0..RUN).all(|lead| is_found(cue, lead, 0) && is_found(cue, lead, 50));
            assert_eq!(opening.iter().find(is_missed), None);
        }
    }

    #[test]
    fn a_signal_s_name_does_not_start_inside_a_word() {
        let sieve = Sieve::for_text_like(&[]);
        assert_eq!(sieve.find_all(b"SIGBUS \x1b[1mSIGFPE"), [0, 11]);
        assert_eq!(sieve.find_all(b"from NEW to UNASSIGNED"), [0; 0]);
    }

    #[test]
    fn finds_a_cue_across_the_end_of_a_page_once() {
        let cue = "a long Cue: X";
        let sieve = Sieve::new([cue].into_iter(), &[]);
        for lead in PAGE - 2 * RUN..PAGE + 2 * RUN {
            for tail in [0, 1, MARGIN, PAGE] {
                let text = format!("{}{cue}{}", "~".repeat(lead), "~".repeat(tail));
                assert_eq!(sieve.find_all(text.as_bytes()), [lead]);
                assert_eq!(sieve.find_all(text.replace('a', "A").as_bytes()), [0; 0]);
            }
        }
    }
}

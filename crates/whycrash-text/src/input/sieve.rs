//! Finds the opening cues in a large text at close to the speed of memory.
//!
//! There are too many cues for a SIMD search, and an automaton takes a step for each byte. But a long cue covers a
//! whole aligned word wherever it lies, so it is enough to look up one word in every few bytes.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use crate::cue::CUES;

/// The bytes in a word.
const WORD: usize = 8;
/// The distance between the words that are looked up.
const STRIDE: usize = 4;
const SHORTEST_LONG_CUE: usize = WORD + STRIDE - 1;
const SLOT_BITS: u32 = 16;

pub(super) static SIEVE: LazyLock<Sieve> =
    LazyLock::new(|| Sieve::new(CUES.iter().filter(|(_, cue)| cue.opens).map(|(_, cue)| cue.text)));

pub(super) struct Sieve {
    /// Whether some cue has a word with this hash.
    slots: Box<[bool; 1 << SLOT_BITS]>,
    /// Each long cue's first words, sorted, with their places in the cue.
    words: Vec<(u64, usize, &'static str)>,
    short_cues: AhoCorasick,
}

fn word_at(text: &[u8], start: usize) -> Option<u64> {
    text.get(start..)?.first_chunk().copied().map(u64::from_le_bytes)
}

fn slot(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS)) as usize
}

impl Sieve {
    fn new(cues: impl Iterator<Item = &'static str>) -> Self {
        let (long, short): (Vec<_>, Vec<_>) = cues.partition(|cue| cue.len() >= SHORTEST_LONG_CUE);
        let places = long.into_iter().flat_map(|cue| (0..STRIDE).map(move |start| (start, cue)));
        let mut words: Vec<_> =
            places.filter_map(|(start, cue)| Some((word_at(cue.as_bytes(), start)?, start, cue))).collect();
        words.sort_unstable();
        let mut slots = Box::new([false; 1 << SLOT_BITS]);
        words.iter().for_each(|(word, ..)| slots[slot(*word)] = true);
        let mut builder = AhoCorasick::builder();
        let short_cues = builder.match_kind(aho_corasick::MatchKind::LeftmostFirst).build(short);
        Self { slots, words, short_cues: short_cues.expect("the cues are few and short") }
    }

    /// The places at which cues start, in order.
    pub(super) fn find_all(&self, text: &str) -> Vec<usize> {
        const BLOCK: usize = 8 * STRIDE;
        let text = text.as_bytes();
        let mut found: Vec<usize> = self.short_cues.find_iter(text).map(|found| found.start()).collect();
        let mut block_start = 0;
        while let Some(block) = text[block_start..].first_chunk::<{ BLOCK + WORD }>() {
            let is_marked = |start| word_at(block, start).is_some_and(|word| self.slots[slot(word)]);
            if (0..BLOCK / STRIDE).fold(false, |any, index| any | is_marked(index * STRIDE)) {
                let marked = (0..BLOCK).step_by(STRIDE).filter(|&start| is_marked(start));
                found.extend(marked.filter_map(|start| self.cue_around(text, block_start + start)));
            }
            block_start += BLOCK;
        }
        found.extend((block_start..text.len()).step_by(STRIDE).filter_map(|start| self.cue_around(text, start)));
        found.sort_unstable();
        found
    }

    /// The start of a cue that holds the word at `place`.
    fn cue_around(&self, text: &[u8], place: usize) -> Option<usize> {
        let word = word_at(text, place)?;
        let first = self.words.partition_point(|entry| entry.0 < word);
        self.words[first..].iter().take_while(|entry| entry.0 == word).find_map(|&(_, offset, cue)| {
            place.checked_sub(offset).filter(|&start| text[start..].starts_with(cue.as_bytes()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_opening_cue_at_every_alignment() {
        for (_, cue) in CUES.iter().filter(|(_, cue)| cue.opens) {
            for (lead, tail) in (0..40).flat_map(|lead| [(lead, 0), (lead, 50)]) {
                let text = format!("{}{}{}", "~".repeat(lead), cue.text, "~".repeat(tail));
                let found = SIEVE.find_all(&text);
                assert!(found.iter().any(|start| (lead..lead + cue.text.len()).contains(start)), "{text}");
            }
        }
    }
}

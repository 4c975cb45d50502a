//! Counts the deaths that repeat an earlier one.

use std::collections::HashMap;

use super::{absorb, relation};
use crate::{Crash, Signal};

/// The most distinct crashes that are listed. Later ones are only counted.
const MAX_CRASHES: usize = 10_000;
/// How many of the crashes that share a key a death is compared with.
const CANDIDATES_PER_KEY: usize = 32;

/// Something that the repeats of a crash have in common.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    PageOffset(u64),
    Function(String),
    Words(String),
    Signal(Option<Signal>),
}

#[derive(Default)]
pub(super) struct Distinct {
    crashes: Vec<Crash>,
    by_key: HashMap<Key, Vec<usize>>,
    unlisted: u64,
}

impl Distinct {
    pub(super) fn extend(&mut self, deaths: impl IntoIterator<Item = Crash>) {
        deaths.into_iter().for_each(|death| self.add(death));
    }

    fn add(&mut self, death: Crash) {
        let function = death.frames().first().and_then(|frame| frame.function.clone());
        let mut keys: Vec<Key> = relation::page_offset(&death).map(Key::PageOffset).into_iter().collect();
        keys.extend(function.map(Key::Function));
        keys.extend(relation::gist(&death).map(Key::Words));
        let specific = keys.len();
        keys.push(Key::Signal(death.fault.signal()));

        let candidates = keys[..specific.max(1)].iter().filter_map(|key| self.by_key.get(key));
        let mut candidates = candidates.flat_map(|indices| indices.iter().rev().take(CANDIDATES_PER_KEY));
        match candidates.find(|&&index| relation::is_same_bug(&self.crashes[index], &death)) {
            Some(&index) => absorb::repeat(&mut self.crashes[index], death),
            None if self.crashes.len() == MAX_CRASHES => self.unlisted += 1,
            None => {
                keys.into_iter().for_each(|key| self.by_key.entry(key).or_default().push(self.crashes.len()));
                self.crashes.push(death);
            }
        }
    }

    pub(super) fn into_crashes(mut self) -> Vec<Crash> {
        if let Some(first) = self.crashes.first_mut().filter(|_| self.unlisted > 0) {
            let problem = format!("Only {MAX_CRASHES} distinct crashes are listed. {} more follow.", self.unlisted);
            first.note_gap(problem, Some("Split the input.".to_owned()));
        }
        self.crashes
    }
}

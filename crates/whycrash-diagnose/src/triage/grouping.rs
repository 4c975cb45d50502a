//! Joins the signatures that belong to one bug.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use whycrash_model::Kinship;

use super::Group;

/// The kinship of all crashes with one signature.
#[derive(Default)]
pub(super) struct Keys {
    grade: u8,
    offers: FxHashSet<String>,
    /// Each key, with its earliest position in any crash's order of preference.
    seeks: BTreeMap<String, usize>,
}

impl Keys {
    pub fn add(&mut self, kinship: &Kinship) {
        if kinship.grade > self.grade {
            // What a poorer crash would settle for does not bind one that knows more.
            (self.grade, self.seeks) = (kinship.grade, BTreeMap::new());
        }
        for key in &kinship.offers {
            if !self.offers.contains(key) {
                self.offers.insert(key.clone());
            }
        }
        for (position, key) in kinship.seeks.iter().enumerate().filter(|_| kinship.grade == self.grade) {
            match self.seeks.get_mut(key) {
                Some(earliest) => *earliest = position.min(*earliest),
                None => drop(self.seeks.insert(key.clone(), position)),
            }
        }
    }
}

/// The groups of each bug, the best documented first. A group joins a bug only through a key that no other bug offers.
pub(super) fn by_bug(mut groups: Vec<Group>) -> Vec<Vec<Group>> {
    groups.sort_by_cached_key(|group| (Reverse(group.kinship.grade), group.example.signature.clone()));
    let mut bugs: Vec<Vec<Group>> = Vec::new();
    // `None` marks a key that several bugs offer.
    let mut offered: FxHashMap<String, Option<usize>> = FxHashMap::default();
    for mut group in groups {
        let Keys { offers, seeks, .. } = std::mem::take(&mut group.kinship);
        let twin = seeks.iter().filter_map(|(key, position)| Some((*position, (*offered.get(key)?)?))).min();
        let bug = twin.map_or(bugs.len(), |(_, bug)| bug);
        if bug == bugs.len() {
            bugs.push(Vec::new());
        }
        bugs[bug].push(group);
        for key in offers {
            let owner = offered.entry(key).or_insert(Some(bug));
            *owner = owner.filter(|owner| *owner == bug);
        }
    }
    bugs
}

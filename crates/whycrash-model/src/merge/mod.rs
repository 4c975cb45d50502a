//! Joins the pieces of evidence that tell of one crash.
//!
//! There are two steps. Pieces that tell of one *death* of one process are absorbed into each other. Deaths that
//! happened at the same place for the same reason are then counted as repeats of one crash. Addresses hold only
//! within a death, so a repeat lends nothing that depends on them.

mod absorb;
mod distinct;
mod relation;

use std::collections::VecDeque;

use crate::{Crash, Signal};
use distinct::Distinct;

/// How many deaths back a piece may belong. It keeps the time linear in the number of pieces.
const OPEN_DEATHS: usize = 64;
/// The most descriptions of a machine or runtime that are kept.
const MAX_SURROUNDINGS: usize = 64;

/// Lists the crashes among `pieces`, in order.
pub fn merge(pieces: Vec<Crash>) -> Vec<Crash> {
    let mut merger = Merger::default();
    pieces.into_iter().for_each(|piece| merger.push(piece));
    merger.into_crashes()
}

/// Merges pieces as they arrive, in memory that does not grow with the number of repeats.
#[derive(Default)]
pub struct Merger {
    open: VecDeque<Crash>,
    closed: Distinct,
    surroundings: Vec<Crash>,
}

impl Merger {
    /// Takes the next piece.
    pub fn push(&mut self, piece: Crash) {
        if !piece.is_crash() {
            return self.push_context(piece);
        }
        let identified = self.open.iter().rposition(|death| relation::is_same_death(death, &piece));
        let last = self.open.len().checked_sub(1);
        match identified.or_else(|| last.filter(|&last| relation::complements(&self.open[last], &piece))) {
            Some(index) => absorb::same_death(&mut self.open[index], piece),
            None => self.open.push_back(piece),
        }
        if self.open.len() > OPEN_DEATHS {
            self.closed.extend(self.open.pop_front());
        }
    }

    fn push_context(&mut self, piece: Crash) {
        match self.open.back_mut() {
            Some(death) if relation::shows_state(&piece) && relation::fits(death, &piece) => {
                absorb::same_death(death, piece);
            }
            _ if self.surroundings.len() < MAX_SURROUNDINGS => self.surroundings.push(piece),
            _ => {}
        }
    }

    /// The pieces so far, for merging with those of other inputs.
    pub fn into_pieces(self) -> Vec<Crash> {
        let mut pieces = self.surroundings;
        pieces.extend(self.closed.into_crashes());
        pieces.extend(self.open);
        pieces
    }

    /// The distinct crashes in order, but with those of which only the signal is known last.
    pub fn into_crashes(mut self) -> Vec<Crash> {
        self.closed.extend(self.open);
        let mut crashes = self.closed.into_crashes();
        // A launcher kills the other processes of a job when one has crashed.
        crashes.sort_by_key(|crash| relation::is_bare(crash).then(|| crash.fault.signal() == Some(Signal::Kill)));
        for context in self.surroundings {
            // A machine is shared by all its processes. The rest is said of the crash that is being reported.
            let subject = crashes.iter().position(|crash| relation::fits(crash, &context));
            for (index, crash) in crashes.iter_mut().enumerate() {
                absorb::machine(crash, &context);
                if subject != Some(index) && crash.runtime.kind == context.runtime.kind {
                    crash.runtime.version = crash.runtime.version.take().or_else(|| context.runtime.version.clone());
                }
            }
            if let Some(index) = subject {
                absorb::same_death(&mut crashes[index], Crash { cpu: None, ..context });
            }
        }
        crashes
    }
}

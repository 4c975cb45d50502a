//! Joins the pieces of evidence that tell of one crash.

use crate::Crash;

/// Lists the crashes among `pieces`, in order.
pub fn merge(pieces: Vec<Crash>) -> Vec<Crash> {
    pieces.into_iter().filter(Crash::is_crash).collect()
}

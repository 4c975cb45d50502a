//! The direct calls of a program, backwards.

use std::collections::VecDeque;

use super::{FunctionId, Program};

/// The distance of a function from which no call leads there.
pub const FAR: u8 = u8::MAX;

impl Program<'_> {
    /// One entry for each call of `id`.
    pub fn callers(&self, id: FunctionId) -> &[FunctionId] {
        self.callers.of(id as usize)
    }

    /// For each function: how many calls away the nearest one that passes `test` is.
    pub fn distances(&self, test: impl Fn(FunctionId) -> bool) -> Vec<u8> {
        let mut distances = vec![FAR; self.functions.len()];
        let mut queue: VecDeque<_> = self.ids().filter(|&id| test(id)).collect();
        queue.iter().for_each(|&id| distances[id as usize] = 0);
        while let Some(id) = queue.pop_front() {
            for &caller in self.callers(id) {
                if distances[caller as usize] == FAR {
                    distances[caller as usize] = (distances[id as usize] + 1).min(FAR - 1);
                    queue.push_back(caller);
                }
            }
        }
        distances
    }
}

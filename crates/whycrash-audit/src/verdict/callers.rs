//! The direct calls of a program, backwards.

use std::collections::VecDeque;

use crate::program::{FunctionId, Program};

/// The distance of a function from which no call leads there.
pub const FAR: u8 = u8::MAX;

pub struct Callers {
    /// For each function, the end of its part of `callers`.
    ends: Vec<u32>,
    callers: Vec<FunctionId>,
}

impl Callers {
    pub fn new(program: &Program<'_>) -> Self {
        let calls = || {
            program.ids().flat_map(|id| {
                program.links(id).iter().filter_map(move |link| Some((id, link.local_callee()? as usize)))
            })
        };
        let mut ends = vec![0_u32; program.functions.len()];
        calls().for_each(|(_, callee)| ends[callee] += 1);
        let mut total = 0;
        ends.iter_mut().for_each(|end| (*end, total) = (total, total + *end));
        let mut callers = vec![0; total as usize];
        calls().for_each(|(caller, callee)| {
            callers[ends[callee] as usize] = caller;
            ends[callee] += 1;
        });
        Self { ends, callers }
    }

    /// One entry for each call of `id`.
    pub fn of(&self, id: FunctionId) -> &[FunctionId] {
        let start = id.checked_sub(1).map_or(0, |earlier| self.ends[earlier as usize]);
        &self.callers[start as usize..self.ends[id as usize] as usize]
    }

    /// For each function: how many calls away the nearest one that passes `test` is.
    pub fn distances(&self, test: impl Fn(FunctionId) -> bool) -> Vec<u8> {
        let mut distances = vec![FAR; self.ends.len()];
        let mut queue: VecDeque<_> = (0..self.ends.len() as FunctionId).filter(|&id| test(id)).collect();
        queue.iter().for_each(|&id| distances[id as usize] = 0);
        while let Some(id) = queue.pop_front() {
            for &caller in self.of(id) {
                if distances[caller as usize] == FAR {
                    distances[caller as usize] = (distances[id as usize] + 1).min(FAR - 1);
                    queue.push_back(caller);
                }
            }
        }
        distances
    }
}

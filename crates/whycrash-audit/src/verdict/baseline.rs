//! Tells a file whose compiler flags raised its baseline from one that holds some kernels.

use crate::machine::Traits;
use crate::program::Program;

/// With AVX allowed, a compiler encodes even scalar code with it. Libraries that are mostly kernels stay below this.
const AVX_SHARE: f64 = 0.9;

/// Whether nearly every function that touches vector registers uses the AVX encodings.
pub fn is_built_for_avx(program: &Program<'_>) -> bool {
    let count =
        |test: &dyn Fn(Traits) -> bool| program.functions.iter().filter(|function| test(function.traits)).count();
    let new = count(&|traits| traits.contains(Traits::NEW_VECTOR));
    let old = count(&|traits| traits.contains(Traits::OLD_VECTOR) && !traits.contains(Traits::NEW_VECTOR));
    new > 0 && new as f64 >= AVX_SHARE * (new + old) as f64
}

/// For each function: how many direct calls away the nearest one that passes `test` is, or `u8::MAX` if none is.
pub fn distances(program: &Program<'_>, callers: &Callers, test: impl Fn(u32) -> bool) -> Vec<u8> {
    let mut distances = vec![u8::MAX; program.functions.len()];
    let mut queue: std::collections::VecDeque<_> = program.ids().filter(|&id| test(id)).collect();
    queue.iter().for_each(|&id| distances[id as usize] = 0);
    while let Some(id) = queue.pop_front() {
        for &caller in callers.of(id) {
            if distances[caller as usize] == u8::MAX {
                distances[caller as usize] = (distances[id as usize] + 1).min(u8::MAX - 1);
                queue.push_back(caller);
            }
        }
    }
    distances
}

/// The direct callers of every function.
pub struct Callers {
    ends: Vec<u32>,
    callers: Vec<u32>,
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
        for (caller, callee) in calls() {
            callers[ends[callee] as usize] = caller;
            ends[callee] += 1;
        }
        Self { ends, callers }
    }

    pub fn of(&self, id: u32) -> &[u32] {
        let start = id.checked_sub(1).map_or(0, |earlier| self.ends[earlier as usize]);
        &self.callers[start as usize..self.ends[id as usize] as usize]
    }
}

//! The faults that a process has had, and which of them it died of.
//!
//! A handler may return, jump out with `siglongjmp`, or redirect the thread, and a tracer sees none of that without
//! stopping at every system call. So the question is put only at the end: a fault was fatal if the thread that
//! ends the process still has the faulting instruction in its chain of calls.

use std::time::{Duration, Instant};

use whycrash_model::{Frame, FrameKind, Trust};

use super::{Scene, Snapshot, ThreadState};
use crate::kernel::procfs::Memory;
use crate::kernel::ptrace::{Ending, SignalInfo, Tracee};
use crate::kernel::signals;

/// How many distinct faults are remembered.
const MOST_FAULTS: usize = 64;
/// Full snapshots may take this long, and then a hundredth of the time since the first. The rest are brief.
const SNAPSHOT_ALLOWANCE: Duration = Duration::from_millis(20);
/// How much stack a handler may have used.
const DEEPEST_HANDLER: u64 = 1 << 20;
const MOST_CHAINED_FRAMES: usize = 1024;

/// The latest faults and aborts of a process, oldest first.
#[derive(Default)]
pub struct Faults {
    snapshots: Vec<Snapshot>,
    first: Option<Instant>,
    time_spent: Duration,
}

impl Faults {
    pub fn is_empty(&self) -> bool {
        self.snapshots.is_empty()
    }

    /// Takes a snapshot of a thread that is about to get `signal`.
    pub fn record(&mut self, thread: Tracee, signal: SignalInfo, memory: Option<&Memory>) {
        let Some(state) = ThreadState::of(thread) else { return };
        let mut snapshot = Snapshot::new(state, Some(signal));
        let identity = |snapshot: &Snapshot| {
            let signal = snapshot.signal.map(|signal| (signal.number(), signal.code()));
            (snapshot.state.thread, snapshot.state.registers.position(), signal)
        };
        let repeated = self.snapshots.iter().position(|earlier| identity(earlier) == identity(&snapshot));
        let began = Instant::now();
        let allowance = SNAPSHOT_ALLOWANCE + self.first.get_or_insert(began).elapsed() / 100;
        // A fault that keeps coming back must not use up the allowance of a new one.
        match memory {
            Some(memory) if self.time_spent < allowance / if repeated.is_some() { 2 } else { 1 } => {
                snapshot.copy_fully(memory);
                self.time_spent += began.elapsed();
            }
            Some(memory) => snapshot.copy_top_of_stack(memory),
            None => {}
        }
        if let Some(dropped) = repeated.or((self.snapshots.len() == MOST_FAULTS).then_some(0)) {
            self.snapshots.remove(dropped);
        }
        self.snapshots.push(snapshot);
    }

    /// The original fault of a process whose threads have all reached their exit.
    pub fn fatal(&self, ending: Ending, scene: &Scene<'_>) -> Option<&Snapshot> {
        let delivered = |snapshot: &Snapshot| snapshot.signal.map(|signal| Ending::Signalled(signal.number()));
        let last = match self.snapshots.iter().rposition(|snapshot| delivered(snapshot) == Some(ending)) {
            Some(index) => {
                Some(&self.snapshots[self.origin(&self.snapshots[index].state, index, scene).unwrap_or(index)])
            }
            None => self.unfinished(scene, |thread| thread.syscall() == Some(libc::SYS_exit_group)),
        };
        let sender = last.and_then(|snapshot| snapshot.signal?.sender());
        if ending == Ending::Exited(0) || last.is_some() && sender != Some(scene.own_id()) {
            return last;
        }
        // The handler may be waiting for a reporter thread, which then ends the process.
        let waiting = self.unfinished(scene, |thread| thread.syscall().is_some());
        waiting.filter(|snapshot| last.is_none() || snapshot.is_hardware_fault()).or(last)
    }

    /// The oldest fault that one of the chosen threads is still handling.
    pub fn unfinished(&self, scene: &Scene<'_>, is_chosen: impl Fn(Tracee) -> bool) -> Option<&Snapshot> {
        let threads = scene.threads.iter().filter(|state| !self.is_empty() && is_chosen(state.thread));
        let origins = threads.filter_map(|state| self.origin(state, self.snapshots.len(), scene));
        origins.min().map(|index| &self.snapshots[index])
    }

    /// Follows nested handlers back from `state`, through the first `count` faults, to the index of the outermost.
    fn origin(&self, state: &ThreadState, count: usize, scene: &Scene<'_>) -> Option<usize> {
        let memory = scene.memory.as_deref().filter(|_| count > 0)?;
        let stack = stack_words(state, scene, memory);
        let chained = chained_return_addresses(state, memory);
        let unwound = std::cell::LazyCell::new(|| scene.frames_from(state));
        let index = self.snapshots[..count].iter().rposition(|fault| {
            let [_, pc] = fault.state.registers.position();
            let same_thread = fault.state.thread == state.thread;
            // A signal that a handler raises while it is blocked arrives as soon as the handler has returned.
            let is_back_at_it = same_thread && fault.state.registers.position() == state.registers.position();
            // Go and .NET leave the handler at once, and make it look as if the instruction had called them.
            let is_redirected = pc != 0 && chained.contains(&pc);
            let has_signal_frame = same_thread && stack.windows(2).any(|pair| pair == fault.state.registers.position());
            fault.is_hardware_fault() && (is_back_at_it || is_redirected)
                || has_signal_frame && is_signal_frame_in_use(fault, state, &unwound)
        })?;
        self.origin(&self.snapshots[index].state, index, scene).or(Some(index))
    }
}

/// A signal frame may be left over from a handler that has finished, in a part of the stack that nothing has written.
fn is_signal_frame_in_use(fault: &Snapshot, state: &ThreadState, frames: &[Frame]) -> bool {
    let is_interrupted = |pair: &[Frame]| {
        pair[0].kind == FrameKind::SignalTrampoline && pair[1].pc.is_some_and(|pc| pc.0 == fault.state.registers.pc())
    };
    let is_exact = |frame: &Frame| matches!(frame.trust, Trust::Context | Trust::Cfi | Trust::SignalFrame);
    let is_whole = frames.len() > 1 && frames.iter().all(is_exact);
    let is_blocked = fault.signal.is_some_and(|signal| state.blocked_signals & signals::bit(signal.number()) != 0);
    frames.windows(2).any(is_interrupted) || is_blocked && !is_whole
}

fn stack_words(state: &ThreadState, scene: &Scene<'_>, memory: &Memory) -> Vec<u64> {
    let start = state.registers.stack_pointer() & !7;
    let area = scene.areas.iter().find(|area| area.range.contains(start));
    let size = area.map_or(DEEPEST_HANDLER, |area| (area.range.end - start).min(DEEPEST_HANDLER));
    memory.read(start, size as usize).as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect()
}

fn chained_return_addresses(state: &ThreadState, memory: &Memory) -> Vec<u64> {
    let records = std::iter::successors(Some(state.registers.frame_pointer()), |&record| memory.word(record));
    records.take(MOST_CHAINED_FRAMES).map_while(|record| memory.word(record.checked_add(8)?)).collect()
}

//! Python frames, grouped by the call of the interpreter that runs them.
//!
//! Each call of the interpreter keeps a record on the native stack. Its address tells the thread and the native frame
//! that the Python frames belong to, with no need for thread ids or symbols.

use rustc_hash::FxHashSet;

use super::Build;
use super::code::Position;
use crate::runtimes::pointer::Pointer;

/// Python frames that are read in all, over all threads.
const MOST_FRAMES: usize = 1 << 20;
/// Those that are kept of one call of the interpreter: the innermost.
const MOST_FRAMES_OF_A_CALL: usize = 1 << 16;
const MOST_THREADS: usize = 1 << 16;
/// From this value up, a frame's owner is the interpreter's C code.
const OWNED_BY_C_STACK: u64 = 3;

/// One call of the interpreter.
pub(super) struct Call {
    /// Where its record is on the native stack.
    pub record: u64,
    /// Innermost first.
    pub frames: Vec<Position>,
}

impl Call {
    /// Whether it may have more frames than were kept.
    pub fn is_cut(&self) -> bool {
        self.frames.len() == MOST_FRAMES_OF_A_CALL
    }
}

/// The calls of all threads, in the order of their records.
pub(super) fn all(runtime: Pointer, build: Build) -> Vec<Call> {
    let mut calls = Vec::new();
    // Damaged lists may run in circles, or into each other.
    let (mut seen_threads, mut seen_frames) = (FxHashSet::default(), FxHashSet::default());
    let interpreters =
        std::iter::successors(runtime.pointer("Runtime.interpreters"), |one| one.pointer("Interpreter.next"));
    for interpreter in interpreters.take(MOST_THREADS) {
        let mut next = interpreter.pointer("Interpreter.threads");
        while let Some(thread) =
            next.filter(|thread| seen_threads.len() < MOST_THREADS && seen_threads.insert(thread.address))
        {
            let is_new = |frame: &Pointer| seen_frames.len() < MOST_FRAMES && seen_frames.insert(frame.address);
            of_thread(thread, build, is_new, &mut calls);
            next = thread.pointer("Thread.next");
        }
    }
    calls.sort_by_key(|call| call.record);
    calls
}

fn of_thread(thread: Pointer, build: Build, is_new: impl FnMut(&Pointer) -> bool, calls: &mut Vec<Call>) {
    let mut c_frame = thread.pointer("Thread.c_frame");
    let innermost = thread.pointer("Thread.frame").or_else(|| c_frame?.pointer("CFrame.frame"));
    let mut frames = Vec::new();
    for frame in std::iter::successors(innermost, |frame| frame.pointer("Frame.previous")).take_while(is_new) {
        let flag = |field| frame.field(field)?.unsigned(1);
        // From 3.12 on the record is a frame itself. Before, it is a `CFrame`, and 3.10 has one for each frame.
        let record = if flag("Frame.owner") >= Some(OWNED_BY_C_STACK) {
            Some(frame)
        } else {
            frames.extend(Position::of(frame, build).filter(|_| frames.len() < MOST_FRAMES_OF_A_CALL));
            let ends_call = build.minor == 10 || flag("Frame.is_entry").is_some_and(|is_entry| is_entry != 0);
            c_frame.filter(|_| ends_call).inspect(|record| c_frame = record.pointer("CFrame.previous"))
        };
        calls.extend(record.map(|record| Call { record: record.address, frames: std::mem::take(&mut frames) }));
    }
    // Where the chain breaks before it reaches a record, the thread's own `CFrame` still places what was read.
    calls.extend(c_frame.map(|record| Call { record: record.address, frames }));
}

//! Walks one stack. Each step takes the best source there is: a signal frame, a runtime, unwind tables, a guess.

use rustc_hash::{FxHashMap, FxHashSet};
use whycrash_binary::{Step, UnwindFrame};
use whycrash_model::{Address, Fault, Frame, Os, Trust};

use super::guess::Guess;
use super::{Cursor, Entry, Site, plausible};
use crate::machine::{Machine, SIGNAL_FRAME_SIZE, SignalFrame};
use crate::runtimes::{ManagedRuntime, ThreadWalker};
use crate::{Process, ThreadState};

/// The most frames that are walked on one thread.
pub const MOST_FRAMES: usize = 1 << 21;
/// The most steps for all threads together, a searched kilobyte counting as one. Past it, walks are short.
const MOST_STEPS: usize = 4 * MOST_FRAMES;
const SHORT_WALK: usize = 16;
const FIRST_FEW: usize = 8;
/// How often a walk may go down the address space, or stay in place, as it does between stacks and out of leaves.
const MOST_STACK_SWITCHES: usize = 256;
/// Past this many frames from searching, the rest is noise.
const MOST_SEARCHED_FRAMES: usize = 128;
/// The most frames that differ from each other. Past it only recursion goes on.
const MOST_DISTINCT_FRAMES: usize = 1 << 16;

/// The frames of one thread, at four bytes each.
#[derive(Default)]
pub(crate) struct Walk {
    /// Each distinct frame.
    pub entries: Vec<Entry>,
    /// The stack, innermost first, as indexes into `entries`.
    pub order: Vec<u32>,
    /// The signal frames on it, innermost first.
    pub interruptions: Vec<Interruption>,
    /// The position in `order` of a fault whose signal frame is gone, and the fault as a runtime kept it.
    pub kept_fault: Option<(usize, Fault)>,
    /// The position in `order` and the stack pointer of the first few frames, and of those after each signal frame.
    pub stack_pointers: Vec<(usize, u64)>,
    /// The stack pointer of the outermost frame.
    pub last_stack_pointer: u64,
    /// Whether a limit ended the walk.
    pub is_cut: bool,
    /// Whether a frame since the last signal frame was found by searching.
    has_searched: bool,
    native: FxHashMap<(u64, u64, u8), u32>,
    managed: FxHashMap<ManagedKey, u32>,
}

type ManagedKey = (Option<Address>, Option<String>, Option<String>, Option<u32>, u8);

/// A signal frame on a stack.
#[derive(Clone, Copy)]
pub(crate) struct Interruption {
    /// The position in [`Walk::order`] of the frame that was interrupted.
    pub position: usize,
    /// The stack pointer of the trampoline.
    pub address: u64,
    /// Whether the walk searched on its way here, so that the frame may be left over from a handler that has ended.
    pub is_guess: bool,
}

impl Interruption {
    pub fn frame(&self, process: &Process) -> Option<SignalFrame> {
        signal_frame_at(process, self.address)
    }
}

impl Walk {
    fn push_native(&mut self, site: Site) {
        let key = (site.pc, site.lookup_pc, site.trust as u8 * 2 + u8::from(site.is_trampoline));
        let index = *self.native.entry(key).or_insert_with(|| add(&mut self.entries, Entry::Native(site)));
        self.order.push(index);
    }

    fn push_managed(&mut self, frames: impl IntoIterator<Item = Frame>) {
        for frame in frames {
            let key = (frame.pc, frame.function.clone(), frame.file.clone(), frame.line, frame.trust as u8);
            let index =
                *self.managed.entry(key).or_insert_with(|| add(&mut self.entries, Entry::Managed(frame.into())));
            self.order.push(index);
        }
    }

    /// Whether few frames have been listed since the thread's registers, or those of a signal frame.
    fn is_near_start(&self) -> bool {
        let interrupted = self.interruptions.last().map(|interruption| interruption.position);
        self.order.len() < interrupted.max(self.kept_fault.as_ref().map(|kept| kept.0)).unwrap_or(0) + FIRST_FEW
    }

    fn note_stack_pointer(&mut self, sp: u64) {
        self.last_stack_pointer = sp;
        if self.is_near_start() {
            self.stack_pointers.push((self.order.len(), sp));
        }
    }
}

fn add(entries: &mut Vec<Entry>, entry: Entry) -> u32 {
    entries.push(entry);
    entries.len() as u32 - 1
}

/// Walks the stacks of one process.
pub(crate) struct Unwinder<'a> {
    process: &'a Process,
    runtimes: &'a [Box<dyn ManagedRuntime>],
    /// Whether each pc may be a signal trampoline: it is one, or its code is unknown.
    trampolines: FxHashMap<u64, bool>,
    steps: usize,
}

type Walkers<'a> = [Box<dyn ThreadWalker + 'a>];

impl<'a> Unwinder<'a> {
    pub fn new(process: &'a Process, runtimes: &'a [Box<dyn ManagedRuntime>]) -> Self {
        Self { process, runtimes, trampolines: FxHashMap::default(), steps: 0 }
    }

    pub fn walk(&mut self, thread: &ThreadState) -> Walk {
        let mut walk = Walk::default();
        let mut walkers: Vec<_> =
            self.runtimes.iter().filter_map(|runtime| runtime.walker(self.process, thread)).collect();
        let start = self.process.arch().and_then(|arch| Cursor::new(arch, &thread.registers));
        let mut next = start.map(|cursor| (cursor, Trust::Context));
        let (mut switches, mut searched) = (FxHashSet::default(), 0);
        while let Some((cursor, trust)) = next {
            let limit = if self.steps < MOST_STEPS { MOST_FRAMES } else { SHORT_WALK };
            if walk.order.len() >= limit || walk.entries.len() >= MOST_DISTINCT_FRAMES {
                walk.is_cut = true;
                break;
            }
            self.steps += 1;
            searched += usize::from(trust == Trust::Scan);
            walk.has_searched |= trust == Trust::Scan;
            walk.note_stack_pointer(cursor.sp());
            next = self.leave(&cursor, trust, &mut walkers, &mut walk).filter(|(caller, _)| {
                let may_switch = switches.len() < MOST_STACK_SWITCHES;
                // After an overflow, only the innermost frames lie outside the stack.
                let is_on_a_stack = || caller.exact || walk.is_near_start() || self.may_be_mapped(caller.sp());
                searched < MOST_SEARCHED_FRAMES
                    && is_on_a_stack()
                    && (caller.pc() != 0 || caller.exact)
                    && (caller.sp() > cursor.sp() || may_switch && switches.insert((caller.pc(), caller.sp())))
            });
        }
        walkers.iter_mut().for_each(|walker| walk.push_managed(walker.remaining()));
        walk
    }

    fn may_be_mapped(&self, sp: u64) -> bool {
        // The outermost frame may be empty, at the very end of its stack.
        !self.process.facts.all_mappings_known || self.process.mapping_at(sp.wrapping_sub(1)).is_some()
    }

    /// Lists a frame, and returns its caller.
    fn leave(
        &mut self,
        cursor: &Cursor,
        trust: Trust,
        walkers: &mut Walkers<'_>,
        walk: &mut Walk,
    ) -> Option<(Cursor, Trust)> {
        let mut site = Site { pc: cursor.pc(), lookup_pc: cursor.lookup_pc(), trust, is_trampoline: false };
        if let Some(interrupted) = self.interrupted_by(cursor) {
            walk.push_native(Site { lookup_pc: site.pc, is_trampoline: true, ..site });
            let is_guess = std::mem::take(&mut walk.has_searched);
            walk.interruptions.push(Interruption { position: walk.order.len(), address: cursor.sp(), is_guess });
            return Some((interrupted, Trust::SignalFrame));
        }
        if let Some(step) = walkers.iter_mut().find_map(|walker| walker.step(cursor)) {
            if step.frames.is_empty() {
                walk.push_native(site);
            }
            walk.push_managed(step.frames.into_iter().map(|frame| Frame {
                pc: Some(Address(site.pc)),
                trust,
                ..frame
            }));
            return step.caller.map(|caller| (caller, Trust::Runtime)).or_else(|| self.caller_of(cursor, walkers));
        }
        let caller = self.caller_of(cursor, walkers);
        for walker in walkers.iter_mut() {
            walk.push_managed(walker.hosted(cursor, caller.as_ref().map(|(caller, _)| caller)));
        }
        site.is_trampoline = matches!(caller, Some((_, Trust::SignalFrame)));
        walk.push_native(site);
        let (caller, trust) = caller?;
        let Some(call) = walkers.iter_mut().find_map(|walker| walker.injected(cursor, &caller)) else {
            return Some((caller, trust));
        };
        if let Some(fault) = call.fault {
            walk.kept_fault = Some((walk.order.len(), fault));
        }
        Some((call.interrupted, Trust::Runtime))
    }

    /// The interrupted frame, if `cursor` is at a signal trampoline.
    fn interrupted_by(&mut self, cursor: &Cursor) -> Option<Cursor> {
        let process = self.process;
        let may_be_trampoline = *self.trampolines.entry(cursor.pc()).or_insert_with(|| {
            let code = process.bytes(cursor.pc(), 12);
            code.is_empty() && !cursor.exact || (Machine::of(cursor.arch).is_trampoline)(&code, process.words)
        });
        let frame = may_be_trampoline.then(|| signal_frame_at(process, cursor.sp()))??;
        Cursor::new(cursor.arch, &frame.registers)
    }

    fn caller_of(&mut self, cursor: &Cursor, walkers: &mut Walkers<'_>) -> Option<(Cursor, Trust)> {
        match step_by_tables(self.process, cursor) {
            Some(Step::Outermost) => return None,
            // Breakpad's tables do not mark the entry point as the outermost frame.
            Some(Step::Caller(caller))
                if !self.process.is_executable(caller.registers.pc)
                    && plausible::starts_thread(self.process, cursor) =>
            {
                return None;
            }
            Some(Step::Caller(caller)) => {
                let trust = if caller.interrupted { Trust::SignalFrame } else { Trust::Cfi };
                return Some((Cursor::at(cursor.arch, caller.registers, caller.interrupted), trust));
            }
            None => {}
        }
        if let Some(caller) = walkers.iter_mut().find_map(|walker| walker.resume(cursor)) {
            return Some((caller, Trust::Runtime));
        }
        let mut guess = Guess::new(self.process, cursor, self.steps < MOST_STEPS);
        let caller = guess.caller();
        self.steps += guess.searched_bytes >> 10;
        caller
    }
}

pub(super) fn step_by_tables(process: &Process, cursor: &Cursor) -> Option<Step> {
    let module = process.module_at(cursor.lookup_pc()).filter(|_| !cursor.rough_sp)?;
    process.file(module).step(&UnwindFrame {
        arch: cursor.arch,
        base: module.range.start,
        offset: cursor.lookup_pc() - module.range.start,
        registers: &cursor.registers,
        memory: &|address, buffer| process.read(address, buffer),
        is_return_address: &|address| Guess::new(process, cursor, false).is_return_address(address),
    })
}

pub(super) fn has_signal_frames(process: &Process) -> bool {
    matches!(process.facts.os, Some(Os::Linux | Os::Android))
}

pub(crate) fn signal_frame_at(process: &Process, address: u64) -> Option<SignalFrame> {
    let machine = Machine::of(process.arch().filter(|_| has_signal_frames(process))?);
    (machine.signal_frame)(&process.dumped().bytes(address, SIGNAL_FRAME_SIZE), address, process.words)
}

//! Finds the caller of a frame that no unwind table covers.

use whycrash_binary::Step;
use whycrash_isa::Arch;
use whycrash_model::Trust;

use super::walk::{has_signal_frames, step_by_tables};
use super::{Cursor, plausible};
use crate::Process;
use crate::machine::{Chain, Machine, SIGNAL_FRAME_SIZE};

/// How far above a frame its return address is looked for.
const FARTHEST_RETURN_ADDRESS: u64 = 32 << 10;
/// How many pointers to code one search tries.
const MOST_CANDIDATES: usize = 256;
/// The largest frame that a chain of frames may skip.
const LARGEST_FRAME: u64 = 64 << 20;
/// Linux gives an aarch64 program addresses of 48 bits. Authentication codes lie above them.
const AARCH64_ADDRESS_MASK: u64 = (1 << 48) - 1;

pub(super) struct Guess<'a> {
    process: &'a Process,
    frame: &'a Cursor,
    machine: &'static Machine,
    word_size: u64,
    may_search: bool,
    pub searched_bytes: usize,
}

impl<'a> Guess<'a> {
    pub fn new(process: &'a Process, frame: &'a Cursor, may_search: bool) -> Self {
        let (machine, word_size) = (Machine::of(frame.arch), process.words.pointer_size as u64);
        Self { process, frame, machine, word_size, may_search, searched_bytes: 0 }
    }

    pub fn caller(&mut self) -> Option<(Cursor, Trust)> {
        let chained = self.by_chain().or_else(|| plausible::generated_caller(self.process, self.frame));
        let chained = chained.filter(|_| plausible::may_chain(self.process, self.frame));
        if let Some(caller) = self.by_return_address(chained.as_ref()) {
            return Some((caller, Trust::ReturnAddress));
        }
        // Only x86's compilers leave functions out of a chain that others keep.
        let is_settled = !self.frame.arch.is_x86() && (chained.is_some() || self.frame.fp() == Some(0))
            || chained.is_none()
                && (plausible::ends_chain(self.process, self.frame)
                    || plausible::starts_thread(self.process, self.frame));
        let searched = if self.may_search && !is_settled { self.search(chained.as_ref()) } else { None };
        let chained = || chained.map(|caller| self.at_signal_frame(&caller).unwrap_or(caller));
        searched.map(|caller| (caller, Trust::Scan)).or_else(|| Some((chained()?, Trust::FramePointer)))
    }

    /// The caller of a function that has not touched the stack, or of an address that holds no function at all.
    fn by_return_address(&self, chained: Option<&Cursor>) -> Option<Cursor> {
        let (frame, process) = (self.frame, self.process);
        let (pc, sp) = match frame.arch.link_register() {
            _ if !frame.exact => return None,
            Some(name) => (self.strip(frame.get(name)?), frame.sp()),
            None => (process.pointer(frame.sp())?, frame.sp().checked_add(self.word_size)?),
        };
        // After a function has made a call of its own, the link register points into it.
        let function_start = |address: u64| process.symbol_at(address).map(|(_, distance)| address - distance);
        let is_stale = frame.arch.link_register().is_some()
            && (chained.is_some_and(|chained| chained.pc() == pc) && process.is_executable(frame.pc())
                || function_start(frame.pc()).is_some_and(|start| function_start(pc) == Some(start)));
        if is_stale || !self.is_return_address(pc) {
            return None;
        }
        let mut caller = Cursor::at(frame.arch, frame.registers.preserved(frame.arch, pc), false);
        caller.set(frame.arch.stack_pointer(), sp);
        Some(caller)
    }

    fn by_chain(&self) -> Option<Cursor> {
        let (frame, process) = (self.frame, self.process);
        let (link, slot) = match self.machine.chain {
            Chain::Records => frame.fp().and_then(|fp| Some((fp, fp.checked_add(self.word_size)?)))?,
            Chain::Back(offset) => {
                let back = process.pointer(frame.sp()).filter(|&back| back > frame.sp())?;
                (back, back.checked_add(offset)?)
            }
            Chain::None => return None,
        };
        if link % self.word_size != 0 || link.checked_sub(frame.sp())? > LARGEST_FRAME {
            return None;
        }
        let mut caller = self.returning_from(slot, process.pointer(slot)?)?;
        if let Some(name) = frame.arch.frame_pointer() {
            caller.set(name, process.pointer(link));
        }
        (self.follows_call(caller.pc(), |_| true) || self.is_trampoline(caller.pc())).then_some(caller)
    }

    /// The first signal frame or return address up the stack.
    ///
    /// Where a chain gives a caller, only what the chain would skip is taken: a signal frame, or the function that
    /// owns the frame pointer when the frames below it keep none.
    fn search(&mut self, chained: Option<&Cursor>) -> Option<Cursor> {
        let process = self.process;
        let start = self.frame.sp().checked_next_multiple_of(self.word_size)?;
        // After an overflow, the stack pointer is below the stack.
        let start = process.dumped().segments_from(start).first()?.range.start.max(start);
        let top = process.start_data.filter(|&top| top >= start).unwrap_or(u64::MAX);
        let end = chained.map_or(top, |chained| chained.sp().saturating_sub(self.word_size));
        if start - self.frame.sp() > LARGEST_FRAME {
            return None;
        }
        let bytes = process.dumped().bytes(start, end.saturating_sub(start).min(FARTHEST_RETURN_ADDRESS) as usize);
        let slots = (start..u64::MAX).step_by(self.word_size as usize).zip(process.words.each(&bytes));
        let candidates: Vec<(u64, u64)> =
            slots.filter(|&(_, word)| process.is_executable(self.strip(word))).take(MOST_CANDIDATES).collect();
        self.searched_bytes += bytes.len() + candidates.len() * SIGNAL_FRAME_SIZE;
        let callers = || candidates.iter().filter_map(|&(slot, word)| self.returning_from(slot, word));
        let Some(trampoline) = callers().find_map(|caller| self.at_signal_frame(&caller)) else {
            return match chained {
                Some(chained) => callers().find(|caller| self.owns_frame_pointer(caller, chained)),
                None => self.likeliest(callers()),
            };
        };
        // A wrong guess inside a handler could step over its signal frame, which matters more than its own frames.
        let is_safe = |caller: &Cursor| match self.by_tables(caller) {
            Some(next) => {
                (caller.sp()..=trampoline.sp()).contains(&next.sp()) && self.leads_somewhere(caller)
                    || self.callee_before(next.pc()).is_some_and(|callee| Some(callee) == self.function_start(caller))
            }
            None => false,
        };
        let mut inside = callers().take_while(|caller| caller.sp() < trampoline.sp());
        Some(inside.find(|caller| self.is_return_address(caller.pc()) && is_safe(caller)).unwrap_or(trampoline))
    }

    /// The first plausible caller. Those that plainly called another function give way to one that called this one.
    fn likeliest(&self, candidates: impl Iterator<Item = Cursor>) -> Option<Cursor> {
        let process = self.process;
        let is_in_thread_start = |frame: &Cursor| plausible::place_in_thread_start(process, frame).is_some();
        // Nothing else lies between the two frames that start a thread.
        let allows_others = !is_in_thread_start(self.frame);
        let is_ordinary_caller = |caller: &Cursor| {
            !plausible::is_likelier_a_pointer(process, caller.arch, caller.pc())
                && (self.leads_somewhere(caller) || plausible::starts_thread(process, caller))
        };
        let is_plausible = |caller: &Cursor| {
            plausible::is_aligned(process, caller)
                && plausible::can_be_checked(process, caller.pc())
                && self.is_return_address(caller.pc())
                && (is_in_thread_start(caller) || (allows_others && is_ordinary_caller(caller)))
        };
        let mut callers = candidates.filter(is_plausible).peekable();
        let first = callers.peek()?.clone();
        let Some((_, distance)) = process.symbol_at(self.frame.lookup_pc()) else { return Some(first) };
        let own_start = self.frame.lookup_pc() - distance;
        let with_callees = callers.map_while(|caller| Some((self.callee_before(caller.pc())?, caller)));
        // A call through a stub has no symbol at its target, and may have led here.
        let mut direct = with_callees.take_while(|(callee, _)| plausible::starts_function(process, *callee));
        Some(direct.find(|(callee, _)| *callee == own_start).map_or(first, |(_, caller)| caller))
    }

    /// The caller to which the word at `slot` returns, if that is in code.
    fn returning_from(&self, slot: u64, word: u64) -> Option<Cursor> {
        let pc = self.strip(word);
        if !self.process.is_executable(pc) {
            return None;
        }
        let frame = self.frame;
        Some(match self.machine.chain {
            Chain::Back(offset) => frame.caller(pc, slot.checked_sub(offset).filter(|&sp| sp >= frame.sp())?, None),
            _ if frame.arch.is_x86() => frame.caller(pc, slot.checked_add(self.word_size)?, self.x86_fp_above(slot)),
            _ => {
                let fp = self.process.pointer(slot.checked_sub(self.word_size)?);
                Cursor { rough_sp: true, ..frame.caller(pc, slot.checked_add(self.word_size)?, fp) }
            }
        })
    }

    /// The frame pointer of the caller whose return address is at `slot`.
    ///
    /// 32-bit code nearly always saves it just below, which puts a search back on the chain that it had lost.
    fn x86_fp_above(&self, slot: u64) -> Option<u64> {
        let is_record = |&fp: &u64| {
            let return_address = || self.process.pointer(fp.checked_add(self.word_size)?);
            fp > slot && fp - slot <= LARGEST_FRAME && return_address().is_some_and(|pc| self.is_return_address(pc))
        };
        let is_lost = self.frame.arch == Arch::X86 && !self.frame.fp().as_ref().is_some_and(is_record);
        let saved = || self.process.pointer(slot.checked_sub(self.word_size)?).filter(is_record);
        is_lost.then(saved).flatten().or(self.frame.fp())
    }

    /// `caller` with its exact stack pointer, if it is a trampoline with a signal frame.
    fn at_signal_frame(&self, caller: &Cursor) -> Option<Cursor> {
        let process = self.process;
        if !has_signal_frames(process) || !self.is_trampoline(caller.pc()) {
            return None;
        }
        // On aarch64 the handler's frame links to a record that the kernel put after the signal frame.
        let record = caller.fp().filter(|_| caller.rough_sp).unwrap_or(caller.sp());
        let reach = record.checked_sub(caller.sp()).filter(|&reach| reach <= FARTHEST_RETURN_ADDRESS)? as usize;
        let bytes = process.dumped().bytes(caller.sp(), reach + SIGNAL_FRAME_SIZE);
        let address = |at: usize| caller.sp().wrapping_add(at as u64);
        let is_frame = |&at: &usize| {
            let frame = (self.machine.signal_frame)(bytes.get(at..).unwrap_or_default(), address(at), process.words);
            frame.is_some_and(|frame| !caller.rough_sp || frame.registers.get("x29") == process.pointer(record))
        };
        let at = (0..=reach).step_by(self.word_size as usize).find(is_frame)?;
        Some(caller.caller(caller.pc(), address(at), None))
    }

    /// Whether `candidate` is the function that `chained` called, and so lies between that and this frame.
    fn owns_frame_pointer(&self, candidate: &Cursor, chained: &Cursor) -> bool {
        let is_callee = match self.callee_before(chained.pc()) {
            Some(callee) => Some(callee) == self.function_start(candidate),
            // With no callee to compare, the candidate must at least have called out of its module.
            None => {
                self.process.module_at(self.frame.lookup_pc()).is_some()
                    && self.callee_before(candidate.pc()).is_none_or(|callee| self.process.symbol_at(callee).is_none())
            }
        };
        is_callee
            && self.is_return_address(candidate.pc())
            && self.by_tables(candidate).is_some_and(|next| next.pc() == chained.pc())
    }

    /// Whether unwind tables, if they cover `candidate`, lead from it to code.
    fn leads_somewhere(&self, candidate: &Cursor) -> bool {
        // The frame pointer is itself a guess here, so a table that uses it proves nothing.
        let next = self.by_tables(&Cursor {
            rough_sp: candidate.rough_sp,
            ..candidate.caller(candidate.pc(), candidate.sp(), None)
        });
        next.is_none_or(|next| self.is_return_address(next.pc()) || self.is_trampoline(next.pc()))
    }

    fn by_tables(&self, frame: &Cursor) -> Option<Cursor> {
        match step_by_tables(self.process, frame)? {
            Step::Caller(caller) => Some(Cursor::at(frame.arch, caller.registers, caller.interrupted)),
            Step::Outermost => None,
        }
    }

    fn function_start(&self, frame: &Cursor) -> Option<u64> {
        Some(self.process.function_at(frame.lookup_pc())?.start)
    }

    /// The target of the direct call that returns to `address`.
    fn callee_before(&self, address: u64) -> Option<u64> {
        whycrash_isa::call_before(self.frame.arch, &self.process.code_before(address), address)?.target
    }

    /// Whether `address` is in code that, if it is known, has a call just before it.
    pub fn is_return_address(&self, address: u64) -> bool {
        self.follows_call(address, |process| !plausible::starts_function(process, address))
    }

    /// `is_plausible` is asked only if the code is not known.
    fn follows_call(&self, address: u64, is_plausible: impl Fn(&Process) -> bool) -> bool {
        if !address.is_multiple_of(self.frame.arch.instruction_alignment())
            || !self.process.is_executable(address.wrapping_sub(1))
        {
            return false;
        }
        let code = self.process.code_before(address);
        if code.is_empty() {
            return plausible::follows_code(self.process, address) && is_plausible(self.process);
        }
        whycrash_isa::call_before(self.frame.arch, &code, address).is_some()
    }

    /// Whether `address` is in code that, if it is known, is that of a signal trampoline.
    fn is_trampoline(&self, address: u64) -> bool {
        let code = self.process.bytes(address, 12);
        self.process.is_executable(address)
            && (code.is_empty() || (self.machine.is_trampoline)(&code, self.process.words))
    }

    fn strip(&self, address: u64) -> u64 {
        if self.frame.arch == Arch::Aarch64 { address & AARCH64_ADDRESS_MASK } else { address }
    }
}

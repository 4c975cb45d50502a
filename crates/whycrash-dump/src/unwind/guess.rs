//! Finds the caller of a frame that no unwind table covers.

use whycrash_binary::Step;
use whycrash_isa::Arch;
use whycrash_model::Trust;

use super::Cursor;
use super::walk::{has_signal_frames, step_by_tables};
use crate::Process;
use crate::machine::{Chain, Machine, SIGNAL_FRAME_SIZE};

/// How far above a frame its return address is looked for.
const FARTHEST_RETURN_ADDRESS: usize = 32 << 10;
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
        let chained = self.by_chain();
        if let Some(caller) = self.by_return_address(chained.as_ref()) {
            return Some((caller, Trust::ReturnAddress));
        }
        let searched = if self.may_search { self.search(chained.as_ref()) } else { None };
        searched.map(|caller| (caller, Trust::Scan)).or(chained.map(|caller| (caller, Trust::FramePointer)))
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
        (self.is_return_address(caller.pc()) || self.is_trampoline(caller.pc())).then_some(caller)
    }

    /// The first signal frame or return address up the stack.
    ///
    /// Where a chain gives a caller, only what the chain would skip is taken: a signal frame, or the function that
    /// owns the frame pointer when the frames below it keep none.
    fn search(&mut self, chained: Option<&Cursor>) -> Option<Cursor> {
        let start = self.frame.sp().checked_next_multiple_of(self.word_size)?;
        // After an overflow, the stack pointer is below the stack.
        let start = self.process.dumped().segments_from(start).first()?.range.start.max(start);
        let end = chained.map_or(u64::MAX, |chained| chained.sp().saturating_sub(self.word_size));
        let reach = end.saturating_sub(start).min(FARTHEST_RETURN_ADDRESS as u64) as usize;
        if start - self.frame.sp() > LARGEST_FRAME || reach == 0 {
            return None;
        }
        let bytes = self.process.dumped().bytes(start, reach + SIGNAL_FRAME_SIZE);
        self.searched_bytes += bytes.len();
        let words = || (0..reach).step_by(self.word_size as usize).zip(self.process.words.each(&bytes));
        let candidates = || words().filter_map(|(at, word)| self.returning_from(start + at as u64, word));
        let trampoline = candidates().find_map(|caller| self.trampoline_near(&caller, start, &bytes));
        let before_trampoline = |caller: &Cursor| trampoline.as_ref().is_none_or(|found| caller.sp() < found.sp());
        let fits = |caller: &Cursor| match chained {
            Some(chained) if trampoline.is_none() => self.was_called_by(caller, chained),
            _ => self.is_return_address(caller.pc()) && self.leads_somewhere(caller),
        };
        // A guess inside a handler may step over its signal frame, which matters more than the handler's own frames.
        let is_safe = |caller: &Cursor| trampoline.is_none() || self.stays_below(caller, trampoline.as_ref());
        candidates().take_while(before_trampoline).find(|caller| fits(caller) && is_safe(caller)).or(trampoline.clone())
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
            _ if frame.arch.is_x86() => frame.caller(pc, slot.checked_add(self.word_size)?, frame.fp()),
            _ => {
                let fp = self.process.pointer(slot.checked_sub(self.word_size)?);
                Cursor { rough_sp: true, ..frame.caller(pc, slot.checked_add(self.word_size)?, fp) }
            }
        })
    }

    /// `caller` with its exact stack pointer, if it is a trampoline whose signal frame lies in `bytes`.
    fn trampoline_near(&self, caller: &Cursor, start: u64, bytes: &[u8]) -> Option<Cursor> {
        if !has_signal_frames(self.process) || !self.is_trampoline(caller.pc()) {
            return None;
        }
        let first = usize::try_from(caller.sp().checked_sub(start)?).ok()?;
        let last = if caller.rough_sp { first + SIGNAL_FRAME_SIZE } else { first };
        let is_frame = |&at: &usize| {
            let rest = bytes.get(at..).unwrap_or_default();
            (self.machine.signal_frame)(rest, start.wrapping_add(at as u64), self.process.words).is_some()
        };
        let at = (first..=last).step_by(self.word_size as usize).find(is_frame)?;
        Some(self.frame.caller(caller.pc(), start.wrapping_add(at as u64), None))
    }

    /// Whether `chained` called the function of `candidate` directly, which this frame's function is not.
    fn was_called_by(&self, candidate: &Cursor, chained: &Cursor) -> bool {
        let function_start = |address: u64| {
            let module = self.process.module_at(address)?;
            let offsets = self.process.file(module).function_at(address - module.range.start)?;
            module.range.start.checked_add(offsets.start)
        };
        let Some(start) = function_start(candidate.lookup_pc()) else { return false };
        let call = whycrash_isa::call_before(self.frame.arch, &self.process.code_before(chained.pc()), chained.pc());
        // Without the caller's code there is nothing to compare with, and the candidate's own table has to do.
        let is_callee = match call.and_then(|call| call.target) {
            Some(target) => target == start,
            None => self.process.module_at(self.frame.lookup_pc()).is_some() && self.calls_out(candidate),
        };
        is_callee
            && self.is_return_address(candidate.pc())
            && matches!(step_by_tables(self.process, candidate), Some(Step::Caller(next)) if next.registers.pc == chained.pc())
    }

    /// Whether the call before `candidate` leaves its module, through a pointer or a stub that jumps through one.
    fn calls_out(&self, candidate: &Cursor) -> bool {
        let call =
            whycrash_isa::call_before(self.frame.arch, &self.process.code_before(candidate.pc()), candidate.pc());
        call.is_some_and(|call| call.target.is_none_or(|target| self.process.symbol_at(target).is_none()))
    }

    /// Whether unwind tables, if they cover `candidate`, lead from it to code.
    fn leads_somewhere(&self, candidate: &Cursor) -> bool {
        match step_by_tables(self.process, candidate) {
            Some(Step::Caller(next)) => {
                let pc = next.registers.pc;
                // The frame pointer is itself a guess here, so a table that uses it proves nothing.
                let uses_fp =
                    || step_by_tables(self.process, &candidate.caller(candidate.pc(), candidate.sp(), None)).is_none();
                self.is_return_address(pc) || self.is_trampoline(pc) || uses_fp()
            }
            _ => true,
        }
    }

    fn stays_below(&self, candidate: &Cursor, trampoline: Option<&Cursor>) -> bool {
        match (step_by_tables(self.process, candidate), trampoline) {
            (Some(Step::Caller(next)), Some(trampoline)) => {
                (candidate.sp()..=trampoline.sp()).contains(&Cursor::at(candidate.arch, next.registers, false).sp())
            }
            (step, _) => step.is_none(),
        }
    }

    /// Whether `address` is in code that, if it is known, has a call just before it.
    pub fn is_return_address(&self, address: u64) -> bool {
        if !address.is_multiple_of(self.frame.arch.instruction_alignment())
            || !self.process.is_executable(address.wrapping_sub(1))
        {
            return false;
        }
        let code = self.process.code_before(address);
        code.is_empty() || whycrash_isa::call_before(self.frame.arch, &code, address).is_some()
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

//! Names and leaves the frames of generated code (`cpu/x86/frame_x86.hpp`, `cpu/aarch64/frame_aarch64.hpp`).
//!
//! On both architectures a frame ends with the caller's frame pointer and then the return address.

use whycrash_isa::Arch;
use whycrash_model::{Address, Frame, FrameKind, Trust};

use super::HotSpot;
use super::code_cache::Blob;
use super::methods::Method;
use crate::runtimes::pointer::Pointer;
use crate::runtimes::{RuntimeStep, ThreadWalker};
use crate::{Cursor, Process, ThreadState};

/// Slots of an interpreted frame, from its frame pointer.
const CALLER_SP_SLOT: i64 = -1;
const METHOD_SLOT: i64 = -3;
/// The current bytecode is in one of these, by release and architecture. No other points into the method's code.
const BYTECODE_SLOTS: [i64; 3] = [-7, -8, -9];
/// The most frames that are listed from an anchor, where the native stack could not be followed.
const MOST_ANCHORED_FRAMES: usize = 1 << 12;

pub(super) struct Walker<'a> {
    jvm: &'a HotSpot,
    process: &'a Process,
    /// The next place where Java code called native code, if the walk has not passed it: a `JavaFrameAnchor`.
    anchor: Option<Pointer<'a>>,
    /// Whether a signal frame may still come, which a jump to the anchor would pass over.
    may_be_in_handler: bool,
    innermost: Option<Cursor>,
}

impl<'a> Walker<'a> {
    pub fn new(jvm: &'a HotSpot, process: &'a Process, thread: &ThreadState) -> Self {
        let anchor = jvm.java_thread(process, thread.id).and_then(|thread| thread.field("JavaThread._anchor"));
        Self { jvm, process, anchor, may_be_in_handler: thread.crashed, innermost: None }
    }

    fn at(&self, address: u64) -> Pointer<'a> {
        self.jvm.at(self.process, address)
    }

    fn interpreted(&self, frame: &Cursor) -> Option<RuntimeStep> {
        let base = self.at(frame.fp()?);
        let method = Method::read(base.slot(METHOD_SLOT).follow()?)?;
        // The frame's copy is brought up to date only at calls.
        let register = if self.process.arch() == Some(Arch::Aarch64) { "x22" } else { "r13" };
        let saved = BYTECODE_SLOTS.into_iter().filter_map(|slot| base.slot(slot).word());
        let mut candidates = frame.get(register).filter(|_| frame.exact).into_iter().chain(saved);
        let code = method.bytecodes()?;
        let index = candidates.find(|address| code.contains(*address)).map(|address| (address - code.start) as u32);
        let caller = frame.caller(base.slot(1).word()?, base.slot(CALLER_SP_SLOT).word()?, base.word());
        Some(RuntimeStep {
            frames: vec![method.frame(FrameKind::Interpreted, index, self.jvm.release)],
            caller: Some(caller),
        })
    }

    /// The stub through which native code calls Java. It keeps the anchor of the Java frames further out.
    fn call_stub(&mut self, frame: &Cursor) -> Option<RuntimeStep> {
        let base = self.at(frame.fp()?);
        let wrapper = base
            .layouts
            .value("frame::entry_frame_call_wrapper_offset")
            .and_then(|slot| base.slot(slot as i64).follow());
        self.anchor = wrapper.and_then(|wrapper| wrapper.field("JavaCallWrapper._anchor"));
        Some(RuntimeStep { frames: vec![stub("StubRoutines::call_stub")], caller: caller_above(frame, base) })
    }

    fn caller_of(&self, blob: &Blob, frame: &Cursor) -> Option<Cursor> {
        let top = self.at(frame.sp());
        let sized = blob.frame_words().and_then(|words| caller_above(frame, top.slot(words - 2)));
        let linked = || caller_above(frame, self.at(frame.fp().filter(|fp| *fp >= frame.sp())?));
        if !frame.exact {
            return sized.or_else(linked);
        }
        // An interrupted frame may be half built or half gone. Its caller is generated code in any case.
        let frameless = match self.process.arch()?.link_register() {
            Some(link) => frame.get(link).map(|pc| frame.caller(pc, frame.sp(), frame.fp())),
            None => top.word().map(|pc| frame.caller(pc, top.slot(1).address, frame.fp())),
        };
        let candidates = match blob.frame_words() {
            Some(_) if blob.is_building_frame(frame.pc()) => [frameless, caller_above(frame, top), sized],
            Some(_) => [sized, frameless, caller_above(frame, top)],
            None if blob.name.starts_with("StubRoutines") => [linked(), frameless, None],
            None => [frameless, linked(), None],
        };
        candidates.into_iter().flatten().find(|caller| self.jvm.code_heap(caller.pc()).is_some())
    }

    fn take_anchor(&mut self, frame: &Cursor) -> Option<Cursor> {
        let anchor = self.anchor.take()?;
        let sp = anchor.pointer("JavaFrameAnchor._last_Java_sp")?;
        let pc = anchor.pointer("JavaFrameAnchor._last_Java_pc").or_else(|| sp.slot(-1).follow())?;
        Some(frame.caller(pc.address, sp.address, anchor.pointer("JavaFrameAnchor._last_Java_fp").map(|fp| fp.address)))
    }
}

impl ThreadWalker for Walker<'_> {
    fn step(&mut self, frame: &Cursor) -> Option<RuntimeStep> {
        self.may_be_in_handler &= !(frame.exact && self.innermost.is_some());
        self.innermost.get_or_insert_with(|| frame.clone());
        let blob = self.jvm.blob_at(self.process, frame.lookup_pc())?;
        self.anchor = None;
        if !self.process.arch().is_some_and(|arch| arch.is_x86() || arch == Arch::Aarch64) {
            return Some(RuntimeStep {
                frames: of_blob(&blob, frame.pc(), frame.exact, self.jvm.release),
                caller: None,
            });
        }
        if self.at(0).global("StubRoutines._call_stub_return_address").and_then(Pointer::word) == Some(frame.pc()) {
            return self.call_stub(frame);
        }
        if blob.name == "Interpreter" {
            return self
                .interpreted(frame)
                .or_else(|| Some(RuntimeStep { frames: vec![stub(&blob.name)], caller: None }));
        }
        let pc = blob.original_pc(frame.pc(), frame.sp()).unwrap_or(frame.pc());
        Some(RuntimeStep {
            frames: of_blob(&blob, pc, frame.exact, self.jvm.release),
            caller: self.caller_of(&blob, frame),
        })
    }

    fn resume(&mut self, frame: &Cursor) -> Option<Cursor> {
        // After a jump to a bad address, the top of the stack has the nearer caller.
        if frame.exact || self.may_be_in_handler {
            return None;
        }
        self.take_anchor(frame)
    }

    fn remaining(&mut self) -> Vec<Frame> {
        let mut frames = Vec::new();
        let mut next = self.innermost.clone().and_then(|innermost| self.take_anchor(&innermost));
        while let Some(frame) = next.filter(|_| frames.len() < MOST_ANCHORED_FRAMES) {
            let Some(step) = self.step(&frame) else { break };
            let pc = Some(Address(frame.pc()));
            frames.extend(step.frames.into_iter().map(|frame| Frame { pc, trust: Trust::Runtime, ..frame }));
            next = self.take_anchor(&frame).or(step.caller).filter(|caller| caller.sp() > frame.sp());
        }
        frames
    }
}

/// The caller of a frame that ends with the two words at `record`.
fn caller_above(frame: &Cursor, record: Pointer) -> Option<Cursor> {
    Some(frame.caller(record.slot(1).word()?, record.slot(2).address, record.word()))
}

/// The methods that run at `pc`, or else the blob's own name.
pub(super) fn of_blob(blob: &Blob, pc: u64, exact: bool, release: u64) -> Vec<Frame> {
    let Some(method) = blob.method() else { return vec![stub(&blob.name)] };
    // A record at an interrupted instruction would be that of a call before it.
    let scopes = if exact { None } else { blob.scopes(pc, release) }.unwrap_or_else(|| vec![(method, None)]);
    let frame =
        |(method, index): (Method, _)| Frame { inlined: true, ..method.frame(FrameKind::Compiled, index, release) };
    let mut frames: Vec<Frame> = scopes.into_iter().map(frame).collect();
    if let Some(outermost) = frames.last_mut() {
        (outermost.inlined, outermost.function_offset) = (false, pc.checked_sub(blob.code).map(Address));
    }
    frames
}

fn stub(name: &str) -> Frame {
    Frame { function: Some(name.to_owned()), kind: FrameKind::Stub, ..Frame::default() }
}

//! CPython: the Python frames that each call of the interpreter runs.

mod calls;
mod code;
mod layouts;
mod lines;

use rustc_hash::FxHashMap;
use whycrash_model::{Crash, Fact, Frame, RuntimeKind};

use self::calls::Call;
use self::code::Position;
use super::layouts::Layouts;
use super::pointer::Pointer;
use super::{ManagedRuntime, ThreadWalker, Unreadable, search};
use crate::{Cursor, LoadedModule, Process, ThreadState};

/// Which CPython 3 it is.
#[derive(Clone, Copy)]
struct Build {
    minor: u8,
    /// 3.10 does not export it.
    micro: Option<u8>,
    free_threaded: bool,
}

struct Python {
    build: Build,
    layouts: Layouts,
    /// In the order of their records.
    calls: Vec<Call>,
}

pub(super) fn recognise(process: &Process) -> Option<Box<dyn ManagedRuntime>> {
    let is_library = |name: &str| name.starts_with("libpython3") || name.starts_with("python3");
    let none = Layouts::default();
    let (module, runtime) = search::hosts(process, is_library).find_map(|module| {
        let runtime = search::export(process, module, "_PyRuntime");
        Some((module, runtime.or_else(|| find_cookie(process, module).filter(|_| is_library(module.name())))?))
    })?;
    let runtime = Pointer::new(process, &none, runtime);
    let known = Build::of(module, runtime).and_then(|build| Some((build, layouts::of_release(build.minor, runtime)?)));
    let Some((build, layouts)) = known else {
        let (oldest, newest) = layouts::RELEASES.into_inner();
        return Some(Unreadable::boxed(RuntimeKind::Python, format!("only 3.{oldest} to 3.{newest} are known")));
    };
    let calls = calls::all(Pointer::new(process, &layouts, runtime.address), build);
    Some(Box::new(Python { build, layouts, calls }))
}

/// A release that describes itself can be read without its file: `_PyRuntime` starts with a cookie.
fn find_cookie(process: &Process, module: &LoadedModule) -> Option<u64> {
    let segments = process.dumped().segments_from(module.range.start).iter();
    let ranges = segments.map(|segment| segment.range).take_while(|range| range.start < module.range.end);
    search::markers(process, ranges, layouts::COOKIE).next()
}

impl Build {
    fn of(module: &LoadedModule, runtime: Pointer) -> Option<Self> {
        let symbol = |name| search::export(runtime.process, module, name);
        let describes_itself = runtime.bytes(layouts::COOKIE.len())? == layouts::COOKIE;
        let version = match symbol("Py_Version") {
            _ if describes_itself => runtime.element(1, 8).unsigned(8)?,
            Some(constant) => runtime.at(constant).word()?,
            // The one release that has this function and not yet that constant.
            None => return symbol("Py_NewRef").map(|_| Self { minor: 10, micro: None, free_threaded: false }),
        };
        let [major, minor, micro, _level] = (version as u32).to_be_bytes();
        let free_threaded = describes_itself && runtime.element(2, 8).unsigned(8)? != 0;
        (major == 3).then_some(Self { minor, micro: Some(micro), free_threaded })
    }
}

impl ManagedRuntime for Python {
    fn walker<'a>(&'a self, process: &'a Process, _thread: &ThreadState) -> Option<Box<dyn ThreadWalker + 'a>> {
        Some(Box::new(Walker { python: self, process, reached: None, named: FxHashMap::default() }))
    }

    fn describe(&self, _process: &Process, crash: &mut Crash) {
        if self.calls.iter().any(Call::is_cut) {
            crash.note_gap("A recursion in Python is so deep that its outer frames are left out.", None);
        }
        // Beside another runtime, Python is the one to name only if its code ran last. Its frames have no pc.
        let innermost = crash.frames().iter().find(|frame| frame.is_managed());
        if crash.runtime.kind.is_some() && innermost.is_none_or(|frame| frame.pc.is_some()) {
            return;
        }
        let micro = self.build.micro.map_or(String::new(), |micro| format!(".{micro}"));
        crash.runtime.kind = Some(RuntimeKind::Python);
        crash.runtime.version =
            Some(Fact::stated(format!("3.{}{micro}", self.build.minor), "core: CPython's own structures"));
    }
}

struct Walker<'a> {
    python: &'a Python,
    process: &'a Process,
    /// The stack pointer below which all records have been listed.
    reached: Option<u64>,
    /// Recursion comes back to the same few positions.
    named: FxHashMap<Position, Frame>,
}

impl Walker<'_> {
    /// The frames of the calls whose records lie from `start` up to `end`.
    fn between(&mut self, start: u64, end: u64) -> Vec<Frame> {
        let Python { build, layouts, calls } = self.python;
        let calls =
            calls[calls.partition_point(|call| call.record < start)..].iter().take_while(|call| call.record < end);
        let runtime = Pointer::new(self.process, layouts, 0);
        let name = |position: &Position| {
            self.named.entry(*position).or_insert_with(|| position.frame(runtime, *build)).clone()
        };
        calls.flat_map(|call| &call.frames).map(name).collect()
    }
}

impl ThreadWalker for Walker<'_> {
    fn hosted(&mut self, frame: &Cursor, caller: Option<&Cursor>) -> Vec<Frame> {
        let Some((end, stack)) = caller.and_then(|caller| Some((caller.sp(), self.process.mapping_at(caller.sp())?)))
        else {
            self.reached = Some(frame.sp());
            return Vec::new();
        };
        self.reached = Some(end);
        // A caller on another stack must not take in the stacks of other threads that lie between the two.
        self.between(frame.sp().max(stack.range.start), end)
    }

    fn remaining(&mut self) -> Vec<Frame> {
        let process = self.process;
        let unreached = self.reached.and_then(|start| {
            // The stacks of several threads can share a mapping.
            let stack_pointer = process.arch()?.stack_pointer();
            let others = process.threads.iter().filter_map(|thread| thread.registers.get(stack_pointer));
            Some((start, others.filter(|sp| *sp > start).fold(process.mapping_at(start)?.range.end, u64::min)))
        });
        unreached.map_or(Vec::new(), |(start, end)| self.between(start, end))
    }
}

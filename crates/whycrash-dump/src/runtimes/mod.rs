//! Managed runtimes: one folder each, behind the interface in [`ManagedRuntime`].

mod dotnet;
mod go;
mod hotspot;
mod layouts;
mod openj9;
mod pointer;
mod python;
mod search;

use whycrash_isa::Registers;
use whycrash_model::{Crash, Fact, Fault, Frame, HeapObject, RuntimeKind};

pub use self::openj9::javacore_beside;
use crate::{Cursor, Process, ThreadState};

/// The runtimes that a process hosts. It may have several, such as a JVM inside Python.
///
/// Each is told by the names of modules or by the program's headers, so a process that has none pays next to nothing.
pub(crate) fn recognise(process: &Process) -> Vec<Box<dyn ManagedRuntime>> {
    let runtimes = [hotspot::recognise, openj9::recognise, dotnet::recognise, python::recognise, go::recognise];
    runtimes.iter().filter_map(|recognise| recognise(process)).collect()
}

/// Whether [`recognise`] is likely to find a runtime in a process that has mapped a file of this name.
pub(crate) fn may_be_runtime(name: &str) -> bool {
    ["libjvm", "libj9", "libcoreclr", "libpython", "python"].iter().any(|start| name.starts_with(start))
}

/// What a runtime knows about its own process. Every walk must be bounded, and may fail.
pub trait ManagedRuntime: Send + Sync {
    /// Starts on one thread's stack. `None` if the runtime has nothing to say about it.
    fn walker<'a>(&'a self, _process: &'a Process, _thread: &ThreadState) -> Option<Box<dyn ThreadWalker + 'a>> {
        None
    }

    /// The name that the runtime gave a thread.
    fn thread_name(&self, _process: &Process, _thread: &ThreadState) -> Option<String> {
        None
    }

    /// The registers at a fault whose signal frame is gone, if the walk of the crashed thread met the runtime's copy.
    fn lost_fault(&self) -> Option<&Registers> {
        None
    }

    /// Whether its threads wait in the handlers of faults as a matter of course, so that one there shows no crash.
    fn parks_threads_in_handlers(&self) -> bool {
        true
    }

    /// Sets [`Crash::runtime`], and adds observations and gaps. The fault and the threads are already filled in.
    fn describe(&self, process: &Process, crash: &mut Crash);

    /// What `address` is to the runtime.
    fn locate(&self, _process: &Process, _address: u64) -> Option<ManagedPlace> {
        None
    }
}

/// A runtime's part in unwinding one thread. It sees the frames in order, innermost first, those of handlers included.
///
/// The unwinder takes the frames as they are. It folds recursion afterwards, by pc, function and line.
pub trait ThreadWalker {
    /// Names and leaves a frame of code that the runtime generated. It is asked before any unwind table.
    fn step(&mut self, _frame: &Cursor) -> Option<RuntimeStep> {
        None
    }

    /// The caller of a native frame that no unwind table covers. It is asked before frame pointers and scanning.
    fn resume(&mut self, _frame: &Cursor) -> Option<Cursor> {
        None
    }

    /// What was interrupted, if no call led from `caller` to `frame` and a signal's handler only made it look so.
    fn injected(&mut self, _frame: &Cursor, _caller: &Cursor) -> Option<InjectedCall> {
        None
    }

    /// The interpreted frames that a native frame runs, innermost first. They are listed above it.
    fn hosted(&mut self, _frame: &Cursor, _caller: Option<&Cursor>) -> Vec<Frame> {
        Vec::new()
    }

    /// The frames that found no place, because the native stack ended early. They are listed last.
    fn remaining(&mut self) -> Vec<Frame> {
        Vec::new()
    }
}

/// One physical frame of generated code.
pub struct RuntimeStep {
    /// The methods that it runs, the inlined ones first. The unwinder sets their `pc` and `trust`.
    pub frames: Vec<Frame>,
    /// Its caller. With `None`, unwind tables, frame pointers and scanning are tried.
    pub caller: Option<Cursor>,
}

/// A call that a signal's handler made up, to leave the handler and still report the fault.
pub struct InjectedCall {
    /// The frame that faulted.
    pub interrupted: Cursor,
    /// The fault, if the runtime kept it and is ending the process over it.
    pub fault: Option<Fault>,
}

/// What an address is to a runtime.
#[derive(Clone, Debug, PartialEq)]
pub enum ManagedPlace {
    /// Generated code, with the methods that run there, the inlined ones first.
    Code(Vec<Frame>),
    /// Part of an object.
    Object(Fact<HeapObject>),
    /// Anything else, in a few words: `the Java heap`.
    Region(String),
}

/// A runtime that is loaded, but whose structures cannot be read.
struct Unreadable {
    kind: RuntimeKind,
    reason: String,
}

impl Unreadable {
    fn boxed(kind: RuntimeKind, reason: impl Into<String>) -> Box<dyn ManagedRuntime> {
        Box::new(Self { kind, reason: reason.into() })
    }
}

impl ManagedRuntime for Unreadable {
    fn describe(&self, _process: &Process, crash: &mut Crash) {
        crash.runtime.kind.get_or_insert(self.kind);
        crash.note_gap(format!("{}'s own structures cannot be read: {}.", self.kind.title(), self.reason), None);
    }
}

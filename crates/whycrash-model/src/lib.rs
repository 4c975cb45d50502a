//! The facts of a crash and its diagnosis, whatever they were read from.
//!
//! Readers fill in a [`Crash`] and never name a cause. Rules read it and never learn which format it came from.
//! A [`Report`] is what users see and store.
//!
//! Packed dumps hold a serialised [`Crash`], and users keep serialised [`Report`]s. So a field or variant may be
//! added, with a default, but none may be renamed or removed.

mod address;
pub mod c_library;
mod crash;
mod diagnosis;
mod fact;
mod fault;
mod last_words;
mod memory;
mod merge;
mod module;
mod observation;
mod printable;
mod question;
mod report;
mod runtime;
mod signal;
mod thread;
mod windows;

pub use address::{Address, AddressRange, PAGE_OFFSET_MASK};
pub use crash::{Crash, Gap, Os, Process};
pub use diagnosis::{Alternative, Cause, Certainty, Diagnosis, Evidence, KnownIssueMatch};
pub use fact::Fact;
pub use fault::{Fault, FaultCode};
pub use memory::{ListedInstruction, Mapping, MappingKind, Memory, Permissions};
pub use merge::{Merger, merge};
pub use module::{Module, file_name};
pub use observation::{CheckerFinding, Guard, HeapObject, Observation};
pub use printable::{is_printable, low_half_is_text, printable_bytes};
pub use question::{Inspector, Question};
pub use report::{CodeLine, Context, FaultReport, Kinship, ModuleReport, Report, SCHEMA_VERSION, ThreadReport};
pub use runtime::{Activity, Runtime, RuntimeKind};
pub use signal::Signal;
pub use thread::{Frame, FrameKind, Repeat, Thread, Trust, fold_recursion};
pub use whycrash_isa::{Access, Arch, Cpu, Feature, FloatException, Registers};

//! Reads cores and minidumps: unwinding, naming, managed runtimes and packing.
//!
//! A format's reader fills in a [`Process`]. A [`Dump`] unwinds and names its threads, finds the original fault and
//! answers the rules' questions, the same way for every format.
//!
//! A dump is untrusted. Every count, length and loop that it drives is bounded, and what cannot be read costs only
//! its own part of the result.

mod answers;
mod dump;
pub mod elf_core;
mod error;
mod excerpts;
mod machine;
pub mod minidump;
mod missing_files;
mod origin;
pub mod pack;
mod place;
mod process;
pub mod runtimes;
mod siginfo;
mod source;
mod spill;
mod stack_extent;
mod unwind;
pub mod write;

pub use dump::{Dump, Threads};
pub use error::Error;
pub use place::Place;
pub use process::{DumpedMemory, LoadedModule, Process, Segment, ThreadState, Words};
pub use source::Source;
pub use spill::{LARGEST_STREAM, LARGEST_UNSIZED_STREAM, largest_expansion};
pub use unwind::{Cursor, MOST_FRAMES, MOST_LISTED_FRAMES, frames_of_calls};

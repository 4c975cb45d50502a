//! Reads cores and minidumps: unwinding, naming, managed runtimes and packing.

pub mod minidump;
pub mod pack;
pub mod runtimes;
pub mod write;

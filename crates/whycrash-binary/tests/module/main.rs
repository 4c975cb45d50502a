//! Reads programs that the system's compilers build, in the forms in which distributions ship them.
#![cfg(target_os = "linux")]

mod compression;
mod damage;
mod demangling;
mod names;
mod pointers;
mod unwinding;
mod variables;
mod workshop;

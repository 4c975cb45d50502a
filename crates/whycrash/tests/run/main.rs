//! `whycrash run`, on programs that are compiled for the purpose and on real ones.
#![cfg(target_os = "linux")]

mod catching;
#[cfg(target_arch = "x86_64")]
mod float_traps;
mod manners;
#[cfg(target_arch = "x86_64")]
mod older_cpu;
#[cfg(target_arch = "x86_64")]
mod real_programs;
mod series;
#[path = "../support/mod.rs"]
mod support;
mod watching;

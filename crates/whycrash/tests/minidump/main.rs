//! Minidumps, the symbol files of Windows, macOS and Breakpad, and symbol servers.

#[path = "../support/mod.rs"]
mod support;

mod breakpad;
mod builder;
mod damage;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod debuginfod;
mod exceptions;
mod look_alikes;
mod loopback;
mod searching;
mod servers;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod toolchains;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod unwind_tables;
mod wine;

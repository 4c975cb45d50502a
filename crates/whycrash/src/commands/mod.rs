//! One module for each command: its arguments, and how its result is laid out.

pub mod audit;
pub mod cpu;
pub mod explain;
pub mod generate;
pub mod inspect;
pub mod pack;
pub mod run;
pub mod triage;

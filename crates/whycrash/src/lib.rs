//! Names the cause of a crash, shows the proof and says what to do.
//!
//! This API is **unstable**: any release may change it. The command line and the JSON are the stable interfaces.

pub mod cli;
mod commands;
pub mod files;
#[cfg(test)]
mod generated_docs;
pub mod output;
pub mod pipeline;
pub mod servers;

pub use commands::explain::Explanation;

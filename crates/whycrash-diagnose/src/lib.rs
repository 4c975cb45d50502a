//! Rules that name the cause of a crash; known issues, signatures and grouping.
//!
//! Everything here is a pure function of a [`Crash`](whycrash_model::Crash). No rule knows where a fact came from.

mod advice;
mod case;
mod diagnoser;
mod finding;
mod known_issues;
mod pattern;
mod report;
mod rules;
mod signature;
mod triage;

pub use case::frames::bare_name;
pub use diagnoser::{Diagnoser, questions};
pub use known_issues::{KnownIssueError, KnownIssues};
pub use pattern::matches as matches_pattern;
pub use rules::{RULES, Rule};
pub use triage::{Bucket, Correlation, Property, Triage, informativeness};

//! Finds the instructions that a binary can reach and a CPU lacks, and the checks that guard them.
//!
//! | Stage | Module | Result |
//! |---|---|---|
//! | Sweep | `program` | Functions, and the links between them and their data. One parallel pass, whatever the CPU. |
//! | Guards | `guards` | For any instruction, whether a check keeps the CPU from it. Computed only where it can matter. |
//! | Verdict | `verdict` | What the CPU can run into, and what it cannot avoid. |
//!
//! Doubt has a direction in each: bytes that may be data are not code, a branch that may be a check is one, and a path
//! that may leave is no proof. No rule looks at the names of the audited code.

mod families;
mod file;
mod findings;
mod float_mode;
mod guards;
mod machine;
mod needed;
mod package;
mod platform;
mod program;
mod report;
mod sites;
mod verdict;

pub use file::{Check, Guarding, guard_at};
pub use package::{Options, audit};
pub use report::{Audit, FileAudit, Finding, FindingKind, Needs, Passed, Root, Verdict};
pub use sites::{Site, SiteKind, float_control_sites, sites};

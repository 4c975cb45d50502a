//! The cause of a crash, its proof, and what to do.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use whycrash_isa::Feature;

/// The cause of a crash, its proof, and what to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Diagnosis {
    /// The deepest cause that the facts support.
    pub cause: Cause,
    /// How sure that is.
    pub certainty: Certainty,
    /// The cause in one line.
    pub summary: String,
    /// The CPU features whose lack caused the crash.
    pub missing_features: Vec<Feature>,
    /// The facts that the cause rests on.
    pub evidence: Vec<Evidence>,
    /// Other causes that the facts allow.
    pub alternatives: Vec<Alternative>,
    /// What to do, the most useful first. Commands are in backticks.
    pub next_steps: Vec<String>,
    /// Public bugs that the crash resembles.
    pub known_issues: Vec<KnownIssueMatch>,
}

/// Why a process died.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The CPU, operating system or hypervisor lacks a feature that the instruction needs.
    UnsupportedInstruction,
    /// The program ran a trap instruction or failed fast, with no deeper reason visible.
    DeliberateTrap,
    /// The pc is at null, in data, in unmapped memory or in damaged code.
    BadJump,
    /// A floating-point exception that someone unmasked.
    FpTrap,
    /// Integer division by zero, or its overflow.
    IntegerDivide,
    /// A load or store through null, or null plus a field offset.
    NullDereference,
    /// A wild, unmapped or non-canonical address.
    InvalidAddress,
    /// The address is mapped, but the access is not permitted.
    ProtectionViolation,
    /// The instruction needs an alignment that the address lacks.
    MisalignedAccess,
    /// A mapped file shrank, or its storage failed or filled up.
    MappedFileError,
    /// The stack ran out.
    StackOverflow,
    /// A stack cookie or return address was overwritten.
    StackSmash,
    /// The allocator found damage, or a double or invalid free.
    HeapCorruption,
    /// Memory was used after it was freed.
    UseAfterFree,
    /// An access ran off the end of a buffer.
    OutOfBounds,
    /// A collector met a reference that is no valid object.
    GcBadReference,
    /// An assertion, panic or fatal check failed.
    Assertion,
    /// Nothing caught a C++ or managed exception.
    UncaughtException,
    /// The program called `abort`, with no deeper reason visible.
    Abort,
    /// An allocation failed, or the kernel killed the process for memory.
    OutOfMemory,
    /// Another process sent the signal, or seccomp did.
    Killed,
    /// The evidence does not say.
    #[default]
    Unknown,
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// How sure a diagnosis is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Certainty {
    /// The cause is unknown.
    #[default]
    Undetermined,
    /// The best explanation, by inference or by a known issue.
    Likely,
    /// The cited facts leave no other explanation.
    Proven,
}

impl fmt::Display for Certainty {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// One step of a proof.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    /// What is so.
    pub claim: String,
    /// Where to check it.
    pub source: String,
}

/// Another cause that the facts allow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Alternative {
    /// The cause.
    pub cause: Cause,
    /// What would point to it.
    pub sign: String,
}

/// A public bug that a crash resembles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KnownIssueMatch {
    /// A stable name for it.
    pub id: String,
    /// What goes wrong.
    pub title: String,
    /// Its page in the project's tracker.
    pub url: String,
    /// The release that is known to fix it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fixed_in: Option<String>,
    /// How to avoid it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workaround: Option<String>,
}

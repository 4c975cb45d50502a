//! The result of an audit, as the JSON output has it.

use schemars::JsonSchema;
use serde::Serialize;
use whycrash_isa::{Arch, Feature};

/// The result of `audit`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Audit {
    /// The CPU that was asked about.
    pub cpu: Option<String>,
    /// The files that were named, then the libraries that they find relative to themselves.
    pub files: Vec<FileAudit>,
    /// Binaries that were left out, such as those for another architecture.
    pub skipped: Vec<Passed>,
    /// What could not be read.
    pub errors: Vec<Passed>,
}

/// A file that was not audited.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Passed {
    /// Its path.
    pub path: String,
    /// Why not.
    pub reason: String,
}

/// Whether a file runs on a CPU, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// It holds no instruction that the CPU lacks.
    Compatible,
    /// It holds such instructions, and no unguarded use was found.
    Guarded,
    /// Reachable code could not be decoded.
    Unknown,
    /// Such an instruction is reachable with no check, or behind a check for the wrong feature.
    MayCrash,
    /// Loading or starting it cannot avoid such an instruction.
    WillCrash,
}

impl Verdict {
    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Compatible => "compatible",
            Self::Guarded => "guarded",
            Self::Unknown => "unknown",
            Self::MayCrash => "may-crash",
            Self::WillCrash => "will-crash",
        }
    }

    /// Whether it fails a gate.
    pub fn fails(self) -> bool {
        self >= Self::Unknown
    }
}

/// How control enters a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Root {
    /// An IFUNC resolver, which the loader runs.
    Resolver,
    /// A constructor, which the loader runs.
    Constructor,
    /// A program's entry point or `main`.
    Start,
    /// What Python, Node or the JVM calls after loading the file.
    LoadHook,
    /// A function in the method tables of a Python module.
    Method,
    /// A function that other modules can call.
    Export,
}

/// What a finding says, from the gravest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    /// No path through a root avoids an instruction that the CPU lacks.
    Unavoidable,
    /// A library that is loaded with the file fails on the CPU.
    NeededLibrary,
    /// Such an instruction is behind a check that the CPU passes.
    WrongCheck,
    /// Such an instruction is reachable with no check.
    Unguarded,
    /// Reachable bytes could not be decoded.
    Undecodable,
    /// The CPU runs an instruction as another one, and so computes a wrong result.
    WrongResult,
    /// A check for AVX does not ask whether the operating system has enabled it.
    NoXgetbv,
    /// A constructor changes the floating-point mode of the thread that loads the file, and of all that it starts.
    FloatMode,
    /// The file tests the CPU at its start, and exits on this one.
    Refusal,
    /// With no CPU given: an instruction that raises the level that the file needs.
    Requirement,
}

/// One thing found in a file. There is at most one of each kind for a function.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Finding {
    /// What it says.
    pub kind: FindingKind,
    /// The same in a sentence.
    pub summary: String,
    /// The features that the function uses there and the CPU lacks, the most specific first.
    pub features: Vec<Feature>,
    /// The features that were tested on the way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checked_features: Vec<Feature>,
    /// The first such instruction's address, as a disassembler of the file shows it.
    pub address: Option<String>,
    /// That instruction.
    pub instruction: Option<String>,
    /// The function that holds it.
    pub function: Option<String>,
    /// Its source file.
    pub file: Option<String>,
    /// Its source line.
    pub line: Option<u32>,
    /// How many such instructions the function has.
    pub places: usize,
    /// Where the path starts.
    pub root: Option<Root>,
    /// The functions from the root to this one, by name or address. The middle of a long path is `...`.
    pub call_path: Vec<String>,
    /// The compiler flag that probably put the instruction there.
    pub likely_flag: Option<String>,
    /// The path of the needed library that fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<String>,
}

/// The audit of one executable or library.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FileAudit {
    /// Its path. A member of an archive is `archive!member`.
    pub path: String,
    /// Its architecture. A universal file has an audit for each.
    pub arch: Arch,
    /// Its verdict for the CPU, or for the level that it needs if no CPU was given.
    pub verdict: Verdict,
    /// Every feature that its code uses and the CPU lacks, guarded or not.
    pub missing_features: Vec<Feature>,
    /// Those of them that it can run into.
    pub unguarded_features: Vec<Feature>,
    /// How many instructions it can run into.
    pub unguarded_places: usize,
    /// In how many functions they are.
    pub unguarded_functions: usize,
    /// Whether the whole file was compiled for a feature that the CPU lacks.
    pub raised_baseline: bool,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// How many findings were left out.
    pub more_findings: usize,
    /// How many exports use a missing feature and leave the check to their callers.
    pub exported_kernels: usize,
    /// What it needs, if no CPU was given.
    #[serde(flatten)]
    pub needs: Option<Needs>,
    /// Why the verdict does not count towards the exit status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignored: Option<String>,
}

impl FileAudit {
    /// Whether it fails a gate.
    pub fn fails(&self) -> bool {
        self.verdict.fails() && self.ignored.is_none()
    }
}

/// What a file asks of a CPU.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Needs {
    /// The oldest level on which it runs, such as `x86-64-v2`.
    pub oldest_level: String,
    /// The features that it needs besides those of that level.
    pub required_features: Vec<Feature>,
    /// The features that it uses only after a check.
    pub optional_features: Vec<Feature>,
}

//! The record of one diagnosed crash, as `--format json` and `ndjson` write it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use whycrash_isa::{Arch, Feature};

use crate::{Activity, Address, Diagnosis, Frame, Gap, Os, RuntimeKind};

/// The value of `schema` in every JSON document.
pub const SCHEMA_VERSION: u32 = 1;

/// One diagnosed crash. It holds nothing that is unsafe to post.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Report {
    /// The signal's name, or a Windows exception code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// The architecture of the process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// Its language runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<RuntimeKind>,
    /// What the crashed thread was doing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<Activity>,
    /// Where the original fault happened.
    pub fault: FaultReport,
    /// The cause, its proof, and what to do.
    pub diagnosis: Diagnosis,
    /// The cause and the frames that matter. Crashes with one signature are taken for one bug.
    pub signature: String,
    /// How triage finds the same bug under another signature.
    pub kinship: Kinship,
    /// How often the inputs record this crash.
    pub count: u64,
    /// The files that it was read from.
    pub inputs: Vec<String>,
    /// The process and its machine.
    pub context: Context,
    /// The threads, the crashed one first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<ThreadReport>,
    /// The executables and libraries. They are listed with `--all-threads`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<ModuleReport>,
    /// Evidence that is missing, unreadable or at odds with the rest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
}

/// Opaque keys through which a crash with thin evidence, such as no symbols, finds a better-documented twin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Kinship {
    /// How well the crash is documented. Higher is better.
    pub grade: u8,
    /// The keys under which other crashes may join this one.
    pub offers: Vec<String>,
    /// The keys under which this one may join another, the surest first.
    pub seeks: Vec<String>,
}

/// Where the original fault happened.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FaultReport {
    /// The program counter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pc: Option<Address>,
    /// The address of the failed access.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    /// The file name of the module that holds the pc.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// The demangled name of the function that holds the pc.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The innermost function of the program's own code, where the pc is in a library that works for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    /// The faulting instruction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<String>,
    /// The instructions around it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disassembly: Vec<CodeLine>,
    /// The general registers, with `--all-threads`. Of a dump, only small integers and pointers unless `--show-data`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub registers: BTreeMap<String, Address>,
}

/// One line of a disassembly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CodeLine {
    /// The instruction's address.
    pub address: Address,
    /// Its assembly text.
    pub text: String,
    /// Whether it is the one that faulted.
    pub faulting: bool,
}

/// The process and its machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Context {
    /// The program's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// The process id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// When it crashed, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<i64>,
    /// How long it had run, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uptime: Option<u64>,
    /// The name of the crashed thread's `GetLastError`, unless that is zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// How many handles or file descriptors the process had open, by their type.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub handles: BTreeMap<String, u64>,
    /// The machine's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The operating system.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os: Option<Os>,
    /// Its release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os_version: Option<String>,
    /// The processor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<String>,
    /// The commonly used features that the processor is known to lack.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cpu_lacks: Vec<Feature>,
    /// The release of the language runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_version: Option<String>,
    /// Whether the evidence lists the loaded modules, so that one which is not named was not loaded.
    pub lists_modules: bool,
    /// The agents and profilers that the runtime loaded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<String>,
    /// The loaded libraries that belong neither to the system's C library nor to the runtime.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<String>,
}

/// A thread and its stack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ThreadReport {
    /// The operating system's id for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// Its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Whether the fault happened on it.
    pub crashed: bool,
    /// Its frames, innermost first, starting at the original fault.
    pub frames: Vec<Frame>,
}

/// An executable or shared library.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ModuleReport {
    /// Its file name.
    pub name: String,
    /// Its load base.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<Address>,
    /// Its version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Its build id, or on Windows its time stamp and size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// Whether it was unloaded before the crash.
    pub unloaded: bool,
}

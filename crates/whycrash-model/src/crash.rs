//! Everything that is known about one crash.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use whycrash_isa::{Arch, Cpu};

use crate::{Fact, Fault, Frame, ListedInstruction, Mapping, Memory, Module, Observation, Runtime, Thread};

/// Everything that is known about one crash, or one piece of it before [`merge`](crate::merge).
///
/// A piece with no fault, frames or observations only describes the machine or the runtime.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    /// The names of the inputs that it was read from.
    pub inputs: Vec<String>,
    /// The architecture of the process.
    pub arch: Option<Arch>,
    /// The operating system.
    pub os: Option<Os>,
    /// Which process it was.
    pub process: Process,
    /// The processor of the crashed machine.
    pub cpu: Option<Fact<Cpu>>,
    /// The language runtime.
    pub runtime: Runtime,
    /// The original fault.
    pub fault: Fault,
    /// The faulting instruction, where `memory` does not hold it.
    pub instruction: Option<Fact<ListedInstruction>>,
    /// The threads. Evidence that names only the place of the fault gives one crashed thread with one frame.
    pub threads: Vec<Thread>,
    /// The executables and libraries.
    pub modules: Vec<Module>,
    /// Ranges of the address space.
    pub mappings: Vec<Mapping>,
    /// Whether `mappings` is complete, so that any other address is unmapped.
    pub all_mappings_known: bool,
    /// The code around the pc, the top of the stack and the instruction's memory operand, as far as they are known.
    pub memory: Memory,
    /// What the process and tools said, in order, and the answers to costly questions.
    pub observations: Vec<Fact<Observation>>,
    /// Whether values come from a dump, so that one which looks like text may be a piece of a secret.
    pub holds_private_data: bool,
    /// How many more times the same crash was recorded.
    pub repeats: u64,
    /// What could not be read or does not agree, and how to get it.
    pub gaps: Vec<Gap>,
}

/// An operating system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the variants are the systems' names")]
pub enum Os {
    Linux,
    Android,
    Windows,
    Macos,
    Freebsd,
    Aix,
    Zos,
}

/// Which process crashed, where and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Its id.
    pub id: Option<u32>,
    /// The program's name, without a folder or arguments.
    pub name: Option<String>,
    /// The machine's name.
    pub host: Option<String>,
    /// The release of the operating system or kernel.
    pub os_version: Option<String>,
    /// When it crashed, in seconds since 1970. A time without a zone is taken as UTC.
    pub time: Option<i64>,
    /// How long it had run, in seconds.
    pub uptime: Option<u64>,
    /// The name of the crashed thread's `GetLastError`, unless that is zero.
    pub last_error: Option<String>,
    /// How many handles or file descriptors it had open, by their type.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub handles: BTreeMap<String, u64>,
}

/// Evidence that is missing, unreadable or at odds with the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// What is wrong, as a sentence.
    pub problem: String,
    /// The option or command that would mend it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.problem)?;
        self.remedy.iter().try_for_each(|remedy| write!(formatter, " {remedy}"))
    }
}

impl Crash {
    /// The thread on which the fault happened.
    pub fn crashed_thread(&self) -> Option<&Thread> {
        self.threads.iter().find(|thread| thread.crashed)
    }

    /// The thread on which the fault happened. It is added if there is none yet.
    pub fn crashed_thread_mut(&mut self) -> &mut Thread {
        let index = self.threads.iter().position(|thread| thread.crashed).unwrap_or_else(|| {
            self.threads.insert(0, Thread { crashed: true, ..Thread::default() });
            0
        });
        &mut self.threads[index]
    }

    /// The frames of the crashed thread, from the original fault outwards.
    pub fn frames(&self) -> &[Frame] {
        self.crashed_thread().map_or(&[], |thread| &thread.frames)
    }

    /// The pc at the fault.
    pub fn pc(&self) -> Option<u64> {
        self.fault.pc.as_ref().map(|pc| pc.value)
    }

    /// The module that covers `address`. A loaded one goes before one that was there earlier.
    pub fn module_at(&self, address: u64) -> Option<&Module> {
        let covering = self.modules.iter().filter(|module| module.range.is_some_and(|range| range.contains(address)));
        covering.min_by_key(|module| module.unloaded)
    }

    /// The mapping that covers `address`.
    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        self.mappings.iter().find(|mapping| mapping.range.contains(address))
    }

    /// Records something that the evidence states.
    pub fn observe(&mut self, observation: Observation, source: impl Into<String>) {
        self.observations.push(Fact::stated(observation, source));
    }

    /// Records evidence that is missing or unreadable, once.
    pub fn note_gap(&mut self, problem: impl Into<String>, remedy: Option<String>) {
        let gap = Gap { problem: problem.into(), remedy };
        if !self.gaps.contains(&gap) {
            self.gaps.push(gap);
        }
    }

    /// Whether this tells of a process that died or was dumped, and not only of its surroundings.
    pub fn is_crash(&self) -> bool {
        self.fault.signal.is_some()
            || self.fault.pc.is_some()
            || !self.frames().is_empty()
            || self.observations.iter().any(|fact| fact.value.ends_process())
    }
}

impl Observation {
    /// Whether this is only ever said of a process that died or was dumped.
    pub fn ends_process(&self) -> bool {
        matches!(
            self,
            Self::AllocatorComplaint { .. }
                | Self::StackCookieDamaged { .. }
                | Self::BufferCheckFailed { .. }
                | Self::CheckFailed { .. }
                | Self::UncaughtException { .. }
                | Self::StackExhausted { .. }
                | Self::AllocationFailed { .. }
                | Self::KilledForMemory { .. }
                | Self::Terminated { .. }
                | Self::Checker { .. }
                | Self::ReferenceRejected { .. }
                | Self::ReturnAddressRejected { .. }
                | Self::DumpRequested { .. }
        )
    }
}

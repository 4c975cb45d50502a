//! The facts that a known issue is recognised by.

use std::collections::BTreeMap;

use serde::Deserialize;
use whycrash_isa::Support;
use whycrash_model::{Activity, Arch, Feature, Frame, Observation, Os, RuntimeKind, Signal};

use super::version::VersionRange;
use crate::case::Case;
use crate::case::frames::bare_name;
use crate::pattern::matches;

const STACK_DEPTH: usize = 64;

/// Every list that is not empty must hold. One entry of a list is enough, except in `stack`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Conditions {
    signal: Vec<SignalName>,
    arch: Vec<Arch>,
    os: Vec<Os>,
    runtime: Vec<RuntimeKind>,
    activity: Vec<Activity>,
    module: Vec<String>,
    function: Vec<String>,
    stack: Vec<String>,
    thread: Vec<String>,
    message: Vec<String>,
    instruction: Vec<String>,
    compiling: Vec<String>,
    loaded: Vec<String>,
    /// Every one must have its value.
    registers: BTreeMap<String, u64>,
    /// These two hold unless the evidence contradicts them, since most reports give neither.
    versions: Vec<VersionRange>,
    cpu_lacks: Vec<Feature>,
}

/// A POSIX name, which also stands for the Windows exceptions of its kind, or one Windows code.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct SignalName(Signal);

impl TryFrom<String> for SignalName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Signal::from_name(&name)
            .map(Self)
            .ok_or_else(|| format!("`{name}` is no signal; write one like `SIGSEGV` or `0xC0000005`"))
    }
}

fn is_among<T: PartialEq>(allowed: &[T], value: Option<T>) -> bool {
    allowed.is_empty() || value.is_some_and(|value| allowed.contains(&value))
}

fn any_matches(patterns: &[String], names: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
    patterns.is_empty() || names.into_iter().any(|name| patterns.iter().any(|pattern| matches(pattern, name.as_ref())))
}

fn function_of(frame: &Frame) -> Option<String> {
    frame.function.as_deref().map(bare_name)
}

fn message_of(observation: &Observation) -> Option<&str> {
    match observation {
        Observation::AllocatorComplaint { message }
        | Observation::CheckFailed { message, .. }
        | Observation::AllocationFailed { message }
        | Observation::CpuWarning { message, .. }
        | Observation::ReferenceRejected { message, .. }
        | Observation::LastWords { message }
        | Observation::UncaughtException { message: Some(message), .. } => Some(message),
        _ => None,
    }
}

impl Conditions {
    pub fn is_specific(&self) -> bool {
        let lists =
            [&self.module, &self.function, &self.stack, &self.thread, &self.message, &self.instruction, &self.loaded];
        lists.iter().any(|list| !list.is_empty()) || !self.runtime.is_empty()
    }

    pub fn hold(&self, case: &Case) -> bool {
        let crash = case.crash;
        // The fault may be in a helper of the C library, so the first frame of the program's own code counts too.
        let places = || case.top_frame().into_iter().chain(case.culprit().map(|frame| frame.value));
        let thread = crash.crashed_thread().and_then(|thread| thread.name.as_deref()).or(crash.process.name.as_deref());
        let on_stack = |pattern: &String| {
            let mut frames = crash.frames().iter().take(STACK_DEPTH);
            frames.any(|frame| function_of(frame).iter().chain(&frame.module).any(|name| matches(pattern, name)))
        };
        let is_present =
            |feature: &Feature| crash.cpu.as_ref().is_some_and(|cpu| cpu.value.support(feature) == Support::Present);
        let signal = crash.fault.signal.as_ref().map(|signal| signal.value);
        let is_signal = |name: &SignalName| [signal, signal.and_then(Signal::posix)].contains(&Some(name.0));
        (self.signal.is_empty() || self.signal.iter().any(is_signal))
            && is_among(&self.arch, case.arch)
            && is_among(&self.os, crash.os)
            && is_among(&self.runtime, case.runtime)
            && is_among(&self.activity, case.activity.as_ref().map(|activity| activity.value))
            && any_matches(&self.module, places().filter_map(|frame| frame.module.as_deref()))
            && any_matches(&self.function, places().filter_map(function_of))
            && any_matches(&self.thread, thread)
            && any_matches(&self.message, crash.observations.iter().filter_map(|fact| message_of(&fact.value)))
            && any_matches(&self.instruction, case.instruction.iter().map(|instruction| &instruction.value.mnemonic))
            && any_matches(&self.compiling, crash.runtime.compiling.iter().map(|method| &method.value))
            && any_matches(&self.loaded, crash.modules.iter().map(|module| module.name()))
            && self.stack.iter().all(on_stack)
            && self.registers.iter().all(|(name, value)| {
                crash.fault.registers.as_ref().is_some_and(|known| known.value.get(name) == Some(*value))
            })
            && (self.cpu_lacks.is_empty() || !self.cpu_lacks.iter().all(is_present))
            && (self.versions.is_empty()
                || self.version(case).is_none_or(|version| self.versions.iter().any(|range| range.contains(version))))
    }

    /// The runtime's version if the issue names a runtime, and otherwise that of its module.
    fn version<'a>(&self, case: &Case<'a>) -> Option<&'a str> {
        if !self.runtime.is_empty() {
            return case.crash.runtime.version.as_ref().map(|version| version.value.as_str());
        }
        let mut named = case
            .crash
            .modules
            .iter()
            .filter(|module| self.module.iter().any(|pattern| matches(pattern, module.name())));
        named.find_map(|module| module.version.as_deref())
    }

    /// What was compared, for use in a sentence.
    pub fn describe(&self, case: &Case) -> String {
        let version =
            self.version(case).filter(|_| !self.versions.is_empty()).map(|version| format!("version ({version})"));
        let cpu = case.crash.cpu.as_ref().and_then(|cpu| {
            self.cpu_lacks
                .iter()
                .find(|feature| matches!(cpu.value.support(feature), Support::Absent | Support::Disabled))
        });
        let parts = [
            ("signal", self.signal.is_empty()),
            ("architecture", self.arch.is_empty()),
            ("runtime", self.runtime.is_empty()),
            ("module", self.module.is_empty()),
            ("function", self.function.is_empty()),
            ("stack", self.stack.is_empty()),
            ("thread", self.thread.is_empty()),
            ("activity", self.activity.is_empty()),
            ("message", self.message.is_empty()),
            ("instruction", self.instruction.is_empty()),
            ("method being compiled", self.compiling.is_empty()),
            ("registers", self.registers.is_empty()),
            ("loaded modules", self.loaded.is_empty()),
        ];
        let named = parts.into_iter().filter(|(_, unused)| !unused).map(|(name, _)| name.to_owned());
        let mut compared: Vec<String> =
            named.chain(version).chain(cpu.map(|feature| format!("CPU (no {feature})"))).collect();
        let last = compared.pop().unwrap_or_default();
        if compared.is_empty() { format!("its {last}") } else { format!("its {} and {last}", compared.join(", ")) }
    }
}

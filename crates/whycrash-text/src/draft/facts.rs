//! Writes facts into the draft, each with the current line as its source.

use std::mem;

use whycrash_model::{
    Activity, Address, AddressRange, Arch, Fact, Fault, FaultCode, Module, Observation, Os, RuntimeKind, Signal,
    file_name,
};

use super::Draft;
use crate::parse::signals;

/// The most observations of one piece that are kept.
const MAX_OBSERVATIONS: usize = 256;
/// The most modules of one piece that are kept.
const MAX_MODULES: usize = 2048;
/// The most characters of a message or a name that are kept.
const MAX_MESSAGE: usize = 400;

/// A message or a name as it is kept.
pub(crate) fn message(text: &str) -> String {
    let text = text.trim();
    text.char_indices().nth(MAX_MESSAGE).map_or(text, |(end, _)| &text[..end]).to_owned()
}

impl Draft {
    pub fn source(&self) -> String {
        self.stream.source(self.stream.line)
    }

    pub fn stated<T>(&self, value: T) -> Option<Fact<T>> {
        Some(Fact::stated(value, self.source()))
    }

    pub fn inferred<T>(&self, value: T) -> Option<Fact<T>> {
        Some(Fact::inferred(value, self.source()))
    }

    pub fn signal(&self) -> Option<Signal> {
        self.crash.fault.signal.as_ref().map(|signal| signal.value)
    }

    pub fn code(&self) -> Option<FaultCode> {
        self.crash.fault.code.as_ref().map(|code| code.value)
    }

    pub fn set_signal(&mut self, signal: Signal) {
        self.crash.fault.signal = self.stated(signal);
    }

    /// Records the signal that follows from what was said, unless one is known.
    pub fn imply_signal(&mut self, signal: Signal) {
        if self.signal().is_none() {
            self.crash.fault.signal = self.inferred(signal);
        }
    }

    pub fn set_code(&mut self, code: FaultCode) {
        self.crash.fault.code = self.stated(code);
    }

    pub fn set_pc(&mut self, pc: Option<u64>) {
        if let Some(pc) = pc {
            self.crash.fault.pc = self.stated(pc);
        }
    }

    /// Takes the facts that `fault` has.
    fn set_fault(&mut self, fault: Fault) {
        let known = &mut self.crash.fault;
        let is_known = known
            .signal
            .as_ref()
            .zip(fault.signal.as_ref())
            .is_some_and(|(known, signal)| !known.inferred && known.value == signal.value);
        if !is_known {
            known.signal = fault.signal;
        }
        known.code = fault.code.or(known.code.take());
        known.address = fault.address.or(known.address.take());
        known.access = fault.access.or(known.access.take());
        known.registers = fault.registers.or(known.registers.take());
    }

    pub fn set_siginfo(&mut self, signal: Signal, code: Option<FaultCode>, address: Option<u64>) {
        let known = code.or(self.code());
        let fault = Fault::from_siginfo(signal, known, address, &self.source());
        self.set_fault(Fault { code: fault.code.filter(|_| code.is_some()), ..fault });
        // For these the address is that of the instruction.
        if matches!(signal, Signal::Ill | Signal::Fpe) && known.is_some_and(|code| !code.is_software()) {
            self.site.pc = self.site.pc.or(address.filter(|&address| address != 0).map(Address));
        }
    }

    /// Corrects the `si_code` of macOS on Arm, which has only one for each of SIGSEGV and SIGBUS.
    pub fn distrust_apple_code(&mut self) {
        let is_apple_arm = self.crash.os == Some(Os::Macos) && !self.crash.arch.is_some_and(Arch::is_x86);
        let code = &mut self.crash.fault.code;
        *code = code.take().and_then(|code| match code.value {
            FaultCode::AccessDenied if is_apple_arm => Some(Fact::inferred(FaultCode::Unmapped, code.source)),
            FaultCode::Misaligned if is_apple_arm => None,
            _ => Some(code),
        });
    }

    /// Reads the `si_code` that `text` names or describes.
    pub fn set_described_siginfo(&mut self, signal: Signal, text: &str, address: Option<u64>) {
        self.set_siginfo(signal, signals::code_in(signal, text), address);
    }

    pub fn set_exception(&mut self, code: u32, parameters: &[u64]) {
        self.set_fault(Fault::from_windows(code, parameters, &self.source()));
        self.crash.os = Some(Os::Windows);
    }

    pub fn set_activity(&mut self, activity: Activity) {
        self.crash.runtime.activity = self.stated(activity);
    }

    pub fn set_version(&mut self, version: Option<&str>) {
        if let Some(version) = version {
            self.crash.runtime.version = self.stated(message(version));
        }
    }

    /// Records a runtime's release, apart from the current piece.
    pub fn aside_version(&mut self, kind: RuntimeKind, version: &str) {
        self.aside(|piece, source| {
            (piece.runtime.kind, piece.runtime.version) = (Some(kind), Some(Fact::stated(message(version), source)));
        });
    }

    /// Takes the program's name from its path.
    pub fn set_program(&mut self, path: &str) {
        let name = file_name(path.trim().trim_matches(['\'', '"', '`']));
        self.crash.process.name = Some(message(name)).filter(|name| !name.is_empty());
    }

    /// Takes what is known of the crashed thread.
    pub fn set_thread(&mut self, id: Option<u64>, name: Option<&str>) {
        let thread = self.crash.crashed_thread_mut();
        (thread.id, thread.name) = (id.or(thread.id), name.map(message).or(thread.name.take()));
    }

    /// Records an observation, once.
    pub fn observe(&mut self, observation: Observation) {
        let known = &self.crash.observations;
        if known.len() < MAX_OBSERVATIONS && !known.iter().any(|fact| fact.value == observation) {
            self.crash.observe(observation, self.source());
        }
    }

    /// Records an observation that the line only suggests.
    pub fn suspect(&mut self, observation: Observation) {
        let known = self.crash.observations.len();
        self.observe(observation);
        self.crash.observations[known..].iter_mut().for_each(|fact| fact.inferred = true);
    }

    /// Learns that the last observation is only a guess.
    pub fn doubt_last_observation(&mut self) {
        self.crash.observations.last_mut().into_iter().for_each(|fact| fact.inferred = true);
    }

    pub fn observe_failed_check(&mut self, text: &str, location: Option<&str>) {
        self.observe(Observation::CheckFailed { message: message(text), location: location.map(message) });
    }

    pub fn observe_bad_reference(&mut self, text: &str, value: Option<u64>) {
        self.observe(Observation::ReferenceRejected { message: message(text), value, register: None, method: None });
    }

    pub fn observe_emulator(&mut self, name: &str) {
        self.observe(Observation::Emulated { by: name.to_owned() });
    }

    pub fn last_observation(&mut self) -> Option<&mut Observation> {
        self.crash.observations.last_mut().map(|fact| &mut fact.value)
    }

    /// Whether something was said that only a dying process says.
    pub fn has_last_words(&self) -> bool {
        self.crash.observations.iter().any(|fact| fact.value.ends_process())
    }

    /// Learns of a row of a listing or a hex dump.
    pub fn note_listed_address(&mut self, address: u64) {
        if mem::take(&mut self.pc_is_next) && self.site.pc.is_none() && !self.past_fault {
            self.site.pc = Some(Address(address));
        }
    }

    /// The module with this path or name. It is added if it is new.
    pub fn module(&mut self, path: &str) -> Option<&mut Module> {
        let path = path.trim();
        let name = file_name(path);
        let modules = &mut self.crash.modules;
        let is_same = |module: &Module| module.path.ends_with(name) && module.name().len() == name.len();
        let index = match modules.iter().rposition(is_same) {
            Some(index) => index,
            None if modules.len() == MAX_MODULES || name.is_empty() || path.len() > MAX_MESSAGE => return None,
            None => {
                modules.push(Module::default());
                modules.len() - 1
            }
        };
        let module = &mut modules[index];
        if path.len() > module.path.len() {
            module.path = message(path);
        }
        Some(module)
    }

    /// Learns that part of a file is mapped. Only a file with code, or named like a library, is a module.
    pub fn note_mapped_file(&mut self, path: &str, range: AddressRange, is_start: bool, is_code: bool) {
        let earlier = self.crash.mappings.iter().rev().take(16).filter(|mapping| mapping.path.as_deref() == Some(path));
        let start = earlier.filter(|mapping| mapping.file_offset == Some(0)).map(|mapping| mapping.range.start).next();
        let start = if is_start { Some(range.start) } else { start };
        let is_known = self.crash.modules.last().is_some_and(|module| module.path == path);
        if let Some(module) = (is_code || is_known || path.contains(".so")).then(|| self.module(path)).flatten() {
            module.range = start.map(|start| AddressRange { start, end: range.end }).or(module.range);
        }
    }
}

//! Moves the facts of one piece into another. The stronger fact wins, and a disagreement becomes a gap.

use std::fmt::Display;
use std::mem;

use whycrash_isa::CpuBasis;

use super::relation;
use crate::{Address, Crash, Fact, Fault, FaultCode, Frame, Module, Observation, Signal, Thread};

/// The most inputs, observations, modules or mappings that are compared to leave out duplicates.
const COMPARED: usize = 256;

fn fill<T>(slot: &mut Option<T>, other: Option<T>) {
    if slot.is_none() {
        *slot = other;
    }
}

fn keep_stronger<T>(slot: &mut Option<Fact<T>>, other: Option<Fact<T>>) {
    if slot.as_ref().is_none_or(|fact| fact.inferred && other.as_ref().is_some_and(|other| !other.inferred)) {
        *slot = other;
    }
}

fn disagreement<T: PartialEq, Shown: Display>(
    subject: &str,
    facts: (&Option<Fact<T>>, &Option<Fact<T>>),
    show: impl Fn(&T) -> Shown,
) -> Option<String> {
    let (one, other) = facts.0.as_ref().zip(facts.1.as_ref())?;
    (!one.inferred && !other.inferred && one.value != other.value).then(|| {
        let (value, other_value) = (show(&one.value), show(&other.value));
        format!("The {subject} is {value} in {}, but {other_value} in {}.", one.source, other.source)
    })
}

fn add_new<T>(items: &mut Vec<T>, others: Vec<T>, same: impl Fn(&T, &T) -> bool) {
    let known = items.len().min(COMPARED);
    for other in others {
        if !items[..known].iter().any(|item| same(item, &other)) {
            items.push(other);
        }
    }
}

/// Takes everything from another view of the same death.
pub(super) fn same_death(crash: &mut Crash, mut other: Crash) {
    let inputs = mem::take(&mut crash.inputs);
    let other_inputs = mem::take(&mut other.inputs);
    let is_dump = other.holds_private_data && !crash.holds_private_data;
    if relation::follows_from(crash, &other) || is_dump && !relation::follows_from(&other, crash) {
        mem::swap(crash, &mut other);
    }
    if relation::follows_from(&other, crash) {
        set_handler_aside(crash, &mut other);
    }
    crash.inputs = inputs;
    add_new(&mut crash.inputs, other_inputs, String::eq);
    // The kernel's line has only the thread's id and name.
    let thread = crash.crashed_thread().and_then(|thread| thread.id);
    if thread.is_some()
        && crash.process.id.map(u64::from) == thread
        && other.crashed_thread().is_some_and(|same| same.id == thread)
    {
        crash.process.id = other.process.id.or(crash.process.id);
        crash.process.name = other.process.name.take().or(crash.process.name.take());
    }
    take_surroundings(crash, &mut other);
    fill(&mut crash.process.id, other.process.id);
    fill(&mut crash.process.time, other.process.time);
    keep_stronger(&mut crash.runtime.activity, other.runtime.activity);
    keep_stronger(&mut crash.runtime.compiling, other.runtime.compiling);
    fill(&mut crash.runtime.phase, other.runtime.phase);
    take_fault(crash, other.fault);
    keep_stronger(&mut crash.instruction, other.instruction);
    take_threads(crash, other.threads);
    take_modules(crash, other.modules);
    if !crash.all_mappings_known {
        add_new(&mut crash.mappings, other.mappings, |mapping, other| mapping.range == other.range);
        crash.all_mappings_known = other.all_mappings_known;
    }
    crash.memory.append(other.memory);
    add_new(&mut crash.observations, other.observations, |fact, other| fact.value == other.value);
    add_new(&mut crash.gaps, other.gaps, PartialEq::eq);
    crash.holds_private_data |= other.holds_private_data;
    crash.repeats = crash.repeats.max(other.repeats);
}

/// The state at a handler's `abort` is not the state at the fault.
fn set_handler_aside(crash: &mut Crash, handler: &mut Crash) {
    crash.fault.final_signal = handler.fault.signal();
    let thread = handler.crashed_thread_mut();
    if thread.handler_frames.is_empty() {
        thread.handler_frames = mem::take(&mut thread.frames);
    }
    handler.fault = Fault::default();
    handler.instruction = None;
}

/// Counts another death of the same crash. The one of which more is known stands for both.
pub(super) fn repeat(crash: &mut Crash, mut other: Crash) {
    // A backtrace that is only quoted again is no further death.
    let is_record = |crash: &Crash| relation::stated_signal(crash).is_some() || relation::last_words(crash).is_some();
    let repeats = crash.repeats + other.repeats + u64::from(is_record(crash) && is_record(&other));
    let detail = |crash: &Crash| {
        let has_code = crash.instruction.is_some() || crash.pc().is_some_and(|pc| crash.memory.at(pc).is_some());
        (crash.holds_private_data, has_code, crash.fault.code.is_some(), crash.pc().is_some())
    };
    if detail(&other) > detail(crash) {
        mem::swap(crash, &mut other);
    }
    crash.repeats = repeats;
    add_new(&mut crash.inputs, mem::take(&mut other.inputs), String::eq);
    take_surroundings(crash, &mut other);
    if relation::last_words(crash).is_none() {
        let holds_addresses = |observation: &Observation| {
            matches!(observation, Observation::ReferenceRejected { .. } | Observation::ReturnAddressRejected { .. })
        };
        let words = mem::take(&mut other.observations).into_iter();
        crash.observations.extend(words.filter(|fact| fact.value.ends_process() && !holds_addresses(&fact.value)));
    }
    keep_stronger(&mut crash.fault.signal, other.fault.signal.take());
    if let Some(mut thread) = other.threads.into_iter().find(|thread| thread.crashed) {
        thread.frames.iter_mut().for_each(|frame| frame.pc = None);
        take_frames(&mut crash.crashed_thread_mut().frames, thread.frames);
    }
}

/// Takes what holds for every run of the program.
fn take_surroundings(crash: &mut Crash, other: &mut Crash) {
    // Only one of Windows' two records of a fast-fail has its subcode.
    if let (Some(code), Some(told)) = (&mut crash.fault.code, &other.fault.code)
        && code.value == (FaultCode::FastFail { subcode: None })
        && matches!(told.value, FaultCode::FastFail { .. })
    {
        *code = told.clone();
    }
    machine(crash, other);
    fill(&mut crash.arch, other.arch);
    fill(&mut crash.os, other.os);
    fill(&mut crash.process.name, other.process.name.take());
    fill(&mut crash.process.host, other.process.host.take());
    fill(&mut crash.process.os_version, other.process.os_version.take());
    fill(&mut crash.process.uptime, other.process.uptime);
    fill(&mut crash.process.last_error, other.process.last_error.take());
    crash.process.handles.append(&mut other.process.handles);
    fill(&mut crash.runtime.kind, other.runtime.kind);
    let versions = (&crash.runtime.version, &other.runtime.version);
    if let Some(problem) = disagreement("runtime's version", versions, String::clone) {
        crash.note_gap(problem, None);
    }
    keep_stronger(&mut crash.runtime.version, other.runtime.version.take());
}

/// Takes the processor that `other` describes.
pub(super) fn machine(crash: &mut Crash, other: &Crash) {
    let Some(offered) = &other.cpu else { return };
    if crash.arch.zip(offered.value.arch).is_some_and(|(arch, cpu)| !arch.shares_features_with(cpu)) {
        let problem = format!("The CPU in {} is of another architecture, and was left out.", offered.source);
        return crash.note_gap(problem, None);
    }
    let Some(known) = &mut crash.cpu else {
        crash.cpu = Some(offered.clone());
        return;
    };
    let observed = (known.value.basis == CpuBasis::Observed, offered.value.basis == CpuBasis::Observed);
    let offered_lacks_more = !known.value.present.is_disjoint(&offered.value.absent);
    let known_lacks_more = !offered.value.present.is_disjoint(&known.value.absent);
    if observed != (true, true) || !(offered_lacks_more || known_lacks_more) {
        if (observed.1, offered.value.absent.len()) > (observed.0, known.value.absent.len()) {
            *known = offered.clone();
        }
        return;
    }
    let problem = format!("{} and {} describe different CPUs.", known.source, offered.source);
    // A dump records the machine that crashed. Of two pasted ones, people show one that works and one that fails.
    if !crash.holds_private_data {
        if offered.value.present.len() < known.value.present.len() {
            *known = offered.clone();
        }
        known.inferred = true;
    }
    crash.note_gap(problem, Some("Name the one that crashed with `--cpu`.".to_owned()));
}

fn take_fault(crash: &mut Crash, mut other: Fault) {
    // A runtime's message names the kind of a fault, and the system's record its exact code.
    let exact = other.signal().filter(|signal| matches!(signal, Signal::Windows(_)));
    if exact.is_some_and(|exact| exact.posix() == crash.fault.signal()) {
        crash.fault.signal = None;
    }
    let signals = relation::stated_signal(crash).zip(other.signal.as_ref().filter(|signal| !signal.inferred));
    if let Some((_, later)) = signals.filter(|(first, later)| *first != later.value) {
        if other.pc.is_none() {
            crash.fault.final_signal = Some(later.value);
        } else if let Some(problem) = disagreement("signal", (&crash.fault.signal, &other.signal), |signal| *signal) {
            crash.note_gap(problem, None);
        }
        return;
    }
    let addresses = (&crash.fault.address, &other.address);
    if let Some(problem) = disagreement("fault address", addresses, |address| Address(*address)) {
        crash.note_gap(problem, None);
    }
    let fault = &mut crash.fault;
    // A handler that raises the signal again replaces the processor's reason with its own.
    if fault.is_software() && other.address.is_some() {
        fault.code = None;
    }
    if fault.address.is_some() {
        other.code.take_if(|code| code.value.is_software());
    }
    keep_stronger(&mut fault.signal, other.signal);
    keep_stronger(&mut fault.code, other.code);
    keep_stronger(&mut fault.pc, other.pc);
    keep_stronger(&mut fault.address, other.address);
    keep_stronger(&mut fault.access, other.access);
    fill(&mut fault.final_signal, other.final_signal);
    match (&mut fault.registers, other.registers) {
        (Some(known), Some(mut more)) if known.inferred == more.inferred => {
            more.value.general.append(&mut known.value.general);
            more.value.vector.append(&mut known.value.vector);
            known.value = more.value;
        }
        (slot, more) => keep_stronger(slot, more),
    }
}

fn take_threads(crash: &mut Crash, threads: Vec<Thread>) {
    let wants_others = crash.threads.iter().all(|thread| thread.crashed);
    for other in threads {
        if other.crashed {
            let thread = crash.crashed_thread_mut();
            fill(&mut thread.id, other.id);
            fill(&mut thread.name, other.name);
            fill(&mut thread.stack, other.stack);
            if thread.handler_frames.is_empty() {
                thread.handler_frames = other.handler_frames;
            }
            take_frames(&mut thread.frames, other.frames);
        } else if wants_others {
            crash.threads.push(other);
        }
    }
}

fn take_frames(frames: &mut Vec<Frame>, mut others: Vec<Frame>) {
    let only_managed = |frames: &[Frame]| frames.iter().all(Frame::is_managed);
    let only_native = |frames: &[Frame]| !frames.iter().any(Frame::is_managed);
    if only_managed(frames) && only_native(&others) {
        mem::swap(frames, &mut others);
    }
    if only_native(frames) && only_managed(&others) {
        return frames.append(&mut others);
    }
    let named = |frames: &[Frame]| frames.iter().filter(|frame| frame.function.is_some()).count();
    let same_top =
        frames.first().zip(others.first()).is_some_and(|(top, other)| relation::may_be_same_call(top, other));
    if same_top && (named(&others), others.len()) > (named(frames), frames.len()) {
        mem::swap(frames, &mut others);
    }
    if let Some((top, other)) = frames.first_mut().zip(others.into_iter().next()).filter(|_| same_top) {
        top.fill_from(other);
    }
}

impl Frame {
    /// Takes what it lacks from another description of the same call.
    pub fn fill_from(&mut self, other: Self) {
        fill(&mut self.pc, other.pc);
        // Only some tools print a module's extension.
        if self.module.as_deref().is_none_or(|module| !module.contains('.')) && other.module.is_some() {
            self.module = other.module;
        }
        fill(&mut self.module_offset, other.module_offset);
        if self.function.is_none() {
            (self.function, self.function_offset) = (other.function, other.function_offset);
        }
        if self.file.is_none() {
            (self.file, self.line) = (other.file, other.line);
        }
    }
}

fn take_modules(crash: &mut Crash, modules: Vec<Module>) {
    let known = crash.modules.len().min(COMPARED);
    for other in modules {
        let Some(module) = crash.modules[..known].iter_mut().find(|module| module.name() == other.name()) else {
            crash.modules.push(other);
            continue;
        };
        if other.path.len() > module.path.len() {
            module.path = other.path;
        }
        if other.range.map(|range| range.size()) > module.range.map(|range| range.size()) {
            module.range = other.range;
        }
        fill(&mut module.build_id, other.build_id);
        fill(&mut module.version, other.version);
        module.agent |= other.agent;
    }
}

//! An opened dump, and the [`Crash`] that it holds.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use whycrash_binary::Modules;
use whycrash_binary::compression::Compression;
use whycrash_isa::{Arch, Registers};
use whycrash_model::{Crash, Observation, Signal, Thread};

use crate::elf_core::ElfCore;
use crate::pack::Record;
use crate::runtimes::{self, ManagedRuntime};
use crate::unwind::{self, Entry, Listing, MOST_LISTED_FRAMES, Unwinder, Walk};
use crate::{
    Error, Process, Source, ThreadState, answers, excerpts, minidump, missing_files, origin, spill, stack_extent,
};

/// The bytes that tell the formats apart.
const PREFIX_SIZE: usize = 64;
/// The most frames that are listed for all threads together. Each thread after that gets a few.
const MOST_FRAMES_IN_ALL: usize = 1 << 18;
const FEW_FRAMES: usize = 8;
/// The most signal frames of one thread that are returned.
const MOST_INTERRUPTIONS: usize = 64;

/// Which threads to unwind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    /// Only the one that crashed.
    Crashed,
    /// Every one.
    All,
}

/// A core or minidump. It answers the rules' questions as an [`Inspector`](whycrash_model::Inspector).
pub struct Dump {
    process: Process,
    core: Option<ElfCore>,
    packed: Option<Record>,
    runtimes: Vec<Box<dyn ManagedRuntime>>,
}

/// A thread whose frames have not been named yet.
struct Unwound {
    thread: Thread,
    frames: Listing,
    handler_frames: Listing,
    is_cut: bool,
}

impl Dump {
    /// Whether `prefix`, the first 64 bytes of an uncompressed file, starts a core or minidump.
    pub fn recognises(prefix: &[u8]) -> bool {
        ElfCore::recognises(prefix) || minidump::is_minidump(prefix)
    }

    /// Opens a plain or compressed dump. `path` may lead to a pipe.
    pub fn open(path: &Path, files: Arc<Modules>) -> Result<Self, Error> {
        let name = path.display().to_string();
        let unreadable = |cause| Error::Unreadable { name: name.clone(), cause };
        let file = File::open(path).map_err(unreadable)?;
        if !file.metadata().map_err(unreadable)?.is_file() {
            return Self::from_reader(&name, file, files);
        }
        let mut source = Source::new(&name, file).map_err(unreadable)?;
        if Compression::sniff(&source.bytes(0, PREFIX_SIZE)).is_some() {
            source = spill::spill_file(&name, File::open(path).map_err(unreadable)?)?;
        }
        Self::from_source(source.located_at(path), files)
    }

    /// Reads a plain or compressed dump from a stream. `name` is for messages.
    pub fn from_reader(name: &str, reader: impl Read, files: Arc<Modules>) -> Result<Self, Error> {
        Self::from_source(spill::spill(name, reader)?, files)
    }

    /// Reads an uncompressed dump.
    pub fn from_source(source: Source, files: Arc<Modules>) -> Result<Self, Error> {
        let (prefix, source) = (source.bytes(0, PREFIX_SIZE), Arc::new(source));
        if ElfCore::recognises(&prefix) {
            let core = ElfCore::parse(Arc::clone(&source))?;
            if let Some(record) = Record::read(&core, &source.name)? {
                let process = record.process(&core, files);
                return Ok(Self { process, core: Some(core), packed: Some(record), runtimes: Vec::new() });
            }
            let dump = Self::from_process(core.process(files)?);
            Ok(Self { core: Some(core), ..dump })
        } else if minidump::is_minidump(&prefix) {
            Ok(Self::from_process(minidump::read(source, files)?))
        } else {
            Err(Error::foreign(&source.name, &prefix))
        }
    }

    /// Takes a process that a reader has filled in.
    pub fn from_process(process: Process) -> Self {
        Self { runtimes: runtimes::recognise(&process), process, core: None, packed: None }
    }

    /// The process that it shows.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// The structure of its file, if that is an ELF core.
    pub fn core(&self) -> Option<&ElfCore> {
        self.core.as_ref()
    }

    pub(crate) fn packed(&self) -> Option<&Record> {
        self.packed.as_ref()
    }

    pub(crate) fn runtimes(&self) -> &[Box<dyn ManagedRuntime>] {
        &self.runtimes
    }

    /// The facts of the crash, with the crashed thread first.
    pub fn crash(&self, threads: Threads) -> Crash {
        let process = &self.process;
        if let Some(record) = &self.packed {
            return record.crash(process, threads);
        }
        let source = process.dumped().source();
        let mut crash = Crash { inputs: vec![source.name.clone()], holds_private_data: true, ..process.facts.clone() };
        crash.modules.splice(..0, process.modules().iter().map(|module| module.describe()));
        let unwound = self.unwind_threads(threads, &mut crash);
        let listings = unwound.iter().flat_map(|thread| [&thread.frames, &thread.handler_frames]);
        let modules = unwind::load_names(process, listings);
        for thread in unwound {
            thread.note_limits(&mut crash);
            thread.thread.stack.inspect(|&stack| stack_extent::mark(&mut crash.mappings, stack));
            crash.threads.push(thread.named(process));
        }
        excerpts::add(process, &mut crash);
        answers::add_last_words(process, &mut crash);
        missing_files::note(process, &modules, &mut crash);
        self.runtimes.iter().for_each(|runtime| runtime.describe(process, &mut crash));
        if let Some(damage) = source.damage.get() {
            crash.note_gap(damage, None);
        }
        crash
    }

    /// The named frames of one thread from its registers on, those of handlers included.
    pub fn thread(&self, state: &ThreadState) -> Thread {
        let walk = Unwinder::new(&self.process, &self.runtimes).walk(state);
        self.fold(state, &walk, 0, MOST_LISTED_FRAMES).named(&self.process)
    }

    /// The registers in each signal frame on a thread's stack, innermost first. Empty if it is in no handler.
    pub fn interrupted_registers(&self, state: &ThreadState) -> Vec<Registers> {
        let walk = Unwinder::new(&self.process, &self.runtimes).walk(state);
        let outermost = &walk.interruptions[walk.interruptions.len().saturating_sub(MOST_INTERRUPTIONS)..];
        outermost.iter().filter_map(|interruption| Some(interruption.frame(&self.process)?.registers)).collect()
    }

    /// Sets the original fault, and returns its thread and then the others that are wanted.
    fn unwind_threads(&self, threads: Threads, crash: &mut Crash) -> Vec<Unwound> {
        let states = &self.process.threads;
        let mut unwinder = Unwinder::new(&self.process, &self.runtimes);
        let mut unwound = Vec::new();
        let mut crashed = None;
        if let Some((index, walk, origin)) = self.find_fault(&mut unwinder) {
            crashed = Some(index);
            crash.fault = origin.fault;
            if crash.fault.signal.is_some() && self.process.facts.fault.signal.is_none() {
                crash.observations.retain(|fact| !matches!(fact.value, Observation::DumpRequested { .. }));
            }
            let mut thread = self.fold(&states[index], &walk, origin.position, MOST_LISTED_FRAMES);
            thread.thread.crashed = true;
            thread.name_by_faulting_instruction(&self.process, crash);
            unwound.push(thread);
        }
        if threads == Threads::All && states.len() > unwound.len() {
            // Naming is mostly inflating debug information, and the other threads need much the same as this one.
            let others = rayon::in_place_scope(|scope| {
                scope.spawn(|_| drop(unwind::load_names(&self.process, unwound.iter().map(|thread| &thread.frames))));
                self.unwind_others(&mut unwinder, crashed)
            });
            unwound.extend(others);
        }
        unwound
    }

    fn unwind_others(&self, unwinder: &mut Unwinder<'_>, crashed: Option<usize>) -> Vec<Unwound> {
        let (mut unwound, mut listed) = (Vec::new(), 0);
        for (_, state) in self.process.threads.iter().enumerate().filter(|(index, _)| Some(*index) != crashed) {
            let limit = if listed < MOST_FRAMES_IN_ALL { MOST_LISTED_FRAMES } else { FEW_FRAMES };
            let thread = self.fold(state, &unwinder.walk(state), 0, limit);
            listed += thread.frames.entries().count();
            unwound.push(thread);
        }
        unwound
    }

    /// The index of the thread that faulted, its frames and the fault.
    fn find_fault(&self, unwinder: &mut Unwinder<'_>) -> Option<(usize, Walk, origin::Origin)> {
        let process = &self.process;
        let (signalled, state) = process.threads.iter().enumerate().find(|(_, state)| state.crashed)?;
        let walk = unwinder.walk(state);
        let beneath = origin::beneath_panic(process, &walk).or_else(|| origin::beneath_handlers(process, state, &walk));
        // An abort may only be passing on another thread's fault.
        let aborted = match beneath {
            Some(origin) if origin.fault.signal() != Some(Signal::Abrt) => return Some((signalled, walk, origin)),
            aborted => aborted,
        };
        if aborted.is_none()
            && let Some(registers) = self.runtimes.iter().find_map(|runtime| runtime.lost_fault())
            && let Some(origin) = origin::from_registers(process, registers)
        {
            let walk = unwinder.walk(&ThreadState { registers: registers.clone(), ..state.clone() });
            return Some((signalled, walk, origin));
        }
        let others = process.threads.iter().enumerate().filter(|(_, state)| !state.crashed);
        let may_be_any = aborted.is_none() && origin::may_be_elsewhere(process);
        let parks = self.runtimes.iter().any(|runtime| runtime.parks_threads_in_handlers());
        let is_suspect = |state| may_be_any || !parks && origin::may_await_reporter(process, state);
        let elsewhere = others.filter(|(_, state)| is_suspect(state)).find_map(|(index, state)| {
            let walk = unwinder.walk(state);
            let mut origin = origin::beneath_handlers(process, state, &walk)?;
            if !may_be_any && !origin.fault.signal().is_some_and(Signal::is_hardware) {
                return None;
            }
            // A runtime may be handling a fault that it meant to cause.
            if origin.fault.final_signal.is_some() || process.facts.fault.signal.is_none() {
                origin::doubt(&mut origin.fault);
            }
            Some((index, walk, origin))
        });
        let unhandled = || origin::Origin { position: 0, fault: origin::without_handler(process, state) };
        Some(elsewhere.unwrap_or_else(|| (signalled, walk, aborted.unwrap_or_else(unhandled))))
    }

    /// Folds the frames before `position` as those of handlers, and the rest as the thread's own.
    fn fold(&self, state: &ThreadState, walk: &Walk, position: usize, limit: usize) -> Unwound {
        let (handlers, own) = walk.order.split_at(position.min(walk.order.len()));
        let stack_pointers = walk.stack_pointers.iter().filter(|(at, _)| *at >= position).map(|(_, sp)| *sp);
        let stack = stack_extent::find(&self.process, state, &stack_pointers.collect::<Vec<_>>());
        Unwound {
            thread: Thread { stack, crashed: false, ..self.bare_thread(state) },
            frames: Listing::fold(&walk.entries, own, limit),
            handler_frames: Listing::fold(&walk.entries, handlers, limit),
            is_cut: walk.is_cut,
        }
    }

    pub(crate) fn bare_thread(&self, state: &ThreadState) -> Thread {
        let name = self.runtimes.iter().find_map(|runtime| runtime.thread_name(&self.process, state));
        Thread { id: state.id, name: name.or_else(|| state.name.clone()), crashed: state.crashed, ..Thread::default() }
    }
}

impl Unwound {
    /// Where the system reports the pc after the faulting instruction, that may be in another line or function.
    fn name_by_faulting_instruction(&mut self, process: &Process, crash: &Crash) {
        let Some(signal) = crash.fault.signal().filter(|_| !crash.fault.is_software()) else { return };
        let is_past = match crash.arch {
            Some(Arch::S390x) => matches!(signal, Signal::Ill | Signal::Fpe | Signal::Trap),
            // A debugger puts the pc back at its own breakpoint.
            Some(Arch::X86_64 | Arch::X86) => {
                let last_byte = crash.pc().and_then(|pc| process.bytes_before(pc, 1).pop());
                signal == Signal::Trap && last_byte.is_none_or(|byte| byte == 0xcc)
            }
            _ => false,
        };
        let first = self.frames.runs.iter_mut().flat_map(|run| &mut run.entries).find_map(|entry| match entry {
            Entry::Native(site) => Some(site),
            Entry::Managed(_) => None,
        });
        if let Some(site) = first.filter(|site| is_past && Some(site.pc) == crash.pc()) {
            site.lookup_pc = site.pc.saturating_sub(1);
        }
    }

    fn note_limits(&self, crash: &mut Crash) {
        if self.is_cut {
            crash.note_gap("A stack is too deep to be walked to its end.", None);
        } else if self.frames.omitted > 0 && self.thread.crashed {
            crash.note_gap(
                format!("{} frames in the middle of the crashed thread's stack are left out.", self.frames.omitted),
                None,
            );
        } else if self.frames.omitted > 0 {
            crash.note_gap("Frames in the middle of other threads' deep stacks are left out.", None);
        }
    }

    fn named(self, process: &Process) -> Thread {
        let (frames, handler_frames) = (unwind::name(process, self.frames), unwind::name(process, self.handler_frames));
        Thread { frames, handler_frames, ..self.thread }
    }
}

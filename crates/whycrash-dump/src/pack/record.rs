//! whycrash's own note in a packed core, and the reading of such a core.
//!
//! Every later release must read it. A field may be added, with a default; any other change needs a new version.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use whycrash_binary::{ModuleId, Modules};
use whycrash_model::{AddressRange, Crash, Frame, FrameKind, Module, Trust};

use super::pages::Pages;
use super::values::{CONTROL_REGISTERS, Values};
use crate::elf_core::ElfCore;
use crate::unwind::{Site, native_frames};
use crate::write::Note;
use crate::{DumpedMemory, Error, LoadedModule, Process, Segment, Threads, missing_files};

const OWNER: &str = "WHYCRASH";
/// The note's type is the version of its format.
const VERSION: u32 = 1;
/// Several times what the most frames that are ever listed take.
const LARGEST_RECORD: usize = 256 << 20;
/// Memory beyond this many runs of kept words reads as unknown.
const MOST_KNOWN_RUNS: usize = 2 << 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    crash: Crash,
    /// The parts of the stacks that were packed.
    pub(super) stacks: Vec<AddressRange>,
    /// By path, for the modules whose build id the core lacks, as qemu's do: that of the file which was used.
    file_build_ids: BTreeMap<String, String>,
    zeroed_memory: Vec<ZeroedWords>,
    zeroed_registers: Vec<ZeroedRegisters>,
}

/// One bit for each word of the segment at `start`, lowest first. A set bit marks a word that is not the process's own.
#[derive(Serialize, Deserialize)]
struct ZeroedWords {
    start: u64,
    #[serde(with = "hex")]
    bits: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct ZeroedRegisters {
    thread: Option<u64>,
    names: Vec<String>,
}

impl Record {
    pub(super) fn new(
        process: &Process,
        crash: Crash,
        stacks: Vec<AddressRange>,
        pages: &Pages<'_>,
        values: &Values<'_>,
    ) -> Self {
        let unidentified =
            process.modules().iter().filter(|module| module.id.build_id.is_none() && !module.is_unverifiable);
        let file_build_ids = unidentified
            .filter_map(|module| {
                Some((module.id.path.clone(), process.file(module).executable()?.build_id()?.to_owned()))
            })
            .collect();
        let zeroed_memory =
            pages.pieces.iter().map(|piece| ZeroedWords { start: piece.range.start, bits: piece.zeroed.clone() });
        let zeroed_registers = process.threads.iter().map(|thread| {
            let is_zeroed =
                |name: &str, value| !CONTROL_REGISTERS.contains(&name) && values.on_stack(value) != Some(value);
            let zeroed = thread.registers.general.iter().filter(|(name, value)| is_zeroed(name, **value));
            ZeroedRegisters { thread: thread.id, names: zeroed.map(|(name, _)| name.clone()).collect() }
        });
        Self {
            crash,
            stacks,
            file_build_ids,
            zeroed_memory: zeroed_memory.collect(),
            zeroed_registers: zeroed_registers.collect(),
        }
    }

    pub(super) fn note(&self) -> Note {
        let bytes = serde_json::to_vec(self).expect("every key of a record is a string");
        Note { owner: OWNER.into(), kind: VERSION, bytes }
    }

    /// The record of a packed core, or `None` for any other core.
    pub(crate) fn read(core: &ElfCore, name: &str) -> Result<Option<Self>, Error> {
        let Some(note) = core.notes.iter().find(|note| note.owner == OWNER) else { return Ok(None) };
        let name = name.to_owned();
        if note.kind != VERSION {
            let found = format!("it is packed in format {}, which needs a newer whycrash", note.kind);
            return Err(Error::NotADump { name, found });
        }
        if note.size > LARGEST_RECORD {
            let problem = format!("its record has {} bytes, and the limit is {LARGEST_RECORD}", note.size);
            return Err(Error::TooLarge { name, problem });
        }
        let record = serde_json::from_slice(&core.note_bytes(note));
        record
            .map(Some)
            .map_err(|error| Error::Damaged { name, problem: format!("its record cannot be read: {error}") })
    }

    /// The process, in which all that was zeroed is unknown.
    pub(crate) fn process(&self, core: &ElfCore, files: Arc<Modules>) -> Process {
        let mut threads = core.threads();
        let zeroed: FxHashMap<_, _> =
            self.zeroed_registers.iter().map(|zeroed| (zeroed.thread, &zeroed.names)).collect();
        for thread in &mut threads {
            thread.registers.general.retain(|name, _| zeroed.get(&thread.id).is_none_or(|names| !names.contains(name)));
        }
        let known =
            self.zeroed_memory.iter().flat_map(|zeroed| zeroed.known_segments(core)).take(MOST_KNOWN_RUNS).collect();
        let memory = DumpedMemory::new(core.source(), known);
        let mut facts =
            Crash { threads: Vec::new(), modules: Vec::new(), memory: Default::default(), ..self.crash.clone() };
        facts.mappings.sort_by_key(|mapping| mapping.range.start);
        facts.mappings.retain(|mapping| mapping.range.size() > 0);
        facts.mappings.dedup_by(|next, kept| next.range.start < kept.range.end);
        let mut process = Process::new(facts, core.words, memory, threads, files);
        let modules: Vec<_> = self
            .crash
            .modules
            .iter()
            .filter_map(|module| loaded_module(&process, module, &self.file_build_ids))
            .collect();
        process.add_modules(modules);
        process
    }

    /// The facts as they were recorded, with any names and lines that the files at hand can add.
    pub(crate) fn crash(&self, process: &Process, threads: Threads) -> Crash {
        let source = process.dumped().source();
        let mut crash = Crash { inputs: vec![source.name.clone()], holds_private_data: true, ..self.crash.clone() };
        crash.threads.retain(|thread| thread.crashed || threads == Threads::All);
        let had_name = crash.frames().first().is_none_or(|frame| frame.function.is_some());
        for thread in &mut crash.threads {
            thread.frames = with_better_names(process, std::mem::take(&mut thread.frames));
        }
        if !had_name && crash.frames().first().is_some_and(|frame| frame.function.is_some()) {
            crash.gaps.retain(|gap| !gap.problem.ends_with(missing_files::NO_SYMBOL));
        }
        crash
    }
}

impl ZeroedWords {
    fn known_segments(&self, core: &ElfCore) -> Vec<Segment> {
        let Ok(found) = core.loads.binary_search_by_key(&self.start, |load| load.range.start) else {
            return Vec::new();
        };
        let (whole, size) = (core.loads[found].dumped, core.words.pointer_size as u64);
        let mut segments: Vec<Segment> = Vec::new();
        let known = (0..self.bits.len() * 8).filter(|index| self.bits[index / 8] >> (index % 8) & 1 == 0);
        let held = whole.range.size().min(core.source().size().saturating_sub(whole.file_offset));
        for distance in known.map(|index| index as u64 * size).take_while(|distance| *distance < held) {
            let word = AddressRange::sized(self.start + distance, size.min(whole.range.size() - distance));
            match segments.last_mut() {
                Some(last) if last.range.end == word.start => last.range.end = word.end,
                _ => segments.push(Segment { range: word, file_offset: whole.file_offset.saturating_add(distance) }),
            }
        }
        segments
    }
}

fn loaded_module(
    process: &Process,
    module: &Module,
    file_build_ids: &BTreeMap<String, String>,
) -> Option<LoadedModule> {
    let range = module.range.filter(|_| !module.unloaded)?;
    let id = ModuleId {
        build_id: module.build_id.as_ref().or(file_build_ids.get(&module.path)).cloned(),
        dump_folder: process.dumped().folder(),
        ..ModuleId::elf(&module.path, process.arch(), &process.dumped().bytes(range.start, 4096))
    };
    let can_be_checked = id.build_id.is_some() || id.headers.is_some();
    let loaded = LoadedModule::new(id, range);
    Some(if can_be_checked { loaded } else { loaded.without_file() })
}

/// The machine that crashed often has stripped binaries, and the reader their debug files.
fn with_better_names(process: &Process, frames: Vec<Frame>) -> Vec<Frame> {
    let mut named: Vec<Frame> = Vec::with_capacity(frames.len());
    let mut cycle = None;
    let mut follows_inlined = false;
    for (index, frame) in frames.into_iter().enumerate() {
        if let Some(repeat) = frame.repeat {
            cycle = Some((named.len(), index.saturating_add(repeat.frames)));
        }
        let better = better_names(process, &frame).filter(|_| !follows_inlined);
        follows_inlined = frame.inlined;
        let Some(mut better) = better else {
            named.push(frame);
            continue;
        };
        better[0].repeat = frame.repeat;
        let added = better.len() - 1;
        named.extend(better);
        if let Some(repeat) = cycle.filter(|(_, end)| index < *end).and_then(|(first, _)| named[first].repeat.as_mut())
        {
            repeat.frames = repeat.frames.saturating_add(added);
        }
    }
    named
}

fn better_names(process: &Process, frame: &Frame) -> Option<Vec<Frame>> {
    let can_improve =
        frame.kind == FrameKind::Native && frame.module.is_some() && frame.file.is_none() && !frame.inlined;
    let pc = frame.pc.filter(|_| can_improve)?.0;
    let is_exact = matches!(frame.trust, Trust::Context | Trust::SignalFrame);
    let site = Site { pc, lookup_pc: pc.checked_sub(u64::from(!is_exact))?, trust: frame.trust, is_trampoline: false };
    let frames = native_frames(process, site);
    let adds = |found: &Frame| found.function.is_some() && (found.file.is_some() || frame.function.is_none());
    frames.last().is_some_and(adds).then_some(frames)
}

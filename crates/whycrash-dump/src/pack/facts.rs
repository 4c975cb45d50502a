//! Strips the facts of a crash down to what is harmless, and what the diagnosis cites.
//!
//! Whether a value is cited is found by trial: it is if the report changes without it. So a new rule needs no change
//! here. Text is never kept, but replaced by filler that gives the same report.

use rustc_hash::{FxHashMap, FxHashSet};
use whycrash_isa::LONGEST_INSTRUCTION;
use whycrash_model::{
    Address, AddressRange, Crash, Fact, Frame, Memory, Observation, Report, Thread, file_name, is_printable,
    printable_bytes,
};

use super::values::{CONTROL_REGISTERS, Values};
use crate::{Process, Words};

/// What text is replaced by, in the order of trial. A report may count the letters that are left once a field's offset
/// has been added, or quote the first byte of text that ran as code.
const FILLERS: [Filler; 7] = [
    Filler { letter: b'?', spared: 0 },
    Filler { letter: b'0', spared: 0 },
    Filler { letter: b'x', spared: 0 },
    Filler { letter: b'~', spared: 0 },
    Filler { letter: b'?', spared: 0xff },
    Filler { letter: b'?', spared: 0xffff },
    Filler { letter: b'?', spared: 0xffff << 48 },
];
/// A word with this many printable bytes is replaced if that leaves the report as it is.
const LETTERS_OF_POSSIBLE_TEXT: usize = 4;
/// A word with this many is never kept.
const LETTERS_OF_CERTAIN_TEXT: usize = 6;
/// An address this close to a value was computed from it.
const FARTHEST_FIELD: u64 = 1 << 16;

#[derive(Clone, Copy)]
struct Filler {
    letter: u8,
    /// The bits that stay: no more than those of a small integer.
    spared: u64,
}

pub(super) struct Scrubbed {
    pub(super) crash: Crash,
    pub(super) is_faithful: bool,
}

/// What becomes of each value that is not harmless: another value, or `None` for unknown. Any other stays.
type Changes = FxHashMap<u64, Option<u64>>;

/// Scrubs `crash`, and adds the values that it keeps to those that `values` lets through.
pub(super) fn scrub(
    process: &Process,
    mut crash: Crash,
    values: &mut Values<'_>,
    report: &dyn Fn(&Crash) -> Report,
) -> Scrubbed {
    crash.inputs.clear();
    // The other threads have no bearing on the values, and would make each trial slow.
    let others: Vec<Thread> = crash.threads.extract_if(.., |thread| !thread.crashed).collect();
    let original = report(&crash);
    forget_data_files(&mut crash, &original);
    let trial = Trial { code: code_ranges(process, &crash, &original), words: process.words, crash, original, report };
    let mut candidates = Vec::new();
    trial.rewrite(|value| {
        if !values.is_harmless(value) && !candidates.contains(&value) {
            candidates.push(value);
        }
        Some(value)
    });
    let mut changes = trial.replace_text(&candidates);
    let operands = address_operands(process, &trial.crash);
    candidates.retain(|value| !operands.contains(value));
    trial.forget_uncited(&candidates, &mut changes);

    let mut crash = trial.changed(&changes);
    let is_faithful = report(&crash).diagnosis == trial.original.diagnosis;
    let kept = candidates.iter().chain(&operands).filter_map(|value| Some((*value, apply(&changes, *value)?)));
    values.cited.extend(kept);
    if values.cited.iter().any(|(value, written)| value != written) {
        crash.note_gap("When the core was packed, filler took the place of the text in the faulting operands.", None);
    }
    crash.threads.extend(others.into_iter().map(|mut thread| {
        rewrite_frames(&mut thread, &mut |pc| values.elsewhere(pc));
        thread
    }));
    Scrubbed { crash, is_faithful }
}

fn apply(changes: &Changes, value: u64) -> Option<u64> {
    changes.get(&value).copied().unwrap_or(Some(value))
}

struct Trial<'a> {
    crash: Crash,
    original: Report,
    report: &'a dyn Fn(&Crash) -> Report,
    words: Words,
    code: Vec<AddressRange>,
}

impl Trial<'_> {
    fn changed(&self, changes: &Changes) -> Crash {
        self.rewrite(|value| apply(changes, value))
    }

    fn report_with(&self, changes: &Changes, more: impl IntoIterator<Item = (u64, Option<u64>)>) -> Report {
        (self.report)(&self.changed(&changes.clone().into_iter().chain(more).collect()))
    }

    fn letters_in(&self, value: u64) -> usize {
        printable_bytes(&if self.words.big_endian { value.to_be_bytes() } else { value.to_le_bytes() })
    }

    fn replace_text(&self, candidates: &[u64]) -> Changes {
        let mut changes = Changes::default();
        for &text in candidates.iter().filter(|value| self.letters_in(**value) >= LETTERS_OF_POSSIBLE_TEXT) {
            if changes.contains_key(&text) {
                continue;
            }
            let family = |filler: Option<Filler>| {
                let derived = candidates.iter().filter_map(move |&value| Some((value, distance(text, value)?)));
                derived
                    .map(move |(value, distance)| (value, filler.map(|filler| stand_in(text, filler, value, distance))))
            };
            let filler_for = |is_good: &dyn Fn(Report) -> bool| {
                FILLERS.into_iter().find(|filler| is_good(self.report_with(&changes, family(Some(*filler)))))
            };
            let verdict = |report: &Report| (report.diagnosis.cause, report.diagnosis.certainty);
            // An allocator's fill pattern can be printable, and tells nothing about the program's data.
            let is_pattern = text.to_le_bytes()[2..].windows(2).all(|pair| pair[0] == pair[1]);
            let filler = match filler_for(&|report| report == self.original) {
                None if self.letters_in(text) < LETTERS_OF_CERTAIN_TEXT || is_pattern => continue,
                None => filler_for(&|report| verdict(&report) == verdict(&self.original)),
                exact => exact,
            };
            changes.extend(family(filler));
        }
        changes
    }

    fn forget_uncited(&self, candidates: &[u64], changes: &mut Changes) {
        let wanted = self.report_with(changes, []);
        let mut groups = vec![candidates];
        while let Some(group) = groups.pop() {
            let forgotten = group.iter().map(|value| (*value, None));
            if self.report_with(changes, forgotten.clone()) == wanted {
                changes.extend(forgotten);
            } else if group.len() > 1 {
                groups.extend(<[_; 2]>::from(group.split_at(group.len() / 2)));
            }
        }
    }

    /// The crash with each word of the program's data put through `change`, registers first.
    fn rewrite(&self, mut change: impl FnMut(u64) -> Option<u64>) -> Crash {
        let mut crash = self.crash.clone();
        if let Some(registers) = crash.fault.registers.as_mut().map(|fact| &mut fact.value) {
            registers.general.retain(|name, value| {
                CONTROL_REGISTERS.contains(&name.as_str()) || change(*value).map(|changed| *value = changed).is_some()
            });
            // Only a scalar in the lowest lane is ever cited.
            registers.vector.retain(|_, bytes| {
                let changed = bytes.first_chunk().and_then(|low| change(u64::from_le_bytes(*low)));
                changed.map(|value| *bytes = value.to_le_bytes().into()).is_some()
            });
        }
        crash.memory = self.rewrite_memory(&mut change);
        for fact in [&mut crash.fault.address, &mut crash.fault.pc] {
            *fact = fact.take().and_then(|fact| Some(Fact { value: change(fact.value)?, ..fact }));
        }
        crash.threads.iter_mut().for_each(|thread| rewrite_frames(thread, &mut change));
        for fact in &mut crash.observations {
            if let Observation::CodeChanged { in_memory, .. } = &mut fact.value
                && in_memory.windows(8).any(|word| word.iter().all(is_printable))
            {
                in_memory.fill(FILLERS[0].letter);
            }
        }
        crash
    }

    fn rewrite_memory(&self, change: &mut impl FnMut(u64) -> Option<u64>) -> Memory {
        let mut memory = Memory::default();
        for (start, bytes) in self.crash.memory.iter() {
            let source = self.crash.memory.at(start).map(|fact| fact.source).unwrap_or_default();
            let size = self.words.pointer_size;
            for (index, word) in bytes.chunks(size).enumerate() {
                let address = start.wrapping_add((index * size) as u64);
                if self
                    .code
                    .iter()
                    .any(|code| code.contains(address) || code.contains(address.wrapping_add(size as u64 - 1)))
                {
                    memory.insert(address, word, &source);
                } else if let Some(value) = self.words.unsigned(word, 0, word.len()).and_then(&mut *change) {
                    let mut changed = word.to_vec();
                    self.words.store(value, &mut changed);
                    memory.insert(address, &changed, &source);
                }
            }
        }
        memory
    }
}

fn rewrite_frames(thread: &mut Thread, change: &mut impl FnMut(u64) -> Option<u64>) {
    let is_unplaced = |frame: &&mut Frame| frame.module.is_none();
    for frame in thread.frames.iter_mut().chain(&mut thread.handler_frames).filter(is_unplaced) {
        frame.pc = frame.pc.and_then(|pc| change(pc.0)).map(Address);
    }
}

/// How far `value` lies from `text`, if it may have been computed from it. aarch64 reports no top byte.
fn distance(text: u64, value: u64) -> Option<i64> {
    let distance = (value.wrapping_sub(text) << 8) as i64 >> 8;
    (distance.unsigned_abs() < FARTHEST_FIELD && [0, text >> 56].contains(&(value >> 56))).then_some(distance)
}

/// What stands for `value`, which lies at `distance` from `text`.
fn stand_in(text: u64, filler: Filler, value: u64, distance: i64) -> u64 {
    let filled = text.to_le_bytes().map(|byte| if is_printable(&byte) { filler.letter } else { byte.min(1) });
    let moved = (u64::from_le_bytes(filled) & !filler.spared | text & filler.spared).wrapping_add_signed(distance);
    let moved = if value >> 56 == 0 { moved << 8 >> 8 } else { moved };
    // s390x reports only the page.
    if distance != 0 && value & 0xfff == 0 { moved & !0xfff } else { moved }
}

/// The faulting address, the pc and the registers from which the instruction forms addresses.
fn address_operands(process: &Process, crash: &Crash) -> FxHashSet<u64> {
    let accesses = crash.pc().and_then(|pc| process.instruction_at(pc)).into_iter().flat_map(|found| found.memory);
    let registers =
        accesses.flat_map(|access| [access.base, access.index]).filter_map(|name| crash.fault.register(&name?));
    registers.chain(crash.pc()).chain(crash.fault.address.as_ref().map(|address| address.value)).collect()
}

/// The parts of the crash's memory that are code: a module's own, or generated code that the report lists.
fn code_ranges(process: &Process, crash: &Crash, report: &Report) -> Vec<AddressRange> {
    let in_modules = crash.memory.iter().filter_map(|(start, bytes)| {
        let scrap = AddressRange::sized(start, bytes.len() as u64);
        let in_file = process.file_bytes(start);
        let is_code = process.module_at(start).is_some() && process.is_executable(start);
        // Code that differs from its file may have been overwritten with anything.
        (is_code && in_file.iter().zip(bytes).all(|(one, other)| one == other)).then_some(scrap)
    });
    let lines = &report.fault.disassembly;
    let listed = lines.first().zip(lines.last()).map(|(first, last)| AddressRange {
        start: first.address.0,
        end: last.address.0.saturating_add(LONGEST_INSTRUCTION as u64),
    });
    in_modules.chain(listed).collect()
}

/// The names of mapped data files tell what the program was working on, so only a cited one stays.
fn forget_data_files(crash: &mut Crash, report: &Report) {
    let modules: FxHashSet<&str> = crash.modules.iter().map(|module| module.path.as_str()).collect();
    let diagnosis = &report.diagnosis;
    let claims = diagnosis.evidence.iter().map(|evidence| &evidence.claim);
    let prose: Vec<&String> = claims.chain([&diagnosis.summary]).chain(&diagnosis.next_steps).collect();
    let touched = [report.fault.address, report.fault.pc].map(|address| address.map(|address| address.0));
    for mapping in &mut crash.mappings {
        let is_touched = touched.iter().flatten().any(|address| mapping.range.contains(*address));
        let is_cited = |path: &str| is_touched && prose.iter().any(|sentence| sentence.contains(file_name(path)));
        mapping.path.take_if(|path| !modules.contains(path.as_str()) && !is_cited(path));
    }
}

//! The memory that a debugger needs to find the modules and to unwind the threads.

use object::elf;
use whycrash_model::{AddressRange, Crash, FrameKind, MappingKind};

use super::{merged, within};
use crate::elf_core::{self, ElfCore};
use crate::machine::SIGNAL_FRAME_SIZE;
use crate::unwind::Unwinder;
use crate::{Dump, Process, ThreadState, stack_extent};

/// A leaf function may keep data this far below the stack pointer. POWER's limit is the largest.
const RED_ZONE: u64 = 288;
/// Of a deeper stack, the outer part is left out.
const DEEPEST_STACK: u64 = 64 << 20;
/// A mapping that goes on for longer above the outermost frame is a heap, in which the stack was allocated.
const FARTHEST_STACK_END: u64 = 1 << 20;
/// What is kept above the outermost frame of a stack whose end is not known.
const OUTERMOST_FRAME: u64 = 1024;
const LONGEST_TRAMPOLINE: u64 = 16;
const LONGEST_PATH: usize = 4096;
const LARGEST_DYNAMIC_SECTION: usize = 16 << 10;
const LARGEST_VDSO: u64 = 256 << 10;

/// Each list is sorted, and its ranges do not overlap.
pub(super) struct Extents {
    /// These are scrubbed word by word.
    pub(super) stacks: Vec<AddressRange>,
    /// So are these: the loader's records, which hold only pointers and numbers unless something overwrote them.
    pub(super) records: Vec<AddressRange>,
    /// These are copied as they are: headers, the kernel's code and the names of libraries.
    pub(super) verbatim: Vec<AddressRange>,
    pub(super) library_names: Vec<String>,
}

impl Extents {
    pub(super) fn of(dump: &Dump, core: &ElfCore, crash: &Crash) -> Self {
        let process = dump.process();
        if let Some(record) = dump.packed() {
            return Self::of_packed(process, merged(record.stacks.clone()));
        }
        let mut unwinder = Unwinder::new(process, dump.runtimes());
        let stacks = process.threads.iter().flat_map(|thread| stacks_of(process, &mut unwinder, thread)).collect();
        let mut extents =
            Self { stacks: merged(stacks), records: Vec::new(), verbatim: Vec::new(), library_names: Vec::new() };
        extents.verbatim.extend(process.modules().iter().map(|module| match process.mapping_at(module.range.start) {
            Some(mapping) if Some(mapping.range.start) == core.vdso() && mapping.range.size() <= LARGEST_VDSO => {
                mapping.range
            }
            _ => AddressRange::sized(module.range.start, elf_core::headers_size(process, module.range.start)),
        }));
        // A debugger knows a signal frame by the code that its handler returns to.
        let frames = crash.threads.iter().flat_map(|thread| thread.handler_frames.iter().chain(&thread.frames));
        let trampolines = frames.filter(|frame| frame.kind == FrameKind::SignalTrampoline && frame.module.is_none());
        extents
            .verbatim
            .extend(trampolines.filter_map(|frame| Some(AddressRange::sized(frame.pc?.0, LONGEST_TRAMPOLINE))));
        extents.add_link_map(core, process);
        Self { records: merged(extents.records), verbatim: merged(extents.verbatim), ..extents }
    }

    /// All that a packed core holds outside its stacks has passed this way before.
    fn of_packed(process: &Process, stacks: Vec<AddressRange>) -> Self {
        let held = process.dumped().segments().iter().map(|segment| segment.range);
        let verbatim = merged(held.filter(|range| within(&stacks, *range).next().is_none()).collect());
        let strings = verbatim.iter().filter_map(|range| process.c_string(range.start, LONGEST_PATH));
        let library_names = strings.filter(|name| is_library_name(name) && !name.is_empty()).collect();
        Self { stacks, records: Vec::new(), verbatim, library_names }
    }

    fn add_link_map(&mut self, core: &ElfCore, process: &Process) {
        let size = process.words.pointer_size as u64;
        let entries = elf_core::link_map::entries(core, process);
        self.records
            .extend(elf_core::link_map::r_debug(core, process).map(|address| AddressRange::sized(address, 6 * size)));
        if let Some(program) = entries.first().filter(|entry| process.module_at(entry.dynamic_section).is_some()) {
            self.verbatim.push(dynamic_section(process, program.dynamic_section));
        }
        for entry in entries {
            self.records.push(AddressRange::sized(entry.address, 5 * size));
            let is_module =
                |name: &String| process.module_at(entry.dynamic_section).is_some_and(|module| module.id.path == *name);
            if let Some(name) =
                process.c_string(entry.name, LONGEST_PATH).filter(|name| is_library_name(name) || is_module(name))
            {
                self.verbatim.push(AddressRange::sized(entry.name, name.len() as u64 + 1));
                self.library_names.extend(Some(name).filter(|name| !name.is_empty()));
            }
        }
    }
}

/// In a damaged heap, the pointer to a name may lead to anything.
fn is_library_name(name: &str) -> bool {
    name.is_empty()
        || name.contains(".so")
            && !name.contains(|letter: char| letter.is_control() || letter == char::REPLACEMENT_CHARACTER)
}

/// A debugger follows the program's `DT_DEBUG` entry to the list of libraries.
fn dynamic_section(process: &Process, address: u64) -> AddressRange {
    let bytes = process.dumped().bytes(address, LARGEST_DYNAMIC_SECTION);
    let last = process.words.each(&bytes).step_by(2).position(|tag| tag == elf::DT_NULL.0 as u64);
    AddressRange::sized(address, last.map_or(0, |last| (last + 1) * 2 * process.words.pointer_size) as u64)
}

/// The live part of a thread's stack. A signal handler may have run on another one.
fn stacks_of(process: &Process, unwinder: &mut Unwinder<'_>, thread: &ThreadState) -> Vec<AddressRange> {
    let walk = unwinder.walk(thread);
    let starts = [0].into_iter().chain(walk.interruptions.iter().map(|interruption| interruption.position));
    let handler_ends = walk.interruptions.iter().map(|interruption| Some(interruption.address)).chain([None]);
    let stack = |(position, handler_end): (usize, Option<u64>)| {
        let from = &walk.stack_pointers[walk.stack_pointers.partition_point(|(at, _)| *at < position)..];
        let first_few: Vec<u64> = from.iter().take(8).map(|(_, sp)| *sp).collect();
        let start = first_few.first()?.saturating_sub(RED_ZONE);
        let own = stack_extent::find(process, thread, &first_few);
        let mapping = own.or_else(|| Some(process.mapping_at(first_few[0])?.range))?;
        let outermost = handler_end.unwrap_or(walk.last_stack_pointer).clamp(mapping.start, mapping.end);
        let is_main = process.mapping_at(mapping.start).is_some_and(|mapping| mapping.kind == MappingKind::Stack);
        let end = match handler_end {
            Some(_) => outermost.saturating_add(SIGNAL_FRAME_SIZE as u64),
            None if is_main || own.is_some() && mapping.end - outermost <= FARTHEST_STACK_END => mapping.end,
            None => outermost.max(first_few[0]).saturating_add(OUTERMOST_FRAME),
        };
        // The arguments and the environment lie above the first frame of the main thread.
        let private = process.start_data.filter(|address| mapping.contains(*address)).unwrap_or(mapping.end);
        let start = start.max(mapping.start);
        Some(AddressRange { start: start & !7, end: end.min(private).min(start.saturating_add(DEEPEST_STACK)) })
    };
    starts.zip(handler_ends).filter_map(stack).collect()
}

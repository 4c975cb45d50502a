//! The C++ exception that the crashed thread is handling, by the Itanium ABI's `__cxa_exception`.
//!
//! `std::terminate` counts as a handler. The frames on the way to it keep pointers to the exception, which is
//! found among them by the vendor's mark in its unwind header.

use whycrash_isa::InstructionKind;
use whycrash_model::{Crash, Fact, MappingKind, Observation};

use crate::Process;

const SEARCHED_STACK: usize = 8 << 10;
const SEARCHED_LOCALS: usize = 8 << 10;
/// In instructions.
const LONGEST_HANDLER: usize = 256;
const LONGEST_TYPE_NAME: usize = 1024;
/// `GNUCC++` and `CLNGC++`. The lowest byte is 1 in an exception that rethrows another.
const VENDORS: [u64; 2] = [0x474e_5543_432b_2b00, 0x434c_4e47_432b_2b00];

/// Offsets in a 64-bit `__cxa_exception`.
mod field {
    /// In an exception that rethrows another, libstdc++ keeps that one's object here.
    pub const TYPE: u64 = 0;
    pub const TERMINATE_HANDLER: u64 = 24;
    pub const HANDLER_COUNT: u64 = 40;
    pub const LANDING_PAD: u64 = 64;
    pub const UNWIND_HEADER: u64 = 80;
    pub const OBJECT: u64 = 112;
}

struct Thrown {
    type_name: Option<String>,
    /// Where the last `catch` that took it starts. Zero if none has.
    landing_pad: u64,
    /// The function that `std::terminate` calls.
    terminate_handler: u64,
}

/// The exception that ended the process. One whose `catch` block called `abort` did not.
///
/// Under `std::terminate`, it is also worth knowing that there is none.
pub(super) fn uncaught(process: &Process, crash: &Crash) -> Option<Fact<Observation>> {
    let is_terminating = crash.frames().iter().any(|frame| frame.function.as_deref() == Some("std::terminate"));
    let is_fatal =
        |thrown: &Thrown| thrown.landing_pad == 0 || is_terminating || was_caught_to_be_printed(process, thrown);
    let Some(thrown) = being_handled(process, crash) else {
        let would_be_found =
            is_terminating && crash.fault.register("fs_base").is_some() && holds_heap_and_stack(process, crash);
        return would_be_found.then(|| Fact::stated(Observation::NoException, "core: the stack and the heap"));
    };
    let Thrown { type_name, .. } = Some(thrown).filter(is_fatal)?;
    Some(Fact::stated(Observation::UncaughtException { type_name, message: None }, "core: the exception's header"))
}

fn holds_heap_and_stack(process: &Process, crash: &Crash) -> bool {
    let is_held = |kind| {
        let mut mappings = crash.mappings.iter().filter(|mapping| mapping.kind == kind).peekable();
        mappings.peek().is_some()
            && mappings.all(|mapping| !process.dumped().bytes(mapping.range.end.saturating_sub(1), 1).is_empty())
    };
    is_held(MappingKind::Heap) && is_held(MappingKind::Stack)
}

/// Whether the last `catch` is the terminate handler's own: libstdc++'s rethrows the exception to get its message.
fn was_caught_to_be_printed(process: &Process, thrown: &Thrown) -> bool {
    let in_library = |address| process.module_at(address).is_some_and(|module| module.name().starts_with("libstdc++"));
    if in_library(thrown.terminate_handler) {
        return in_library(thrown.landing_pad);
    }
    let (Some(handler), Some(catcher)) =
        (process.function_at(thrown.terminate_handler), process.function_at(thrown.landing_pad))
    else {
        return false;
    };
    // GCC moves the code that throws and catches out of its function, and jumps there.
    let next =
        |&at: &u64| at.checked_add(process.instruction_at(at)?.length? as u64).filter(|&at| handler.contains(at));
    let code = std::iter::successors(Some(handler.start), next)
        .take(LONGEST_HANDLER)
        .filter_map(|at| process.instruction_at(at));
    let mut jumps = code.filter(|instruction| instruction.kind == InstructionKind::Jump).filter_map(|jump| jump.target);
    handler == catcher || jumps.any(|target| catcher.contains(target))
}

fn being_handled(process: &Process, crash: &Crash) -> Option<Thrown> {
    let arch = crash.arch.filter(|arch| arch.pointer_size() == 8)?;
    let registers = &crash.fault.registers.as_ref()?.value;
    let stack = process.dumped().bytes(registers.get(arch.stack_pointer())?, SEARCHED_STACK);
    // The C++ library keeps the exception in a thread-local variable, which x86-64 has below its thread pointer.
    let locals = registers.get("fs_base").map(|base| process.bytes_before(base, SEARCHED_LOCALS)).unwrap_or_default();
    let pointers =
        registers.general.values().copied().chain(process.words.each(&stack)).chain(process.words.each(&locals));
    let on_heap = pointers.filter(|&pointer| pointer % 16 == 0 && process.dumped().segment_at(pointer).is_some());
    let headers =
        on_heap.flat_map(|pointer| [0, field::UNWIND_HEADER, field::OBJECT].map(|offset| pointer.wrapping_sub(offset)));
    headers.into_iter().find_map(|header| read(process, header))
}

fn read(process: &Process, header: u64) -> Option<Thrown> {
    process.dumped().segment_at(header)?;
    let at = |offset| header.wrapping_add(offset);
    let class = process.pointer(at(field::UNWIND_HEADER)).filter(|class| VENDORS.contains(&(class & !1)))?;
    // The count is zero once every handler has ended, and negative while the exception is rethrown.
    process.unsigned(at(field::HANDLER_COUNT), 4).filter(|count| (1..0x1000).contains(count))?;
    let primary = match class {
        _ if class & 1 == 0 => Some(header),
        _ if class & !1 == VENDORS[0] => {
            process.pointer(at(field::TYPE)).map(|object| object.wrapping_sub(field::OBJECT))
        }
        _ => Some(header),
    };
    let type_name = primary.and_then(|header| type_name(process, process.pointer(header.wrapping_add(field::TYPE))?));
    let landing_pad = process.pointer(at(field::LANDING_PAD))?;
    Some(Thrown { type_name, landing_pad, terminate_handler: process.pointer(at(field::TERMINATE_HANDLER))? })
}

/// A `std::type_info` has a pointer to its mangled name after that to its virtual table.
fn type_name(process: &Process, type_info: u64) -> Option<String> {
    let mangled = process.c_string(process.pointer(type_info.checked_add(8)?)?, LONGEST_TYPE_NAME)?;
    // GCC marks a type that is local to its file with an asterisk.
    let name = whycrash_binary::demangle(&format!("_ZTS{}", mangled.trim_start_matches('*')));
    name.strip_prefix("typeinfo name for ").map(str::to_owned)
}

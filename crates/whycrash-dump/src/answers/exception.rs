//! The C++ exception that the crashed thread is handling, by the Itanium ABI's `__cxa_exception`.
//!
//! `std::terminate` counts as a handler. The frames on the way to it keep pointers to the exception, which is
//! found among them by the vendor's mark in its unwind header.

use whycrash_model::{Crash, Fact, Observation};

use crate::Process;

const SEARCHED_STACK: usize = 8 << 10;
const LONGEST_TYPE_NAME: usize = 1024;
/// `GNUCC++` and `CLNGC++`. The lowest byte is 1 in an exception that rethrows another.
const VENDORS: [u64; 2] = [0x474e_5543_432b_2b00, 0x434c_4e47_432b_2b00];

/// Offsets in a 64-bit `__cxa_exception`.
mod field {
    /// In an exception that rethrows another, libstdc++ keeps that one's object here.
    pub const TYPE: u64 = 0;
    pub const HANDLER_COUNT: u64 = 40;
    pub const LANDING_PAD: u64 = 64;
    pub const UNWIND_HEADER: u64 = 80;
    pub const OBJECT: u64 = 112;
}

pub(super) struct Thrown {
    type_name: Option<String>,
    /// Whether the search for a `catch` found one.
    pub has_handler: bool,
}

impl Thrown {
    pub fn observation(self) -> Fact<Observation> {
        let observation = Observation::UncaughtException { type_name: self.type_name, message: None };
        Fact::stated(observation, "core: the exception's header")
    }
}

pub(super) fn being_handled(process: &Process, crash: &Crash) -> Option<Thrown> {
    let arch = crash.arch.filter(|arch| arch.pointer_size() == 8)?;
    let registers = &crash.fault.registers.as_ref()?.value;
    let stack = process.dumped().bytes(registers.get(arch.stack_pointer())?, SEARCHED_STACK);
    let pointers = registers.general.values().copied().chain(process.words.each(&stack));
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
    Some(Thrown { type_name, has_handler: process.pointer(at(field::LANDING_PAD))? != 0 })
}

/// A `std::type_info` has a pointer to its mangled name after that to its virtual table.
fn type_name(process: &Process, type_info: u64) -> Option<String> {
    let mangled = process.c_string(process.pointer(type_info.checked_add(8)?)?, LONGEST_TYPE_NAME)?;
    // GCC marks a type that is local to its file with an asterisk.
    let name = whycrash_binary::demangle(&format!("_ZTS{}", mangled.trim_start_matches('*')));
    name.strip_prefix("typeinfo name for ").map(str::to_owned)
}

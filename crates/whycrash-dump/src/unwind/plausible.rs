//! What can be ruled out about a guessed caller whose code is not at hand, as is usual in a minidump.

use whycrash_binary::{Format, SymbolKind};
use whycrash_isa::Arch;
use whycrash_model::Os;

use super::Cursor;
use crate::Process;

/// The least that the headers of a module take.
const PE_HEADERS: u64 = 0x1000;
const OTHER_HEADERS: u64 = 0x200;

/// Whether the byte before `address` may be code, by the module's symbols if there are any.
pub(super) fn follows_code(process: &Process, address: u64) -> bool {
    let Some(module) = process.module_at(address.wrapping_sub(1)) else { return true };
    let (file, offset) = (process.file(module), address - 1 - module.range.start);
    offset >= if module.id.format == Format::Pe { PE_HEADERS } else { OTHER_HEADERS }
        && (!file.has_debug_file()
            || file.function_at(offset).is_some()
            || file.symbol_at(offset).is_some_and(|symbol| symbol.kind == SymbolKind::Function))
}

/// Whether a module or the code itself can vouch for `address`. A JIT's stack is full of other pointers to its code.
pub(super) fn can_be_checked(process: &Process, address: u64) -> bool {
    process.module_at(address).is_some() || !process.code_before(address).is_empty()
}

/// Whether `address` is the start of a function, and so far more likely a pointer to it than a return address.
pub(super) fn starts_function(process: &Process, address: u64) -> bool {
    process.symbol_at(address).is_some_and(|(_, distance)| distance == 0)
}

/// On x64, Windows and macOS demand a stack that is aligned to 16 bytes at every call.
pub(super) fn is_aligned(process: &Process, caller: &Cursor) -> bool {
    let is_demanded = caller.arch == Arch::X86_64 && matches!(process.facts.os, Some(Os::Windows | Os::Macos));
    !is_demanded || caller.sp().is_multiple_of(16)
}

/// On x64 Windows, a compiled function's frame pointer may point anywhere in its frame. Only generated code chains it.
pub(super) fn may_chain(process: &Process, frame: &Cursor) -> bool {
    (frame.arch, process.facts.os) != (Arch::X86_64, Some(Os::Windows)) || process.module_at(frame.pc()).is_none()
}

/// Whether `frame` has the last record of a chain, on a system whose threads all start with one.
///
/// It must be in a system library: a program that keeps no chain leaves that record in the register.
pub(super) fn ends_chain(process: &Process, frame: &Cursor) -> bool {
    let word = |index: u64| process.pointer(frame.fp()?.checked_add(index * process.words.pointer_size as u64)?);
    let is_system = || {
        let path = process.module_at(frame.pc()).map(|module| module.id.path.to_lowercase()).unwrap_or_default();
        path.starts_with("/usr/lib/") || path.contains(":\\windows\\")
    };
    !frame.exact
        && is_system()
        && match process.facts.os {
            Some(Os::Macos) => frame.fp() == Some(0) || word(0) == Some(0),
            Some(Os::Windows) => frame.arch == Arch::X86 && word(0) == Some(0) && word(1) == Some(0),
            _ => false,
        }
}

/// The caller in generated code, where the dump lists no mappings and so cannot show that the address is executable.
///
/// It is believed if the chain goes on up the stack and comes back into a module.
pub(super) fn generated_caller(process: &Process, frame: &Cursor) -> Option<Cursor> {
    const MOST_GENERATED_FRAMES: usize = 256;
    let size = process.words.pointer_size as u64;
    let first = frame.fp().filter(|&fp| fp >= frame.sp() && process.facts.mappings.is_empty())?;
    let above = |&record: &u64| process.pointer(record).filter(|&next| next > record && next.is_multiple_of(size));
    let return_address = |record: u64| process.pointer(record.checked_add(size)?);
    let pc = return_address(first).filter(|&pc| pc != 0 && process.module_at(pc).is_none())?;
    let mut later = std::iter::successors(above(&first), above).take(MOST_GENERATED_FRAMES).filter_map(return_address);
    let landing = later.find(|&address| process.module_at(address).is_some())?;
    let caller = frame.caller(pc, first.checked_add(2 * size)?, above(&first));
    follows_code(process, landing).then_some(Cursor { rough_sp: !frame.arch.is_x86(), ..caller })
}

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

/// Whether `address`, which no symbol covers, is more likely some other pointer than a return address.
///
/// A saved context holds the pc. Compilers align functions to 16 bytes and data to 8, but an x86 call ends anywhere.
pub(super) fn is_likelier_a_pointer(process: &Process, arch: Arch, address: u64) -> bool {
    let crashed_at = process.threads.first().and_then(|thread| thread.registers.get(arch.program_counter()));
    let may_be_data = is_x64_windows(process, arch) && process.mapping_at(address).is_none();
    let is_aligned = arch.is_x86() && address.is_multiple_of(if may_be_data { 8 } else { 16 });
    (crashed_at == Some(address) || (is_aligned && process.code_before(address).is_empty()))
        && process.symbol_at(address.wrapping_sub(1)).is_none()
}

fn is_x64_windows(process: &Process, arch: Arch) -> bool {
    arch == Arch::X86_64 && process.facts.os == Some(Os::Windows)
}

/// The place of `frame` among the two with which Windows starts every x64 thread: 0 for the outermost.
///
/// That one is in ntdll, and has called a function of kernel32 with the least frame that a caller can have.
pub(super) fn place_in_thread_start(process: &Process, frame: &Cursor) -> Option<u64> {
    const LEAST_FRAME: u64 = 0x30;
    /// Windows leaves less than this free at the top of a stack.
    const TOP: u64 = 0x1000;
    let returns_to = |sp: u64, name: &str| {
        let module = process.pointer(sp.wrapping_sub(8)).and_then(|address| process.module_at(address));
        module.is_some_and(|module| module.name().eq_ignore_ascii_case(name))
    };
    let is_outermost = |sp: u64| {
        returns_to(sp, "ntdll.dll")
            && returns_to(sp.wrapping_sub(LEAST_FRAME), "kernel32.dll")
            && (process.pointer(sp.wrapping_add(TOP)).is_none() || is_at_top(process, sp, TOP))
    };
    let may_be_one = is_x64_windows(process, frame.arch) && !frame.exact;
    (0..2).find(|place| may_be_one && is_outermost(frame.sp().wrapping_add(place * LEAST_FRAME)))
}

fn is_at_top(process: &Process, sp: u64, distance: u64) -> bool {
    process.threads.iter().filter_map(|thread| thread.stack).any(|stack| stack.end.wrapping_sub(sp) < distance)
}

/// Whether no search is to be made above `frame`, since it starts its thread.
///
/// The loader of macOS keeps a chain of frames, so where that ends, the loader has called `main`.
pub(super) fn starts_thread(process: &Process, frame: &Cursor) -> bool {
    let is_loader =
        || process.module_at(frame.pc()).is_some_and(|module| matches!(module.name(), "dyld" | "libdyld.dylib"));
    let is_entry = || process.symbol_at(frame.lookup_pc()).is_some_and(|(symbol, _)| symbol.name == "_start");
    !frame.exact
        && match process.facts.os {
            Some(Os::Macos) => is_loader(),
            Some(Os::Windows) => place_in_thread_start(process, frame) == Some(0),
            _ => is_entry(),
        }
}

/// On x64, Windows and macOS demand a stack that is aligned to 16 bytes at every call.
pub(super) fn is_aligned(process: &Process, caller: &Cursor) -> bool {
    let is_demanded = caller.arch == Arch::X86_64 && matches!(process.facts.os, Some(Os::Windows | Os::Macos));
    !is_demanded || caller.sp().is_multiple_of(16)
}

/// On x64 Windows, a compiled function's frame pointer may point anywhere in its frame. Only generated code chains it.
pub(super) fn may_chain(process: &Process, frame: &Cursor) -> bool {
    !is_x64_windows(process, frame.arch) || process.module_at(frame.pc()).is_none()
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

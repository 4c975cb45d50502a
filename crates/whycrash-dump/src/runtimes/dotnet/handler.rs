//! The way from .NET's handler of `SIGSEGV` back to the fault (`pal/src/arch/amd64/signalhandlerhelper.cpp`).
//!
//! The handler starts on the alternate stack, and leaves its signal frame there. It goes on with a made-up frame on
//! another stack, which holds only the faulting pc and frame pointer.

use crate::Cursor;
use crate::runtimes::pointer::Pointer;

/// Where x86-64's `ucontext_t` has those two registers.
const CONTEXT_RBP: u64 = 120;
const CONTEXT_RIP: u64 = 168;
/// The frames just inside the made-up one keep the context's address, beside a few copies of all registers.
const SEARCHED_BYTES: u64 = 32 << 10;

/// The signal trampoline that the handler would return to, if `frame` is the made-up one.
pub(super) fn trampoline(runtime: Pointer, frame: &Cursor) -> Option<Cursor> {
    let record = runtime.at(frame.get("rbp").filter(|rbp| *rbp == frame.sp())?);
    let saved = (record.word()?, record.slot(1).word()?);
    record.search_back(frame.sp().saturating_sub(SEARCHED_BYTES), |word| {
        let context = word.follow()?;
        let registers = (context.plus(CONTEXT_RBP).word()?, context.plus(CONTEXT_RIP).word()?);
        let trampoline =
            context.slot(-1).word().filter(|pc| registers == saved && runtime.process.is_executable(*pc))?;
        Some(frame.caller(trampoline, context.address, None))
    })
}

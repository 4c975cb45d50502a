//! The way from .NET's handler of `SIGSEGV` back to the fault (`pal/src/arch/amd64/signalhandlerhelper.cpp`).
//!
//! The handler starts on the alternate stack, and leaves its signal frame there. It goes on with a made-up frame on
//! another stack, which holds only the faulting pc and frame pointer.

use whycrash_isa::Registers;

use crate::Cursor;
use crate::runtimes::pointer::Pointer;

/// Where x86-64's `ucontext_t` has those two registers.
const CONTEXT_RBP: u64 = 120;
const CONTEXT_RIP: u64 = 168;
/// The runtime's own `CONTEXT` has these in a row, and its flags 72 bytes before them.
const COPIED_REGISTERS: [&str; 17] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip",
];
const FLAGS_SLOT: i64 = -9;
const HAS_CONTROL_AND_INTEGERS: u64 = 0x10_0003;
/// The frames just inside the made-up one keep the context's address, beside a few copies of all registers.
const SEARCHED_BYTES: u64 = 32 << 10;

/// The signal trampoline that the handler would return to, if `frame` is the made-up one.
pub(super) fn trampoline(runtime: Pointer, frame: &Cursor) -> Option<Cursor> {
    let (record, saved) = frame_record(runtime, frame)?;
    record.search_back(frame.sp().saturating_sub(SEARCHED_BYTES), |word| {
        let context = word.follow()?;
        let registers = (context.plus(CONTEXT_RBP).word()?, context.plus(CONTEXT_RIP).word()?);
        let trampoline =
            context.slot(-1).word().filter(|pc| registers == saved && runtime.process.is_executable(*pc))?;
        Some(frame.caller(trampoline, context.address, None))
    })
}

/// The handler's copy of the registers, if `frame` is the made-up one. A second fault overwrites the signal frame.
pub(super) fn copied_registers(runtime: Pointer, frame: &Cursor) -> Option<Registers> {
    let (record, saved) = frame_record(runtime, frame)?;
    record.search_back(frame.sp().saturating_sub(SEARCHED_BYTES), |pc| {
        let first = pc.word().filter(|pc| *pc == saved.1).map(|_| pc.slot(1 - COPIED_REGISTERS.len() as i64))?;
        first
            .slot(FLAGS_SLOT)
            .unsigned(4)
            .filter(|flags| flags & HAS_CONTROL_AND_INTEGERS == HAS_CONTROL_AND_INTEGERS)?;
        let mut registers = Registers::default();
        for (index, name) in (0..).zip(COPIED_REGISTERS) {
            registers.set(name, first.slot(index).word()?);
        }
        (registers.get("rbp") == Some(saved.0)).then_some(registers)
    })
}

/// The top of a frame that holds only a frame pointer and a pc, and those two.
fn frame_record<'a>(runtime: Pointer<'a>, frame: &Cursor) -> Option<(Pointer<'a>, (u64, u64))> {
    let record = runtime.at(frame.get("rbp").filter(|rbp| *rbp == frame.sp())?);
    Some((record, (record.word()?, record.slot(1).word()?)))
}

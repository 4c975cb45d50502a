//! What the process, its runtime or a tool said, and the answers to costly questions.

use serde::{Deserialize, Serialize};
use whycrash_isa::Feature;

use crate::{AddressRange, Frame};

/// One typed statement about the crash. A `message` is the text as it was printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
#[allow(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Observation {
    /// The native allocator found its records damaged, or was handed a pointer that it does not own.
    AllocatorComplaint { message: String },
    /// The stack protector found its cookie overwritten.
    StackCookieDamaged { message: String },
    /// A `_FORTIFY_SOURCE` check found a buffer too small.
    BufferCheckFailed { message: String },
    /// An assertion, panic or fatal check failed, at a `file:line` location.
    CheckFailed { message: String, location: Option<String> },
    /// No handler caught an exception.
    UncaughtException { type_name: Option<String>, message: Option<String> },
    /// The heap is in the dump, and the thread that called `std::terminate` is handling no exception in it.
    NoException,
    /// The runtime said that a stack ran out.
    StackExhausted { message: String },
    /// The process said that it could not get memory.
    AllocationFailed { message: String },
    /// The kernel or a container's manager ended the process for its use of memory.
    KilledForMemory { message: String },
    /// A watchdog, supervisor or security policy ended the process.
    Terminated { message: String },
    /// A sanitizer or valgrind reported an error, with the stacks that freed and allocated the block.
    Checker { tool: String, finding: CheckerFinding, message: String, freed_by: Vec<Frame>, allocated_by: Vec<Frame> },
    /// The collector or its checker rejected a reference, found in a register or slot of a method's frame.
    ReferenceRejected { message: String, value: Option<u64>, register: Option<String>, method: Option<String> },
    /// The register map of a compiled method's frame declares that a register holds an object.
    ReferenceSlot { value: u64, register: String, method: Option<String> },
    /// An object on the managed heap.
    Object(HeapObject),
    /// A stack walker rejected a return address. `while_dumping` means that this came after the crash.
    ReturnAddressRejected { value: u64, while_dumping: bool },
    /// The program warned that the CPU lacks features that it was built for.
    CpuWarning { message: String, features: Vec<Feature> },
    /// Floating-point exceptions were switched on by a call, instruction or compiler option, from this stack.
    FloatTrapsEnabled { by: String, frames: Vec<Frame> },
    /// A module holds a call or instruction that can change the floating-point mask.
    CanChangeFloatMask { module: String, by: String },
    /// The process ran on valgrind, qemu, Rosetta or another emulator, whose CPU is not the host's.
    Emulated { by: String },
    /// The dump was written on request, or after a time-out, and no fault happened.
    DumpRequested { reason: String },
    /// The source expression whose value a register held at the fault, such as `conn->config`.
    Variable { register: String, expression: String },
    /// The bad pointer is the random key with which glibc's `free` marks a block.
    FreedMark,
    /// The symbol that covers an address.
    Symbol { address: u64, name: String },
    /// The code at an address differs from the module's file.
    CodeChanged { address: u64, in_memory: Vec<u8>, in_file: Vec<u8> },
    /// The pc is in a part of its module's file that holds data, such as `.rodata`.
    PcInData { section: String },
    /// Decoded from its start, the function has an instruction at this address that runs across the pc.
    PcInsideInstruction { start: u64 },
    /// The size that a mapped file has now.
    FileSize { path: String, size: u64 },
    /// Whether a CPU check precedes the faulting instruction, and how many other places in its module have none.
    Audited { guard: Guard, other_unguarded: usize },
    /// A debugger shows that a method on the stack was called on an object at or near null.
    NullObject { function: String, address: u64 },
    /// A debugger cannot read the stack slot of one of a function's own arguments.
    FrameUnreadable { function: String, address: u64 },
    /// A debugger shows the line of C or C++ at which a function stopped.
    SourceLine { function: String, text: String },
    /// A backtrace that is shown only in part numbers this many frames.
    DeepStack { frames: u64 },
    /// A last message of no known kind.
    LastWords { message: String },
}

/// What a sanitizer or valgrind found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckerFinding {
    /// An access to a freed block, or to a variable whose scope has ended.
    UseAfterFree,
    /// An access outside a heap, stack or global object.
    OutOfBounds,
    /// A double, invalid or mismatched free.
    BadFree,
    /// The stack ran out.
    StackOverflow,
    /// An allocation failed or was too large.
    OutOfMemory,
    /// Any other error that ended the process.
    Other,
}

/// An object on a managed heap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeapObject {
    /// Its bytes, header included. The range is empty if only its start is known.
    pub range: AddressRange,
    /// Its type as the language writes it, with an array's length: `byte[2]`.
    pub type_name: String,
    /// The address of an array's first element.
    pub data: Option<u64>,
}

/// The CPU check in front of an instruction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guard {
    /// It is reachable with no check.
    None,
    /// The check is for these features, which do not cover it.
    OtherFeature(Vec<Feature>),
    /// No way to it without a check was found.
    Checked,
}

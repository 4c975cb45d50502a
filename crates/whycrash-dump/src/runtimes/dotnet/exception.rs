//! The exception that nothing caught (the `Thread` and `Exception` contracts).

use whycrash_model::{Crash, Frame, Observation, Signal};

use super::images::Images;
use super::types::{self, Type};
use crate::runtimes::pointer::Pointer;

const MOST_THREADS: usize = 1 << 17;

/// Whether `frame` is looking for the handler of an exception, or running it.
pub(super) fn is_dispatcher(frame: &Frame) -> bool {
    frame.function.as_deref().is_some_and(|name| name.starts_with("System.Runtime.EH."))
}

/// An exception is also current while a `catch` block runs. Its record is on the stack, and then the block's frame is
/// inside it. `program_sp` is the stack pointer of the innermost managed frame that is not the dispatcher's.
pub(super) fn uncaught(runtime: Pointer, images: &Images, crash: &Crash, program_sp: u64) -> Option<Observation> {
    crash.fault.final_signal.or(crash.fault.signal()).filter(|signal| *signal == Signal::Abrt)?;
    let tracker = thread(runtime, crash.crashed_thread()?.id?)?.pointer("Thread.ExceptionTracker")?;
    runtime
        .process
        .mapping_at(program_sp)
        .filter(|stack| (stack.range.start..program_sp).contains(&tracker.address))?;
    let exception = tracker.pointer("ExceptionInfo.ThrownObject")?.follow()?;
    let message = exception.pointer("Exception._message").and_then(types::string);
    Some(Observation::UncaughtException { type_name: Type::of_object(exception)?.name(images), message })
}

/// The list links the threads' `LinkNext` fields, and not their starts.
fn thread(runtime: Pointer<'_>, id: u64) -> Option<Pointer<'_>> {
    let link_offset = runtime.layouts.field("Thread.LinkNext")?.offset;
    let first = runtime.global("ThreadStore")?.follow()?.pointer("ThreadStore.FirstThreadLink");
    let links = std::iter::successors(first, |link| link.follow()).take(MOST_THREADS);
    let mut threads = links.map(|link| link.plus(link_offset.wrapping_neg()));
    threads.find(|thread| thread.field("Thread.OSId").and_then(Pointer::word) == Some(id))
}

//! The exception that nothing caught (the `Thread` and `Exception` contracts).

use whycrash_model::{Crash, Fault, Frame, Observation, Signal};

use super::images::Images;
use super::types::{self, Type};
use crate::runtimes::pointer::Pointer;

const MOST_THREADS: usize = 1 << 17;

/// Whether `frame` is looking for the handler of an exception, or running it.
pub(super) fn is_dispatcher(frame: &Frame) -> bool {
    frame.function.as_deref().is_some_and(|name| name.starts_with("System.Runtime.EH."))
}

/// An exception is also current while its handler runs, so this asks where the abort came from.
pub(super) fn uncaught(runtime: Pointer, images: &Images, crash: &Crash) -> Option<Observation> {
    let Fault { signal, final_signal, .. } = &crash.fault;
    final_signal.or(signal.as_ref().map(|signal| signal.value)).filter(|signal| *signal == Signal::Abrt)?;
    let crashed = crash.crashed_thread()?;
    let mut managed = crashed.handler_frames.iter().chain(&crashed.frames).filter(|frame| frame.is_managed());
    // .NET 9 aborts under the dispatcher, and .NET 10 after leaving it. Only a handler runs on top of it.
    let innermost = managed.next()?;
    if !is_dispatcher(innermost) && (innermost.function.is_none() || managed.any(is_dispatcher)) {
        return None;
    }
    let tracker = thread(runtime, crashed.id?)?.pointer("Thread.ExceptionTracker")?;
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

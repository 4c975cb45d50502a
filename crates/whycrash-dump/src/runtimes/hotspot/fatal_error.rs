//! Why the JVM ended itself. `VMError` is in no table, so this takes a `libjvm` that has kept its symbols.

use whycrash_model::{Crash, Observation, file_name};

use crate::runtimes::pointer::Pointer;

/// `VMErrorType` in `utilities/debug.hpp`. After a fault, the same variable holds the signal.
const INTERNAL_ERROR: u64 = 0xe000_0000;
const OUT_OF_MEMORY: std::ops::RangeInclusive<u64> = 0xe000_0001..=0xe000_0004;
const LONGEST_MESSAGE: usize = 1024;

/// `library` is the load base of `libjvm`.
pub(super) fn read(library: Pointer, crash: &Crash) -> Option<Observation> {
    // A search of all symbols is worth its time only if the error reporter was called, and not by a signal.
    crash
        .frames()
        .iter()
        .find(|frame| frame.function.as_deref().is_some_and(|name| name.starts_with("VMError::report_and_die")))?;
    let module = library.process.module_at(library.address)?;
    let variable = |name: &str| {
        Some(library.at(library.process.symbol_address(module, &format!("_ZN7VMError{}{name}E", name.len()))?))
    };
    let text = |start: Option<Pointer>| start?.c_string(LONGEST_MESSAGE).filter(|text| !text.is_empty());
    let parts = [text(variable("_message")?.follow()), text(variable("_detail_msg"))];
    let message = parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
    let kind = variable("_id")?.unsigned(4)?;
    if OUT_OF_MEMORY.contains(&kind) || message.contains("OutOfMemory encountered") {
        return Some(Observation::AllocationFailed { message });
    }
    let place = text(variable("_filename")?.follow()).zip(variable("_lineno")?.unsigned(4));
    let location = place.map(|(path, line)| format!("{}:{line}", file_name(&path)));
    (kind == INTERNAL_ERROR).then_some(Observation::CheckFailed { message, location })
}

//! Where a Rust program panicked, when no symbol says that it did.
//!
//! Each function on the way from a panic to `abort` passes on a pointer to a `core::panic::Location`: a constant with
//! a file's name, a line and a column. A call that did not panic can leave one such pointer behind, but seldom several.

use whycrash_model::{Crash, Fact, Observation};

use crate::Process;

const SEARCHED_STACK: usize = 2 << 10;
const FEWEST_COPIES: usize = 2;
const LONGEST_PATH: u64 = 512;

pub(super) fn find(process: &Process, crash: &Crash) -> Option<Fact<Observation>> {
    let stopped =
        crash.frames().iter().position(|frame| frame.function.as_deref() == Some("abort")).map_or(0, |at| at + 1);
    crash.frames().get(stopped).filter(|caller| caller.function.is_none())?;
    let stack = process.dumped().bytes(crash.fault.register(crash.arch?.stack_pointer())?, SEARCHED_STACK);
    let words: Vec<u64> = process.words.each(&stack).collect();
    let mut repeated =
        words.iter().filter(|&word| words.iter().filter(|&other| other == word).count() >= FEWEST_COPIES);
    let location = repeated.find_map(|&word| location_at(process, word))?;
    let observation = Observation::CheckFailed { message: format!("panicked at {location}"), location: Some(location) };
    Some(Fact::inferred(observation, "core: a panic's location on the stack"))
}

fn location_at(process: &Process, address: u64) -> Option<String> {
    let size = process.words.pointer_size as u64;
    process.module_at(address).filter(|_| address.is_multiple_of(size))?;
    let name = process.pointer(address)?;
    let length = process.pointer(address.checked_add(size)?).filter(|length| *length <= LONGEST_PATH)?;
    // Only the module's file is read, so that none of the process's data can end up in a report.
    let file = std::str::from_utf8(process.file_bytes(name).get(..length as usize)?).ok()?;
    let line = process.unsigned(address.checked_add(2 * size)?, 4).filter(|line| (1..1 << 20).contains(line))?;
    (file.ends_with(".rs") && !file.contains(char::is_control)).then(|| format!("{file}:{line}"))
}

//! The method that the JIT was compiling.

use rustc_hash::FxHashMap;
use whycrash_model::{Crash, Frame};

use super::images::Images;
use super::types;
use crate::runtimes::pointer::Pointer;

const COMPILER: &str = "libclrjit.so";
/// The words of stack that the compiler's own frames may take, and those of the runtime's that call it.
const COMPILER_WORDS: usize = 1 << 16;
const RUNTIME_WORDS: usize = 1 << 10;
const FEWEST_MENTIONS: usize = 3;

/// No contract tells. But the frames that call the compiler pass the method's `MethodDesc` from each to the next, so
/// their part of the stack holds it more often than any other.
pub(super) fn method(runtime: Pointer, images: &Images, crash: &Crash) -> Option<String> {
    let is_compiler = |frame: &&Frame| frame.module.as_deref() == Some(COMPILER);
    let native = crash.frames().iter().take_while(|frame| !frame.is_managed());
    let entered_from = native.skip_while(|frame| !is_compiler(frame)).find(|frame| !is_compiler(frame))?.pc?.0;
    let asked_by = crash.frames().iter().find(|frame| frame.is_managed()).and_then(|frame| frame.pc).map(|pc| pc.0);
    let top = runtime.at(crash.fault.register(crash.arch?.stack_pointer())?);
    let words = (0..).map_while(|index| top.slot(index).word()).take(COMPILER_WORDS);
    let words =
        words.skip_while(|word| *word != entered_from).take(RUNTIME_WORDS).take_while(|word| Some(*word) != asked_by);
    let mut mentions: FxHashMap<u64, usize> = FxHashMap::default();
    words.for_each(|word| *mentions.entry(word).or_default() += 1);
    let named = mentions.into_iter().filter(|(_, count)| *count >= FEWEST_MENTIONS);
    named
        .filter_map(|(word, count)| Some((count, types::method_name(runtime.at(word), images)?.name?)))
        .max()
        .map(|(_, name)| name)
}

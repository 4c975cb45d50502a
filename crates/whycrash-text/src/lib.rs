//! Reads crash facts from logs, debugger transcripts and runtime reports.
//!
//! The text is streamed. `input` finds the lines worth a look, `line` undoes what logs and Markdown did to them, and
//! `session` hands each to the format whose cue it holds, or else to the shared parsers of frames, registers, hex
//! dumps and disassembly. They all write into a `draft`, which becomes a [`Crash`]. Nothing here names a cause.
//!
//! People cut reports anywhere and put anything in front of a line. So no format waits for its first line, and cues
//! are found anywhere in a line.

mod cue;
mod draft;
mod formats;
mod frames;
mod input;
mod line;
mod parse;
mod session;

use std::fs::File;
use std::io::{self, Read};

use whycrash_model::Crash;

/// Reads the pieces of evidence in a text, in order. `name` is how sources cite it.
///
/// Pass the pieces of all inputs to [`whycrash_model::merge`]: some only describe the machine or the runtime.
pub fn read(input: impl Read, name: &str) -> io::Result<Vec<Crash>> {
    input::read(input, name)
}

/// [`read`] for all of a regular file. It is faster on a large one, which must not shrink meanwhile.
pub fn read_file(file: &File, name: &str) -> io::Result<Vec<Crash>> {
    input::read_file(file, name)
}

/// The fixed words by which lines are known, each after the name of the format that reads them.
pub fn cues() -> impl Iterator<Item = (&'static str, &'static str)> {
    cue::CUES.iter().map(|(format, cue)| (*format, cue.text))
}

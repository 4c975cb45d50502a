//! Shrinks a core and strips it of private data, so that it can be posted. `docs/pack.md` describes the result.
//!
//! Nothing is copied unless a module here asks for it by name: there is no list of things to leave out.

mod extents;
mod facts;
mod notes;
mod pages;
mod record;
mod text;
mod values;

use std::io::{self, Write};

use whycrash_model::{AddressRange, Crash, Report};

use self::extents::Extents;
use self::pages::Pages;
pub(crate) use self::record::Record;
pub use self::text::Text;
use self::values::Values;
use crate::Dump;
use crate::write::{Head, Target};

/// Higher levels gain a few percent on what is mostly zeros, and take ten times as long.
const COMPRESSION_LEVEL: i32 = 7;

/// What is kept of the stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stacks {
    /// Pointers and small integers.
    Scrubbed,
    /// Everything, and so the general registers too, in which local variables also live.
    Whole,
}

/// Why a dump cannot be packed.
#[derive(Debug, thiserror::Error)]
#[error("{0} is a minidump, and only ELF cores can be packed")]
pub struct NotACore(String);

/// A packed core that is ready to be written.
pub struct Pack<'a> {
    head: Head,
    pages: Pages<'a>,
    /// All the text that it holds.
    pub text: Text,
    /// Whether it gives the very diagnosis of the original. It may not if that rests on text.
    pub is_faithful: bool,
}

impl<'a> Pack<'a> {
    /// Decides what to keep of `dump`.
    ///
    /// `crash` has all its threads, and the answers to the rules' questions. `report` diagnoses a crash without
    /// showing private data, and so tells which values the diagnosis needs.
    pub fn new(
        dump: &'a Dump,
        crash: Crash,
        stacks: Stacks,
        report: &dyn Fn(&Crash) -> Report,
    ) -> Result<Self, NotACore> {
        let process = dump.process();
        let core = dump.core().ok_or_else(|| NotACore(process.dumped().source().name.clone()))?;
        let extents = Extents::of(dump, core, &crash);
        let mut values = Values::new(process, extents.stacks.clone());
        let scrubbed = facts::scrub(process, crash, &mut values, report);
        values.keeps_all = stacks == Stacks::Whole;
        let pages = Pages::new(process, &extents, &scrubbed.crash, &values);

        // `e_flags` follows three words that follow the first 24 bytes.
        let flags = process.dumped().source().bytes(24 + 3 * core.words.pointer_size as u64, 4);
        let target = Target { words: core.words, machine: core.machine, flags: core.words.u32(&flags, 0).unwrap_or(0) };
        let mut notes = notes::scrubbed(core, target, &scrubbed.crash, &values);
        let text = Text::of(&scrubbed.crash, extents.library_names);
        notes.push(Record::new(process, scrubbed.crash, extents.stacks, &pages, &values).note());
        Ok(Self { head: target.head(&notes, &pages.loads()), pages, text, is_faithful: scrubbed.is_faithful })
    }

    /// Writes the core, compressed with zstd.
    pub fn write(&self, output: impl Write) -> io::Result<()> {
        let mut encoder = zstd::Encoder::new(output, COMPRESSION_LEVEL)?;
        encoder.include_checksum(true)?;
        encoder.write_all(&self.head.bytes)?;
        self.pages.write(&mut encoder)?;
        encoder.finish()?.flush()
    }
}

/// The same addresses, as sorted ranges that neither overlap nor touch.
fn merged(mut ranges: Vec<AddressRange>) -> Vec<AddressRange> {
    ranges.retain(|range| range.size() > 0);
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        kept.end = if joins { kept.end.max(next.end) } else { kept.end };
        joins
    });
    ranges
}

/// The parts of the [`merged`] `ranges` that lie within `window`.
fn within(ranges: &[AddressRange], window: AddressRange) -> impl Iterator<Item = AddressRange> {
    let from = &ranges[ranges.partition_point(|range| range.end <= window.start)..];
    let overlapping = from.iter().take_while(move |range| range.start < window.end);
    overlapping.map(move |range| AddressRange { start: range.start.max(window.start), end: range.end.min(window.end) })
}

//! The memory of a packed core: whole pages, as elfutils needs them, with zeros for all that is not kept.

use std::io::{self, Write};

use whycrash_model::{AddressRange, Crash, Permissions};

use super::extents::Extents;
use super::values::Values;
use super::{merged, within};
use crate::Process;
use crate::write::{Load, PAGE_SIZE};

/// A run of pages within one mapping.
pub(super) struct Piece {
    pub(super) range: AddressRange,
    permissions: Permissions,
    /// One bit for each word, set if the word is not the process's own.
    pub(super) zeroed: Vec<u8>,
}

/// The pages are read twice, once to learn what is zeroed and once to write them, so that none is held in memory.
pub(super) struct Pages<'a> {
    process: &'a Process,
    pub(super) pieces: Vec<Piece>,
    verbatim: Vec<AddressRange>,
    /// The address and value of each word that stands in for text, sorted.
    stand_ins: Vec<(u64, u64)>,
}

impl<'a> Pages<'a> {
    pub(super) fn new(process: &'a Process, extents: &Extents, crash: &Crash, values: &Values<'_>) -> Self {
        let generated_code = crash.pc().filter(|pc| process.module_at(*pc).is_none() && process.is_executable(*pc));
        let scraps = crash.memory.iter().map(|(start, bytes)| (AddressRange::sized(start, bytes.len() as u64), bytes));
        let unchanged = scraps.filter(|(range, bytes)| {
            generated_code.is_some_and(|pc| range.contains(pc))
                && process.dumped().bytes(range.start, bytes.len()) == *bytes
        });
        let verbatim = merged(unchanged.map(|(range, _)| range).chain(extents.verbatim.iter().copied()).collect());
        let wanted = [&extents.stacks, &extents.records, &verbatim].into_iter().flatten();
        let held = merged(process.dumped().segments().iter().map(|segment| segment.range).collect());
        let wanted = merged(wanted.flat_map(|range| within(&held, *range)).collect());

        let mut pages = Self { process, pieces: Vec::new(), verbatim, stand_ins: Vec::new() };
        for run in merged(wanted.iter().map(|range| whole_pages(*range)).collect()) {
            for mapping in process.mappings_from(run.start).iter().take_while(|mapping| mapping.range.start < run.end) {
                let mut range =
                    AddressRange { start: run.start.max(mapping.range.start), end: run.end.min(mapping.range.end) };
                let Some(last) = within(&wanted, range).last() else { continue };
                // Zeros after a module's headers would hide the code that a debugger can read from its file.
                if process.modules().binary_search_by_key(&range.start, |module| module.range.start).is_ok() {
                    range.end = last.end;
                }
                let zeroed = pages_of(range).flat_map(|page| pages.sift(page, extents, values)).collect();
                let permissions = mapping.permissions.unwrap_or(Permissions { read: true, ..Permissions::default() });
                pages.pieces.push(Piece { range, permissions, zeroed });
            }
        }
        pages.stand_ins.sort_unstable();
        pages
    }

    /// The bits for one page.
    fn sift(&mut self, page: AddressRange, extents: &Extents, values: &Values<'_>) -> Vec<u8> {
        let words = self.process.words;
        let size = words.pointer_size;
        let (bytes, held) = self.read(page);
        let indexes = |range: AddressRange| {
            (range.start - page.start) as usize / size..((range.end - page.start) as usize).div_ceil(size)
        };
        let mut zeroed = vec![0xff; bytes.len().div_ceil(8 * size)];
        let mut keep = |index: usize| zeroed[index / 8] &= !(1 << (index % 8));
        for part in held {
            within(&self.verbatim, part).flat_map(indexes).for_each(&mut keep);
            let on_stacks = within(&extents.stacks, part).flat_map(indexes).map(|index| (index, true));
            for (index, is_on_stack) in
                on_stacks.chain(within(&extents.records, part).flat_map(indexes).map(|index| (index, false)))
            {
                let Some(value) = words.word(&bytes, index * size) else { continue };
                match if is_on_stack { values.on_stack(value) } else { values.in_record(value) } {
                    Some(written) if written == value => keep(index),
                    Some(written) => self.stand_ins.push((page.start + (index * size) as u64, written)),
                    None => {}
                }
            }
        }
        zeroed
    }

    /// The page with zeros where the dump lacks it, and the parts that it holds.
    fn read(&self, page: AddressRange) -> (Vec<u8>, Vec<AddressRange>) {
        let mut bytes = vec![0; page.size() as usize];
        let segments =
            self.process.dumped().segments_from(page.start).iter().take_while(|segment| segment.range.start < page.end);
        let held = segments.map(|segment| {
            let (start, end) = (segment.range.start.max(page.start), segment.range.end.min(page.end));
            let part = &mut bytes[(start - page.start) as usize..(end - page.start) as usize];
            AddressRange::sized(start, self.process.dumped().read_some(start, part) as u64)
        });
        let held = held.collect();
        (bytes, held)
    }

    pub(super) fn loads(&self) -> Vec<Load> {
        let load = |piece: &Piece| Load {
            range: piece.range,
            permissions: piece.permissions,
            dumped_size: piece.range.size(),
        };
        self.pieces.iter().map(load).collect()
    }

    pub(super) fn write(&self, output: &mut impl Write) -> io::Result<()> {
        let words = self.process.words;
        let size = words.pointer_size;
        for piece in &self.pieces {
            for (page, zeroed) in pages_of(piece.range).zip(piece.zeroed.chunks(PAGE_SIZE as usize / size / 8)) {
                let (mut bytes, _) = self.read(page);
                for (index, word) in bytes.chunks_mut(size).enumerate() {
                    let range = AddressRange::sized(page.start + (index * size) as u64, word.len() as u64);
                    if zeroed[index / 8] >> (index % 8) & 1 == 1 {
                        let stand_in = self.stand_ins.binary_search_by_key(&range.start, |(address, _)| *address);
                        words.store(stand_in.map_or(0, |found| self.stand_ins[found].1), word);
                    } else if let Some(part) =
                        within(&self.verbatim, range).reduce(|first, last| AddressRange { end: last.end, ..first })
                    {
                        // What follows the end of a name in its last word is left over from something else.
                        word[..(part.start - range.start) as usize].fill(0);
                        word[(part.end - range.start) as usize..].fill(0);
                    }
                }
                bytes.resize(PAGE_SIZE as usize, 0);
                output.write_all(&bytes)?;
            }
        }
        Ok(())
    }
}

fn whole_pages(range: AddressRange) -> AddressRange {
    let end = range.end.checked_next_multiple_of(PAGE_SIZE).unwrap_or(range.end);
    AddressRange { start: range.start - range.start % PAGE_SIZE, end }
}

fn pages_of(range: AddressRange) -> impl Iterator<Item = AddressRange> {
    let page = move |start: u64| AddressRange { start, end: start.saturating_add(PAGE_SIZE).min(range.end) };
    (range.start..range.end).step_by(PAGE_SIZE as usize).map(page)
}

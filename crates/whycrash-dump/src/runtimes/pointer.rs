//! An address in the process, from which fields are read by name. Every read may fail, and none can overflow.

use whycrash_model::{AddressRange, HeapObject};

use super::layouts::Layouts;
use crate::Process;

/// How far before an address the header of its object is looked for.
const LARGEST_SEARCHED_OBJECT: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Pointer<'a> {
    pub process: &'a Process,
    pub layouts: &'a Layouts,
    pub address: u64,
}

impl<'a> Pointer<'a> {
    pub fn new(process: &'a Process, layouts: &'a Layouts, address: u64) -> Self {
        Self { process, layouts, address }
    }

    pub fn word_size(self) -> usize {
        self.process.words.pointer_size
    }

    /// Another address of the same process.
    pub fn at(self, address: u64) -> Self {
        Self { address, ..self }
    }

    pub fn plus(self, offset: u64) -> Self {
        self.at(self.address.wrapping_add(offset))
    }

    /// An element of the array that starts here.
    pub fn element(self, index: u64, size: u64) -> Self {
        self.plus(index.wrapping_mul(size))
    }

    /// The word that is `index` words away, either way.
    pub fn slot(self, index: i64) -> Self {
        self.element(index as u64, self.word_size() as u64)
    }

    /// The end of the structure that starts here.
    pub fn past(self, structure: &str) -> Option<Self> {
        Some(self.plus(self.layouts.size(structure)?))
    }

    /// A global variable of the runtime.
    pub fn global(self, name: &str) -> Option<Self> {
        Some(self.at(self.layouts.value(name)?))
    }

    /// A field of the structure that starts here, named as for [`Layouts::field`].
    pub fn field(self, path: &str) -> Option<Self> {
        Some(self.plus(self.layouts.field(path)?.offset))
    }

    /// Where a field points, unless it is null.
    pub fn pointer(self, path: &str) -> Option<Self> {
        self.field(path)?.follow()
    }

    /// The value of a field whose width the runtime describes.
    pub fn integer(self, path: &str) -> Option<u64> {
        let field = self.layouts.field(path)?;
        self.plus(field.offset).unsigned(field.width?)
    }

    pub fn signed_integer(self, path: &str) -> Option<i64> {
        let field = self.layouts.field(path)?;
        self.plus(field.offset).signed(field.width?)
    }

    pub fn unsigned(self, size: usize) -> Option<u64> {
        self.process.unsigned(self.address, size)
    }

    pub fn signed(self, size: usize) -> Option<i64> {
        let unused = 64 - 8 * size;
        Some((self.unsigned(size)? << unused) as i64 >> unused)
    }

    pub fn word(self) -> Option<u64> {
        self.process.pointer(self.address)
    }

    /// Where the word here points, unless it is null.
    pub fn follow(self) -> Option<Self> {
        self.word().filter(|address| *address != 0).map(|address| self.at(address))
    }

    /// Where the offset here, of `size` bytes, points from its own place, unless it is zero.
    pub fn self_relative(self, size: usize) -> Option<Self> {
        self.signed(size).filter(|offset| *offset != 0).map(|offset| self.plus(offset as u64))
    }

    /// All `size` bytes or none. The caller bounds `size`.
    pub fn bytes(self, size: usize) -> Option<Vec<u8>> {
        self.layouts
            .allow_read(size)
            .then(|| self.process.bytes(self.address, size))
            .filter(|bytes| bytes.len() == size)
    }

    pub fn c_string(self, limit: usize) -> Option<String> {
        self.process.c_string(self.address, limit)
    }

    /// Latin-1, UTF-16 or UTF-32, by the `width` of a character. The caller bounds `length`.
    pub fn wide_string(self, length: u64, width: usize) -> Option<String> {
        let bytes = self.bytes(length as usize * width).filter(|_| matches!(width, 1 | 2 | 4))?;
        let units = bytes.chunks_exact(width).filter_map(|unit| self.process.words.unsigned(unit, 0, width));
        if width == 4 {
            return units.map(|unit| char::from_u32(unit as u32)).collect();
        }
        Some(String::from_utf16_lossy(&units.map(|unit| unit as u16).collect::<Vec<_>>()))
    }

    /// The first answer of `test` for the words that are not zero, from here back to `lowest` or to missing memory.
    pub fn search_back<T>(self, lowest: u64, test: impl Fn(Self) -> Option<T>) -> Option<T> {
        let size = self.word_size();
        let words =
            (lowest..=self.address / size as u64 * size as u64).rev().step_by(size).map(|address| self.at(address));
        words
            .map_while(|word| Some((word, word.word()?)))
            .filter(|(_, value)| *value != 0)
            .find_map(|(word, _)| test(word))
    }

    /// The object of the nearest header that `describe` accepts, if it reaches this far and stays in `heap`.
    pub fn enclosing_object(
        self,
        heap: AddressRange,
        describe: impl Fn(Self) -> Option<HeapObject>,
    ) -> Option<HeapObject> {
        let object =
            self.search_back(heap.start.max(self.address.saturating_sub(LARGEST_SEARCHED_OBJECT)), describe)?;
        (object.range.contains(self.address) && object.range.end <= heap.end).then_some(object)
    }
}

//! How many handles, or file descriptors, the process had open. What they refer to may be private, and is not read.

use std::collections::BTreeMap;

use super::{StreamType, Streams};

/// A descriptor is at least this long. It starts with the handle, and then the place of its type's name.
const SHORTEST_DESCRIPTOR: usize = 32;
/// Windows has about 70 types, with short names.
const MOST_TYPES: usize = 128;
const LONGEST_NAME: u64 = 64;

/// By the name of their type. The list is read here, since the `minidump` crate follows a cyclic one forever.
pub(super) fn count(streams: &Streams, file: &[u8]) -> BTreeMap<String, u64> {
    let (words, list) = (streams.words, streams.raw(StreamType::HandleDataStream).unwrap_or_default());
    let [header, size, count] = [0, 4, 8].map(|at| words.unsigned(list, at, 4).unwrap_or(0) as usize);
    let name_of = |descriptor: &[u8]| {
        let string = file.get(words.unsigned(descriptor, 8, 4).filter(|&place| place != 0)? as usize..)?;
        let letters = 0..words.unsigned(string, 0, 4).filter(|&size| size <= 2 * LONGEST_NAME)? as usize / 2;
        let letter = |index| u8::try_from(words.unsigned(string, 4 + 2 * index, 2)?).ok().map(char::from);
        let name: String = letters.map(letter).collect::<Option<_>>()?;
        (!name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == ' ')).then_some(name)
    };
    let mut counts = BTreeMap::new();
    for descriptor in list.get(header..).unwrap_or_default().chunks_exact(size.max(SHORTEST_DESCRIPTOR)).take(count) {
        let name = name_of(descriptor).filter(|name| counts.len() < MOST_TYPES || counts.contains_key(name));
        *counts.entry(name.unwrap_or_else(|| "Other".to_owned())).or_default() += 1;
    }
    counts
}

//! Finding the records of one kind without parsing the file.

use std::sync::OnceLock;

use memchr::memmem;

/// Where the records that start with one keyword are, sorted by the address or number in them.
///
/// It is built on first use, by a vectorised search that never looks at the other lines.
pub(super) struct Index {
    /// The keyword, with the line break before it and the space after it.
    opening: &'static str,
    radix: u32,
    entries: OnceLock<Vec<(u64, usize)>>,
}

/// One record, and the text after it.
pub(super) struct Record<'a> {
    /// Its address or number.
    pub key: u64,
    /// The rest of its line.
    pub fields: Fields<'a>,
    following: &'a [u8],
}

impl Index {
    pub fn by_address(opening: &'static str) -> Self {
        Self { opening, radix: 16, entries: OnceLock::new() }
    }

    pub fn by_number(opening: &'static str) -> Self {
        Self { opening, radix: 10, entries: OnceLock::new() }
    }

    /// The records whose key is at most `key`, nearest first. Of equal keys, the first in the file comes first.
    pub fn up_to<'a>(&'a self, text: &'a [u8], key: u64) -> impl Iterator<Item = Record<'a>> {
        let entries = self.entries.get_or_init(|| self.build(text));
        entries[..entries.partition_point(|entry| entry.0 <= key)].iter().rev().map(move |&(key, position)| {
            let rest = &text[position..];
            let (line, following) = rest.split_at(memchr::memchr(b'\n', rest).unwrap_or(rest.len()));
            Record { key, fields: Fields(line), following }
        })
    }

    pub fn exactly<'a>(&'a self, text: &'a [u8], key: u64) -> Option<Record<'a>> {
        self.up_to(text, key).next().filter(|record| record.key == key)
    }

    fn build(&self, text: &[u8]) -> Vec<(u64, usize)> {
        let entry = |found: usize| {
            let rest = &text[found + self.opening.len()..];
            // `m` marks code that several functions share.
            let mut fields = Fields(rest.strip_prefix(b"m ").unwrap_or(rest));
            Some((fields.number(self.radix)?, text.len() - fields.0.len()))
        };
        let mut entries: Vec<_> = memmem::find_iter(text, self.opening).filter_map(entry).collect();
        entries.sort_unstable_by_key(|&(key, position)| (key, std::cmp::Reverse(position)));
        entries
    }
}

impl<'a> Record<'a> {
    /// The lines after this record.
    pub fn following(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.following.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty())
    }
}

/// The unread part of a line.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn hex(&mut self) -> Option<u64> {
        self.number(16)
    }

    pub fn decimal(&mut self) -> Option<u64> {
        self.number(10)
    }

    pub fn word(&mut self) -> &'a [u8] {
        let end = self.0.iter().position(u8::is_ascii_whitespace).unwrap_or(self.0.len());
        let (word, rest) = self.0.split_at(end);
        self.0 = rest.strip_prefix(b" ").unwrap_or(rest);
        word
    }

    /// The last field, which may hold spaces.
    pub fn text(self) -> String {
        String::from_utf8_lossy(self.0.trim_ascii()).into_owned()
    }

    fn number(&mut self, radix: u32) -> Option<u64> {
        let word = Some(self.word()).filter(|word| !word.is_empty())?;
        word.iter().try_fold(0u64, |value, &digit| {
            value.checked_mul(radix.into())?.checked_add(char::from(digit).to_digit(radix)?.into())
        })
    }
}

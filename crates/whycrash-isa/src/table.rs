//! The text tables in which each architecture lists its features and models.

/// The rows of a table whose cells are separated by `|`. A cell that holds only `-` is empty.
pub(crate) fn rows<const COLUMNS: usize>(table: &'static str) -> impl Iterator<Item = [&'static str; COLUMNS]> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let mut cells = line.split('|').map(str::trim_ascii);
        std::array::from_fn(|_| cells.next().filter(|cell| *cell != "-").unwrap_or(""))
    })
}

/// Whether `spelling` is `name` or one of the space-separated `others`, ignoring case and punctuation.
pub(crate) fn is_spelling_of(spelling: &str, name: &str, others: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(|byte| !b"-_. ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    std::iter::once(name).chain(others.split_ascii_whitespace()).any(|known| letters(known).eq(letters(spelling)))
}

/// Whether `word` is among the space-separated `words`.
pub(crate) fn lists(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|listed| listed == word)
}

/// Whether `word` starts with one of the space-separated `prefixes`.
pub(crate) fn starts_with_any(word: &str, prefixes: &str) -> bool {
    prefixes.split_ascii_whitespace().any(|prefix| word.starts_with(prefix))
}

/// The rows of a `mnemonics.txt` that list `mnemonic`, found without reading the whole table.
pub(crate) fn rows_naming(table: &'static str, mnemonic: &str) -> Vec<[&'static str; 3]> {
    let line_at = |at: usize| table[table[..at].rfind('\n').map_or(0, |end| end + 1)..].lines().next();
    let word = format!(" {mnemonic}");
    let whole_words = table.match_indices(&word).filter(|(at, _)| table[at + word.len()..].starts_with([' ', '\n']));
    let found = whole_words.filter_map(|(at, _)| rows(line_at(at)?).next());
    found.filter(|[_, _, mnemonics]| lists(mnemonics, mnemonic)).collect()
}

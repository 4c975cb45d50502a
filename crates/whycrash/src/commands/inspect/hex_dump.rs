//! The bytes around an address. Those that look like text may be pieces of a secret, and are hidden by default.

use serde::Serialize;
use whycrash_dump::Process;
use whycrash_model::Address;

const ROW: usize = 16;
const ROWS_BEFORE: usize = 2;
const ROWS: usize = 6;
/// Read beyond each end, so that the last letters of a text are known as such.
const MARGIN: usize = 16;
/// A pointer has six bytes, which are seldom all printable.
const SHORTEST_TEXT: usize = 6;
const HIDDEN: &str = "**";
const UNKNOWN: &str = "??";

/// Sixteen bytes.
#[derive(Serialize)]
pub(super) struct Row {
    address: Address,
    /// In hex, with spaces between them.
    bytes: String,
    /// As ASCII, with dots for the rest.
    text: String,
}

impl Row {
    pub fn hides_text(&self) -> bool {
        self.bytes.contains(HIDDEN)
    }

    /// The row, marked if it holds `address`.
    pub fn line(&self, address: u64) -> String {
        let mark = if address.wrapping_sub(self.address.0) < ROW as u64 { "=>" } else { "  " };
        format!("{mark} {}  {}  {}", self.address, self.bytes, self.text)
    }
}

/// The rows around `address` of which any byte is known.
pub(super) fn around(process: &Process, address: u64, show_text: bool) -> Vec<Row> {
    let start = (address - address % ROW as u64).saturating_sub((ROWS_BEFORE * ROW) as u64);
    let byte_at = |index: usize| {
        let address = start.checked_add(index as u64)?.checked_sub(MARGIN as u64)?;
        process.unsigned(address, 1).map(|byte| byte as u8)
    };
    let known: Vec<Option<u8>> = (0..ROWS * ROW + 2 * MARGIN).map(byte_at).collect();
    let is_text = find_text(&known.iter().map(|byte| byte.unwrap_or(0)).collect::<Vec<_>>());
    let cell = |index: usize| match known[index] {
        None => (UNKNOWN.to_owned(), ' '),
        Some(_) if is_text[index] && !show_text => (HIDDEN.to_owned(), '*'),
        Some(byte) => (format!("{byte:02x}"), if matches!(byte, b' '..=b'~') { char::from(byte) } else { '.' }),
    };
    let firsts =
        (0..ROWS).map(|row| MARGIN + row * ROW).filter(|&first| known[first..first + ROW].iter().any(Option::is_some));
    let row = |first: usize| {
        let (bytes, text): (Vec<String>, String) = (first..first + ROW).map(cell).unzip();
        Row { address: Address(start.wrapping_add((first - MARGIN) as u64)), bytes: bytes.join(" "), text }
    };
    firsts.map(row).collect()
}

/// Which of `bytes` belong to a run of UTF-8, or of ASCII in UTF-16.
fn find_text(bytes: &[u8]) -> Vec<bool> {
    let mut is_letter = Vec::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            is_letter.extend(std::iter::repeat_n(!letter.is_control() || letter.is_whitespace(), letter.len_utf8()));
        }
        is_letter.extend(chunk.invalid().iter().map(|_| false));
    }
    let mut is_text = vec![false; bytes.len()];
    for start in 0..bytes.len() {
        let narrow = is_letter[start..].iter().take_while(|&&is_letter| is_letter).count();
        let wide = bytes[start..].chunks_exact(2).take_while(|pair| matches!(pair, [b' '..=b'~', 0])).count();
        let length = if wide >= SHORTEST_TEXT {
            2 * wide
        } else if narrow >= SHORTEST_TEXT {
            narrow
        } else {
            0
        };
        is_text[start..start + length].fill(true);
    }
    is_text
}

#[cfg(test)]
mod tests {
    use super::find_text;

    fn hidden(bytes: &[u8]) -> usize {
        find_text(bytes).into_iter().filter(|&is_text| is_text).count()
    }

    #[test]
    fn text_is_found_in_each_encoding_and_pointers_are_not() {
        assert_eq!(hidden(b"\0\x01password\0"), 8);
        assert_eq!(hidden("\0пароль\0".as_bytes()), 12);
        assert_eq!(hidden(b"\x01s\0e\0c\0r\0e\0t\0\0\0"), 12);
        assert_eq!(hidden(&0x5561_7a8b_4240_u64.to_le_bytes()), 0);
    }
}

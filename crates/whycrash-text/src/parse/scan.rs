//! Words and numbers in a line.

/// Ways to take a line apart. All skip the spaces in front of a value.
pub(crate) trait Scan {
    /// What follows the first `mark`.
    fn after(&self, mark: &str) -> Option<&str>;
    /// What precedes the first `mark`, or all of it.
    fn until(&self, mark: &str) -> &str;
    /// What lies between the first `open` and the `close` after it.
    fn between(&self, open: &str, close: &str) -> Option<&str>;
    /// The first word, and the rest.
    fn split_word(&self) -> (&str, &str);
    /// The last word.
    fn last_word(&self) -> &str;
    /// The hex number at the start, with or without `0x`.
    fn hex(&self) -> Option<u64>;
    /// The decimal number at the start.
    fn decimal<T: TryFrom<u64>>(&self) -> Option<T>;
    /// The number at the start: hex after `0x`, and else decimal.
    fn number(&self) -> Option<u64>;
    /// The address at the start, as C's `%p` prints it.
    fn pointer(&self) -> Option<u64> {
        if self.starts_with_any(&["(nil)", "NULL"]) { Some(0) } else { self.hex() }
    }
    /// The hex number that follows `mark`.
    fn hex_after(&self, mark: &str) -> Option<u64> {
        self.after(mark)?.hex()
    }
    /// The decimal number that follows `mark`.
    fn decimal_after<T: TryFrom<u64>>(&self, mark: &str) -> Option<T> {
        self.after(mark)?.decimal()
    }
    /// The digits of a word that is a hex number and nothing else.
    fn hex_digits(&self) -> Option<usize>;
    /// The first dotted number, such as `17.0.15`.
    fn version(&self) -> Option<&str>;
    /// Whether it holds one of `marks`.
    fn contains_any(&self, marks: &[&str]) -> bool;
    /// Whether it starts with one of `marks`.
    fn starts_with_any(&self, marks: &[&str]) -> bool;
}

fn without_radix(text: &str) -> &str {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or(text)
}

/// WinDbg puts a backtick between the halves of an address.
fn is_hex_byte(byte: u8) -> bool {
    byte.is_ascii_hexdigit() || byte == b'`'
}

impl Scan for str {
    fn after(&self, mark: &str) -> Option<&str> {
        // Lines are short, so a search that needs no preparation is the fastest.
        let (text, bytes) = (self.as_bytes(), mark.as_bytes());
        let start = memchr::memchr_iter(*bytes.first()?, text).find(|&start| text[start..].starts_with(bytes));
        Some(&self[start? + mark.len()..])
    }

    fn until(&self, mark: &str) -> &str {
        self.after(mark).map_or(self, |rest| &self[..self.len() - rest.len() - mark.len()])
    }

    fn between(&self, open: &str, close: &str) -> Option<&str> {
        self.after(open)?.split_once(close).map(|(inner, _)| inner)
    }

    fn split_word(&self) -> (&str, &str) {
        let text = self.trim_start();
        text.split_at(text.bytes().position(|byte| byte.is_ascii_whitespace()).unwrap_or(text.len()))
    }

    fn last_word(&self) -> &str {
        self.split_ascii_whitespace().next_back().unwrap_or("")
    }

    fn hex(&self) -> Option<u64> {
        let text = without_radix(self.trim_start());
        let length = text.bytes().take_while(|&byte| is_hex_byte(byte)).count();
        if length == 0 || text.starts_with('`') || text[length..].starts_with(|next: char| next.is_ascii_alphabetic()) {
            return None;
        }
        let mut digits = text[..length].chars().filter_map(|digit| digit.to_digit(16));
        digits.try_fold(0_u64, |value, digit| value.checked_mul(16)?.checked_add(digit.into()))
    }

    fn decimal<T: TryFrom<u64>>(&self) -> Option<T> {
        let text = self.trim_start();
        text[..text.bytes().take_while(u8::is_ascii_digit).count()].parse::<u64>().ok()?.try_into().ok()
    }

    fn number(&self) -> Option<u64> {
        if self.trim_start().starts_with("0x") { self.hex() } else { self.decimal() }
    }

    fn hex_digits(&self) -> Option<usize> {
        let digits = without_radix(self);
        let is_hex = digits.starts_with(|first: char| first.is_ascii_hexdigit()) && digits.bytes().all(is_hex_byte);
        is_hex.then(|| digits.bytes().filter(u8::is_ascii_hexdigit).count())
    }

    fn version(&self) -> Option<&str> {
        let numbers = self.split(|character: char| !character.is_ascii_digit() && character != '.');
        numbers.map(|number| number.trim_matches('.')).find(|number| number.contains('.'))
    }

    fn contains_any(&self, marks: &[&str]) -> bool {
        marks.iter().any(|mark| self.contains(mark))
    }

    fn starts_with_any(&self, marks: &[&str]) -> bool {
        marks.iter().any(|mark| self.starts_with(mark))
    }
}

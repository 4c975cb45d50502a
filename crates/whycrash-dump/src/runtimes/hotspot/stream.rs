//! HotSpot's compressed streams of integers (`utilities/unsigned5.hpp`, `code/compressedStream.hpp`).

/// The byte values that say that more bytes follow.
const HIGH_CODES: u32 = 64;
const LONGEST_INTEGER: u32 = 5;
/// From this release on, the encoding leaves out the zero byte.
const FIRST_RELEASE_WITHOUT_ZERO: u64 = 20;

pub(super) struct Stream<'a> {
    bytes: std::slice::Iter<'a, u8>,
    excluded: u32,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], release: u64) -> Self {
        Self { bytes: bytes.iter(), excluded: u32::from(release >= FIRST_RELEASE_WITHOUT_ZERO) }
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for position in 0..LONGEST_INTEGER {
            let byte = u32::from(*self.bytes.next()?);
            sum = sum.wrapping_add(byte.checked_sub(self.excluded)? << (HIGH_CODES.ilog2() * position));
            if byte < 256 - HIGH_CODES {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|code| i64::from(code >> 1) ^ -i64::from(code & 1))
    }

    /// Reads a method's table of lines, and gives the line of the bytecode at `index`.
    pub fn line_of(mut self, index: u32) -> Option<u32> {
        const END: u8 = 0;
        const LONG_FORM: u8 = 0xff;
        let (mut start, mut line) = (0, 0);
        let mut best = None;
        loop {
            let (start_step, line_step) = match *self.bytes.next()? {
                END => return u32::try_from(best.map(|(_, line)| line)?).ok(),
                LONG_FORM => (self.signed()?, self.signed()?),
                both => (i64::from(both >> 3), i64::from(both & 7)),
            };
            (start, line) = (start + start_step, line + line_step);
            if start == i64::from(index) {
                return u32::try_from(line).ok();
            }
            // The entries are in no order.
            if start < i64::from(index) && best.is_none_or(|(best_start, _)| start >= best_start) {
                best = Some((start, line));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Stream;

    #[test]
    fn integers_follow_the_encoding_of_their_release() {
        assert_eq!(Stream::new(&[191], 17).unsigned(), Some(191));
        assert_eq!(Stream::new(&[200, 3], 17).unsigned(), Some(200 + 3 * 64));
        assert_eq!(Stream::new(&[191], 21).unsigned(), Some(190));
        assert_eq!(Stream::new(&[200, 3], 21).unsigned(), Some(199 + 2 * 64));
        assert_eq!(Stream::new(&[0], 21).unsigned(), None);
        assert_eq!(Stream::new(&[200], 17).unsigned(), None);
    }

    #[test]
    fn a_bytecode_has_the_line_of_the_nearest_entry_before_it() {
        // (0, line 40), (10, line 42), then back to (4, line 41).
        let table = [0xff, 0, 80, 10 << 3 | 2, 0xff, 11, 1, 0];
        let lines = [0, 3, 4, 9, 10, 99].map(|index| Stream::new(&table, 17).line_of(index));
        assert_eq!(lines, [40, 40, 41, 41, 42, 42].map(Some));
        assert_eq!(Stream::new(&table[..4], 17).line_of(99), None);
    }
}

//! The integer encodings of an assembly.

/// A position in a part of an assembly, which is little-endian on every machine.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    pub position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8], position: usize) -> Self {
        Self { bytes, position }
    }

    /// A cursor in the same bytes, `distance` further on.
    pub fn ahead(self, distance: usize) -> Self {
        Self { position: self.position.saturating_add(distance), ..self }
    }

    pub fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        let taken = self.bytes.get(self.position..)?.get(..size)?;
        self.position += size;
        Some(taken)
    }

    /// An integer of `size` bytes, at most 4.
    pub fn fixed(&mut self, size: usize) -> Option<u32> {
        Some(self.take(size)?.iter().rev().fold(0, |value, byte| value << 8 | u32::from(*byte)))
    }

    /// Text that ends with a zero byte.
    pub fn text(&mut self, limit: usize) -> Option<&'a str> {
        let length = self.bytes.get(self.position..)?.iter().take(limit).position(|byte| *byte == 0)?;
        str::from_utf8(&self.take(length + 1)?[..length]).ok()
    }

    /// An integer of a signature (ECMA-335, II.23.2).
    pub fn compressed(&mut self) -> Option<u32> {
        let first = self.fixed(1)?;
        let (more, value) = match first {
            0..0x80 => (0, first),
            0x80..0xc0 => (1, first & 0x3f),
            _ => (3, first & 0x1f),
        };
        Some(self.take(more)?.iter().fold(value, |value, byte| value << 8 | u32::from(*byte)))
    }

    /// An integer of the ReadyToRun tables (`nativeformatreader.h`).
    pub fn unsigned(&mut self) -> Option<u32> {
        self.native().map(|(value, _)| value)
    }

    /// The position that a signed integer of the ReadyToRun tables gives, relative to its own.
    pub fn relative(&mut self) -> Option<Self> {
        let origin = self.position;
        let (value, bits) = self.native()?;
        let distance = ((value << (32 - bits)) as i32) >> (32 - bits);
        Some(Self { position: origin.checked_add_signed(distance as isize)?, ..*self })
    }

    /// The value and its number of bits. The low bits of the first byte count the bytes that follow, in unary.
    fn native(&mut self) -> Option<(u32, u32)> {
        match self.ahead(0).fixed(1)?.trailing_ones() + 1 {
            size @ 1..=4 => Some((self.fixed(size as usize)? >> size, 7 * size)),
            5 => self.take(1).and_then(|_| Some((self.fixed(4)?, 32))),
            _ => None,
        }
    }
}

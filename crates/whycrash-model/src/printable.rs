//! Values that look like text. One from a dump may be a piece of a secret.

/// Whether `byte` can be part of ASCII text.
pub fn is_printable(byte: &u8) -> bool {
    byte.is_ascii_graphic() || byte.is_ascii_whitespace()
}

/// Whether the end of a string may have overwritten the low half of `pointer`, which may then still point somewhere.
pub fn low_half_is_text(pointer: u64) -> bool {
    pointer.to_le_bytes()[..4].iter().all(is_printable)
}

//! Values that look like text. One from a dump may be a piece of a secret.

/// Whether `byte` can be part of ASCII text.
pub fn is_printable(byte: &u8) -> bool {
    byte.is_ascii_graphic() || byte.is_ascii_whitespace()
}

/// Whether the end of a string may have overwritten the low half of `pointer`, which may then still point somewhere.
pub fn low_half_is_text(pointer: u64) -> bool {
    pointer.to_le_bytes()[..4].iter().all(is_printable)
}

/// How many of a word's bytes, in memory order, are part of text.
pub fn printable_bytes(word: &[u8]) -> usize {
    if is_non_ascii_text(word) { word.len() } else { word.iter().filter(|byte| is_printable(byte)).count() }
}

/// Whether the bytes of a word are cut from UTF-8 text that is not all ASCII.
///
/// A field's offset may have spoilt two bytes at one end, and a string may stop two bytes short of the other.
fn is_non_ascii_text(word: &[u8]) -> bool {
    let is_cut_from_text = |bytes: &[u8]| {
        let rest_of_a_letter = bytes.iter().take(3).take_while(|byte| **byte & 0xc0 == 0x80).count();
        let bytes = &bytes[rest_of_a_letter..];
        let is_valid = str::from_utf8(bytes).err().is_none_or(|error| error.error_len().is_none());
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        is_valid && !text.is_ascii() && text.chars().all(|letter| !letter.is_control() || letter.is_whitespace())
    };
    matches!(word, [_, _, rest @ ..] if rest.len() == 6 && is_cut_from_text(rest))
        || matches!(word, [rest @ .., 0, 0] if rest.len() == 6 && is_cut_from_text(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cut_of_non_ascii_text_is_told_from_pointers_and_fill_patterns() {
        for text in ["пароль от базы", "数据库的密码"] {
            assert!(text.as_bytes().windows(8).all(is_non_ascii_text), "{text}");
        }
        assert!(is_non_ascii_text("пар\0\0".as_bytes()));
        for value in
            [0x7fd0_bfd0_b0d1_u64, 0xdead_beef_dead_beef, 0xdfdf_dfdf_dfdf_dfdf, 0xbadb_ad67_badb_ad67, u64::MAX]
        {
            assert!(!is_non_ascii_text(&value.to_le_bytes()), "{value:#x}");
        }
    }
}

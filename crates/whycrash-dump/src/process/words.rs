//! Integers as the crashed machine stores them.

use whycrash_isa::Arch;

/// The byte order and pointer size of a process. They are known even where its architecture is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Words {
    /// Whether the most significant byte comes first.
    pub big_endian: bool,
    /// Bytes in a pointer.
    pub pointer_size: usize,
}

impl From<Arch> for Words {
    fn from(arch: Arch) -> Self {
        Self { big_endian: arch.is_big_endian(), pointer_size: arch.pointer_size() }
    }
}

impl Words {
    /// The unsigned integer of `size` bytes, at most 8, at `offset`.
    pub fn unsigned(self, bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
        let field = bytes.get(offset..offset.checked_add(size)?)?;
        let append = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        Some(if self.big_endian { field.iter().fold(0, append) } else { field.iter().rev().fold(0, append) })
    }

    /// Writes the low bytes of `value` over `field`, which has at most 8.
    pub fn store(self, value: u64, field: &mut [u8]) {
        field.copy_from_slice(&value.to_le_bytes()[..field.len()]);
        if self.big_endian {
            field.reverse();
        }
    }

    /// The 32-bit integer at `offset`.
    pub fn u32(self, bytes: &[u8], offset: usize) -> Option<u32> {
        self.unsigned(bytes, offset, 4).map(|value| value as u32)
    }

    /// The pointer-sized integer at `offset`.
    pub fn word(self, bytes: &[u8], offset: usize) -> Option<u64> {
        self.unsigned(bytes, offset, self.pointer_size)
    }

    /// Each whole pointer-sized integer of `bytes`.
    pub fn each(self, bytes: &[u8]) -> impl Iterator<Item = u64> {
        bytes.chunks_exact(self.pointer_size).filter_map(move |chunk| self.word(chunk, 0))
    }
}

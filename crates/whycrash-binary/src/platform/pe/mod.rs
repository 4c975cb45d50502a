//! The function table of a 64-bit Windows module, which tells how to unwind each function that calls another.

mod arm64;
mod x64;

use std::ops::Range;
use std::sync::Arc;

use object::pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION;
use object::read::pe::PeFile64;
use whycrash_isa::Arch;

use crate::{Bytes, ObjectFile, Step, UnwindFrame, Unwinder};

pub(super) struct Image {
    file: Arc<ObjectFile>,
    function_table: Bytes,
}

impl Image {
    pub fn of_file(file: &Arc<ObjectFile>) -> Option<Self> {
        let parsed = PeFile64::parse(&**file.bytes()).ok()?;
        let (offset, size) = parsed.data_directory(IMAGE_DIRECTORY_ENTRY_EXCEPTION)?.address_range();
        Some(Self { file: Arc::clone(file), function_table: file.shared_bytes_at(offset.into())?.part(0, size.into()) })
    }

    /// Where the function that covers `offset` is entered.
    pub fn function_start(&self, offset: u64) -> Option<u64> {
        let find = if self.is_arm() { arm64::function_start } else { x64::function_start };
        find(self, offset.try_into().ok()?).map(u64::from)
    }

    /// Whether the table lists a function that starts in `offsets`.
    pub fn lists_any(&self, offsets: Range<u64>) -> bool {
        let mut entries = self.function_table.chunks_exact(if self.is_arm() { 8 } else { 12 });
        entries.any(|entry| word(entry, 0).is_some_and(|start| offsets.contains(&start.into())))
    }

    fn is_arm(&self) -> bool {
        self.file.arch() == Some(Arch::Aarch64)
    }

    fn function_table(&self) -> &[u8] {
        &self.function_table
    }

    fn bytes_from(&self, offset: u32) -> Option<&[u8]> {
        Some(self.file.bytes_at(offset.into())).filter(|bytes| !bytes.is_empty())
    }
}

impl Unwinder for Image {
    fn step(&self, frame: &UnwindFrame) -> Option<Step> {
        // An ARM64X module holds code of both kinds, and this table is for one of them.
        if self.file.arch() != Some(frame.arch) {
            return None;
        }
        let unwind = if self.is_arm() { arm64::unwind } else { x64::unwind };
        unwind(self, frame.offset.try_into().ok()?, frame)
    }
}

/// Makes a PE module that was copied from memory read as a file, by pointing each section's header at where it lies.
pub fn lay_out_as_file(image: &mut [u8]) -> Option<()> {
    const SECTION_HEADER_SIZE: usize = 40;
    let signature = word(image, 15).filter(|_| image.starts_with(b"MZ"))? as usize;
    let (header, rest) = image.get_mut(signature..)?.split_first_chunk_mut::<24>()?;
    let half = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
    for section in rest.get_mut(half(20)..)?.chunks_exact_mut(SECTION_HEADER_SIZE).take(half(6)) {
        // The size and address in memory become those in the file.
        section.copy_within(8..16, 16);
    }
    // The COFF symbol table is never loaded.
    header[12..20].fill(0);
    Some(())
}

/// The 32-bit word with this index.
fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

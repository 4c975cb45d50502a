//! Writes an x86-64 ELF core from nothing, and shares no layout with the reader.

use std::collections::BTreeMap;

const PAGE: u64 = 4096;

/// A process with one thread.
#[derive(Default)]
pub struct CoreFile {
    pub thread: u32,
    pub signal: u16,
    pub pc: u64,
    pub sp: u64,
    /// The start, end, file offset in pages and path of each mapping of a file.
    pub files: Vec<(u64, u64, u64, &'static str)>,
    pages: BTreeMap<u64, Vec<u8>>,
}

impl CoreFile {
    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        for (address, byte) in (address..).zip(bytes) {
            self.pages.entry(address / PAGE).or_insert_with(|| vec![0; PAGE as usize])[(address % PAGE) as usize] =
                *byte;
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let notes = [note(1, &self.status()), note(0x4649_4c45, &self.file_list())].concat();
        let mut runs: Vec<(u64, Vec<u8>)> = Vec::new();
        for (number, page) in &self.pages {
            match runs.last_mut() {
                Some((start, bytes)) if *start + bytes.len() as u64 == number * PAGE => bytes.extend(page),
                _ => runs.push((number * PAGE, page.clone())),
            }
        }
        let count = 1 + self.files.len() + runs.len();
        let mut headers = b"\x7fELF\x02\x01\x01".to_vec();
        headers.resize(16, 0);
        headers.extend(integers(&[(4, 2), (62, 2), (1, 4), (0, 8), (64, 8), (0, 8), (0, 4), (64, 2), (56, 2)]));
        headers.extend(integers(&[(count as u64, 2), (0, 6)]));
        let mut contents: Vec<u8> = Vec::new();
        let mut segment = |kind: u64, flags: u64, address: u64, size: u64, bytes: &[u8]| {
            let offset = (64 + 56 * count + contents.len()) as u64;
            headers.extend(integers(&[(kind, 4), (flags, 4), (offset, 8), (address, 8), (0, 8)]));
            headers.extend(integers(&[(bytes.len() as u64, 8), (size, 8), (4, 8)]));
            contents.extend(bytes);
        };
        segment(4, 0, 0, 0, &notes);
        self.files.iter().for_each(|(start, end, ..)| segment(1, 5, *start, end - start, &[]));
        runs.iter().for_each(|(start, bytes)| segment(1, 6, *start, bytes.len() as u64, bytes));
        [headers, contents].concat()
    }

    /// `struct elf_prstatus`.
    fn status(&self) -> Vec<u8> {
        let mut status = vec![0; 336];
        status[12..14].copy_from_slice(&self.signal.to_le_bytes());
        status[32..36].copy_from_slice(&self.thread.to_le_bytes());
        status[240..248].copy_from_slice(&self.pc.to_le_bytes());
        status[264..272].copy_from_slice(&self.sp.to_le_bytes());
        status
    }

    fn file_list(&self) -> Vec<u8> {
        let mut list = integers(&[(self.files.len() as u64, 8), (PAGE, 8)]);
        list.extend(
            self.files.iter().flat_map(|(start, end, page, _)| integers(&[(*start, 8), (*end, 8), (*page, 8)])),
        );
        list.extend(self.files.iter().flat_map(|(.., path)| path.bytes().chain([0])));
        list
    }
}

fn note(kind: u64, contents: &[u8]) -> Vec<u8> {
    let mut note =
        [&integers(&[(5, 4), (contents.len() as u64, 4), (kind, 4)]), &b"CORE\0\0\0\0"[..], contents].concat();
    note.resize(note.len().next_multiple_of(4), 0);
    note
}

/// Little-endian integers, each with its size in bytes.
pub fn integers(values: &[(u64, usize)]) -> Vec<u8> {
    values.iter().flat_map(|(value, size)| value.to_le_bytes().into_iter().take(*size)).collect()
}

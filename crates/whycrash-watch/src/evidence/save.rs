//! Saving a stopped process as a core file. It holds what the kernel's would by default.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use whycrash_model::AddressRange;

use super::LiveCore;
use crate::kernel::PAGE_SIZE;
use crate::kernel::procfs::{self, Area};

/// How much is read at once.
const CHUNK_SIZE: u64 = 1 << 20;
/// The bits of a `pagemap` entry that say that the page is in memory or in swap.
const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;

/// What `smaps` adds to a mapping's line.
#[derive(Clone, Copy, Default)]
struct Usage {
    /// Whether it has pages of its own, in memory or in swap.
    is_written: bool,
    /// Whether the program, or a driver, keeps it out of cores.
    is_excluded: bool,
}

impl LiveCore {
    /// Writes the core to an empty file. Pages of zeros become holes.
    pub fn save(&self, file: &File) -> io::Result<()> {
        let usages = self.usages();
        let pagemap = File::open(procfs::path(self.thread, "pagemap")).ok();
        // A mapping that has changed since the snapshot has no usage.
        let unknown = Usage { is_written: true, is_excluded: false };
        let (head, loads) = self.head(|area| self.saved_size(area, *usages.get(&area.range.start).unwrap_or(&unknown)));
        file.write_all_at(&head.bytes, 0)?;
        let mut buffer = vec![0; CHUNK_SIZE as usize];
        for ((area, load), offset) in self.areas.iter().zip(&loads).zip(&head.offsets) {
            for within in (0..load.dumped_size).step_by(CHUNK_SIZE as usize) {
                let chunk = AddressRange::sized(area.range.start + within, (load.dumped_size - within).min(CHUNK_SIZE));
                let is_private = area.inode == 0 && area.name.as_os_str() != "[vdso]";
                if is_private && pagemap.as_ref().is_some_and(|pagemap| self.is_untouched(chunk, pagemap)) {
                    continue;
                }
                let filled = self.read(chunk.start, &mut buffer[..chunk.size() as usize]);
                write_sparsely(file, offset + within, &buffer[..filled])?;
            }
        }
        file.set_len(head.bytes.len() as u64 + loads.iter().map(|load| load.dumped_size).sum::<u64>())
    }

    fn saved_size(&self, area: &Area, usage: Usage) -> u64 {
        let is_lost = area.name.as_os_str().as_bytes().ends_with(b" (deleted)");
        // Planting traps writes to code, but what would be saved of that is in its file.
        let is_data = usage.is_written && (area.inode == 0 || !area.permissions.execute);
        let mut magic = [0; 4];
        if !area.is_plain() || usage.is_excluded {
            0
        } else if is_data || is_lost || area.name.as_os_str() == "[vdso]" {
            area.range.size()
        } else if area.inode != 0 && area.file_offset == 0 && self.read(area.range.start, &mut magic) == magic.len() {
            if magic == object::elf::ELFMAG { PAGE_SIZE } else { 0 }
        } else {
            0
        }
    }

    /// Runtimes reserve far more than they use, and reading all of it would take minutes.
    fn is_untouched(&self, chunk: AddressRange, pagemap: &File) -> bool {
        let page_size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok().flatten();
        let page_size = page_size.map_or(PAGE_SIZE, |size| size as u64);
        let mut entries = vec![0; (chunk.size().div_ceil(page_size) * 8) as usize];
        pagemap.read_exact_at(&mut entries, chunk.start / page_size * 8).is_ok()
            && entries.as_chunks().0.iter().all(|entry| u64::from_ne_bytes(*entry) & PRESENT_OR_SWAPPED == 0)
            && !self.copies.iter().any(|(start, bytes)| *start < chunk.end && chunk.start < start + bytes.len() as u64)
    }

    /// By the start of each mapping.
    fn usages(&self) -> HashMap<u64, Usage> {
        let listing = fs::read(procfs::path(self.thread, "smaps")).unwrap_or_default();
        let (mut usages, mut start) = (HashMap::<u64, Usage>::new(), 0);
        for line in String::from_utf8_lossy(&listing).lines() {
            let mut words = line.split_whitespace();
            match words.next().unwrap_or_default() {
                "Anonymous:" | "Swap:" | "Private_Hugetlb:" => {
                    usages.entry(start).or_default().is_written |= words.next() != Some("0");
                }
                "VmFlags:" => {
                    usages.entry(start).or_default().is_excluded = words.any(|flag| flag == "dd" || flag == "io")
                }
                first => {
                    let address = first.split_once('-').and_then(|(address, _)| u64::from_str_radix(address, 16).ok());
                    start = address.unwrap_or(start);
                }
            }
        }
        usages
    }
}

fn write_sparsely(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    const ZEROS: [u8; PAGE_SIZE as usize] = [0; PAGE_SIZE as usize];
    let pages: Vec<bool> = bytes.chunks(ZEROS.len()).map(|page| page != ZEROS).collect();
    let mut start = 0;
    for run in pages.chunk_by(PartialEq::eq) {
        let end = bytes.len().min(start + run.len() * ZEROS.len());
        if run[0] {
            file.write_all_at(&bytes[start..end], offset + start as u64)?;
        }
        start = end;
    }
    Ok(())
}

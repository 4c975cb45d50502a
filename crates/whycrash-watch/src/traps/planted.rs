//! The traps in one process.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;
use whycrash_model::AddressRange;

use super::scan::{Kind, Scan, Scanner, Site};
use crate::kernel::procfs::{self, Area, Memory};
use crate::kernel::ptrace::Tracee;
use crate::kernel::{PAGE_SIZE, Pid};

/// The most code that is patched with one read and one write.
const BATCH_SIZE: u32 = 256 << 10;
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// A planted trap. It is still known after it has been lifted, since another thread may have hit it before.
#[derive(Clone)]
pub struct Trap {
    pub address: u64,
    pub site: Site,
    pub scan: Arc<Scan>,
}

/// A mapping of a file's code.
#[derive(Clone)]
struct Region {
    range: AddressRange,
    inode: u64,
    /// An address minus its file offset.
    bias: u64,
    scan: Option<Arc<Scan>>,
}

impl Region {
    fn sites_in(&self, range: AddressRange) -> &[Site] {
        let sites = self.scan.as_ref().map_or(&[][..], |scan| &scan.sites);
        let position = |address: u64| {
            let file_offset = address.clamp(self.range.start, self.range.end).wrapping_sub(self.bias);
            sites.partition_point(|site| u64::from(site.file_offset) < file_offset)
        };
        &sites[position(range.start)..position(range.end)]
    }

    fn address(&self, site: &Site) -> u64 {
        self.bias.wrapping_add(site.file_offset.into())
    }

    fn maps_like(&self, area: &Area) -> bool {
        self.inode == area.inode && self.bias == area.range.start.wrapping_sub(area.file_offset)
    }

    /// Some programs move their code to huge pages at the same address, traps and all.
    fn is_still_in(&self, areas: &[Area]) -> bool {
        let mut from_here = areas.iter().skip_while(|area| area.range.end <= self.range.start);
        from_here.next().is_some_and(|area| {
            area.range.start < self.range.end && (self.maps_like(area) || area.inode == 0 && area.permissions.execute)
        })
    }

    /// Plants nothing if the code in memory is not that of the file.
    fn plant(&self, batch: &[Site], memory: &Memory) -> bool {
        let (first, last) = (batch[0].file_offset, batch[batch.len() - 1].file_offset);
        let mut code = memory.read(self.address(&batch[0]), (last - first) as usize + 1);
        let all_match = batch.iter().all(|site| {
            let (trap, byte) = (site.kind.trap_byte(), code.get_mut((site.file_offset - first) as usize));
            byte.is_some_and(|byte| [site.original, trap].contains(&std::mem::replace(byte, trap)))
        });
        all_match && memory.write(self.address(&batch[0]), &code)
    }

    /// Runs of sites with no whole page between them, since a page that is written gets copied.
    fn batches(&self) -> impl Iterator<Item = &[Site]> {
        let mut rest = self.sites_in(self.range);
        let stretches = std::iter::from_fn(move || {
            let first = rest.first()?.file_offset;
            rest.split_off(..rest.partition_point(|site| site.file_offset - first < BATCH_SIZE))
        });
        stretches.flat_map(|sites| sites.chunk_by(|one, next| next.file_offset - one.file_offset <= PAGE_SIZE as u32))
    }
}

/// The traps in one process. A forked child starts with a clone.
#[derive(Clone, Default)]
pub struct Planted {
    regions: Vec<Region>,
    /// How often each trap that is stepped over has been hit.
    hits: HashMap<u64, u32>,
    /// The address of a `syscall` instruction.
    syscall: Option<u64>,
}

impl Planted {
    /// Plants traps in code that has been mapped since the last call. Returns the files in which it could not.
    pub fn update(&mut self, process: Pid, memory: &Memory, scanner: &mut Scanner) -> Vec<PathBuf> {
        let areas = procfs::areas(process);
        if areas.is_empty() {
            return Vec::new();
        }
        self.syscall = self.syscall.or_else(|| find_syscall(&areas, memory));
        self.regions.retain(|region| region.is_still_in(&areas));
        let is_known = |area: &Area| {
            self.regions.iter().any(|region| region.maps_like(area) && region.range.contains(area.range.start))
        };
        let is_private_code = |area: &&Area| area.permissions.execute && !area.shared && area.inode != 0;
        let new: Vec<&Area> = areas.iter().filter(is_private_code).filter(|area| !is_known(area)).collect();
        let mut missed = Vec::new();
        for (area, scan) in new.iter().zip(scanner.scan(process, &new)) {
            let bias = area.range.start.wrapping_sub(area.file_offset);
            let region = Region { range: area.range, inode: area.inode, bias, scan };
            if region.scan.is_none() || !plant(&region, memory) {
                missed.push(area.name.clone());
            }
            self.regions.push(region);
        }
        missed
    }

    pub fn syscall_instruction(&self) -> Option<u64> {
        self.syscall
    }

    pub fn trap_at(&self, address: u64) -> Option<Trap> {
        self.traps_in(AddressRange::sized(address, 1)).next()
    }

    /// The newest regions go first, since the loader maps segments over its first mapping of a file.
    fn traps_in(&self, range: AddressRange) -> impl Iterator<Item = Trap> {
        self.regions.iter().rev().flat_map(move |region| {
            let trap =
                |site: &Site| Some(Trap { address: region.address(site), site: *site, scan: region.scan.clone()? });
            region.sites_in(range).iter().filter_map(trap)
        })
    }

    /// Puts the original bytes back into a copy of the code at `start`.
    pub fn hide_in(&self, start: u64, code: &mut [u8]) {
        for trap in self.traps_in(AddressRange::sized(start, code.len() as u64)) {
            let byte = &mut code[(trap.address - start) as usize];
            if *byte == trap.site.kind.trap_byte() {
                *byte = trap.site.original;
            }
        }
    }

    /// Counts a hit, and returns how many there have been.
    pub fn count_hit(&mut self, trap: &Trap) -> u32 {
        let hits = self.hits.entry(trap.address).or_default();
        *hits = hits.saturating_add(1);
        *hits
    }

    pub fn most_hits(&self) -> u32 {
        self.hits.values().copied().max().unwrap_or(0)
    }

    /// Lets the instruction run again. `thread` is stopped.
    pub fn lift(&self, trap: &Trap, thread: Tracee, memory: Option<&Memory>) {
        match (memory, self.syscall) {
            (Some(memory), _) => {
                if memory.array(trap.address) == Some([trap.site.kind.trap_byte()]) {
                    memory.write(trap.address, &[trap.site.original]);
                }
            }
            // The memory of an undumpable process is closed to us. It can drop its own copy of the page, though.
            (None, Some(syscall)) => {
                let arguments = [trap.address & !(PAGE_SIZE - 1), PAGE_SIZE, libc::MADV_DONTNEED as u64];
                thread.inject_syscall(syscall, libc::SYS_madvise, arguments);
            }
            (None, None) => {}
        }
    }

    /// Lifts every trap that needs a tracer. Those on lacking instructions raise SIGILL with or without one.
    pub fn lift_breakpoints(&self, thread: Tracee, memory: Option<&Memory>) {
        for region in &self.regions {
            let breakpoints = region.sites_in(region.range).iter().filter(|site| site.kind != Kind::Lacking);
            for trap in breakpoints.filter_map(|site| self.trap_at(region.address(site))) {
                self.lift(&trap, thread, memory);
            }
        }
    }
}

fn plant(region: &Region, memory: &Memory) -> bool {
    const FEWEST_SITES_TO_SHARE_OUT: usize = 20_000;
    let mut batches: Vec<&[Site]> = region.batches().collect();
    if region.sites_in(region.range).len() >= FEWEST_SITES_TO_SHARE_OUT {
        // A hardened kernel lets only the tracing thread write to code, so that thread gets what is left.
        batches = batches.into_par_iter().filter(|batch| !region.plant(batch, memory)).collect();
    }
    batches.into_iter().filter(|batch| !region.plant(batch, memory)).count() == 0
}

fn find_syscall(areas: &[Area], memory: &Memory) -> Option<u64> {
    let vdso = areas.iter().find(|area| area.name.as_os_str() == "[vdso]")?.range;
    let code = memory.read(vdso.start, vdso.size() as usize);
    memchr::memmem::find(&code, &SYSCALL).map(|offset| vdso.start + offset as u64)
}

//! The places of particular instructions, for a tracer that puts traps on them.
//!
//! A trap in data corrupts the program, so this is stricter than the sweep. It lists the instructions that control
//! can be followed to from a declared function. Other bytes count only if they look like code, give a reason to
//! believe in them, and are not used as data.

mod zone;

use std::ops::Range;

use rayon::prelude::*;
use whycrash_binary::image::{Image, ImageError, Pointer};
use whycrash_isa::{Arch, Cpu};

use crate::families::Families;
use crate::machine::{Access, Step, Traits};
use crate::program::{self, Stretch};
use zone::{Classify, Guess, Zone};

/// About this much code is one thread's job.
const ZONE_SIZE: u64 = 256 << 10;
/// Bounds how often calls are followed into code that nothing declares.
const MOST_ROUNDS: usize = 64;
/// The longest operand that an instruction can read.
const WIDEST_READ: u64 = 64;

/// An instruction in the first 4 GiB of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// Where it is.
    pub file_offset: u32,
    /// The byte that is there.
    pub first_byte: u8,
    /// What it is.
    pub kind: SiteKind,
}

/// Why an instruction is listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// It faults on the CPU.
    Lacking,
    /// `cpuid`.
    Cpuid,
    /// `xgetbv`, on a CPU that has it.
    Xgetbv,
    /// It sets the floating-point mode.
    FloatControl,
}

/// Every instruction of `file` that `cpu` lacks, that asks about the CPU or that sets the floating-point mode, in order.
pub fn sites(file: &[u8], cpu: &Cpu) -> Result<Vec<Site>, ImageError> {
    let image = Image::parse(file)?;
    let faulting = cpu.lacking() - Families::of(image.arch).silent;
    let classify = |step: &Step| match step.traits {
        _ if step.features.intersects(faulting) => Some(SiteKind::Lacking),
        traits if traits.contains(Traits::CPUID) => Some(SiteKind::Cpuid),
        traits if traits.contains(Traits::XGETBV) => Some(SiteKind::Xgetbv),
        _ => float_control(step),
    };
    Ok(list(&image, &program::stretches(&image), &classify))
}

/// The instructions that set the floating-point mode, in order. This is far quicker than [`sites`].
pub fn float_control_sites(file: &[u8]) -> Result<Vec<Site>, ImageError> {
    let image = Image::parse(file)?;
    let mut stretches = program::stretches(&image);
    let may_hold_one = |stretch: &Stretch| {
        let Range { start, end } = stretch.addresses;
        image.bytes_at(start).get(..(end - start) as usize).is_some_and(|bytes| may_set_float_mode(image.arch, bytes))
    };
    stretches = stretches.into_par_iter().with_min_len(1024).filter(may_hold_one).collect();
    Ok(list(&image, &stretches, &float_control))
}

fn float_control(step: &Step) -> Option<SiteKind> {
    step.traits.contains(Traits::FLOAT_MODE).then_some(SiteKind::FloatControl)
}

fn may_set_float_mode(arch: Arch, bytes: &[u8]) -> bool {
    if arch != Arch::X86_64 {
        return memchr::memmem::find(bytes, &[0x44, 0x1b, 0xd5]).is_some();
    }
    // D9 is also a common ModRM byte, so x87 operands are taken only in the forms that real code has: on the stack,
    // at a fixed address, or straight through a register.
    let is_candidate = |at: usize| match (&bytes[at.saturating_sub(1)..at], &bytes[at..]) {
        ([0x0f | 0xf8 | 0x78], [0xae, operand, ..]) => operand >> 3 & 7 == 2 && operand >> 6 != 3,
        (_, [0xd9, 0x2c | 0x6c | 0xac | 0x24 | 0x64 | 0xa4, 0x24, ..]) => true,
        (_, [0xd9, 0x65 | 0x6d | 0xa5 | 0xad | 0x20..=0x23 | 0x25..=0x2b | 0x2d..=0x2f | 0x6f, ..]) => true,
        _ => false,
    };
    memchr::memchr2_iter(0xae, 0xd9, bytes).any(is_candidate)
}

fn list(image: &Image<'_>, stretches: &[Stretch], classify: Classify<'_>) -> Vec<Site> {
    let place = |stretch: &Stretch| (stretch.addresses.start / ZONE_SIZE, image.code_at(stretch.addresses.start));
    let groups = stretches.chunk_by(|one, next| place(one) == place(next));
    let mut zones: Vec<Zone<'_>> = groups.map(|stretches| Zone::new(image, stretches, classify)).collect();
    spread(&mut zones);
    // A guess can lead to a function whose cases must be guessed in turn.
    for _ in 0..2 {
        zones.par_iter_mut().for_each(|zone| zone.pass(true));
        spread(&mut zones);
    }

    let uses = DataUses::of(image, &zones);
    let settled: Vec<Vec<Site>> = zones.into_par_iter().map(|zone| uses.settle(image, zone)).collect();
    let mut sites = Vec::with_capacity(settled.iter().map(Vec::len).sum::<usize>() + 1);
    settled.into_iter().for_each(|part| sites.extend(part));
    if !sites.is_sorted_by_key(|site| site.file_offset) {
        sites.sort_by_key(|site| site.file_offset);
    }
    sites
}

/// Follows control from zone to zone until it reaches nothing new.
fn spread(zones: &mut [Zone<'_>]) {
    for _ in 0..MOST_ROUNDS {
        zones.par_iter_mut().for_each(|zone| zone.pass(false));
        let exits: Vec<Vec<u64>> = zones.iter_mut().map(|zone| std::mem::take(&mut zone.exits)).collect();
        let starts: Vec<u64> = zones.iter().map(Zone::start).collect();
        let arrival = |target: u64| {
            let index = starts.partition_point(|&start| start <= target).checked_sub(1)?;
            zones[index].is_open(target).then_some((index, target))
        };
        let arrivals: Vec<(usize, u64)> = exits.into_par_iter().flatten_iter().filter_map(arrival).collect();
        if arrivals.is_empty() {
            return;
        }
        arrivals.into_iter().for_each(|(index, target)| zones[index].entries.push(target));
    }
}

/// The addresses in code sections that may be those of data. Each list is in order.
struct DataUses {
    read: Vec<u64>,
    /// An instruction takes them. So it does those of functions.
    taken: Vec<u64>,
    /// A pointer in the data holds them. So it does those of functions and cases.
    pointed_at: Vec<u64>,
}

impl DataUses {
    fn of(image: &Image<'_>, zones: &[Zone<'_>]) -> Self {
        let sorted = |mut addresses: Vec<u64>| {
            addresses.sort_unstable();
            addresses.dedup();
            addresses
        };
        let references = |is_taken: bool| {
            let all = zones.iter().flat_map(|zone| &zone.references);
            sorted(all.filter(|(_, access)| (*access == Access::Address) == is_taken).map(|found| found.0).collect())
        };
        let needs_pointers = zones.iter().flat_map(|zone| &zone.guesses).any(|guess| guess.gap_start.is_some());
        let pointers = if needs_pointers { image.pointers() } else { &[] };
        let targets = pointers.iter().filter_map(Pointer::address).filter(|&address| image.code_at(address).is_some());
        Self { read: references(false), taken: references(true), pointed_at: sorted(targets.collect()) }
    }

    /// The sites of a zone, in order, without those that may be data.
    fn settle(&self, image: &Image<'_>, mut zone: Zone<'_>) -> Vec<Site> {
        let mut sites = std::mem::take(&mut zone.sites);
        sites.extend(zone.guesses.iter().filter(|guess| !self.refutes(guess)).flat_map(|guess| &guess.sites));
        sites.sort_by_key(|site| site.file_offset);
        zone.run_ends.sort();
        let mut data: Vec<Range<u64>> = self.data_in(image, &zone).filter(|range| !range.is_empty()).collect();
        if !data.is_empty() {
            data.sort_by_key(|range| range.start);
            let (mut data, mut end) = (data.iter().peekable(), 0);
            sites.retain(|site| {
                while let Some(range) = data.next_if(|range| range.start <= site.file_offset.into()) {
                    end = range.end.max(end);
                }
                end <= site.file_offset.into()
            });
        }
        sites
    }

    fn refutes(&self, guess: &Guess) -> bool {
        let Some(gap_start) = guess.gap_start else { return !within(&self.read, guess.addresses.clone()).is_empty() };
        let is_used = |addresses: &[u64]| !within(addresses, gap_start..guess.addresses.end).is_empty();
        is_used(&self.read) || is_used(&self.taken) || !guess.in_switch && is_used(&self.pointed_at)
    }

    /// The file offsets that instructions read, and of tables behind a call that does not return.
    fn data_in(&self, image: &Image<'_>, zone: &Zone<'_>) -> impl Iterator<Item = Range<u64>> {
        let reads = within(&self.read, zone.addresses()).iter().map(|&address| (address, WIDEST_READ));
        let tables = within(&self.taken, zone.addresses()).iter().filter_map(|&address| {
            let call = address.checked_sub(5).filter(|&call| call >= zone.start() && !zone.is_open(call))?;
            let follows_call = image.arch == Arch::X86_64 && image.bytes_at(call).first() == Some(&0xe8);
            let run_end = within(&zone.run_ends, address..u64::MAX).first()?;
            follows_call.then_some((address, run_end - address))
        });
        reads.chain(tables).filter_map(|(address, size)| image.file_offset(address).map(|start| start..start + size))
    }
}

fn within(sorted: &[u64], range: Range<u64>) -> &[u64] {
    let rest = &sorted[sorted.partition_point(|&address| address < range.start)..];
    &rest[..rest.partition_point(|&address| address < range.end)]
}

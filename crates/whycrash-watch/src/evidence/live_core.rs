//! A stopped process, laid out as the core that the kernel would write for it.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use whycrash_dump::elf_core::note_type;
use whycrash_dump::write::{Head, Load, Note, Target};
use whycrash_isa::Arch;

use super::{Scene, Snapshot, ThreadState};
use crate::kernel::procfs::{self, Area, Memory};
use crate::kernel::{IS_X86_64, Pid};
use crate::traps::Planted;

/// The layout of `struct elf_prstatus` and `struct elf_prpsinfo` on 64-bit architectures.
mod layout {
    pub const STATUS_SIGNAL: usize = 12;
    pub const STATUS_BLOCKED: usize = 24;
    pub const STATUS_THREAD: usize = 32;
    pub const STATUS_REGISTERS: usize = 112;
    pub const INFO_PROCESS: usize = 24;
    pub const INFO_NAME: usize = 40;
    pub const INFO_ARGUMENTS: usize = 56;
    pub const INFO_SIZE: usize = 136;
    pub const LONGEST_NAME: usize = 15;
}

/// A stopped process as it was at a snapshot, as far as that reaches, and without its traps.
#[derive(Clone)]
pub struct LiveCore {
    /// The thread under whose id `/proc` describes it.
    pub(super) thread: Pid,
    pub(super) areas: Vec<Area>,
    pub(super) copies: Vec<(u64, Vec<u8>)>,
    notes: Vec<Note>,
    memory: Option<Arc<Memory>>,
    planted: Planted,
}

impl LiveCore {
    /// The thread of `snapshot` goes first, and then `others`.
    pub(super) fn new(scene: &Scene<'_>, snapshot: &Snapshot, others: &[&ThreadState]) -> Self {
        let areas = if snapshot.areas.is_empty() { &scene.areas } else { &snapshot.areas };
        let files = areas.iter().filter(|area| area.inode != 0 && area.name.is_absolute());
        let files: Vec<_> =
            files.map(|area| (area.range, area.file_offset, area.name.as_os_str().as_bytes())).collect();
        let signal = snapshot.signal.map_or(0, |signal| signal.number());
        let auxiliary_vector = std::fs::read(procfs::path(scene.live_thread, "auxv")).unwrap_or_default();

        let mut notes: Vec<Note> = thread_notes(&snapshot.state, signal).collect();
        let process_notes = [Some(process_note(scene)), snapshot.signal.map(|info| note(note_type::SIGINFO, &info.0))];
        let process_notes = process_notes.into_iter().flatten();
        notes.splice(1..1, process_notes.chain([note(note_type::AUXV, &auxiliary_vector), target().file_note(&files)]));
        notes.extend(others.iter().flat_map(|state| thread_notes(state, signal)));
        Self {
            thread: scene.live_thread,
            areas: areas.clone(),
            copies: snapshot.copies.clone(),
            notes,
            memory: scene.memory.clone(),
            planted: scene.planted.clone(),
        }
    }

    /// The start of the file, if `dumped_size` bytes of each area follow it.
    pub(super) fn head(&self, dumped_size: impl Fn(&Area) -> u64) -> (Head, Vec<Load>) {
        let load =
            |area: &Area| Load { range: area.range, permissions: area.permissions, dumped_size: dumped_size(area) };
        let loads: Vec<Load> = self.areas.iter().map(load).collect();
        (target().head(&self.notes, &loads), loads)
    }

    /// Fills `buffer` up to the first byte that cannot be read, and returns the number of bytes read.
    pub(super) fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut filled = self.memory.as_ref().map_or(0, |memory| memory.read_into(address, buffer));
        for (start, bytes) in &self.copies {
            let (skipped, at) = (address.saturating_sub(*start) as usize, start.saturating_sub(address) as usize);
            if let (Some(bytes), Some(part)) = (bytes.get(skipped..), buffer.get_mut(at..).filter(|_| at <= filled)) {
                let count = bytes.len().min(part.len());
                part[..count].copy_from_slice(&bytes[..count]);
                filled = filled.max(at + count);
            }
        }
        self.planted.hide_in(address, &mut buffer[..filled]);
        filled
    }

    /// A core with all readable memory, which is read only as it is asked for. Returns its size and its reader.
    pub(super) fn into_reader(self) -> (u64, impl Fn(u64, &mut [u8]) -> usize + Send + Sync + 'static) {
        let (head, loads) = self.head(|area| if area.is_plain() { area.range.size() } else { 0 });
        let size = head.bytes.len() as u64 + loads.iter().map(|load| load.dumped_size).sum::<u64>();
        let read_piece = move |offset: u64, buffer: &mut [u8]| {
            let Some(index) = head.offsets.partition_point(|&start| start <= offset).checked_sub(1) else {
                let bytes = head.bytes.get(offset as usize..).unwrap_or_default();
                let count = bytes.len().min(buffer.len());
                buffer[..count].copy_from_slice(&bytes[..count]);
                return count;
            };
            let within = offset - head.offsets[index];
            let count = loads[index].dumped_size.saturating_sub(within).min(buffer.len() as u64) as usize;
            self.read(loads[index].range.start.wrapping_add(within), &mut buffer[..count])
        };
        let read = move |offset: u64, buffer: &mut [u8]| {
            let mut filled = 0;
            while filled < buffer.len() {
                match read_piece(offset.saturating_add(filled as u64), &mut buffer[filled..]) {
                    0 => break,
                    count => filled += count,
                }
            }
            filled
        };
        (size, read)
    }
}

pub const ARCH: Arch = if IS_X86_64 { Arch::X86_64 } else { Arch::Aarch64 };

fn target() -> Target {
    ARCH.into()
}

fn note(kind: u32, bytes: &[u8]) -> Note {
    let is_generic = kind < 0x100 || kind == note_type::SIGINFO;
    Note { owner: if is_generic { "CORE" } else { "LINUX" }.into(), kind, bytes: bytes.to_vec() }
}

fn put(record: &mut [u8], offset: usize, field: &[u8]) {
    record[offset..][..field.len()].copy_from_slice(field);
}

fn thread_notes(state: &ThreadState, signal: i32) -> impl Iterator<Item = Note> {
    let mut status = vec![0; layout::STATUS_REGISTERS];
    put(&mut status, 0, &signal.to_ne_bytes());
    put(&mut status, layout::STATUS_SIGNAL, &(signal as u16).to_ne_bytes());
    put(&mut status, layout::STATUS_BLOCKED, &state.blocked_signals.to_ne_bytes());
    put(&mut status, layout::STATUS_THREAD, &state.thread.0.to_ne_bytes());
    status.extend(&state.registers.0);
    // `pr_fpvalid`, and padding.
    status.extend(1u64.to_ne_bytes());
    let others = state.other_sets.iter().map(|(kind, bytes)| note(*kind, bytes));
    std::iter::once(note(note_type::PRSTATUS, &status)).chain(others)
}

/// The name stands in for the arguments, which may hold secrets.
fn process_note(scene: &Scene<'_>) -> Note {
    let mut info = [0; layout::INFO_SIZE];
    let name = procfs::name(scene.process).unwrap_or_default();
    let name = &name.as_bytes()[..name.len().min(layout::LONGEST_NAME)];
    put(&mut info, layout::INFO_PROCESS, &scene.process.to_ne_bytes());
    put(&mut info, layout::INFO_NAME, name);
    put(&mut info, layout::INFO_ARGUMENTS, name);
    note(note_type::PRPSINFO, &info)
}

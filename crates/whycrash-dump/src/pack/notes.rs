//! The kernel's notes that a debugger needs, scrubbed. All others are left out, the wide vector registers among them.

use std::ops::Range;

use whycrash_isa::Arch;
use whycrash_model::{Crash, Mapping};

use super::values::{CONTROL_REGISTERS, Values};
use crate::Words;
use crate::elf_core::{ElfCore, note_type, registers_offset};
use crate::machine::Machine;
use crate::write::{Note, Target};

/// No note that is kept is larger, but for the list of files, which is written anew.
const LARGEST_NOTE: usize = 4096;
/// `si_signo`, `si_errno` and `si_code`, with their padding.
const SIGINFO_HEAD: usize = 16;
/// `AT_UID`, `AT_EUID`, `AT_GID` and `AT_EGID`.
const USER_IDS: Range<u64> = 11..15;

pub(super) fn scrubbed(core: &ElfCore, target: Target, crash: &Crash, values: &Values<'_>) -> Vec<Note> {
    let words = core.words;
    let scrubbed = core.linux_notes().filter_map(|note| {
        let read = || (note.size <= LARGEST_NOTE).then(|| core.note_bytes(note));
        let without_data = |kept: Range<usize>| {
            Some(rewrite(
                read()?,
                words,
                |at, value| if kept.contains(&at) { Some(value) } else { values.elsewhere(value) },
            ))
        };
        let bytes = match note.kind {
            note_type::FILE => return Some(mapped_files(target, &crash.mappings)),
            note_type::PRSTATUS => status(read()?, core, values),
            note_type::PRPSINFO => identity(read()?, crash)?,
            note_type::AUXV => auxiliary_vector(read()?, words),
            note_type::SIGINFO => without_data(0..SIGINFO_HEAD)?,
            note_type::FPREGSET => without_data(float_control(core.arch))?,
            note_type::ARM_TLS | note_type::S390_LAST_BREAK => without_data(0..0)?,
            note_type::ARM_PAC_MASK => without_data(0..16)?,
            _ => return None,
        };
        Some(Note { owner: note.owner.clone(), kind: note.kind, bytes })
    });
    scrubbed.collect()
}

/// Puts each word through `change`, which gets its offset too, and zeroes it on `None`.
fn rewrite(mut bytes: Vec<u8>, words: Words, mut change: impl FnMut(usize, u64) -> Option<u64>) -> Vec<u8> {
    for (index, word) in bytes.chunks_mut(words.pointer_size).enumerate() {
        let changed = words.unsigned(word, 0, word.len()).and_then(|value| change(index * words.pointer_size, value));
        words.store(changed.unwrap_or(0), word);
    }
    bytes
}

fn status(bytes: Vec<u8>, core: &ElfCore, values: &Values<'_>) -> Vec<u8> {
    let size = core.words.pointer_size;
    let names = core.arch.map_or(&[][..], |arch| Machine::of(arch).status_registers);
    rewrite(bytes, core.words, |at, value| {
        let Some(index) = at.checked_sub(registers_offset(core.words)).map(|distance| distance / size) else {
            return Some(value);
        };
        let is_status_word = core.arch == Some(Arch::S390x) && index == 0;
        let is_control = is_status_word || names.get(index).is_some_and(|name| CONTROL_REGISTERS.contains(name));
        if is_control { Some(value) } else { values.on_stack(value) }
    })
}

/// The note ends in four process ids, a name of 16 bytes and 80 bytes of the command line.
fn identity(mut bytes: Vec<u8>, crash: &Crash) -> Option<Vec<u8>> {
    let (user, rest) = bytes.split_last_chunk_mut::<112>()?;
    user.fill(0);
    let (name, arguments) = rest[16..].split_at_mut(16);
    for field in [name, arguments] {
        field.fill(0);
        let room = field.len() - 1;
        field[..room]
            .iter_mut()
            .zip(crash.process.name.iter().flat_map(|name| name.bytes()))
            .for_each(|(slot, byte)| *slot = byte);
    }
    Some(bytes)
}

fn auxiliary_vector(bytes: Vec<u8>, words: Words) -> Vec<u8> {
    let mut key = None;
    rewrite(bytes, words, |_, value| match key.take() {
        Some(key) => (!USER_IDS.contains(&key)).then_some(value),
        None => Some(*key.insert(value)),
    })
}

/// Where the floating-point registers' note has its control and status words.
fn float_control(arch: Option<Arch>) -> Range<usize> {
    match arch {
        Some(Arch::X86_64) => 0..32,
        Some(Arch::X86) => 0..28,
        Some(Arch::Aarch64) => 512..520,
        Some(Arch::S390x) => 0..8,
        Some(Arch::Ppc64le | Arch::Ppc64) => 256..264,
        Some(Arch::Arm | Arch::Riscv64) | None => 0..0,
    }
}

fn mapped_files(target: Target, mappings: &[Mapping]) -> Note {
    let files = mappings
        .iter()
        .filter_map(|mapping| Some((mapping.range, mapping.file_offset?, mapping.path.as_ref()?.as_bytes())));
    target.file_note(&files.collect::<Vec<_>>())
}

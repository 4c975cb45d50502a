//! A thread's `CONTEXT`, under the canonical names of its registers.

use minidump::{MinidumpContext, MinidumpRawContext};
use whycrash_isa::{Arch, Registers};
use whycrash_model::Os;

use super::Streams;
use crate::machine::read_fxsave;

/// Bits of an x86 context's flags. A part whose bit is clear holds leftovers.
const HAS_INTEGERS: u32 = 0x2;
const HAS_FLOATS: u32 = 0x8;
const HAS_EXTENDED_REGISTERS: u32 = 0x20;

pub(super) fn registers(context: &MinidumpContext, streams: &Streams) -> Registers {
    let mut registers = Registers::default();
    let Some(arch) = streams.arch else { return registers };
    for (name, value) in context.valid_registers() {
        registers.general.extend(arch.canonical_register(name).map(|name| (name, value)));
    }
    match &context.raw {
        MinidumpRawContext::Amd64(raw) => {
            keep_valid_integers(raw.context_flags, arch, streams.os, &mut registers);
            registers.set("eflags", raw.eflags.into());
            if raw.context_flags & HAS_FLOATS != 0 {
                add_fxsave(&raw.float_save, streams, &mut registers);
                // Only half of the x87 instruction pointer is kept. Breakpad leaves the second copy of MXCSR zero.
                registers.general.remove("fip");
                registers.general.extend((raw.mx_csr != 0).then(|| ("mxcsr".to_owned(), raw.mx_csr.into())));
            }
        }
        MinidumpRawContext::X86(raw) => {
            keep_valid_integers(raw.context_flags, arch, streams.os, &mut registers);
            if raw.context_flags & HAS_EXTENDED_REGISTERS != 0 {
                add_fxsave(&raw.extended_registers, streams, &mut registers);
            }
            let x87 = &raw.float_save;
            if raw.context_flags & HAS_FLOATS != 0 && x87.control_word != 0 {
                registers.set("fcw", (x87.control_word & 0xffff).into());
                registers.set("fsw", (x87.status_word & 0xffff).into());
                registers.set("fip", x87.error_offset.into());
            }
        }
        MinidumpRawContext::Arm64(raw) => add_arm64([raw.cpsr, raw.fpcr, raw.fpsr], raw.float_regs, &mut registers),
        MinidumpRawContext::OldArm64(raw) => add_arm64([raw.cpsr, raw.fpcr, raw.fpsr], raw.float_regs, &mut registers),
        _ => {}
    }
    registers
}

/// Only Windows is taken at its word: writers on macOS fill in the registers and set no flag.
fn keep_valid_integers(flags: u32, arch: Arch, os: Option<Os>, registers: &mut Registers) {
    if flags & HAS_INTEGERS == 0 && os == Some(Os::Windows) {
        let control = [arch.program_counter(), arch.stack_pointer(), "ebp"];
        registers.general.retain(|name, _| control.contains(&name.as_str()));
    }
}

/// Writers set the flag and leave the area zero, which would read as every exception being unmasked.
fn add_fxsave(area: &[u8], streams: &Streams, registers: &mut Registers) {
    if streams.words.unsigned(area, 0, 2) != Some(0) {
        read_fxsave(area, streams.words, registers);
    }
    registers.general.retain(|name, value| name != "mxcsr" || *value != 0);
}

fn add_arm64(controls: [u32; 3], vectors: [u128; 32], registers: &mut Registers) {
    ["pstate", "fpcr", "fpsr"].into_iter().zip(controls).for_each(|(name, value)| registers.set(name, value.into()));
    let named = vectors.iter().enumerate().map(|(number, value)| (format!("v{number}"), value.to_le_bytes().to_vec()));
    registers.vector.extend(named);
}

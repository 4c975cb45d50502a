//! The decoder's forms of a mnemonic, read from their names, such as `EVEX_Vpaddd_ymm_k1z_ymm_ymmm256b32`.
//!
//! The decoder also has a typed table of operands, but building it takes several milliseconds.

use std::fmt::Write;

use iced_x86::{Code, CodeSize, CpuidFeature, EncodingKind, Instruction, Mnemonic, OpKind, Register};

use super::operands::{Address, Operands, Written, register_named};
use crate::table::{lists, starts_with_any};

/// One encoding of a mnemonic.
pub(super) struct Form {
    pub code: Code,
    /// What each operand may be: `r32`, `xmmm128`, `imm8`, `CL`.
    slots: Vec<String>,
}

impl Form {
    /// The forms of the mnemonic with this name, leaving out those of long-gone CPUs.
    pub fn all_of(name: &str) -> Vec<Self> {
        let mut spelt = String::new();
        let Some(mnemonic) = Mnemonic::values().skip(1).find(|mnemonic| {
            spelt.clear();
            write!(spelt, "{mnemonic:?}").is_ok() && spelt.eq_ignore_ascii_case(name)
        }) else {
            return Vec::new();
        };
        let is_current = |code: &Code| {
            use CpuidFeature::*;
            let gone = [KNC, INTEL8086_ONLY, INTEL286_ONLY, INTEL386_A0_ONLY, INTEL486_A_ONLY, MOV_TR, CYRIX_EMMI];
            *code > Code::DeclareQword && !code.cpuid_features().iter().any(|feature| gone.contains(feature))
        };
        Code::values().filter(|code| code.mnemonic() == mnemonic).filter(is_current).map(Self::new).collect()
    }

    fn new(code: Code) -> Self {
        let name = format!("{code:?}");
        let words = name.split('_').skip(if code.encoding() == EncodingKind::Legacy { 1 } else { 2 });
        let is_operand = |word: &&str| {
            starts_with_any(word, "r m xmm ymm zmm tmm kr km kp imm vm sibmem st0 sti") && !lists("read reset", word)
                || lists("1 AL AX EAX RAX CL DX CS DS ES FS GS SS Sreg cr dr", word)
        };
        Self { code, slots: words.filter(is_operand).map(str::to_owned).collect() }
    }

    /// Whether the operands leave this form possible, even if they do not fit it exactly.
    pub fn admits(&self, operands: &Operands) -> bool {
        let has_slot = |register| self.slots.iter().any(|slot| accepts_register(slot, register));
        self.has_encoding_for(operands)
            && operands.registers().filter(|register| register.is_vector_register()).all(has_slot)
    }

    /// Whether its encoding can express the operands' decoration.
    pub fn has_encoding_for(&self, operands: &Operands) -> bool {
        !operands.needs_evex || self.code.encoding() == EncodingKind::EVEX
    }

    /// `raw` with these operands, if they fit.
    pub fn fill(&self, mut raw: Instruction, written: &[Written], operands: &Operands) -> Option<Instruction> {
        // The x87's forms name st0 where the text often does not.
        let top = [Written::Register(Register::ST0)];
        let written = match (self.slots.as_slice(), written) {
            ([first, _], [_]) if first == "st0" => &[&top, written].concat(),
            ([_, second], [_]) if second == "st0" => &[written, &top].concat(),
            _ => written,
        };
        if self.slots.len() != written.len()
            || raw.op_count() as usize != written.len()
            || !self.has_encoding_for(operands)
        {
            return None;
        }
        for (position, (slot, operand)) in (0..).zip(self.slots.iter().zip(written)) {
            match *operand {
                Written::Register(register) if accepts_register(slot, register) => {
                    raw.try_set_op_register(position, register).ok()?;
                }
                Written::Memory(address) if accepts_memory(slot, &address) => set_memory(&mut raw, position, &address)?,
                Written::Symbol if slot.starts_with("rel") => set_target(&mut raw, 0),
                Written::Number(target) if slot.starts_with("rel") => set_target(&mut raw, target as u64),
                Written::Number(value) if accepts_number(slot, value) => {
                    set_immediate(&mut raw, position, slot, value)?
                }
                _ => return None,
            }
        }
        raw.set_is_broadcast(operands.broadcasts && self.code.encoding() == EncodingKind::EVEX);
        (!raw.is_string_instruction()).then_some(raw)
    }
}

fn accepts_register(slot: &str, register: Register) -> bool {
    let prefixes = match register.size() {
        1 if register.is_gpr() => "r8 rm8",
        2 if register.is_gpr() => "r16 rm16",
        4 if register.is_gpr() => "r32 rm32",
        8 if register.is_gpr() => "r64 rm64",
        _ if register.is_xmm() => "xmm",
        _ if register.is_ymm() => "ymm",
        _ if register.is_zmm() => "zmm",
        _ if register.is_k() => "k",
        _ if register.is_mm() => "mm",
        _ if register.is_tmm() => "tmm",
        _ if register.is_st() => "sti",
        _ if register.is_segment_register() => "Sreg",
        _ if register.is_cr() => "cr",
        _ if register.is_dr() => "dr",
        _ => "",
    };
    // A slot for one particular register is in capitals, so `r8` is any byte register.
    let is_particular = slot == "st0" || slot.starts_with(char::is_uppercase);
    starts_with_any(slot, prefixes) || is_particular && register_named(&slot.to_ascii_lowercase()) == Some(register)
}

fn accepts_memory(slot: &str, address: &Address) -> bool {
    if slot.starts_with("vm") || address.index.is_vector_register() {
        let width = [(16, 'x'), (32, 'y'), (64, 'z')].into_iter().find(|(size, _)| *size == address.index.size());
        return slot.starts_with("vm") && width.is_some_and(|(_, letter)| slot.ends_with(letter));
    }
    let register_part =
        ["xmm", "ymm", "zmm", "tmm", "imm", "mm", "moffs"].into_iter().find(|part| slot.starts_with(part));
    slot[register_part.map_or(0, str::len)..].contains('m')
}

fn accepts_number(slot: &str, value: i64) -> bool {
    match slot {
        "1" => value == 1,
        "imm4" | "imm8" => (-0x80..=0xff).contains(&value),
        "imm16" => (-0x8000..=0xffff).contains(&value),
        "imm32" => (-0x8000_0000..=0xffff_ffff).contains(&value),
        _ => slot == "imm64",
    }
}

fn set_memory(raw: &mut Instruction, position: u32, address: &Address) -> Option<()> {
    raw.try_set_op_kind(position, OpKind::Memory).ok()?;
    raw.set_segment_prefix(address.segment);
    raw.set_memory_base(address.base);
    raw.set_memory_index(address.index);
    raw.set_memory_index_scale(address.scale);
    raw.set_memory_displacement64(address.displacement as u64);
    raw.set_memory_displ_size(1);
    Some(())
}

fn set_target(raw: &mut Instruction, target: u64) {
    raw.set_op0_kind(if raw.code_size() == CodeSize::Code64 { OpKind::NearBranch64 } else { OpKind::NearBranch32 });
    raw.set_near_branch64(target);
}

fn set_immediate(raw: &mut Instruction, position: u32, slot: &str, value: i64) -> Option<()> {
    // The wide kinds share their storage with the memory operand's displacement.
    let kind = match slot {
        "imm64" => OpKind::Immediate64,
        _ if value < 0 => OpKind::Immediate32to64,
        _ => OpKind::Immediate32,
    };
    raw.try_set_op_kind(position, kind).ok()?;
    raw.try_set_immediate_i64(position, value).ok()
}

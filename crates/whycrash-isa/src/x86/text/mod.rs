//! An x86 instruction from its text: finds the decoder's form that fits, and describes that.

mod forms;
mod operands;
mod spelling;

use iced_x86::{Code, CodeSize, EncodingKind, OpAccess, UsedMemory};

use self::forms::Form;
use self::operands::{Address, Operands, Written};
use self::spelling::Reading;
use super::describe::{describe, describe_opcode, memory_operand, register_operand};
use super::needs::{is_later_vex_form, required_features};
use crate::listing::{Statement, address};
use crate::table::{lists, starts_with_any};
use crate::{Arch, FeatureSet, IndexWidth, Instruction, InstructionKind, Operand};

const PREFIXES: &str = "lock rep repe repz repne repnz notrack bnd xacquire xrelease data16 data32 addr32 cs ds es ss \
                        fs gs {vex} {vex2} {vex3} {evex} {disp8} {disp32} {nf} {rex2}";

/// What only APX or AVX10.2 has, as the starts of mnemonics.
const APX: &str = "push2 pop2 pushp popp jmpabs ccmpe ccmpn ccmpt ccmpf ccmpb ccmpa ccmpl ccmpg ccmps ccmpo ctest \
                   cfcmov setzu imulzu";
const AVX10_2: &str = "vminmax vcomx vucomx vdpphps vcvt2ps2phx vcvtbiasph vcvthf8 vcvtph2bf8 vcvtph2hf8 vcvt2ph2";

pub(crate) fn parse(arch: Option<Arch>, statement: &Statement<'_>) -> Option<(Arch, Instruction)> {
    let (prefixes, statement) = split_prefixes(statement);
    let mut operands = Operands::read(&statement)?;
    operands.needs_evex |= prefixes.contains(&"{evex}");
    operands.needs_apx |= prefixes.iter().any(|prefix| lists("{nf} {rex2}", prefix));
    operands.wants_vex = prefixes.iter().any(|prefix| prefix.starts_with("{vex"));
    let is_words = statement.rest.chars().all(|letter| letter.is_alphabetic() || letter == ' ');
    if arch.is_none() && is_words && operands.list == [Written::Symbol] {
        return None;
    }
    let width = arch.unwrap_or_else(|| operands.arch(statement.mnemonic));
    let instruction = string_instruction(width, statement.mnemonic, &operands)
        .or_else(|| identify(width, statement.mnemonic, &operands, arch.is_some()))?;
    Some((width, without_stand_ins(width, instruction, &operands)))
}

fn split_prefixes<'a>(statement: &Statement<'a>) -> (Vec<&'a str>, Statement<'a>) {
    let mut statement = Statement { ..*statement };
    let mut prefixes = Vec::new();
    while (lists(PREFIXES, statement.mnemonic) || statement.mnemonic.starts_with("rex")) && !statement.rest.is_empty() {
        prefixes.push(statement.mnemonic);
        statement = Statement::new(statement.rest, statement.noted_address);
    }
    // objdump adds a branch's prediction hint.
    statement.mnemonic = statement.mnemonic.trim_end_matches(",pt").trim_end_matches(",pn");
    (prefixes, statement)
}

/// Without `is_certain`, the text must show that it is x86's.
fn identify(arch: Arch, mnemonic: &str, operands: &Operands, is_certain: bool) -> Option<Instruction> {
    let mut encodable = None;
    for reading in spelling::readings(&mnemonic.replace('-', "")) {
        let forms = Form::all_of(&reading.name);
        if let Some(raw) = best_fit(arch, &reading, &forms, operands) {
            return Some(describe(arch, &raw));
        }
        encodable = encodable.or(forms.iter().any(|form| form.has_encoding_for(operands)).then_some(forms));
    }
    // Other architectures have an `add` and an `r8` too.
    if !is_certain && !operands.list.is_empty() && !operands.are_distinctive() {
        return None;
    }
    encodable.map(|forms| describe_loosely(arch, &forms, operands)).or_else(|| describe_newer(arch, mnemonic, operands))
}

/// Takes back what rests on the values that stood in for symbols and for APX's registers.
fn without_stand_ins(arch: Arch, mut instruction: Instruction, operands: &Operands) -> Instruction {
    if operands.needs_apx {
        instruction.features.splice(0..0, FeatureSet::named(arch, "apx").features(arch));
        instruction.features.dedup();
        instruction.operands.clear();
    }
    let is_unresolved = operands.address().is_some_and(|address| address.is_unresolved);
    for memory in &mut instruction.memory {
        if operands.needs_apx || is_unresolved {
            memory.index_width = IndexWidth::Unknown;
        }
    }
    if operands.list.contains(&Written::Symbol) {
        instruction.target = None;
        instruction.operands.clear();
    }
    instruction
}

fn blank(arch: Arch, code: Code) -> iced_x86::Instruction {
    let mut raw = iced_x86::Instruction::default();
    raw.set_code(code);
    raw.set_code_size(if arch == Arch::X86 { CodeSize::Code32 } else { CodeSize::Code64 });
    raw
}

fn best_fit(arch: Arch, reading: &Reading, forms: &[Form], operands: &Operands) -> Option<iced_x86::Instruction> {
    let written = reading.complete(&operands.list);
    let size = operands.memory_size.or(reading.memory_size);
    let fitting = forms.iter().filter_map(|form| form.fill(blank(arch, form.code), &written, operands));
    fitting.min_by_key(|raw| {
        let is_evex = raw.encoding() == EncodingKind::EVEX;
        let is_unmarked = !operands.wants_vex && is_later_vex_form(raw);
        let has_other_size = size.is_some_and(|size| raw.memory_size().size() != size);
        let stack_step = raw.stack_pointer_increment().unsigned_abs() as usize;
        let has_other_width = raw.code() == Code::Leavew
            || raw.code() == Code::Leaved && arch != Arch::X86
            || !stack_step.is_multiple_of(arch.pointer_size())
            || raw.is_jmp_near_indirect() && raw.memory_size().size() != arch.pointer_size();
        let is_far = raw.is_call_far_indirect() || raw.is_jmp_far_indirect();
        (has_other_size, is_unmarked, is_evex, is_far, has_other_width, stack_step)
    })
}

/// The string instructions, whose operands each syntax prints in its own way or not at all.
fn string_instruction(arch: Arch, mnemonic: &str, operands: &Operands) -> Option<Instruction> {
    let opcodes = [("movs", 0xa4), ("cmps", 0xa6), ("stos", 0xaa), ("lods", 0xac), ("scas", 0xae)];
    let (suffix, opcode) = opcodes.iter().find_map(|(stem, opcode)| Some((mnemonic.strip_prefix(stem)?, *opcode)))?;
    let register = operands.registers().next();
    if register.is_some_and(|register| !register.is_gpr() || opcode < 0xaa) {
        return None;
    }
    let bytes: &[u8] = match (suffix, operands.memory_size.or(register.map(iced_x86::Register::size))) {
        ("b", _) | ("", Some(1) | None) => &[opcode],
        ("w", _) | ("", Some(2)) => &[0x66, opcode + 1],
        ("l" | "d", _) | ("", Some(4)) => &[opcode + 1],
        ("q", _) | ("", Some(8)) if arch == Arch::X86_64 => &[0x48, opcode + 1],
        _ => return None,
    };
    Some(describe(arch, &super::decode_raw(arch, bytes, 0)?))
}

/// For a known mnemonic with missing or odd operands: only the features that every possible form needs.
fn describe_loosely(arch: Arch, forms: &[Form], operands: &Operands) -> Instruction {
    let mut possible: Vec<_> = forms.iter().filter(|form| form.admits(operands)).collect();
    if possible.is_empty() {
        possible = forms.iter().collect();
    }
    let needs: Vec<_> = possible.iter().map(|form| required_features(&blank(arch, form.code))).collect();
    let raw = blank(arch, possible[0].code);
    let mut instruction = describe_opcode(arch, &raw);
    instruction.features = FeatureSet::needed_by_each(arch, &needs).features(arch);
    if raw.mnemonic() == iced_x86::Mnemonic::Int {
        instruction.kind = InstructionKind::Other;
    }
    with_written_operands(arch, &raw, operands, instruction)
}

/// For a mnemonic that the decoder does not know.
fn describe_newer(arch: Arch, mnemonic: &str, operands: &Operands) -> Option<Instruction> {
    let has_vector = operands.registers().any(|register| register.is_vector_register());
    let names = match mnemonic {
        _ if address(mnemonic.trim_end_matches(':')).is_some() => return None,
        _ if starts_with_any(mnemonic, APX) => "apx",
        _ if starts_with_any(mnemonic, AVX10_2) || has_vector && mnemonic.ends_with("bf16") => "avx10_2 avx512f",
        _ if operands.needs_evex && !has_vector => "apx",
        _ if operands.needs_evex && starts_with_any(mnemonic, "vpdpb vpdpw vmpsadbw vsm4") => "avx10_2 avx512f",
        _ if operands.needs_evex => "avx512f",
        _ if operands.registers().any(iced_x86::Register::is_tmm) => "amx_tile",
        _ if has_vector && mnemonic.starts_with('v') => "avx",
        _ => return None,
    };
    let instruction = Instruction {
        mnemonic: mnemonic.to_owned(),
        kind: InstructionKind::Unrecognised,
        features: FeatureSet::named(arch, names).features(arch),
        ..Instruction::default()
    };
    Some(with_written_operands(arch, &blank(arch, Code::INVALID), operands, instruction))
}

fn with_written_operands(
    arch: Arch,
    raw: &iced_x86::Instruction,
    operands: &Operands,
    mut instruction: Instruction,
) -> Instruction {
    for (position, written) in operands.list.iter().enumerate() {
        instruction.operands.push(match *written {
            Written::Register(register) => register_operand(arch, register),
            Written::Number(value) => Operand::Immediate(value as u64),
            Written::Symbol => continue,
            // AT&T writes a port like an address.
            Written::Memory(address) if address.base == iced_x86::Register::DX => register_operand(arch, address.base),
            Written::Memory(address) => {
                let Address { segment, base, index, scale, displacement, .. } = address;
                let access = if position == 0 && operands.list.len() > 1 { OpAccess::Write } else { OpAccess::Read };
                let (size, width) = (raw.memory_size(), raw.code_size());
                let used = UsedMemory::new2(segment, base, index, scale, displacement as u64, size, access, width, 0);
                let memory = memory_operand(arch, raw, &used);
                instruction.memory.push(crate::MemoryOperand { size: operands.memory_size, alignment: None, ..memory });
                Operand::Memory
            }
        });
    }
    instruction
}

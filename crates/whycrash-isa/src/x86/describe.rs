//! The decoder's instruction in the terms that all architectures share.

use iced_x86::{
    CodeSize, CpuidFeature, EncodingKind, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
    UsedMemory,
};

use super::{misread_without, name_of, required_features};
use crate::table::{lists, starts_with_any};
use crate::{Access, Arch, IndexWidth, Instruction, InstructionKind, MemoryOperand, Operand};

/// How the mnemonics of the SSE and AVX instructions that can raise an exception start, after any `v`.
const ARITHMETIC: &str = "add sub mul div sqrt min max cmp comi ucomi round hadd hsub dpp fm fnm fcm scalef getexp \
                          getmant rndscale reduce range fixupimm";

/// Everything but the text and the length.
pub(super) fn describe(arch: Arch, raw: &iced_x86::Instruction) -> Instruction {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(raw).used_memory().iter().filter(|used| used.access() != OpAccess::NoMemAccess);
    let is_direct = matches!(raw.op0_kind(), OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64);
    Instruction {
        operands: (0..raw.op_count()).map(|position| operand(arch, raw, position)).collect(),
        memory: used.map(|used| memory_operand(arch, raw, used)).collect(),
        target: is_direct.then(|| raw.near_branch_target()),
        ..describe_opcode(arch, raw)
    }
}

/// What does not depend on the operands.
pub(super) fn describe_opcode(arch: Arch, raw: &iced_x86::Instruction) -> Instruction {
    let mnemonic = name_of(raw.mnemonic());
    Instruction {
        kind: kind(raw, &mnemonic),
        mnemonic,
        features: required_features(raw).features(arch),
        sets_float_mode: sets_float_mode(raw),
        misread_without: misread_without(raw).features(arch).pop(),
        ..Instruction::default()
    }
}

/// Whether the instruction loads MXCSR or the x87 control word from memory.
///
/// `fxrstor` and `xrstor` do not count: they put back what was there before.
pub fn sets_float_mode(instruction: &iced_x86::Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Ldmxcsr | Mnemonic::Vldmxcsr | Mnemonic::Fldcw | Mnemonic::Fldenv)
}

fn kind(raw: &iced_x86::Instruction, mnemonic: &str) -> InstructionKind {
    use CpuidFeature::{MONITOR, SMX, SVM, VMX};
    let is_for_kernels = raw.cpuid_features().iter().any(|feature| matches!(feature, VMX | SVM | SMX | MONITOR));
    match (raw.mnemonic(), raw.flow_control()) {
        (Mnemonic::Int, _) => match raw.immediate8() {
            // Windows uses 0x29 to fail fast, 0x2c for assertions and 0x2d to call the debugger.
            3 | 0x29 | 0x2c | 0x2d => InstructionKind::Trap,
            0x2e | 0x80 => InstructionKind::Syscall,
            _ => InstructionKind::Privileged,
        },
        (Mnemonic::Syscall | Mnemonic::Sysenter, _) => InstructionKind::Syscall,
        (Mnemonic::Div | Mnemonic::Idiv, _) => InstructionKind::IntegerDivide,
        _ if raw.is_privileged() || is_for_kernels => InstructionKind::Privileged,
        (_, FlowControl::Exception | FlowControl::Interrupt) => InstructionKind::Trap,
        (_, FlowControl::Call | FlowControl::IndirectCall) => InstructionKind::Call,
        (_, FlowControl::Return) => InstructionKind::Return,
        (_, FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::ConditionalBranch) => {
            InstructionKind::Jump
        }
        _ if !raw.is_string_instruction() && is_floating_point(mnemonic) => InstructionKind::FloatingPoint,
        _ => InstructionKind::Other,
    }
}

fn is_floating_point(mnemonic: &str) -> bool {
    let stem = mnemonic.trim_start_matches('v');
    let has_float_suffix = ["ps", "pd", "ph", "ss", "sd", "sh"].iter().any(|suffix| stem.ends_with(suffix));
    // The x87 reports an exception at its next waiting instruction, whatever that does.
    let waits =
        mnemonic == "wait" || mnemonic.starts_with('f') && !starts_with_any(mnemonic, "fn fxsave fxrstor femms");
    waits || stem.starts_with("cvt") || has_float_suffix && starts_with_any(stem, ARITHMETIC)
}

fn operand(arch: Arch, raw: &iced_x86::Instruction, position: u32) -> Operand {
    match raw.op_kind(position) {
        OpKind::Register => register_operand(arch, raw.op_register(position)),
        OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64 => {
            Operand::Immediate(raw.near_branch_target())
        }
        OpKind::FarBranch16 | OpKind::FarBranch32 => Operand::Immediate(raw.far_branch32().into()),
        _ => raw.try_immediate(position).map_or(Operand::Memory, Operand::Immediate),
    }
}

pub(super) fn register_operand(arch: Arch, register: Register) -> Operand {
    Operand::Register { name: canonical(arch, register), size: register.size() }
}

fn canonical(arch: Arch, register: Register) -> String {
    match register {
        // These are not the low bytes of anything.
        Register::AH | Register::BH | Register::CH | Register::DH => name_of(register),
        _ if register.is_vector_register() => format!("xmm{}", register.number()),
        _ if arch == Arch::X86 => name_of(register.full_register32()),
        _ => name_of(register.full_register()),
    }
}

pub(super) fn memory_operand(arch: Arch, raw: &iced_x86::Instruction, used: &UsedMemory) -> MemoryOperand {
    let name = |register| (register != Register::None).then(|| canonical(arch, register));
    let is_narrow = used.address_size() != CodeSize::Code64;
    let is_computable = used.address_size() != CodeSize::Code16
        && (used.index() == Register::None || used.index().size() > 1 && used.index().is_gpr());
    // A repeated string instruction faults on one element at a time.
    let size = if raw.is_string_instruction() { raw.memory_size() } else { used.memory_size() }.size();
    MemoryOperand {
        segment: matches!(used.segment(), Register::FS | Register::GS).then(|| name_of(used.segment()) + "_base"),
        base: name(used.base()),
        index: name(used.index()),
        index_width: if is_computable { IndexWidth::Whole } else { IndexWidth::Unknown },
        wraps_at_32_bits: is_narrow,
        scale: used.scale().into(),
        displacement: if is_narrow { i64::from(used.displacement() as i32) } else { used.displacement() as i64 },
        size: (size > 0).then_some(size),
        access: if matches!(used.access(), OpAccess::Read | OpAccess::CondRead) { Access::Read } else { Access::Write },
        alignment: alignment(raw, size as u64),
    }
}

fn alignment(raw: &iced_x86::Instruction, size: u64) -> Option<u64> {
    let mnemonic = name_of(raw.mnemonic());
    let tolerates = lists("movups movupd movdqu lddqu maskmovdqu bndmov", &mnemonic)
        || starts_with_any(&mnemonic, "pcmpestr pcmpistr");
    if starts_with_any(&mnemonic, "xsave xrstor") {
        Some(64)
    } else if starts_with_any(&mnemonic, "fxsave fxrstor") {
        Some(16)
    } else if raw.encoding() == EncodingKind::Legacy {
        (size == 16 && !tolerates).then_some(16)
    } else {
        starts_with_any(&mnemonic, "vmovap vmovdqa vmovnt").then_some(size)
    }
}

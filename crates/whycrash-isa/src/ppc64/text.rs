//! A POWER instruction from its text.

use super::{ARCH, MNEMONICS};
use crate::listing::{Statement, address, number, plain_operands};
use crate::register_names::numbered;
use crate::table::{lists, rows_naming, starts_with_any};
use crate::{Access, FeatureSet, IndexWidth, Instruction, InstructionKind, MemoryOperand, Operand};

/// How the extended mnemonics start, which the table does not list, with what they need.
const EXTENDED: [(&str, &str); 7] = [
    ("arch_3_1", "pli pla psubi"),
    ("arch_3_00", "lnia subpcis"),
    ("arch_2_07", "mtfpr mffpr mtvrd mfvrd mtvrw mfvrw"),
    ("vsx", "xxswapd xxspltd xxmrghd xxmrgld xxmr xxlnot xvmov"),
    ("altivec", "vmr vnot"),
    ("", "b tw td trap cmp cr mt mf mr li la nop not sub sl sr rot clr ext ins isel"),
    ("", "lwsync hwsync ptesync xnop yield dcbt"),
];
const NOT_BRANCHES: &str = "bcd bperm brh brw brd";
const NO_ACCESS: &str = "li lis la lnia lvsl lvsr lwsync lxvkq pli pla stop";

/// Without `is_certain`, the text must show that it is POWER's.
pub(crate) fn parse(statement: &Statement<'_>, is_certain: bool) -> Option<Instruction> {
    let mnemonic = bare(statement.mnemonic);
    let written = statement.operands();
    let has_register = written.iter().any(|text| register(text).is_some());
    let is_operand = |text: &&str| {
        !text.contains([' ', '[', '#', '{', '$'])
            && (!text.contains('%') || register(text).is_some() || text.ends_with(')'))
    };
    if !written.iter().all(is_operand) || !is_certain && !has_register && !lists("trap blr bctr bctrl", mnemonic) {
        return None;
    }
    let extended = || EXTENDED.iter().find(|(_, starts)| starts_with_any(mnemonic, starts)).map(|(names, _)| *names);
    // binutils puts `dm`, for dense math, into the names of the matrix instructions.
    let listed = rows_naming(MNEMONICS, &mnemonic.replace("dmx", "x")).first().map(|[names, ..]| *names);
    let is_word = mnemonic.bytes().all(|byte| byte.is_ascii_lowercase())
        && (has_register || address(mnemonic).is_none() || mnemonic == "b");
    let names = listed.or_else(|| extended().filter(|_| is_word))?;
    Some(Instruction { features: FeatureSet::named(ARCH, names).features(ARCH), ..describe(statement) })
}

/// Without the marks for setting the condition register and for predicting a branch.
fn bare(mnemonic: &str) -> &str {
    mnemonic.trim_end_matches(['.', '+', '-'])
}

fn register(text: &str) -> Option<Operand> {
    let name = text.trim_start_matches('%');
    [("r", 32, 8), ("f", 32, 8), ("v", 32, 16), ("vs", 64, 16), ("cr", 8, 1)].into_iter().find_map(
        |(prefix, count, size)| {
            numbered(name, prefix, count).map(|_| Operand::Register { name: name.to_owned(), size })
        },
    )
}

/// Everything but the features.
pub(super) fn describe(statement: &Statement<'_>) -> Instruction {
    let (mnemonic, written) = (bare(statement.mnemonic), statement.operands());
    let kind = kind(mnemonic);
    let is_direct = matches!(kind, InstructionKind::Call | InstructionKind::Jump)
        && !["ctr", "lr", "tar"].iter().any(|name| mnemonic.contains(name));
    let target = written.last().filter(|_| is_direct).and_then(|last| address(last));

    Instruction {
        mnemonic: mnemonic.to_owned(),
        kind,
        operands: plain_operands(&written, target, register),
        memory: memory(mnemonic, &written).into_iter().collect(),
        target,
        sets_float_mode: starts_with_any(mnemonic, "mtfs mffsce mffscrn"),
        ..Instruction::default()
    }
}

fn kind(mnemonic: &str) -> InstructionKind {
    let is_branch = mnemonic.starts_with('b') && !starts_with_any(mnemonic, NOT_BRANCHES);
    let only_moves = starts_with_any(
        mnemonic,
        "fmr fabs fnabs fneg fcpsgn fsel ft xsabs xvabs xsneg xvneg xsnabs xvnabs xscpsgn xvcpsgn xvmov",
    );
    match mnemonic {
        "sc" | "scv" => InstructionKind::Syscall,
        _ if starts_with_any(mnemonic, "tw td trap") => InstructionKind::Trap,
        _ if is_branch && mnemonic.ends_with("lr") => InstructionKind::Return,
        // `bnl` and `bnla` are "not less", and do not link.
        _ if is_branch && mnemonic.trim_end_matches('a').ends_with('l') && !lists("bnl bnla", mnemonic) => {
            InstructionKind::Call
        }
        _ if is_branch => InstructionKind::Jump,
        _ if starts_with_any(mnemonic, "divw divd mod") => InstructionKind::IntegerDivide,
        _ if starts_with_any(mnemonic, "mtmsr mfmsr rfi hrfi urfi rfscv tlb slb stop msgs msgc") => {
            InstructionKind::Privileged
        }
        _ if starts_with_any(mnemonic, "f xs xv") && !only_moves => InstructionKind::FloatingPoint,
        _ => InstructionKind::Other,
    }
}

fn memory(mnemonic: &str, written: &[&str]) -> Option<MemoryOperand> {
    let name = mnemonic.strip_prefix('p').unwrap_or(mnemonic);
    let (access, data) = match (name.strip_prefix("st"), name.strip_prefix('l')) {
        _ if lists(NO_ACCESS, mnemonic) => return None,
        _ if mnemonic == "dcbz" => (Access::Write, ""),
        (Some(data), _) => (Access::Write, data),
        (_, data) => (Access::Read, data?),
    };
    let general = |text: &str| numbered(text.trim_start_matches(['%', 'r']), "", 32);
    // As a base, register 0 stands for the number 0.
    let base = |text: &str| general(text).filter(|number| *number > 0).map(|number| format!("r{number}"));
    let size = size(data);
    let is_reserved = data.ends_with("arx") || data.ends_with("cx");
    let alignment = size.filter(|size| is_reserved && *size > 1).map(|size| size as u64);
    let place = MemoryOperand { access, size, alignment, scale: 1, ..MemoryOperand::default() };
    Some(match *written.get(usize::from(mnemonic != "dcbz")..)? {
        [displaced, ref rest @ ..] if displaced.ends_with(')') => {
            let (displacement, register) = displaced.trim_end_matches(')').split_once('(')?;
            let is_relative = mnemonic.starts_with('p') && rest == ["1"];
            let index_width = if is_relative { IndexWidth::Unknown } else { IndexWidth::Whole };
            MemoryOperand { base: base(register), displacement: number(displacement)?, index_width, ..place }
        }
        // The last operand of these is a length or a function code.
        [register, _] if lists("xvl xvll swi wat dat", data) => MemoryOperand { base: base(register), ..place },
        [register, index, ..] => {
            MemoryOperand { base: base(register), index: Some(format!("r{}", general(index)?)), ..place }
        }
        _ => MemoryOperand { index_width: IndexWidth::Unknown, ..place },
    })
}

/// The bytes moved by a load or store whose mnemonic goes on with `data`.
fn size(data: &str) -> Option<usize> {
    const SIZES: [(usize, &str); 5] = [
        (32, "xvp"),
        (16, "q vx xvd2 xvw4 xvb16 xvh8 xvx fdp"),
        (8, "d fd xsd xvds"),
        (4, "w fs fiw xssp xsiw xvws"),
        (2, "h"),
    ];
    let listed = SIZES.iter().find(|(_, starts)| starts_with_any(data, starts)).map(|(size, _)| *size);
    listed.or((data == "xv").then_some(16)).or(data.starts_with('b').then_some(1))
}

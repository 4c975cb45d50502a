//! An aarch64 instruction from its text.

use super::needs::system_register_feature;
use super::operands;
use crate::listing::{Statement, address, number};
use crate::register_names::numbered;
use crate::table::{lists, rows_naming, starts_with_any};
use crate::{Arch, FeatureSet, Instruction, InstructionKind, Operand};

const ARCH: Arch = Arch::Aarch64;
const MNEMONICS: &str = include_str!("mnemonics.txt");
/// Baseline aliases that the table's sweep does not meet.
const ALIASES: &str = "mrs msr eret b.cs b.cc b.any b.none b.first b.last b.nfrst b.nlast b.pmore b.plast b.tcont \
                       b.tstop sxtl sxtl2 uxtl uxtl2 bfc ins umov orr sbfm ubfm bfm";

/// Without `is_certain`, the text must show that it is aarch64's.
pub(crate) fn parse(statement: &Statement<'_>, is_certain: bool) -> Option<Instruction> {
    let written = statement.operands();
    // lldb on macOS moves the arrangement onto the mnemonic: `udot.4s v0, v1, v2`.
    let (mnemonic, arrangement) = match statement.mnemonic.split_once('.') {
        Some((stem, arrangement)) if !lists("b bc", stem) => (stem, arrangement),
        _ => (statement.mnemonic, ""),
    };
    let statement = Statement { mnemonic, ..*statement };
    let shape = shape(statement.rest, arrangement);
    let has_register = words(statement.rest).any(|word| operands::register(word).is_some());
    let has_foreign_register =
        statement.rest.contains('%') || words(statement.rest).any(|word| numbered(word, "r", 32).is_some());
    let is_plain =
        |operand: &&str| !operand.contains(' ') || operand.starts_with(['[', '{', 'z']) || operand.contains('#');
    let is_power_return = mnemonic == "blr" && written.is_empty();
    if has_foreign_register || is_power_return || !written.first().is_none_or(is_plain) {
        return None;
    }
    let rows = rows_naming(MNEMONICS, mnemonic);
    let of_shape = rows.iter().filter(|[_, its, _]| *its == shape || written.is_empty());
    let options: Vec<_> = of_shape.map(|[names, ..]| FeatureSet::named(ARCH, names)).collect();
    let listed = (!options.is_empty()).then(|| FeatureSet::needed_by_each(ARCH, &options));
    let listed = listed.or((lists(ALIASES, mnemonic) && lists("x v vh h", shape)).then_some(FeatureSet::EMPTY));
    let mut instruction = describe(&statement);
    let by_registers = FeatureSet::named(
        ARCH,
        if lists("za zad", shape) {
            "sme"
        } else if lists("p zq z", shape) {
            "sve"
        } else {
            ""
        },
    );
    if listed.is_none() {
        let is_word = mnemonic.starts_with(|letter: char| letter.is_ascii_lowercase()) && address(mnemonic).is_none();
        let has_general = words(statement.rest).any(|word| word.starts_with(['x', 'w', 'z']) || word.contains('.'));
        if !is_word || !has_register || !is_certain && !has_general && !statement.rest.contains('.') {
            return None;
        }
        instruction.kind = InstructionKind::Unrecognised;
    }
    let system = FeatureSet::named(ARCH, system_feature(&statement).unwrap_or(""));
    instruction.features = (listed.filter(|listed| !listed.is_empty()).unwrap_or(by_registers) | system).features(ARCH);
    Some(instruction)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
}

/// The kind of registers in the operands. `aarch64_shape` in the table's generator must agree.
fn shape(operands: &str, arrangement: &str) -> &'static str {
    let has = |prefixes: &str| {
        words(operands).any(|word| prefixes.split(' ').any(|prefix| numbered(word, prefix, 32).is_some()))
    };
    let has_arrangement = |wanted: &str| lists(wanted, arrangement) || words(operands).any(|word| lists(wanted, word));
    let lists_several = operands.split('{').skip(1).any(|list| {
        list.trim_start().starts_with('z') && list.split('}').next().is_some_and(|list| list.contains([',', '-']))
    });
    match () {
        () if operands.starts_with("za") && operands[2..].trim_start_matches(char::is_numeric).starts_with(".d") => {
            "zad"
        }
        () if words(operands).any(|word| starts_with_any(word, "za zt")) => "za",
        () if has("pn") || lists_several => "pn",
        () if has("p") => "p",
        () if has("z") && has_arrangement("q") => "zq",
        () if has("z") => "z",
        () if has_arrangement("1q") => "q",
        () if has_arrangement("2h 4h 8h") => "vh",
        () if has("h") => "h",
        () if has("v b s d q") => "v",
        () => "x",
    }
}

/// The system register or operation that the instruction names.
fn system_operand<'a>(statement: &Statement<'a>) -> Option<&'a str> {
    let position = [("mrs", 1), ("msr", 0), ("dc", 0), ("ic", 0), ("sys", 0)]
        .into_iter()
        .find(|(name, _)| *name == statement.mnemonic);
    statement.operands().get(position?.1).copied()
}

fn system_feature(statement: &Statement<'_>) -> Option<&'static str> {
    if lists("smstart smstop", statement.mnemonic) {
        return Some("sme");
    }
    Some(match system_operand(statement)? {
        name if starts_with_any(name, "id_ midr_el1 mpidr_el1 revidr_el1") && statement.mnemonic == "mrs" => "cpuid",
        "rndr" | "rndrrs" => "rng",
        "dit" => "dit",
        "ssbs" => "ssbs",
        "tco" | "gva" | "gzva" => "mte",
        "svcr" | "tpidr2_el0" => "sme",
        "gcspr_el0" => "gcs",
        "fpmr" => "f8cvt",
        "cntvctss_el0" | "cntpctss_el0" => "ecv",
        "cvap" => "dcpop",
        "cvadp" => "dcpodp",
        // A register that the disassembler had no name for: `s3_3_c2_c4_0`.
        name => {
            let fields = name.split('_').map(|field| field.trim_start_matches(['s', 'c']).parse::<u8>().ok());
            let word: Option<u32> =
                fields.zip([19, 16, 12, 8, 5]).map(|(field, shift)| Some(u32::from(field? & 0xf) << shift)).sum();
            system_register_feature(word? | u32::from(statement.mnemonic == "mrs") << 21)?
        }
    })
}

/// Everything but the features.
pub(super) fn describe(statement: &Statement<'_>) -> Instruction {
    let written = statement.operands();
    let kind = kind(statement);
    let is_direct =
        matches!(kind, InstructionKind::Call | InstructionKind::Jump) && !starts_with_any(statement.mnemonic, "br blr");
    let target = written.last().filter(|_| is_direct).and_then(|last| address(last));
    let (mut operands, memory) = operands::read(statement.mnemonic, &written);
    if let Some(target) = target {
        operands.truncate(written.len() - 1);
        operands.push(Operand::Immediate(target));
    }
    Instruction {
        mnemonic: statement.mnemonic.to_owned(),
        kind,
        operands,
        memory,
        target,
        sets_float_mode: statement.mnemonic == "msr" && written.first() == Some(&"fpcr"),
        ..Instruction::default()
    }
}

fn kind(statement: &Statement<'_>) -> InstructionKind {
    let mnemonic = statement.mnemonic;
    match mnemonic {
        "udf" if number(statement.rest) == Some(0) => InstructionKind::Invalid,
        "udf" | "brk" | "hlt" => InstructionKind::Trap,
        "svc" => InstructionKind::Syscall,
        "sdiv" | "udiv" => InstructionKind::IntegerDivide,
        "bl" => InstructionKind::Call,
        "b" | "br" | "braa" | "brab" | "braaz" | "brabz" => InstructionKind::Jump,
        _ if mnemonic.starts_with("blr") => InstructionKind::Call,
        _ if mnemonic.starts_with("ret") => InstructionKind::Return,
        _ if starts_with_any(mnemonic, "b. bc. cb tbz tbnz") => InstructionKind::Jump,
        _ if is_privileged(statement) => InstructionKind::Privileged,
        _ if lists("fmov fabs fneg fcsel fdup fcpy", mnemonic) => InstructionKind::Other,
        _ if starts_with_any(mnemonic, "f scvtf ucvtf bfcvt") => InstructionKind::FloatingPoint,
        _ => InstructionKind::Other,
    }
}

fn is_privileged(statement: &Statement<'_>) -> bool {
    let is_for_kernels = |name: &str| {
        name.contains("_el") && !name.ends_with("_el0")
            // Linux keeps the performance counters from programs unless it is told otherwise.
            || starts_with_any(name, "pm daif ial")
            || lists("currentel spsel pan uao ivac isw csw cisw #0 #4 #6", name)
            || name.starts_with("s3_") && !name.starts_with("s3_3_")
    };
    starts_with_any(statement.mnemonic, "hvc smc eret drps dcps tlbi")
        || statement.mnemonic == "at"
        || system_feature(statement).is_none() && system_operand(statement).is_some_and(is_for_kernels)
}

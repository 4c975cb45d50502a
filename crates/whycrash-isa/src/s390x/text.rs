//! An s390x instruction from its text.

use super::{ARCH, MNEMONICS};
use crate::listing::{Statement, address, number, plain_operands};
use crate::register_names::numbered;
use crate::table::{lists, rows_naming, starts_with_any};
use crate::{Access, FeatureSet, IndexWidth, Instruction, InstructionKind, MemoryOperand, Operand};

const TRAPS: &str = "crt cgrt clrt clgrt cit cgit clfit clgit clt clgt lat lgat lfhat llgfat llgtat trap2 trap4";
const BRANCHES: &str = "j jg bc bcr bct bctr bctg bctgr brc brcl brct brctg brcth brx brxhg brxlg bx bxhg bxleg bsm \
                        crj cgrj clrj clgrj cij cgij clij clgij crb cgrb clrb clgrb cib cgib clib clgib";
const CONDITIONS: &str = "o h nle l nhe lh ne e nlh he nl le nh no z nz p m np nm";
const PRIVILEGED: &str = "diag lpsw lpswe lpswey lctl lctlg stctl stctg ptlb ipte idte sigp spx stpx stap stidp ssm \
                          stnsm stosm sie ssch tsch stsch msch stsi sck spt stpt lra lrag stfl";
/// These have an operand that is written as an address, and touch nothing there.
const NO_ACCESS: &str = "la lay lae laey larl pfd pfdrl lcbb sll srl sla sra sllg srlg slag srag sllk srlk slak srak \
                         sldl srdl slda srda rll rllg srnm srnmb srnmt mc nop bpp bprp tceb tcdb tcxb tabort lxab \
                         lxah lxaf lxag lxaq";
const STORES: &str = "st vst vsce mv cs cds laa lan lao lax ntstg pack unpk zap";

/// The features that the mnemonic needs, if it is known.
pub(super) fn features(mnemonic: &str) -> Option<FeatureSet> {
    // The table has LLVM's names, and binutils has others for a few.
    let mnemonic = match mnemonic {
        "prno" => "ppno",
        "cutfu" | "cuutf" => "cu12",
        "ldrv" | "stdrv" | "sterv" => "vlbr",
        "vflls" | "wflls" | "vflrd" | "wflrd" => "vldeb",
        _ if mnemonic.starts_with("risb") => mnemonic.trim_end_matches('z'),
        _ => TRAPS.split(' ').find(|stem| is_conditional(mnemonic, stem)).unwrap_or(mnemonic),
    };
    let listed = rows_naming(MNEMONICS, mnemonic).first().map(|[names, ..]| FeatureSet::named(ARCH, names));
    listed.or_else(|| (is_branch(mnemonic) || lists("nop nopr", mnemonic)).then_some(FeatureSet::EMPTY))
}

/// Without `is_certain`, the text must show that it is s390x's.
pub(crate) fn parse(statement: &Statement<'_>, is_certain: bool) -> Option<Instruction> {
    let written = statement.operands();
    let has_register =
        written.iter().any(|text| register(text).is_some() || text.contains("(%r") || text.contains(",%r"));
    let is_operand = |text: &&str| {
        register(text).is_some() || number(text).is_some() || address(text).is_some() || text.ends_with(')')
    };
    if !written.iter().all(|text| is_operand(text) && !text.split('(').next().is_some_and(|start| start.contains(' ')))
        || !is_certain && !has_register
    {
        return None;
    }
    let has_vector = statement.rest.contains("%v");
    let listed = features(statement.mnemonic);
    let instruction = describe(statement);
    Some(match listed {
        Some(features) => Instruction { features: features.features(ARCH), ..instruction },
        None if has_register && address(statement.mnemonic).is_none() && (is_certain || has_vector) => Instruction {
            kind: InstructionKind::Unrecognised,
            features: FeatureSet::named(ARCH, if has_vector { "vx" } else { "" }).features(ARCH),
            ..instruction
        },
        None => return None,
    })
}

fn register(text: &str) -> Option<Operand> {
    [("%r", 16, 8), ("%f", 16, 8), ("%v", 32, 16), ("%a", 16, 4), ("%c", 16, 8)].into_iter().find_map(
        |(prefix, count, size)| {
            numbered(text, prefix, count).map(|_| Operand::Register { name: text[1..].to_owned(), size })
        },
    )
}

/// Everything but the features.
pub(super) fn describe(statement: &Statement<'_>) -> Instruction {
    let (mnemonic, written) = (statement.mnemonic, statement.operands());
    let kind = kind(statement);
    let is_transfer = matches!(kind, InstructionKind::Call | InstructionKind::Jump | InstructionKind::Return);
    let last_address = written.last().and_then(|last| address(last));
    let is_relative = mnemonic.contains('j') || starts_with_any(mnemonic, "bras brc brx");
    let target = last_address.filter(|_| is_transfer && is_relative);
    let mut memory: Vec<_> = written.iter().filter_map(|text| place(text)).collect();
    if lists(
        "lrl lgrl lgfrl llgfrl lhrl lghrl llhrl llghrl strl stgrl sthrl crl cgrl clrl clgrl cgfrl clgfrl chrl cghrl",
        mnemonic,
    ) {
        memory.extend(last_address.map(|at| MemoryOperand { displacement: at as i64, ..MemoryOperand::default() }));
    }
    if is_transfer || lists(NO_ACCESS, mnemonic) || starts_with_any(mnemonic, "vlgv vlvg vesl vesr verll") {
        memory.clear();
    }
    let writes = starts_with_any(mnemonic, STORES)
        || lists("nc oc xc ni oi xi niy oiy xiy asi agsi alsi algsi ap sp tr ts", mnemonic);
    let size = memory.first().and_then(|first| first.size).or_else(|| size(mnemonic));
    let needs_alignment = starts_with_any(mnemonic, "cs cds laa lan lao lax lpq stpq") || mnemonic.ends_with("rl");
    for (position, place) in memory.iter_mut().enumerate() {
        place.size = place.size.or(size);
        place.access = if writes && position == 0 { Access::Write } else { Access::Read };
        place.alignment = size.filter(|_| needs_alignment).map(|size| size as u64);
    }

    Instruction {
        mnemonic: mnemonic.to_owned(),
        kind,
        operands: plain_operands(&written, target, register),
        memory,
        target,
        sets_float_mode: lists("sfpc lfpc sfasr lfas srnm srnmb", mnemonic),
        ..Instruction::default()
    }
}

/// Whether `mnemonic` is `stem`, or `stem` with a condition.
fn is_conditional(mnemonic: &str, stem: &str) -> bool {
    mnemonic.strip_prefix(stem).is_some_and(|condition| condition.is_empty() || lists(CONDITIONS, condition))
}

fn is_branch(mnemonic: &str) -> bool {
    let is_plain = |name| is_conditional(name, "b") || is_conditional(name, "bi") || name == "bic";
    is_plain(mnemonic)
        || mnemonic.strip_suffix('r').is_some_and(is_plain)
        || BRANCHES.split(' ').any(|stem| is_conditional(mnemonic, stem))
}

fn kind(statement: &Statement<'_>) -> InstructionKind {
    let mnemonic = statement.mnemonic;
    // Binary floating point is marked by its format: `eb`, `db` and `xb` for scalars, `vf` and `wf` for vectors.
    let has_format = ["eb", "db", "xb"].iter().any(|format| mnemonic.contains(format)) && !mnemonic.starts_with('v');
    let converts =
        starts_with_any(mnemonic, "cefb cdfb cxfb cegb cdgb cxgb celfb cdlfb cxlfb celgb cdlgb cxlgb vcd vcg vclg vce");
    let is_arithmetic = (has_format || converts || starts_with_any(mnemonic, "vf wf wc"))
        && !starts_with_any(
            mnemonic,
            "tc lc ln lp vfae vfee vfene vceq vftci wftci vfpso vflc vfln vflp wflc wfln wflp",
        );
    match mnemonic {
        "svc" => InstructionKind::Syscall,
        "br" if statement.rest == "%r14" => InstructionKind::Return,
        // With register 0 these go nowhere: they serialise, or fetch their own address.
        "bcr" | "basr" | "balr" | "bnor" | "br" if statement.rest.ends_with("%r0") => InstructionKind::Other,
        "bc" | "bcr" | "brc" | "brcl" if statement.rest.starts_with("0,") => InstructionKind::Other,
        _ if lists("brasl bras basr bas bal balr bassm", mnemonic) => InstructionKind::Call,
        _ if is_branch(mnemonic) => InstructionKind::Jump,
        _ if TRAPS.split(' ').any(|stem| is_conditional(mnemonic, stem)) => InstructionKind::Trap,
        _ if lists("d dr dl dlr dlg dlgr dsg dsgr dsgf dsgfr", mnemonic) => InstructionKind::IntegerDivide,
        _ if lists(PRIVILEGED, mnemonic) => InstructionKind::Privileged,
        _ if is_arithmetic => InstructionKind::FloatingPoint,
        _ => InstructionKind::Other,
    }
}

/// `displacement(base)`, `displacement(index,base)` or `displacement(length,base)`. Register 0 stands for none.
fn place(text: &str) -> Option<MemoryOperand> {
    let (displacement, inside) = text.strip_suffix(')')?.split_once('(')?;
    let (first, base) = inside.split_once(',').unwrap_or(("", inside));
    let general =
        |text: &str| numbered(text.trim(), "%r", 16).filter(|number| *number > 0).map(|number| format!("r{number}"));
    Some(MemoryOperand {
        base: general(base),
        index: general(first),
        index_width: if first.starts_with("%v") { IndexWidth::Unknown } else { IndexWidth::Whole },
        scale: 1,
        displacement: number(displacement)?,
        size: number(first).and_then(|length| usize::try_from(length).ok()).filter(|length| *length > 0),
        ..MemoryOperand::default()
    })
}

/// The bytes that the usual loads, stores and atomics touch.
fn size(mnemonic: &str) -> Option<usize> {
    const SIZES: [(usize, &str); 7] = [
        (1, "lb lgb llc llgc ic icy stc stcy mvi mviy cli cliy tm tmy ni oi xi"),
        (2, "lh lhy lgh llh llgh sth sthy mvhhi lhrl lghrl llhrl llghrl sthrl chrl cghrl"),
        (4, "l ly lt lgf ltgf llgf st sty le ley ste stey a s c cl n o x mvhi asi cs csy laa laal lan lao lax d"),
        (4, "lrl lgfrl llgfrl strl crl clrl cgfrl clgfrl lat llgfat"),
        (8, "lg ltg stg ld ldy std stdy ag sg cg clg ng og xg mvghi agsi csg cds cdsy laag laalg lang laog laxg"),
        (8, "lgrl stgrl cgrl clgrl lgat dsg dlg"),
        (16, "vl vst cdsg lpq stpq"),
    ];
    SIZES.iter().find(|(_, mnemonics)| lists(mnemonics, mnemonic)).map(|(size, _)| *size)
}

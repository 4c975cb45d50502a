//! From the many spellings of a mnemonic to the decoder's.

use super::operands::Written;
use crate::table::{lists, starts_with_any};

/// Each entry is the decoder's name and its other spellings.
const ALIASES: &[&str] = &[
    "cbw cbtw",
    "cwde cwtl",
    "cdqe cltq",
    "cwd cwtd",
    "cdq cltd",
    "cqo cqto",
    "mov movabs movabsq movabsl",
    "shl sal",
    "ud2 ud2a",
    "ud1 ud2b",
    "int1 icebp",
    "wait fwait",
    "retf lret lretq lretl",
    "ret retn",
    "xlatb xlat",
    "call lcall",
    "jmp ljmp",
    "pushfq pushf",
    "popfq popf",
    "pushad pusha pushal",
    "popad popa popal",
    "loope loopz",
    "loopne loopnz",
    "fucomip fucompi",
    "fcomip fcompi",
    "pmulhrw pmulhrwa",
    "xstore xstorerng",
    "prefetch prefetch_reserved prefetch_exclusive prefetch_modified",
];

/// Each entry is the decoder's name for a condition and its other spellings.
const CONDITIONS: &[&str] =
    &["e z", "ne nz", "b c nae", "ae nc nb", "be na", "a nbe", "l nge", "ge nl", "le ng", "g nle", "p pe", "np po"];

/// One way to understand a mnemonic.
pub(super) struct Reading {
    /// The decoder's name for it.
    pub name: String,
    /// The size that its suffix gives to a memory operand.
    pub memory_size: Option<usize>,
    /// Whether it stands for a last operand too, as `cmpltps` does.
    includes_immediate: bool,
}

impl Reading {
    /// The operands with those that the text leaves out, and without those that the decoder does.
    pub fn complete(&self, written: &[Written]) -> Vec<Written> {
        let mut operands = written.to_vec();
        let shifts_by_one = written.len() == 1 && lists("shl shr sar rol ror rcl rcr", &self.name);
        if self.includes_immediate || shifts_by_one {
            operands.push(Written::Number(1));
        }
        if lists("blendvps blendvpd pblendvb sha256rnds2", &self.name) {
            operands.truncate(2);
        }
        if self.name == "imul" && matches!(written, [_, Written::Number(_)]) {
            operands.insert(0, written[0]);
        }
        operands
    }
}

/// The ways to understand `mnemonic`, the most literal first.
pub(super) fn readings(mnemonic: &str) -> Vec<Reading> {
    let mut stems = vec![(mnemonic, None)];
    for (suffix, size) in suffixes(mnemonic) {
        stems.extend(mnemonic.strip_suffix(suffix).map(|stem| (stem, Some(*size))));
    }
    let plain = |name: String, memory_size| Reading { name, memory_size, includes_immediate: false };
    let mut readings = Vec::new();
    for (stem, size) in stems {
        readings.push(plain(alias(stem).unwrap_or_else(|| stem.to_owned()), size));
    }
    if let Some((name, size)) = extending_move(mnemonic) {
        readings.push(plain(name.to_owned(), Some(size)));
    }
    readings.extend(with_predicate(mnemonic).map(|name| Reading { name, memory_size: None, includes_immediate: true }));
    readings
}

/// AT&T's size suffixes, which mean other sizes on the x87.
fn suffixes(mnemonic: &str) -> &'static [(&'static str, usize)] {
    if starts_with_any(mnemonic, "fi") {
        &[("ll", 8), ("q", 8), ("l", 4), ("s", 2)]
    } else if mnemonic.starts_with('f') {
        &[("s", 4), ("l", 8), ("t", 10), ("q", 512)]
    } else {
        &[("b", 1), ("w", 2), ("l", 4), ("q", 8), ("x", 16), ("y", 32), ("z", 64)]
    }
}

fn alias(mnemonic: &str) -> Option<String> {
    let first_of = |entries: &[&'static str], word| entries.iter().find(|names| lists(names, word))?.split(' ').next();
    let conditional = |stem: &str| Some(stem.to_owned() + first_of(CONDITIONS, mnemonic.strip_prefix(stem)?)?);
    first_of(ALIASES, mnemonic).map(str::to_owned).or_else(|| ["j", "set", "cmov"].into_iter().find_map(conditional))
}

/// `movzbl`, `movslq` and the like, with the size of the source.
fn extending_move(mnemonic: &str) -> Option<(&'static str, usize)> {
    let (name, source) = match mnemonic.strip_prefix("mov")?.as_bytes() {
        b"slq" | b"sx" => return Some(("movsxd", 4)),
        [b'z', source, ..] => ("movzx", source),
        [b's', source, ..] => ("movsx", source),
        _ => return None,
    };
    [(b'b', 1), (b'w', 2)].into_iter().find(|(letter, _)| letter == source).map(|(_, size)| (name, size))
}

/// A comparison or carry-less multiplication whose immediate is spelt into the mnemonic.
fn with_predicate(mnemonic: &str) -> Option<String> {
    const FLOATS: &[&str] = &["ps", "pd", "ph", "ss", "sd", "sh"];
    const INTEGERS: &[&str] = &["ub", "uw", "ud", "uq", "b", "w", "d", "q"];
    let families: [(&str, &[&str]); 6] = [
        ("cmp", FLOATS),
        ("vcmp", FLOATS),
        ("vpcmp", INTEGERS),
        ("vpcom", INTEGERS),
        ("pclmul", &["qdq"]),
        ("vpclmul", &["qdq"]),
    ];
    families.into_iter().find_map(|(stem, endings)| {
        let rest = mnemonic.strip_prefix(stem)?;
        let ending = endings.iter().find(|ending| rest.len() > ending.len() && rest.ends_with(*ending))?;
        Some(format!("{stem}{ending}"))
    })
}

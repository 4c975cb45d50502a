//! The operands of an aarch64 instruction, and the memory that it touches.

use crate::listing::{address, number, split_operands};
use crate::register_names::numbered;
use crate::table::{lists, starts_with_any};
use crate::{Access, IndexWidth, MemoryOperand, Operand};

const ATOMICS: &str = "cas swp ldadd ldclr ldeor ldset ldsm ldum stadd stclr steor stset stsm stum";
const EXCLUSIVE_OR_ORDERED: &str = "ldx ldax stx stlx ldar stlr ldap stlur ldlar stllr";

/// The canonical name of a register such as `w3`, `d0` or `v1.4s`, and the bytes of it that count.
pub(super) fn register(text: &str) -> Option<(String, usize)> {
    const BANKS: [(&str, &str, usize); 11] = [
        ("x", "x", 8),
        ("w", "x", 4),
        ("b", "v", 1),
        ("h", "v", 2),
        ("s", "v", 4),
        ("d", "v", 8),
        ("q", "v", 16),
        ("v", "v", 16),
        ("z", "z", 16),
        ("p", "p", 2),
        ("pn", "p", 2),
    ];
    let name = text.split(['.', '/', '[', '!']).next()?;
    let (name, size) = match name {
        "sp" => ("sp", 8),
        "wsp" => ("sp", 4),
        "fp" => ("x29", 8),
        "lr" => ("x30", 8),
        "xzr" => ("xzr", 8),
        "wzr" => ("xzr", 4),
        _ => {
            let is_half = [".8b", ".4h", ".2s", ".1d"].iter().any(|arrangement| text.ends_with(arrangement));
            return BANKS.iter().find_map(|(prefix, bank, size)| {
                Some((format!("{bank}{}", numbered(name, prefix, 32)?), if is_half { 8 } else { *size }))
            });
        }
    };
    Some((name.to_owned(), size))
}

pub(super) fn read(mnemonic: &str, written: &[&str]) -> (Vec<Operand>, Vec<MemoryOperand>) {
    let operand = |text: &&str| match register(text.trim_start_matches(['{', ' '])) {
        _ if text.starts_with('[') => Some(Operand::Memory),
        Some((name, _)) if name == "xzr" => Some(Operand::Immediate(0)),
        Some((name, size)) => Some(Operand::Register { name, size }),
        None => number(text).map(|value| Operand::Immediate(value as u64)),
    };
    let mut places: Vec<_> = written.iter().filter(|text| text.starts_with('[')).map(|text| place(text)).collect();
    match (mnemonic, written) {
        ("ldr" | "ldrsw", [_, literal]) if places.is_empty() => {
            let displacement = address(literal).filter(|_| !literal.starts_with('#'));
            let index_width = if displacement.is_some() { IndexWidth::Whole } else { IndexWidth::Unknown };
            places.push(MemoryOperand {
                displacement: displacement.unwrap_or(0) as i64,
                index_width,
                ..MemoryOperand::default()
            });
        }
        ("dc" | "ic", [_, pointer]) => places.push(place(pointer)),
        _ if starts_with_any(mnemonic, "prf rprf adr") => places.clear(),
        _ => {}
    }
    let is_atomic = starts_with_any(mnemonic, ATOMICS);
    let writes = is_atomic || starts_with_any(mnemonic, "st cpy set") || written.first() == Some(&"zva");
    let size = size(mnemonic, written);
    let needs_alignment = is_atomic || starts_with_any(mnemonic, EXCLUSIVE_OR_ORDERED);
    for (position, place) in places.iter_mut().enumerate() {
        place.size = size;
        place.access = if writes && position == 0 { Access::Write } else { Access::Read };
        place.alignment = size.filter(|size| needs_alignment && *size > 1).map(|size| size as u64);
    }
    (written.iter().filter_map(operand).collect(), places)
}

/// `[base]`, `[base, #offset]` or `[base, index, extend #shift]`. An offset after the bracket applies afterwards.
fn place(text: &str) -> MemoryOperand {
    let parts = split_operands(text.trim_matches(['[', ']', '!']));
    let general = |text: &&str| register(text).filter(|(name, _)| name.starts_with(['x', 's']));
    let mut place = MemoryOperand {
        base: parts.first().and_then(general).map(|(name, _)| name),
        scale: 1,
        ..MemoryOperand::default()
    };
    let modifier = parts.get(2).copied().unwrap_or("");
    match (parts.get(1), parts.get(1).and_then(general)) {
        (Some(_), Some((name, size))) => {
            let shift = modifier.split_once(' ').and_then(|(_, amount)| number(amount)).unwrap_or(0);
            place.index = (name != "xzr").then_some(name);
            place.scale = 1 << (shift & 7);
            place.index_width = match size {
                4 if modifier.starts_with("sxtw") => IndexWidth::Signed32,
                4 => IndexWidth::Unsigned32,
                _ => IndexWidth::Whole,
            };
        }
        (Some(offset), None) => match number(offset).filter(|_| modifier.is_empty()) {
            Some(displacement) => place.displacement = displacement,
            None => place.index_width = IndexWidth::Unknown,
        },
        (None, _) => {}
    }
    if place.base.is_none() {
        place.index_width = IndexWidth::Unknown;
    }
    place
}

fn size(mnemonic: &str, written: &[&str]) -> Option<usize> {
    let data: Vec<&str> = written.iter().copied().take_while(|text| !text.starts_with('[')).take(4).collect();
    if let Some(list) = data.first().filter(|text| text.starts_with('{')) {
        return list_size(mnemonic, list);
    }
    // A store-exclusive names its status register first.
    let (name, size) = register(data.get(usize::from(starts_with_any(mnemonic, "stx stlx")))?)?;
    let is_pair = mnemonic.starts_with("casp") || mnemonic.ends_with('p') && mnemonic != "swp" || mnemonic == "ldpsw";
    let element = match mnemonic.as_bytes() {
        _ if name.starts_with(['z', 'p']) => return None,
        _ if lists("ldraa ldrab", mnemonic) => 8,
        [.., b's', b'w'] => 4,
        [.., b'b'] => 1,
        [.., b'h'] => 2,
        _ => size,
    };
    Some(if is_pair { element * 2 } else { element })
}

/// The bytes that `ld1` and its kin move for `{v0.16b, v1.16b}`, `{v0.4s-v3.4s}` or `{v0.s}[1]`.
fn list_size(mnemonic: &str, list: &str) -> Option<usize> {
    let (inside, lane) = list[1..].split_once('}')?;
    let names: Vec<&str> = inside.split([',', '-']).map(str::trim).collect();
    let number_of = |name: &str| numbered(name.split('.').next()?, "v", 32).map(usize::from);
    let (first, last) = (number_of(names.first()?)?, number_of(names.last()?)?);
    let each = if lane.is_empty() && !mnemonic.ends_with('r') {
        register(names[0]).filter(|_| names[0].contains('.'))?.1
    } else {
        1 << "bhsd".find(names[0].chars().last()?)?
    };
    Some(((last + 32 - first) % 32 + 1) * each)
}

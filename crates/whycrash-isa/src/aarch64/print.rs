//! An instruction word as text: the decoder's, with its gaps filled and the usual aliases.

use disarm64::{InsnDisplay, InsnOpcode, InsnOperand};
use disarm64_defn::InsnClass;

use crate::listing::split_operands;

pub(super) fn print(word: u32, address: u64) -> Option<String> {
    let opcode = super::opcode(word)?;
    let definition = opcode.definition();
    let printed = opcode.display_at(address).to_string();
    let (mnemonic, rest) = printed.split_once(char::is_whitespace).unwrap_or((&printed, ""));
    let mut mnemonic = mnemonic.to_owned();
    let mut operands: Vec<String> = split_operands(rest).into_iter().map(str::to_owned).collect();
    for text in operands.iter_mut().filter(|text| text.contains(':') || text.contains('<')) {
        let operand = definition.operands.iter().find(|operand| text.contains(&format!(":{:?}:", operand.kind)));
        *text = operand.and_then(|operand| sketch(operand, word)).unwrap_or_else(|| "...".to_owned());
    }
    // The decoder takes these from the first definition that matches.
    if matches!(definition.class, InsnClass::ASISDLSE | InsnClass::ASISDLSEP) {
        let structure =
            [(0b0000, '4'), (0b0100, '3'), (0b1000, '2')].into_iter().find(|(code, _)| *code == word >> 12 & 0xf);
        mnemonic =
            format!("{}{}", if word >> 22 & 1 == 1 { "ld" } else { "st" }, structure.map_or('1', |(_, digit)| digit));
    } else if let (InsnClass::FLOATDP1, "fcvt", Some(destination)) =
        (definition.class, &*mnemonic, operands.first_mut())
    {
        *destination = format!("{}{}", ['s', 'd', 's', 'h'][(word >> 15 & 3) as usize], word & 0x1f);
    }
    let operands: Vec<&str> = operands.iter().map(String::as_str).collect();
    let (mnemonic, operands) = with_alias(&mnemonic, &operands);
    Some(format!("{mnemonic} {}", operands.join(", ")).trim_end().to_owned())
}

/// The decoder does not print SVE's and SME's operands. This gives their registers, without the element size.
fn sketch(operand: &InsnOperand, word: u32) -> Option<String> {
    let field = operand.bit_fields.first()?;
    let number = word >> field.lsb & ((1 << field.width) - 1);
    let kind = format!("{:?}", operand.kind);
    Some(match kind.strip_prefix("SVE_")?.as_bytes() {
        [b'Z', ..] if field.width == 5 && !kind.contains("INDEX") => format!("z{number}"),
        [b'P', b'd' | b'g' | b'm' | b'n' | b't', ..] => format!("p{number}"),
        [b'A', b'D', b'D', b'R', b'_', b'R', ..] => match word >> 5 & 0x1f {
            31 => "[sp, ...]".to_owned(),
            base => format!("[x{base}, ...]"),
        },
        [b'A', b'D', b'D', b'R', ..] => "[...]".to_owned(),
        _ => return None,
    })
}

fn with_alias<'a>(mnemonic: &'a str, operands: &[&'a str]) -> (&'a str, Vec<&'a str>) {
    match (mnemonic, operands) {
        ("ret", ["x30"]) => ("ret", Vec::new()),
        ("orr", [destination, "xzr" | "wzr", source]) => ("mov", vec![destination, source]),
        ("movz", [destination, value, "lsl #0x0"]) => ("mov", vec![destination, value]),
        ("subs", ["xzr" | "wzr", rest @ ..]) => ("cmp", rest.to_vec()),
        ("ands", ["xzr" | "wzr", rest @ ..]) => ("tst", rest.to_vec()),
        ("sys", ["#3", "c7", group, "#1", register]) => match *group {
            "c4" => ("dc", vec!["zva", register]),
            "c5" => ("ic", vec!["ivau", register]),
            "c10" => ("dc", vec!["cvac", register]),
            "c11" => ("dc", vec!["cvau", register]),
            "c12" => ("dc", vec!["cvap", register]),
            "c13" => ("dc", vec!["cvadp", register]),
            "c14" => ("dc", vec!["civac", register]),
            _ => (mnemonic, operands.to_vec()),
        },
        _ => (mnemonic, operands.to_vec()),
    }
}

//! CPUs from the names that they are sold under.

use super::Cpu;
use crate::catalog::Model;

impl Cpu {
    /// The model behind a brand string such as `Intel(R) Xeon(R) CPU E5-2680 v2 @ 2.80GHz`, where that is unambiguous.
    pub fn from_brand(brand: &str) -> Option<Self> {
        let cpu = Self::from(model_of_brand(brand)?);
        Some(Self { name: Some(brand.split_whitespace().collect::<Vec<_>>().join(" ")), ..cpu })
    }
}

pub(super) fn model_of_brand(brand: &str) -> Option<&'static Model> {
    let brand = brand.to_ascii_lowercase().replace("(r)", " ").replace("(tm)", " ");
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric();
    let words: Vec<&str> = brand.split(is_separator).filter(|word| !matches!(*word, "" | "cpu" | "pro")).collect();
    let after = |word: &str| words.iter().position(|other| *other == word).map(|position| &words[position + 1..]);
    let numbered = match words.as_slice() {
        _ if words.contains(&"xeon") => after("xeon").and_then(xeon),
        _ if words.contains(&"epyc") => after("epyc").and_then(epyc),
        _ if words.contains(&"ryzen") => after("ryzen").and_then(ryzen),
        _ if words.contains(&"celeron") || words.contains(&"pentium") || words.contains(&"atom") => {
            words.iter().find_map(|word| atom(word))
        }
        _ => ["i3", "i5", "i7", "i9"].into_iter().find_map(after).and_then(core),
    };
    numbered.and_then(Model::named).or_else(|| spelt_out(&words))
}

/// A model whose own name is in the brand: `Apple M2 Max`, `Neoverse-N1`, `POWER9 (architected)`, `AMD EPYC-Rome`.
fn spelt_out(words: &[&str]) -> Option<&'static Model> {
    let is_specific = |model: &&Model| match model.maker {
        None => !model.arch.is_x86() && model.arch != crate::Arch::Aarch64 && !matches!(model.name, "z10"),
        // The brand of a virtual CPU does not tell its flags, and these names span several generations.
        Some(maker) => maker != "QEMU" && !matches!(model.name, "bonnell" | "k8" | "znver1" | "core2" | "nehalem"),
    };
    // Rosetta's x86 CPU is named after the Arm one beneath it.
    if words.contains(&"virtualapple") {
        return None;
    }
    let pairs = words.windows(2).map(<[&str]>::concat).filter(|pair| pair.len() > 4);
    let singles = words.iter().filter(|word| word.len() > 4 || word.starts_with('z')).map(|word| (*word).to_owned());
    let is_xeon_skylake = |model: &&Model| model.name == "skylake" && words.contains(&"xeon");
    let found = pairs.chain(singles).filter(|name| name != "ppc64le").find_map(|name| Model::named(&name));
    found.filter(is_specific).filter(|model| !is_xeon_skylake(model))
}

/// The digits of a part number such as `4770k`, and the letters after them.
fn part_number(word: &str) -> (&str, &str) {
    word.split_at(word.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(word.len()))
}

fn core(words: &[&str]) -> Option<&'static str> {
    let (digits, suffix) = part_number(words.first()?);
    let is_workstation = suffix.starts_with('x') || suffix == "k" && matches!(digits.get(1..2), Some("8" | "9"));
    Some(match (digits.len(), digits.as_bytes()) {
        // The workstation parts carry the next generation's number.
        (4 | 5, _) if is_workstation && !matches!(digits, "9900") && !digits.starts_with('1') => return None,
        (5, _) if suffix.starts_with('x') => return None,
        (4, [b'2', ..]) => "sandybridge",
        (4, [b'3', ..]) if digits != "3820" => "ivybridge",
        (4, [b'4', ..]) => "haswell",
        (4, [b'5', ..]) => "broadwell",
        (4, [b'6'..=b'9', ..]) if digits != "8121" => "skylake",
        (5, [b'1', b'0', ..]) => "skylake",
        (4, [b'1', b'0', ..]) => "icelake-client",
        (4, [b'1', b'1', ..]) => "tigerlake",
        (5, [b'1', b'1', ..]) if suffix.starts_with('h') => "tigerlake",
        (5, [b'1', b'1', ..]) => "rocketlake",
        (4 | 5, [b'1', b'2'..=b'4', ..]) => "alderlake",
        _ => return None,
    })
}

fn xeon(words: &[&str]) -> Option<&'static str> {
    Some(match words {
        ["e3" | "e5" | "e7", _, "v2", ..] => "ivybridge",
        ["e3" | "e5" | "e7", _, "v3", ..] => "haswell",
        ["e3" | "e5" | "e7", _, "v4", ..] => "broadwell",
        ["e3", _, "v5" | "v6", ..] => "skylake",
        ["e5", number, "0", ..] if number.bytes().all(|byte| byte.is_ascii_digit()) => "sandybridge",
        ["bronze" | "silver" | "gold" | "platinum", number, ..] => match part_number(number).0.as_bytes() {
            [_, b'1', _, _] => "skylake-avx512",
            [_, b'2', _, _] => "cascadelake",
            [_, b'3', _, _] if number.contains('h') => "cooperlake",
            [_, b'3', _, _] => "icelake-server",
            [_, b'4' | b'5', _, _] => "sapphirerapids",
            _ => return None,
        },
        [number, ..] => match number.as_bytes() {
            [b'e' | b'l' | b'x', b'5', b'4', _, _] => "penryn",
            [b'e' | b'l' | b'w' | b'x', b'3' | b'5', b'5', _, _] | [b'l' | b'x', b'3', b'4', b'2'..=b'8', _] => {
                "nehalem"
            }
            [b'e' | b'l' | b'w' | b'x', b'3' | b'5', b'6', _, _] => "westmere",
            _ => return None,
        },
        [] => return None,
    })
}

fn epyc(words: &[&str]) -> Option<&'static str> {
    Some(match words.first()?.as_bytes() {
        [b'7', _, _, b'1', ..] => "znver1",
        [b'7', _, _, b'2', ..] => "znver2",
        [b'7', _, _, b'3', ..] => "znver3",
        [b'4' | b'8' | b'9', _, _, b'4', ..] => "znver4",
        [b'4' | b'9', _, _, b'5', ..] => "znver5",
        _ => return None,
    })
}

/// Desktop parts only: each series of laptop parts mixes generations.
fn ryzen(words: &[&str]) -> Option<&'static str> {
    let (digits, suffix) = part_number(words.get(1)?);
    if !matches!(suffix, "" | "x" | "xt" | "x3d") {
        return None;
    }
    Some(match digits.as_bytes() {
        [b'1' | b'2', _, _, _] => "znver1",
        [b'3', _, _, _] => "znver2",
        [b'5', _, _, _] => "znver3",
        [b'7', _, _, _] => "znver4",
        [b'9', _, _, _] => "znver5",
        _ => return None,
    })
}

fn atom(word: &str) -> Option<&'static str> {
    Some(match word.as_bytes() {
        [b'j', b'1', b'7'..=b'9', _, _] | [b'n', b'2', b'8' | b'9', _, _] | [b'c', b'2', _, _, _] => "silvermont",
        [b'j' | b'n', b'3', b'0' | b'1' | b'5' | b'7', _, _] => "silvermont",
        [b'j' | b'n', b'3', b'3' | b'4', _, _] | [b'j' | b'n', b'4', b'2', _, _] | [b'c', b'3', _, _, _] => "goldmont",
        [b'j' | b'n', b'4', b'0' | b'1', _, _] | [b'j' | b'n', b'5', b'0', b'0' | b'3' | b'4', _] => "goldmont-plus",
        [b'n', b'4', b'5', _, _] | [b'n', b'5', b'0' | b'1', _, _] | [b'j' | b'n', b'6', _, _, _] => "tremont",
        _ => return None,
    })
}

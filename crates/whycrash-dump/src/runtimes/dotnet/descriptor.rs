//! The contract descriptor, in which .NET 9 and later describe themselves (`docs/design/datacontracts`).

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::runtimes::layouts::{Field, Layouts};
use crate::runtimes::search;
use crate::{LoadedModule, Process};

const EXPORT: &str = "DotNetRuntimeContractDescriptor";
/// `DNCCDAC\0`, as a little-endian integer.
const MAGIC: u64 = 0x0043_4144_4343_4e44;
/// .NET 10's has 9 KiB.
const LONGEST_TEXT: u64 = 1 << 20;

/// What .NET 8 and 9 lay out as .NET 10 does, but do not describe. Each is used only to confirm or find something.
const UNDESCRIBED: [(&str, &str, u64); 4] = [
    ("RealCodeHeader", "MethodDesc", 24),
    ("RealCodeHeader", "NumUnwindInfos", 32),
    ("RealCodeHeader", "UnwindInfos", 36),
    ("ModuleLookupMap", "Count", 16),
];

#[derive(Deserialize)]
struct Descriptor {
    types: Map<String, Value>,
    globals: Map<String, Value>,
    contracts: Map<String, Value>,
}

pub(super) fn layouts(process: &Process, library: &LoadedModule) -> Layouts {
    let mut layouts = read(process, library).unwrap_or_default();
    for (structure, name, offset) in UNDESCRIBED {
        layouts.define(structure).fields.entry(name.to_owned()).or_insert(Field { offset, width: None });
    }
    layouts
}

/// After the magic number come the flags, the text's length and address, and a table of pointers with its length.
fn read(process: &Process, library: &LoadedModule) -> Option<Layouts> {
    let start = search::export(process, library, EXPORT).filter(|_| process.words.pointer_size == 8)?;
    let relocations = process.file(library).executable().and_then(|file| file.section_bytes(".rela.dyn"));
    let word = |address: u64| {
        let offset = address.checked_sub(library.range.start)?;
        process.pointer(address).or_else(|| word_in_file(process, library, relocations.as_deref()?, offset))
    };
    let member = |index: u64| word(start.checked_add(8 * index)?);
    member(0).filter(|magic| *magic == MAGIC)?;
    let text = process.bytes(member(2)?, (member(1)? >> 32).min(LONGEST_TEXT) as usize);
    let (pointers, count) = (member(4)?, member(3)? as u32);
    parse(&text, &|index| word(pointers.wrapping_add(index.wrapping_mul(8))).filter(|_| index < count.into()))
}

/// The descriptor never changes once it is loaded, so `createdump` leaving it out costs nothing.
fn word_in_file(process: &Process, library: &LoadedModule, relocations: &[u8], offset: u64) -> Option<u64> {
    // `Elf64_Rela`: the place, the kind and the addend. All of the descriptor's are relative to the load base.
    let mut relocations = relocations.chunks_exact(24);
    match relocations.find(|relocation| process.words.word(relocation, 0) == Some(offset)) {
        Some(relocation) => library.range.start.checked_add(process.words.word(relocation, 16)?),
        None => process.words.word(process.file(library).bytes_at(offset), 0),
    }
}

/// The version of a contract becomes the value `contract.Name`. `indirect` reads the descriptor's table of pointers.
fn parse(text: &[u8], indirect: &dyn Fn(u64) -> Option<u64>) -> Option<Layouts> {
    let descriptor: Descriptor = serde_json::from_slice(text).ok()?;
    let mut layouts = Layouts::default();
    for (name, members) in &descriptor.types {
        let structure = layouts.define(name);
        for (member, value) in members.as_object()? {
            match (member.as_str(), number(untyped(value))) {
                ("!", size) => structure.size = size,
                (_, Some(offset)) => _ = structure.fields.insert(member.clone(), Field { offset, width: None }),
                _ => {}
            }
        }
    }
    let contracts = descriptor.contracts.into_iter().map(|(name, version)| (format!("contract.{name}"), version));
    for (name, value) in descriptor.globals.into_iter().chain(contracts) {
        let value = match untyped(&value) {
            Value::Array(index) => index.first().and_then(number).and_then(indirect),
            direct => number(direct),
        };
        if let Some(value) = value {
            layouts.define_value(name, value);
        }
    }
    Some(layouts)
}

/// The value of `[value, "type"]`, or of a bare value.
fn untyped(value: &Value) -> &Value {
    match value.as_array().map(Vec::as_slice) {
        Some([value, Value::String(_)]) => value,
        _ => value,
    }
}

fn number(value: &Value) -> Option<u64> {
    let Some(text) = value.as_str() else { return value.as_u64() };
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_may_be_typed_bare_or_indirect() {
        let text = br#"{"types": {"Box": {"!": 24, "Lid": 8, "Handle": [16, "pointer"]}},
            "globals": {"Mask": ["0xf", "uint8"], "Store": [[2], "pointer"], "Bare": [3], "Os": ["unix", "string"]},
            "contracts": {"Loader": 1}}"#;
        let layouts = super::parse(text, &|index| Some(index * 0x1000)).unwrap();
        assert_eq!(layouts.size("Box"), Some(24));
        assert_eq!(["Box.Lid", "Box.Handle"].map(|path| layouts.field(path).unwrap().offset), [8, 16]);
        let values = ["Mask", "Store", "Bare", "Os", "contract.Loader"].map(|name| layouts.value(name));
        assert_eq!(values, [Some(15), Some(0x2000), Some(0x3000), None, Some(1)]);
    }
}

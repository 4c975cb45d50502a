//! The layouts that OpenJ9 loads from `j9ddr.dat` at start-up, for its dump reader (`StructureReader.java`).
//!
//! A header is followed by the structures, each with its fields and constants, and then by a table of strings.

use crate::process::Words;
use crate::runtimes::layouts::{Field, Layouts};

pub(super) const HEADER_SIZE: usize = 20;
/// The blob's own name and version, which follow the header in its second version.
const IDENTITY_SIZE: usize = 40;
/// Real ones have about 1 MiB.
const LARGEST_BLOB: usize = 1 << 24;
/// Longer strings are no names, and a damaged blob could repeat one many times.
const LONGEST_NAME: usize = 256;
const STRUCTURE_SIZE: usize = 20;
const MEMBER_SIZE: usize = 12;

pub(super) struct Header {
    structures: usize,
    strings: usize,
    /// The size of the whole blob.
    pub size: usize,
    count: u32,
}

impl Header {
    pub fn parse(bytes: &[u8], words: Words) -> Option<Self> {
        let structures = match words.u32(bytes, 0)? {
            1 => HEADER_SIZE,
            2 => HEADER_SIZE + IDENTITY_SIZE,
            _ => return None,
        };
        let count = |index: usize| words.u32(bytes, 8 + 4 * index);
        let strings = structures.checked_add(count(0)? as usize)?;
        let size = strings.checked_add(count(1)? as usize).filter(|size| *size <= LARGEST_BLOB)?;
        Some(Self { structures, strings, size, count: count(2)? })
    }
}

/// Constants become values named `Structure.NAME`.
pub(super) fn parse(bytes: &[u8], words: Words) -> Option<Layouts> {
    let header = Header::parse(bytes, words)?;
    let (mut records, strings) = (bytes.get(header.structures..header.strings)?, bytes.get(header.strings..)?);
    let text = |record: &[u8], offset: usize| {
        let start = words.u32(record, offset)? as usize;
        let length = Some(words.unsigned(strings, start, 2)? as usize).filter(|length| *length <= LONGEST_NAME)?;
        str::from_utf8(strings.get(start + 2..start + 2 + length)?).ok()
    };
    let mut layouts = Layouts::default();
    for _ in 0..header.count {
        let head = records.split_off(..STRUCTURE_SIZE)?;
        let mut members = |offset| records.split_off(..(words.u32(head, offset)? as usize).checked_mul(MEMBER_SIZE)?);
        let (fields, constants) = (members(12)?, members(16)?);
        // Builds differ in how they spell a nested type.
        let name = text(head, 0)?.replace("__", "$").replace("::", "$");
        let structure = layouts.define(&name);
        structure.parent = text(head, 4).map(str::to_owned);
        structure.size = words.unsigned(head, 8, 4);
        structure.fields.extend(fields.chunks_exact(MEMBER_SIZE).filter_map(|field| {
            Some((text(field, 0)?.to_owned(), Field { offset: words.unsigned(field, 8, 4)?, width: None }))
        }));
        for constant in constants.chunks_exact(MEMBER_SIZE) {
            if let (Some(own_name), Some(value)) = (text(constant, 0), words.unsigned(constant, 4, 8)) {
                layouts.define_value(format!("{name}.{own_name}"), value);
            }
        }
    }
    Some(layouts)
}

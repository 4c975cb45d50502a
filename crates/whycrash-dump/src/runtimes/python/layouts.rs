//! Where CPython keeps the few fields that a stack walk reads.

use crate::runtimes::layouts::{Field, Layouts};
use crate::runtimes::pointer::Pointer;

/// The minor releases in the columns of [`FIELDS`].
pub(super) const RELEASES: std::ops::RangeInclusive<u8> = 10..=15;
/// From this release on, `_PyRuntime` starts with a table of offsets, `_Py_DebugOffsets`.
const FIRST_SELF_DESCRIBING: u8 = 13;
pub(super) const COOKIE: &[u8] = b"xdebugpy";

const ABSENT: u8 = u8::MAX;

/// For 3.10 to 3.12, the field's offset in a 64-bit build. For later releases, the entry of `_Py_DebugOffsets` that
/// holds the offset: the table does not name its entries, and each release adds some.
#[rustfmt::skip]
const FIELDS: &[(&str, &str, [u8; 6])] = &[
    //                                    3.10    3.11    3.12    3.13    3.14    3.15
    ("Runtime",     "interpreters",     [32,     40,     40,     5,      5,      5]),
    ("Interpreter", "next",             [0,      0,      0,      8,      8,      8]),
    ("Interpreter", "threads",          [8,      16,     72,     9,      9,      9]),
    ("Thread",      "next",             [8,      8,      8,      21,     24,     24]),
    ("Thread",      "frame",            [24,     ABSENT, ABSENT, 23,     26,     26]),
    ("Thread",      "c_frame",          [48,     56,     56,     ABSENT, ABSENT, ABSENT]),
    ("CFrame",      "frame",            [ABSENT, 8,      0,      ABSENT, ABSENT, ABSENT]),
    ("CFrame",      "previous",         [8,      16,     ABSENT, ABSENT, ABSENT, ABSENT]),
    ("Frame",       "previous",         [24,     48,     8,      29,     32,     40]),
    ("Frame",       "code",             [32,     32,     0,      30,     33,     41]),
    ("Frame",       "last_index",       [96,     ABSENT, ABSENT, ABSENT, ABSENT, ABSENT]),
    ("Frame",       "instruction",      [ABSENT, 56,     56,     31,     34,     42]),
    ("Frame",       "is_entry",         [ABSENT, 68,     ABSENT, ABSENT, ABSENT, ABSENT]),
    ("Frame",       "owner",            [ABSENT, ABSENT, 70,     33,     36,     44]),
    ("Frame",       "copy_index",       [ABSENT, ABSENT, ABSENT, ABSENT, 38,     46]),
    ("Code",        "file",             [104,    112,    112,    35,     40,     48]),
    ("Code",        "name",             [112,    128,    128,    37,     42,     50]),
    ("Code",        "lines",            [120,    136,    136,    38,     43,     51]),
    ("Code",        "first_line",       [40,     72,     68,     39,     44,     52]),
    ("Code",        "instructions",     [ABSENT, 184,    192,    43,     48,     56]),
    ("Code",        "copies",           [ABSENT, ABSENT, ABSENT, ABSENT, 49,     57]),
    ("Bytes",       "size",             [16,     16,     16,     65,     75,     87]),
    ("Bytes",       "data",             [32,     32,     32,     66,     76,     88]),
    ("String",      "state",            [32,     32,     32,     68,     78,     90]),
    ("String",      "length",           [16,     16,     16,     69,     79,     91]),
    ("String",      "ascii_data",       [48,     48,     40,     70,     80,     92]),
];

/// The layouts of release 3.`minor`, whose `_PyRuntime` is `runtime`.
pub(super) fn of_release(minor: u8, runtime: Pointer) -> Option<Layouts> {
    let column = RELEASES.clone().position(|known| known == minor)?;
    let describes_itself = minor >= FIRST_SELF_DESCRIBING;
    if !describes_itself && runtime.word_size() != 8 {
        return None;
    }
    let mut layouts = Layouts::default();
    for (structure, name, columns) in FIELDS.iter().filter(|(_, _, columns)| columns[column] != ABSENT) {
        let cell = u64::from(columns[column]);
        let offset = if describes_itself { runtime.element(cell, 8).unsigned(8)? } else { cell };
        layouts.define(structure).fields.insert((*name).to_owned(), Field { offset, width: None });
    }
    Some(layouts)
}

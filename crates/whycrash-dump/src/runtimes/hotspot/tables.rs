//! The tables in which HotSpot describes itself to its serviceability agent (`runtime/vmStructs.hpp`).
//!
//! Each table is an array that ends at a null name. Exported variables give its address, its stride and the offset
//! of each column.

use rustc_hash::FxHashMap;

use crate::runtimes::layouts::{Field, Layouts};
use crate::runtimes::pointer::Pointer;

/// Real tables have about a thousand rows.
const MOST_ROWS: u64 = 1 << 14;
const LONGEST_NAME: usize = 256;

/// Finds one of `libjvm`'s exported variables.
pub(super) type Exports<'a> = &'a dyn Fn(&str) -> Option<Pointer<'a>>;

/// Static fields become values named `Type._field`, and constants keep their C++ names.
pub(super) fn read(exports: Exports) -> Option<Layouts> {
    let mut layouts = Layouts::default();
    read_types(exports, &mut layouts)?;
    read_fields(exports, &mut layouts)?;
    for (table, width) in [("IntConstant", 4), ("LongConstant", 8)] {
        for [name, value] in rows(exports, table, ["Name", "Value"])? {
            layouts.define_value(text(name)?, value.signed(width)? as u64);
        }
    }
    Some(layouts)
}

fn read_types(exports: Exports, layouts: &mut Layouts) -> Option<()> {
    for [name, parent, size] in rows(exports, "Type", ["TypeName", "SuperclassName", "Size"])? {
        let structure = layouts.define(&text(name)?);
        structure.parent = text(parent);
        structure.size = size.unsigned(8);
    }
    Some(())
}

fn read_fields(exports: Exports, layouts: &mut Layouts) -> Option<()> {
    let columns = ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"];
    // The linker merges equal strings, so a few hundred addresses stand for all the fields' types.
    let mut widths = FxHashMap::default();
    for [owner, name, field_type, is_static, offset, address] in rows(exports, "Struct", columns)? {
        let (owner, name) = (text(owner)?, text(name)?);
        if is_static.unsigned(4)? != 0 {
            layouts.define_value(format!("{owner}.{name}"), address.word()?);
            continue;
        }
        let width = *widths.entry(field_type.word()?).or_insert_with(|| {
            let size = layouts.size(text(field_type)?.trim_start_matches("const "))?;
            (1..=8).contains(&size).then_some(size as usize)
        });
        layouts.define(&owner).fields.insert(name, Field { offset: offset.unsigned(8)?, width });
    }
    Some(())
}

fn rows<'a, const COLUMNS: usize>(
    exports: Exports<'a>,
    table: &str,
    columns: [&str; COLUMNS],
) -> Option<impl Iterator<Item = [Pointer<'a>; COLUMNS]> + use<'a, COLUMNS>> {
    let first = exports(&format!("gHotSpotVM{table}s"))?.follow()?;
    let property = |name: &str| exports(&format!("gHotSpotVM{table}Entry{name}"))?.unsigned(8);
    let stride = property("ArrayStride")?;
    let mut offsets = [0; COLUMNS];
    for (offset, column) in offsets.iter_mut().zip(columns) {
        *offset = property(&format!("{column}Offset"))?;
    }
    let rows = (0..MOST_ROWS).map(move |row| offsets.map(|offset| first.element(row, stride).plus(offset)));
    Some(rows.take_while(|cells| cells[0].follow().is_some()))
}

fn text(cell: Pointer) -> Option<String> {
    cell.follow()?.c_string(LONGEST_NAME)
}

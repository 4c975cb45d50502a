//! Java methods and classes: their names, source files and lines.

use whycrash_model::{AddressRange, Frame, FrameKind};

use super::stream::Stream;
use crate::runtimes::pointer::Pointer;

/// Longer symbols exist, as string constants, but name no class or method.
const LONGEST_NAME: u64 = 4096;
/// A method has at most 65,535 bytecodes, each of which could have an entry of a few bytes.
const LONGEST_LINE_TABLE: u64 = 1 << 19;

/// A `Method` whose name could be read, which is also the test that it is one.
pub(super) struct Method<'a> {
    /// Its `ConstMethod`.
    constant: Pointer<'a>,
    pool: Pointer<'a>,
    class: Pointer<'a>,
    /// As in `java.lang.String.charAt`.
    pub name: String,
}

impl<'a> Method<'a> {
    pub fn read(method: Pointer<'a>) -> Option<Self> {
        let constant = method.pointer("Method._constMethod")?;
        let pool = constant.pointer("ConstMethod._constants")?;
        let class = pool.pointer("ConstantPool._pool_holder")?;
        let own_name = pool_symbol(pool, constant.integer("ConstMethod._name_index")?)?;
        Some(Self { constant, pool, class, name: format!("{}.{own_name}", class_name(class)?) })
    }

    /// Where its bytecodes are. A native method has none.
    pub fn bytecodes(&self) -> Option<AddressRange> {
        let start = self.constant.past("ConstMethod")?;
        Some(AddressRange::sized(start.address, self.constant.integer("ConstMethod._code_size")?))
    }

    /// A frame of it at the bytecode `index`.
    pub fn frame(&self, kind: FrameKind, index: Option<u32>, release: u64) -> Frame {
        let line = index.and_then(|index| self.line(index, release));
        Frame { function: Some(self.name.clone()), file: self.source_file(), line, kind, ..Frame::default() }
    }

    fn source_file(&self) -> Option<String> {
        let index = self.pool.integer("ConstantPool._source_file_name_index");
        pool_symbol(self.pool, index.or_else(|| self.class.integer("InstanceKlass._source_file_name_index"))?)
    }

    fn line(&self, index: u32, release: u64) -> Option<u32> {
        let layouts = self.constant.layouts;
        let has_table = layouts.value("ConstMethodFlags::_misc_has_linenumber_table");
        let has_table = has_table.or_else(|| layouts.value("ConstMethod::_has_linenumber_table"))?;
        if self.constant.integer("ConstMethod._flags._flags|ConstMethod._flags")? & has_table == 0 {
            return None;
        }
        let table = self.constant.at(self.bytecodes()?.end);
        let end = self.constant.slot(self.constant.integer("ConstMethod._constMethod_size")? as i64);
        let size = end.address.checked_sub(table.address)?.min(LONGEST_LINE_TABLE);
        Stream::new(&table.bytes(size as usize)?, release).line_of(index)
    }
}

/// The name of a `Klass`, with dots. That of an array is a descriptor: `[Ljava.lang.String;`.
pub(super) fn class_name(class: Pointer) -> Option<String> {
    Some(symbol(class.pointer("Klass._name")?)?.replace('/', "."))
}

/// The symbol in a slot of a constant pool.
pub(super) fn pool_symbol(pool: Pointer, index: u64) -> Option<String> {
    if index == 0 || index >= pool.integer("ConstantPool._length")? {
        return None;
    }
    symbol(pool.past("ConstantPool")?.slot(index as i64).follow()?)
}

fn symbol(symbol: Pointer) -> Option<String> {
    let length = symbol.integer("Symbol._length").filter(|length| (1..=LONGEST_NAME).contains(length))?;
    let bytes = symbol.field("Symbol._body")?.bytes(length as usize)?;
    // Modified UTF-8 has no zero byte.
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

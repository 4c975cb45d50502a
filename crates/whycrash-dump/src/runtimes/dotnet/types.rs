//! The runtime's records of methods and types (the `RuntimeTypeSystem` and `Object` contracts).

use std::sync::Arc;

use whycrash_model::{AddressRange, HeapObject};

use super::assembly::Assembly;
use super::images::Images;
use crate::runtimes::pointer::Pointer;

/// The bits of a token that are its row.
const ROW_BITS: u64 = 24;
const HAS_COMPONENTS: u64 = 1 << 31;
const LONGEST_MESSAGE: u64 = 1024;
/// Maps of a module, and the metadata table whose rows each has.
const TABLE_MAPS: [(&str, usize); 4] = [
    ("Module.TypeRefToMethodTableMap", 0x01),
    ("Module.FieldDefToDescMap", 0x04),
    ("Module.MethodDefToDescMap", 0x06),
    ("Module.MemberRefToDescMap", 0x0a),
];

/// A method's name, and the file name of its assembly.
#[derive(Default)]
pub(super) struct MethodName {
    pub name: Option<String>,
    pub assembly: Option<String>,
    /// Whether the runtime made it up, to call native code for instance.
    pub is_stub: bool,
}

/// A `MethodTable` whose class points back at it, which is the test that it is one.
#[derive(Clone, Copy)]
pub(super) struct Type<'a>(Pointer<'a>);

impl<'a> Type<'a> {
    fn check(table: Pointer<'a>) -> Option<Self> {
        // Generic instances and arrays share the class of a canonical one, and tag their pointer to it.
        let link = table.pointer("MethodTable.EEClassOrCanonMT")?;
        let canonical = if link.address & 1 == 0 { table } else { link.at(link.address - 1) };
        let class = canonical.pointer("MethodTable.EEClassOrCanonMT")?;
        (class.pointer("EEClass.MethodTable")?.address == canonical.address).then_some(Self(table))
    }

    pub fn of_object(object: Pointer<'a>) -> Option<Self> {
        let marks = object.layouts.value("ObjectToMethodTableUnmask")?;
        Self::check(object.at(object.pointer("Object.m_pMethTab")?.address & !marks))
    }

    fn row(self) -> Option<u32> {
        Some(self.0.field("MethodTable.MTFlags2")?.unsigned(4)? as u32 >> (32 - ROW_BITS))
    }

    /// Where its assembly is in memory.
    fn image(self) -> Option<Pointer<'a>> {
        self.0.pointer("MethodTable.Module")?.pointer("Module.Base")
    }

    /// The file of its assembly, unless that is missing or of another build.
    fn assembly(self, images: &Images) -> Option<Arc<Assembly>> {
        let (module, image) = (self.0.pointer("MethodTable.Module")?, self.image()?);
        let assembly = images.with_header_at(image.process, image.address)?;
        let metadata = assembly.metadata()?;
        // An assembly has no build id. But the runtime made a map for each of these tables, one longer than it.
        let differs = |(map, table): &(&str, usize)| {
            let length = module.field(map).and_then(|map| map.field("ModuleLookupMap.Count")?.unsigned(4));
            length.is_some_and(|length| length != u64::from(metadata.row_count(*table)) + 1)
        };
        if TABLE_MAPS.iter().any(differs) {
            images.reject(image.process, image.address);
            return None;
        }
        Some(assembly)
    }

    pub fn name(self, images: &Images) -> Option<String> {
        self.assembly(images)?.metadata()?.type_name(self.row()?)
    }
}

/// The type and the row of a `MethodDesc`. They are allocated in chunks, which hold what they share.
fn identify(method: Pointer<'_>) -> Option<(Type<'_>, u32)> {
    let value = |name| method.layouts.value(name);
    let index = method.field("MethodDesc.ChunkIndex")?.unsigned(1)?;
    let distance =
        index.checked_mul(value("MethodDescAlignment")?)?.checked_add(method.layouts.size("MethodDescChunk")?)?;
    let chunk = method.at(method.address.checked_sub(distance)?);
    let owner = Type::check(chunk.pointer("MethodDescChunk.MethodTable")?)?;
    let low_bits = value("MethodDescTokenRemainderBitCount").filter(|bits| *bits < ROW_BITS)?;
    let low = method.field("MethodDesc.Flags3AndTokenRemainder")?.unsigned(2)? % (1 << low_bits);
    let high = chunk.field("MethodDescChunk.FlagsAndTokenRange")?.unsigned(2)? % (1 << (ROW_BITS - low_bits));
    Some((owner, (high << low_bits | low) as u32))
}

/// Nothing if `method` is no `MethodDesc`.
pub(super) fn method_name(method: Pointer, images: &Images) -> Option<MethodName> {
    const CLASSIFICATION: u64 = 7;
    const DYNAMIC: u64 = 7;
    let (owner, row) = identify(method)?;
    if method.field("MethodDesc.Flags")?.unsigned(2)? & CLASSIFICATION == DYNAMIC {
        let name = method.pointer("DynamicMethodDesc.MethodName")?.c_string(1024)?;
        return Some(MethodName { is_stub: name.starts_with("IL_STUB"), name: Some(name), assembly: None });
    }

    let named = || {
        let assembly = owner.assembly(images)?;
        let metadata = assembly.metadata().filter(|metadata| metadata.type_of_method(row) == owner.row())?;
        metadata.method_name(row)
    };
    let assembly = owner.image().and_then(|image| super::images::name_at(method.process, image.address));
    Some(MethodName { name: named(), assembly, is_stub: false })
}

/// The object that starts at `object`, if one does.
pub(super) fn describe_object(object: Pointer, images: &Images) -> Option<HeapObject> {
    let own_type = Type::of_object(object)?;
    let flags = own_type.0.field("MethodTable.MTFlags")?.unsigned(4)?;
    // The size counts the header, which comes before the object, and so stands for that of the next one.
    let fixed_size = own_type.0.field("MethodTable.BaseSize")?.unsigned(4)?;
    let length = object.field("Array.m_NumComponents")?.unsigned(4).filter(|_| flags & HAS_COMPONENTS != 0);
    let size = (fixed_size + length.unwrap_or(0) * (flags & 0xffff)).next_multiple_of(object.word_size() as u64);
    let range = AddressRange::sized(object.address, size);
    let is = |name| object.global(name).and_then(Pointer::word) == Some(own_type.0.address);
    let Some(length) = length.filter(|_| !is("StringMethodTable")) else {
        return Some(HeapObject { range, type_name: own_type.name(images)?, data: None });
    };
    // An array keeps the type of its elements where a generic type keeps its arguments.
    let element = Type::check(own_type.0.pointer("MethodTable.PerInstInfo")?)?.name(images);
    let data = object.plus(fixed_size.checked_sub(object.layouts.value("ObjectHeaderSize")?)?).address;
    Some(HeapObject { range, type_name: format!("{}[{length}]", element.as_deref().unwrap_or("?")), data: Some(data) })
}

pub(super) fn string(string: Pointer) -> Option<String> {
    let length = string.field("String.m_StringLength")?.unsigned(4)?;
    string.field("String.m_FirstChar")?.wide_string(length.min(LONGEST_MESSAGE), 2)
}

//! Objects on the Java heap.

use whycrash_model::{AddressRange, Fact, HeapObject};

use super::flags::Flags;
use super::methods::{class_name, pool_symbol};
use super::stream::Stream;
use crate::runtimes::ManagedPlace;
use crate::runtimes::pointer::Pointer;

const DEEPEST_INHERITANCE: usize = 64;
/// Enough for the fields of `Thread` and `String`, and of any class that a person would derive from them.
const LONGEST_FIELD_TABLE: u64 = 1 << 14;
const LONGEST_STRING: u64 = 1024;
/// The constant that says where a compact header keeps the class.
const CLASS_SHIFT: &str = "markWord::klass_shift";

/// How this JVM lays out objects.
pub(super) struct Objects {
    flags: Flags,
    release: u64,
    references: Compression,
    classes: Compression,
}

#[derive(Default)]
struct Compression {
    base: u64,
    shift: u32,
}

impl Compression {
    /// The variables have moved twice, and kept the ends of their names.
    fn read(vm: Pointer, owner: &str, member: &str) -> Option<Self> {
        let homes = [owner.to_owned(), format!("{owner}.{member}"), format!("Universe.{member}")];
        let variable = |name: &str| homes.iter().find_map(|home| vm.global(&format!("{home}.{name}")));
        Some(Self { base: variable("_base")?.word()?, shift: variable("_shift")?.unsigned(4)? as u32 })
    }

    fn expand(&self, narrow: u64) -> Option<u64> {
        self.base.checked_add(narrow.checked_shl(self.shift)?).filter(|_| narrow != 0)
    }
}

/// The elements of an array.
struct Elements<'a> {
    first: Pointer<'a>,
    count: u64,
    size: u64,
}

impl Objects {
    pub fn new(vm: Pointer, release: u64) -> Self {
        let references = Compression::read(vm, "CompressedOops", "_narrow_oop").unwrap_or_default();
        let classes = Compression::read(vm, "CompressedKlassPointers", "_narrow_klass").unwrap_or_default();
        Self { flags: Flags::read(vm).unwrap_or_default(), release, references, classes }
    }

    /// Each collector lays the heap out its own way, so this looks for the nearest header instead of walking the heap.
    pub fn locate(&self, place: Pointer) -> Option<ManagedPlace> {
        let reserved = place.global("Universe._collectedHeap")?.follow()?.field("CollectedHeap._reserved")?;
        let start = reserved.pointer("MemRegion._start")?;
        let end = start.slot(reserved.field("MemRegion._word_size")?.word()? as i64);
        let heap = Some(AddressRange { start: start.address, end: end.address })
            .filter(|heap| heap.contains(place.address))?;
        Some(match place.enclosing_object(heap, |header| self.describe(header)) {
            Some(object) => {
                ManagedPlace::Object(Fact::inferred(object, "core: the nearest object header on the Java heap"))
            }
            None => ManagedPlace::Region("the Java heap".into()),
        })
    }

    fn describe(&self, object: Pointer) -> Option<HeapObject> {
        let class = self.class_of(object)?;
        if class_name(class.pointer("Klass._primary_supers[0]")?)? != "java.lang.Object" {
            return None;
        }
        let name = class_name(class)?;
        if let Some(elements) = self.elements(object) {
            let end = elements.first.element(elements.count, elements.size).address.checked_next_multiple_of(8)?;
            return Some(HeapObject {
                range: AddressRange { start: object.address, end },
                type_name: array_type(&name, elements.count),
                data: Some(elements.first.address),
            });
        }
        // The lowest bit only asks for the slow way of allocating.
        let size = class.signed_integer("Klass._layout_helper").filter(|size| *size > 0)? as u64 & !1;
        Some(HeapObject { range: AddressRange::sized(object.address, size), type_name: name, data: None })
    }

    fn class_of<'a>(&self, object: Pointer<'a>) -> Option<Pointer<'a>> {
        let narrow = if self.flags.compact_headers {
            object.word()?.checked_shr(object.layouts.value(CLASS_SHIFT)? as u32)?
        } else if self.flags.compressed_classes {
            object.slot(1).unsigned(4)?
        } else {
            return object.slot(1).follow();
        };
        Some(object.at(self.classes.expand(narrow)?))
    }

    fn elements<'a>(&self, array: Pointer<'a>) -> Option<Elements<'a>> {
        // An array class packs the size of the header and the logarithm of an element's into a negative number.
        let layout = self.class_of(array)?.signed_integer("Klass._layout_helper").filter(|layout| *layout < 0)?;
        let length = match self.flags {
            Flags { compact_headers: true, .. } => array.slot(1),
            Flags { compressed_classes: true, .. } => array.slot(1).plus(4),
            _ => array.slot(2),
        };
        let first = array.plus((layout >> 16) as u64 & 0xff);
        Some(Elements { first, count: length.unsigned(4)?, size: 1 << (layout & 3) })
    }

    /// The text of a `String` field that `declaring_class` gives to `object`.
    pub fn text_field(&self, object: Pointer, declaring_class: &str, name: &str) -> Option<String> {
        const STRING: &str = "java.lang.String";
        let string = self.referent(self.field(object, declaring_class, name)?)?;
        let elements = self.elements(self.referent(self.field(string, STRING, "value")?)?)?;
        let size = (elements.count * elements.size).min(LONGEST_STRING);
        // Before JDK 9 a string has no coder, and is always UTF-16.
        let is_latin1 = self.field(string, STRING, "coder").and_then(|coder| coder.unsigned(1)) == Some(0);
        if is_latin1 { elements.first.wide_string(size, 1) } else { elements.first.wide_string(size / 2, 2) }
    }

    /// The object of a reference that is held outside the heap, and so is never compressed.
    pub fn root<'a>(&self, reference: Pointer<'a>) -> Option<Pointer<'a>> {
        if self.flags.z_collector && (self.flags.z_generational || self.release >= 24) {
            // The address is above 16 bits of colour. On x86 it overlaps the last four, from the one that is set.
            let coloured = reference.word()?;
            let is_x86 = reference.process.arch()?.is_x86();
            return Some(
                reference.at(coloured >> if is_x86 { 13 + (coloured >> 12).trailing_zeros().min(3) } else { 16 }),
            );
        }
        reference.follow()
    }

    fn referent<'a>(&self, reference: Pointer<'a>) -> Option<Pointer<'a>> {
        if !self.flags.compressed_references {
            return self.root(reference);
        }
        Some(reference.at(self.references.expand(reference.unsigned(4)?)?))
    }

    fn field<'a>(&self, object: Pointer<'a>, declaring_class: &str, name: &str) -> Option<Pointer<'a>> {
        let lineage = std::iter::successors(self.class_of(object), |class| class.pointer("Klass._super"));
        let class =
            lineage.take(DEEPEST_INHERITANCE).find(|class| class_name(*class).as_deref() == Some(declaring_class))?;
        let pool = class.pointer("InstanceKlass._constants")?;
        let fields = self.streamed_fields(class).or_else(|| tabled_fields(class))?;
        let (_, offset) = fields.into_iter().find(|field| pool_symbol(pool, field.0).as_deref() == Some(name))?;
        Some(object.plus(offset))
    }

    /// The index of each field's name, and its offset, from JDK 21 on (`oops/fieldInfo.hpp`).
    fn streamed_fields(&self, class: Pointer) -> Option<Vec<(u64, u64)>> {
        let array = class.pointer("InstanceKlass._fieldinfo_stream")?;
        let length = array.integer("Array<int>._length")?.min(LONGEST_FIELD_TABLE);
        let bytes = array.field("Array<u1>._data")?.bytes(length as usize)?;
        let mut stream = Stream::new(&bytes, self.release);
        let (declared, _injected) = (stream.unsigned()?, stream.unsigned()?);
        // Each of these flags announces one more integer.
        let mut optional = 0;
        for flag in ["initialized", "generic", "contended"] {
            optional |= 1u32.checked_shl(class.layouts.value(&format!("FieldInfo::FieldFlags::_ff_{flag}"))? as u32)?;
        }
        let mut read_field = || {
            let [name, _signature, offset, _access, flags] = [(); 5].map(|()| stream.unsigned());
            for _ in 0..(flags? & optional).count_ones() {
                stream.unsigned()?;
            }
            Some((name?.into(), offset?.into()))
        };
        (0..declared).map(|_| read_field()).collect()
    }
}

/// The index of each field's name, and its offset, before JDK 21.
fn tabled_fields(class: Pointer) -> Option<Vec<(u64, u64)>> {
    let constant = |name: &str| class.layouts.value(name);
    let (slots, tag_bits) = (constant("FieldInfo::field_slots")?, constant("FIELDINFO_TAG_SIZE")?);
    let [name, low, high] =
        ["name_index", "low_packed", "high_packed"].map(|column| constant(&format!("FieldInfo::{column}_offset")));
    let table = class.pointer("InstanceKlass._fields")?.field("Array<u2>._data")?;
    let read_field = |index: u64| {
        let cell = |column: Option<u64>| table.element(index, slots.wrapping_mul(2)).element(column?, 2).unsigned(2);
        Some((cell(name)?, (cell(high)? << 16 | cell(low)?).checked_shr(tag_bits as u32)?))
    };
    (0..class.integer("InstanceKlass._java_fields_count")?.min(LONGEST_FIELD_TABLE)).map(read_field).collect()
}

/// The type of an array as Java writes it, `byte[2][]`, from its descriptor, `[[B`, and its length.
fn array_type(descriptor: &str, length: u64) -> String {
    let element = descriptor.trim_start_matches('[');
    let inner_dimensions = (descriptor.len() - element.len()).saturating_sub(1);
    let name = match element {
        "Z" => "boolean",
        "B" => "byte",
        "C" => "char",
        "S" => "short",
        "I" => "int",
        "J" => "long",
        "F" => "float",
        "D" => "double",
        class => class.strip_prefix('L').unwrap_or(class).trim_end_matches(';'),
    };
    format!("{name}[{length}]{}", "[]".repeat(inner_dimensions))
}

#[cfg(test)]
mod tests {
    use super::array_type;

    #[test]
    fn the_length_goes_in_the_first_dimension() {
        assert_eq!(array_type("[B", 2), "byte[2]");
        assert_eq!(array_type("[[Ljava.lang.Long;", 0), "java.lang.Long[0][]");
    }
}

//! The size and type of what starts at an address of the heap (`ObjectModel.hpp`, `ArrayletObjectModelBase.hpp`).

use whycrash_model::{AddressRange, HeapObject};

use crate::runtimes::pointer::Pointer;

/// The first word of every class.
const CLASS_EYECATCHER: u64 = 0x9966_9966;
/// Classes are aligned, so the low byte of an object's class word holds flags.
const FLAGS: u64 = 0xff;
const HOLE: u64 = 1;
const SINGLE_SLOT_HOLE: u64 = 3;
const MOVED_AFTER_HASHING: u64 = 2;
const FORWARDED: u64 = 4;
const SMALLEST_OBJECT: u64 = 16;
const MOST_DIMENSIONS: u64 = 255;

/// How this VM lays out objects.
pub(super) struct ObjectModel {
    /// Of a reference, and of the class word.
    reference_size: usize,
    alignment: u64,
    array_header: u64,
    /// That of an empty array, or of one whose elements are elsewhere.
    spine_header: u64,
    largest_whole_array: u64,
}

/// What a walk of the heap needs to know of a class.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Plain { fields_size: u64, hash_offset: Option<u64> },
    Array { element_size: u64 },
}

impl ObjectModel {
    pub fn read(vm: Pointer) -> Option<Self> {
        let layouts = vm.layouts;
        let omr = vm.pointer("J9JavaVM.omrVM")?;
        // Only a build for both kinds of reference has a variable that says which is in use.
        let is_compressed = match omr.field("OMR_VM._compressObjectReferences") {
            Some(variable) => variable.word()?,
            None => layouts.value("OmrBuildFlags.OMR_GC_COMPRESSED_POINTERS").unwrap_or(0),
        } != 0;
        let header = |variable: &str, structure: &str| {
            let kind = if is_compressed { "Compressed" } else { "Full" };
            let fixed = || layouts.size(&format!("{structure}{kind}")).or_else(|| layouts.size(structure));
            vm.field(variable).map_or_else(fixed, Pointer::word).filter(|size| *size <= 64)
        };
        let arrays = vm.pointer("J9JavaVM.gcExtensions")?.field("MM_GCExtensionsBase.indexableObjectModel");
        let largest = arrays
            .and_then(|arrays| arrays.field("GC_ArrayletObjectModelBase._largestDesirableArraySpineSize")?.word());
        Some(Self {
            reference_size: if is_compressed { 4 } else { vm.word_size() },
            alignment: omr.field("OMR_VM._objectAlignmentInBytes")?.word()?.clamp(8, 4096),
            array_header: header("J9JavaVM.contiguousIndexableHeaderSize", "J9IndexableObjectContiguous")?,
            spine_header: header("J9JavaVM.discontiguousIndexableHeaderSize", "J9IndexableObjectDiscontiguous")?,
            largest_whole_array: largest.unwrap_or(u64::MAX),
        })
    }

    /// The size of the hole or object at `entry`, and whether it is an object.
    pub fn extent<'a>(
        &self,
        entry: Pointer<'a>,
        shape_of: impl FnOnce(Pointer<'a>) -> Option<Shape>,
    ) -> Option<(u64, bool)> {
        let class_word = entry.unsigned(self.reference_size)?;
        if class_word & SINGLE_SLOT_HOLE == SINGLE_SLOT_HOLE {
            return Some((entry.word_size() as u64, false));
        }
        if class_word & HOLE != 0 {
            return Some((entry.field("MM_HeapLinkedFreeHeader._size")?.word().filter(|size| *size != 0)?, false));
        }
        let shape = shape_of(entry.at(class_word & !FLAGS)).filter(|_| class_word & FORWARDED == 0)?;
        let (size, hash_offset) = match shape {
            Shape::Plain { fields_size, hash_offset } => (self.reference_size as u64 + fields_size, hash_offset),
            Shape::Array { element_size } => {
                let (length, header) = self.length_and_header(entry)?;
                let end = Some(header + length * element_size).filter(|end| *end <= self.largest_whole_array)?;
                (end.next_multiple_of(entry.word_size() as u64), Some(end.next_multiple_of(4)))
            }
        };
        // An object that moved keeps its hash in its padding if it has any, and otherwise grows.
        let has_grown = class_word & MOVED_AFTER_HASHING != 0 && hash_offset == Some(size);
        let size = size + if has_grown { entry.word_size() as u64 } else { 0 };
        Some((size.next_multiple_of(self.alignment).max(SMALLEST_OBJECT), true))
    }

    /// Nothing for an array in several pieces, which only the balanced and real-time collectors make.
    fn length_and_header(&self, array: Pointer) -> Option<(u64, u64)> {
        let length = array.plus(self.reference_size as u64);
        match length.unsigned(4)? {
            0 => (length.plus(4).unsigned(4)? == 0).then_some((0, self.spine_header)),
            length => Some((length, self.array_header)),
        }
    }

    pub fn describe(&self, object: Pointer) -> Option<HeapObject> {
        let (size, _) = self.extent(object, Shape::of).filter(|(_, is_object)| *is_object)?;
        let range = AddressRange::sized(object.address, size);
        let class = object.at(object.unsigned(self.reference_size)? & !FLAGS);
        if let Shape::Plain { .. } = Shape::of(class)? {
            return Some(HeapObject { range, type_name: class_name(class)?, data: None });
        }
        let (length, header) = self.length_and_header(object)?;
        let leaf = class_name(class.pointer("J9ArrayClass.leafComponentType")?)?;
        let dimensions = class.field("J9ArrayClass.arity")?.word()?.clamp(1, MOST_DIMENSIONS);
        let type_name = format!("{leaf}[{length}]{}", "[]".repeat(dimensions as usize - 1));
        Some(HeapObject { range, type_name, data: Some(object.plus(header).address) })
    }
}

impl Shape {
    /// Nothing if `class` is no class.
    pub fn of(class: Pointer) -> Option<Self> {
        let word = |field| class.field(field)?.word();
        word("J9Class.eyecatcher").filter(|eyecatcher| *eyecatcher == CLASS_EYECATCHER)?;
        if word("J9Class.classDepthAndFlags")? & class.layouts.value("J9JavaAccessFlags.J9AccClassRAMArray")? == 0 {
            let fields_size = word("J9Class.totalInstanceSize").filter(|size| *size < 1 << 32)?;
            return Some(Self::Plain { fields_size, hash_offset: word("J9Class.backfillOffset") });
        }
        let shape = class.pointer("J9Class.romClass")?.field("J9ROMArrayClass.arrayShape")?.unsigned(4)?;
        Some(Self::Array { element_size: 1 << (shape & 3) })
    }
}

fn class_name(class: Pointer) -> Option<String> {
    let name = class.pointer("J9Class.romClass")?.field("J9ROMClass.className")?.self_relative(4)?;
    let bytes = name.field("J9UTF8.data")?.bytes(name.field("J9UTF8.length")?.unsigned(2)? as usize)?;
    Some(String::from_utf8_lossy(&bytes).replace('/', "."))
}

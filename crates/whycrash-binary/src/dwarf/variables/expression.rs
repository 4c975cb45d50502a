//! Source expressions with their types, and the steps from one to its members, elements and pointee.

use std::cell::Cell;
use std::iter;

use crate::dwarf::entry::{DEEPEST_CHAIN, Entry};

/// The most types that the search for one member may enter. Damage can make a type contain itself.
const MOST_TYPES_ENTERED: u32 = 256;

#[derive(Clone)]
pub(super) struct Expression<'a> {
    pub(super) text: String,
    /// Without typedefs and qualifiers.
    data_type: Option<Entry<'a>>,
    is_rust: bool,
}

/// The bytes of an object that are wanted.
#[derive(Clone, Copy)]
struct Span<'b> {
    offset: u64,
    size: u64,
    budget: &'b Cell<u32>,
}

impl<'a> Expression<'a> {
    pub(super) fn of(variable: &Entry<'a>) -> Option<Self> {
        let is_rust = variable.unit.language() == Some(gimli::DW_LANG_Rust);
        Some(Self { text: variable.name()?, data_type: type_of(variable), is_rust })
    }

    pub(super) fn untyped(text: String) -> Self {
        Self { text, data_type: None, is_rust: false }
    }

    /// The one number or pointer that makes up the whole value.
    pub(super) fn whole(&self) -> Option<Self> {
        self.part(0, size_of_type(self.data_type.as_ref()?)?)
    }

    /// The number or pointer that takes up exactly `size` bytes at `offset` in the value.
    pub(super) fn part(&self, offset: u64, size: u64) -> Option<Self> {
        self.narrow(Span { offset, size, budget: &Cell::new(MOST_TYPES_ENTERED) }, ".")
    }

    /// The same for the object that this pointer or reference leads to.
    pub(super) fn pointee_part(&self, offset: i64, size: u64) -> Option<Self> {
        let (pointee, offset) = (self.pointee()?, u64::try_from(offset).ok()?);
        let is_pointer = self.data_type.as_ref()?.tag() == gimli::DW_TAG_pointer_type;
        let span = Span { offset, size, budget: &Cell::new(MOST_TYPES_ENTERED) };
        if is_aggregate(pointee.data_type.as_ref()?) || !is_pointer {
            return pointee.narrow(span, if is_pointer && !self.is_rust { "->" } else { "." });
        }
        self.element(&offset.checked_div(size).filter(|_| offset % size == 0)?.to_string(), size)
    }

    /// The element at `index` of the numbers or pointers that this pointer leads to.
    pub(super) fn element(&self, index: &str, size: u64) -> Option<Self> {
        Self { text: format!("{}[{index}]", self.text), ..self.pointee()? }.part(0, size)
    }

    fn pointee(&self) -> Option<Self> {
        Some(self.with(self.text.clone(), type_of(self.data_type.as_ref().filter(|pointer| is_pointer(pointer))?)?))
    }

    fn with(&self, text: String, data_type: Entry<'a>) -> Self {
        Self { text, data_type: Some(data_type), is_rust: self.is_rust }
    }

    /// `separator` goes before the name of the first member.
    fn narrow(&self, span: Span<'_>, separator: &str) -> Option<Self> {
        span.budget.set(span.budget.get().checked_sub(1)?);
        let data_type = self.data_type.as_ref()?;
        let size = size_of_type(data_type).filter(|size| span.offset < *size)?;
        match data_type.tag() {
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => {
                data_type.children().find_map(|member| self.member(&member, span, separator, size == span.size))
            }
            gimli::DW_TAG_array_type if data_type.children().count() == 1 && separator == "." => {
                let element = type_of(data_type)?;
                let stride = size_of_type(&element)?;
                let element = self.with(format!("{}[{}]", self.text, span.offset.checked_div(stride)?), element);
                element.narrow(Span { offset: span.offset % stride, ..span }, ".")
            }
            // Nothing tells which member of a union is meant.
            _ if is_aggregate(data_type) => None,
            _ => (span.offset == 0 && span.size == size).then(|| self.clone()),
        }
    }

    fn member(&self, member: &Entry<'a>, span: Span<'_>, separator: &str, is_wrapper: bool) -> Option<Self> {
        let is_field = matches!(member.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance);
        let start = member.number(gimli::DW_AT_data_member_location);
        let start = start.filter(|_| is_field && !member.fields.has_attr(gimli::DW_AT_bit_size))?;
        let span = Span { offset: span.offset.checked_sub(start)?, ..span };
        let data_type =
            type_of(member).filter(|data_type| size_of_type(data_type).is_some_and(|size| span.offset < size))?;
        // The insides of a smart pointer mean nothing to its user.
        let is_hidden = |name: &String| {
            is_wrapper && separator == "." && (name.starts_with('_') || self.is_rust && name == "pointer")
        };
        match member.name().filter(|name| !is_hidden(name)) {
            Some(name) => {
                let name = name.strip_prefix("__").filter(|_| self.is_rust).unwrap_or(&name);
                self.with(format!("{}{separator}{name}", self.text), data_type).narrow(span, ".")
            }
            None => self.with(self.text.clone(), data_type).narrow(span, separator),
        }
    }
}

/// The type of an entry, without typedefs and qualifiers.
fn type_of<'a>(entry: &Entry<'a>) -> Option<Entry<'a>> {
    let declared = entry.with_origins().find_map(|origin| origin.reference(gimli::DW_AT_type));
    iter::successors(declared, |alias| alias.reference(gimli::DW_AT_type)).take(DEEPEST_CHAIN).find(|data_type| {
        !matches!(
            data_type.tag(),
            gimli::DW_TAG_typedef
                | gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_restrict_type
                | gimli::DW_TAG_atomic_type
        )
    })
}

fn is_pointer(data_type: &Entry<'_>) -> bool {
    matches!(
        data_type.tag(),
        gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type
    )
}

fn is_aggregate(data_type: &Entry<'_>) -> bool {
    matches!(
        data_type.tag(),
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type | gimli::DW_TAG_array_type
    )
}

fn size_of_type(data_type: &Entry<'_>) -> Option<u64> {
    let mut elements = 1_u64;
    for data_type in iter::successors(Some(data_type.clone()), type_of).take(DEEPEST_CHAIN) {
        if let Some(size) = data_type.number(gimli::DW_AT_byte_size) {
            return size.checked_mul(elements);
        } else if is_pointer(&data_type) {
            return u64::from(data_type.unit.unit.header.address_size()).checked_mul(elements);
        } else if data_type.tag() != gimli::DW_TAG_array_type {
            return None;
        }
        for dimension in data_type.children() {
            let from_bound = || dimension.number(gimli::DW_AT_upper_bound)?.checked_add(1);
            elements = elements.checked_mul(dimension.number(gimli::DW_AT_count).or_else(from_bound)?)?;
        }
    }
    None
}

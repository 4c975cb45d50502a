//! The variables that are visible at an address, and where each is kept there.

use gimli::{DwAt, Operation, Reader};

use super::expression::Expression;
use crate::dwarf::entry::Entry;
use crate::dwarf::reader::SectionReader;
use crate::dwarf::unit::Value;

/// Where a variable is kept. Registers have their DWARF numbers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Storage {
    Register(u16),
    /// In memory, at a register's value plus a number of bytes.
    Relative(u16, i64),
    /// In memory, at an address in the module.
    Fixed(u64),
}

pub(super) struct Scope<'a> {
    /// The function, then the blocks and inlined calls within it that cover the address.
    nest: Vec<Entry<'a>>,
    address: u64,
    /// The canonical frame address, as a register plus a number of bytes.
    frame_address: Option<(u16, i64)>,
}

impl<'a> Scope<'a> {
    pub(super) fn at(function: &Entry<'a>, address: u64, frame_address: Option<(u16, i64)>) -> Self {
        Self { nest: function.scopes_at(address), address, frame_address }
    }

    /// The variable that lives in a register. One of the program's goes before one of an inlined library function.
    pub(super) fn in_register(&self, number: u16) -> Option<Expression<'a>> {
        let held = self.variables().filter(|(_, storage)| *storage == Storage::Register(number));
        let whole = held.filter_map(|(variable, _)| Expression::of(&variable)?.whole());
        whole.min_by_key(|variable| variable.text.starts_with("__") || variable.text.starts_with("this."))
    }

    /// The variable, or the part of one, that takes up exactly `size` bytes at `place`.
    pub(super) fn in_memory(&self, place: Storage, size: u64) -> Option<Expression<'a>> {
        self.variables().find_map(|(variable, storage)| {
            let distance = match (storage, place) {
                (Storage::Relative(base, start), Storage::Relative(other, at)) if base == other => {
                    u64::try_from(at.checked_sub(start)?).ok()?
                }
                (Storage::Fixed(start), Storage::Fixed(at)) => at.checked_sub(start)?,
                _ => return None,
            };
            Expression::of(&variable)?.part(distance, size)
        })
    }

    /// A variable that the function's unit defines or declares outside any function.
    pub(super) fn global_named(&self, name: &str) -> Option<Expression<'a>> {
        let unit = &self.nest.first()?.unit;
        let root = unit.entry(unit.root.offset())?;
        let named = |entry: &Entry<'_>| entry.tag() == gimli::DW_TAG_variable && entry.name().as_deref() == Some(name);
        Expression::of(&root.children().find(named)?)
    }

    /// Innermost first.
    fn variables(&self) -> impl Iterator<Item = (Entry<'a>, Storage)> {
        let is_variable =
            |entry: &Entry<'_>| matches!(entry.tag(), gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter);
        let variables = self.nest.iter().rev().flat_map(Entry::children).filter(is_variable);
        variables
            .filter_map(|variable| self.storage(&variable, gimli::DW_AT_location).map(|storage| (variable, storage)))
    }

    /// Only a location of one operation is understood: others compute a value or split it into pieces.
    fn storage(&self, entry: &Entry<'a>, attribute: DwAt) -> Option<Storage> {
        let unit = &entry.unit;
        let mut code = self.location(entry, entry.fields.attr_value(attribute)?)?.0;
        let operation = Operation::parse(&mut code, unit.unit.encoding()).ok().filter(|_| code.is_empty())?;
        match operation {
            Operation::Register { register } => Some(Storage::Register(register.0)),
            Operation::RegisterOffset { register, offset, .. } => Some(Storage::Relative(register.0, offset)),
            Operation::Address { address } => Some(Storage::Fixed(address)),
            Operation::AddressIndex { index } => unit.dwarf.address(&unit.unit, index).ok().map(Storage::Fixed),
            Operation::CallFrameCFA => self.frame_address.map(|(register, offset)| Storage::Relative(register, offset)),
            Operation::FrameOffset { offset } if attribute != gimli::DW_AT_frame_base => {
                match self.storage(self.nest.first()?, gimli::DW_AT_frame_base)? {
                    Storage::Register(register) => Some(Storage::Relative(register, offset)),
                    Storage::Relative(register, base) => Some(Storage::Relative(register, base.checked_add(offset)?)),
                    Storage::Fixed(_) => None,
                }
            }
            _ => None,
        }
    }

    fn location(&self, entry: &Entry<'a>, value: Value<'a>) -> Option<gimli::Expression<SectionReader<'a>>> {
        value.exprloc_value().or_else(|| {
            let mut list = entry.unit.dwarf.attr_locations(&entry.unit.unit, value).ok()??;
            let mut locations = std::iter::from_fn(|| list.next().ok()?);
            Some(locations.find(|location| (location.range.begin..location.range.end).contains(&self.address))?.data)
        })
    }
}

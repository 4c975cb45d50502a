//! One debugging information entry, and the ways from it to others.

use std::iter;
use std::rc::Rc;

use gimli::{DebuggingInformationEntry, DwAt, DwTag};

use super::reader::SectionReader;
use super::unit::{Unit, Value};
use crate::demangle::try_demangle;

/// The longest chain of references or nested scopes that is followed. Damage can make a chain a loop.
pub(super) const DEEPEST_CHAIN: usize = 16;

/// The deepest nest of blocks and inlined calls that is followed.
const DEEPEST_SCOPE: usize = 512;

#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub(super) unit: Rc<Unit<'a>>,
    pub(super) fields: DebuggingInformationEntry<SectionReader<'a>>,
}

impl<'a> Entry<'a> {
    pub(super) fn tag(&self) -> DwTag {
        self.fields.tag()
    }

    pub(super) fn number(&self, name: DwAt) -> Option<u64> {
        match self.fields.attr_value(name)? {
            Value::FileIndex(index) => Some(index),
            value => value.udata_value(),
        }
    }

    pub(super) fn reference(&self, name: DwAt) -> Option<Self> {
        self.unit.follow(self.fields.attr_value(name)?)
    }

    /// This entry, then the abstract function or declaration from which it takes the attributes that it lacks.
    pub(super) fn with_origins(&self) -> impl Iterator<Item = Self> + use<'a> {
        let origin = |entry: &Self| {
            entry.reference(gimli::DW_AT_abstract_origin).or_else(|| entry.reference(gimli::DW_AT_specification))
        };
        iter::successors(Some(self.clone()), origin).take(DEEPEST_CHAIN)
    }

    fn string(&self, name: DwAt) -> Option<String> {
        self.unit.string(self.fields.attr_value(name)?)
    }

    pub(super) fn name(&self) -> Option<String> {
        self.with_origins().find_map(|entry| entry.string(gimli::DW_AT_name))
    }

    /// The name of a function, with its namespaces and classes.
    pub(super) fn qualified_name(&self) -> Option<String> {
        let origins: Vec<Self> = self.with_origins().collect();
        let symbol = origins.iter().find_map(|entry| {
            entry.string(gimli::DW_AT_linkage_name).or_else(|| entry.string(gimli::DW_AT_MIPS_linkage_name))
        });
        // In C a linkage name is an internal alias, such as glibc's `__GI_abort`.
        if let Some(name) = symbol.as_deref().and_then(try_demangle) {
            return Some(name);
        }
        let Some(name) = origins.iter().find_map(|entry| entry.string(gimli::DW_AT_name)) else { return symbol };
        let has_scopes = self.unit.language().is_some_and(|language| SCOPED_LANGUAGES.contains(&language));
        let scopes = if has_scopes && symbol.is_none() { origins.last()?.ancestors() } else { Vec::new() };
        let qualifiers = scopes.iter().filter_map(|scope| match scope.tag() {
            gimli::DW_TAG_lexical_block => None,
            gimli::DW_TAG_namespace => scope.name().or(Some("(anonymous namespace)".into())),
            _ => {
                scope.name().or(Some(if name.starts_with("operator()") { "{lambda}" } else { "{unnamed type}" }.into()))
            }
        });
        Some(qualifiers.chain([name.clone()]).collect::<Vec<_>>().join("::"))
    }

    /// The entries around this one, outermost first, without the unit's own.
    fn ancestors(&self) -> Vec<Self> {
        let holder = |parent: &Self| {
            let child = parent.children().take_while(|child| child.fields.offset() <= self.fields.offset()).last()?;
            (child.fields.offset() != self.fields.offset()).then_some(child)
        };
        iter::successors(self.unit.entry(self.unit.root.offset()), holder).skip(1).take(DEEPEST_CHAIN).collect()
    }

    pub(super) fn children(&self) -> impl Iterator<Item = Self> {
        let mut cursor =
            self.unit.unit.entries_at_offset(self.fields.offset()).ok().filter(|_| self.fields.has_children());
        let mut is_first = true;
        iter::from_fn(move || {
            let cursor = cursor.as_mut()?;
            let child = if std::mem::take(&mut is_first) {
                (cursor.next_entry().ok()? && cursor.next_entry().ok()?).then(|| cursor.current())??
            } else {
                cursor.next_sibling().ok()??
            };
            Some(Self { unit: Rc::clone(&self.unit), fields: child.clone() })
        })
    }

    /// This function, then each block and inlined call within it that covers `address`.
    pub(super) fn scopes_at(&self, address: u64) -> Vec<Self> {
        let mut scopes = vec![self.clone()];
        while let Some(inner) = scopes.last().and_then(|scope| scope.child_scope_at(address, DEEPEST_CHAIN))
            && scopes.len() < DEEPEST_SCOPE
        {
            scopes.push(inner);
        }
        scopes
    }

    fn child_scope_at(&self, address: u64, depth: usize) -> Option<Self> {
        let is_scope =
            |child: &Self| matches!(child.tag(), gimli::DW_TAG_inlined_subroutine | gimli::DW_TAG_lexical_block);
        self.children().filter(is_scope).find_map(|child| {
            // A block without addresses only groups other entries.
            if !child.fields.has_attr(gimli::DW_AT_low_pc) && !child.fields.has_attr(gimli::DW_AT_ranges) {
                return child.child_scope_at(address, depth.checked_sub(1)?);
            }
            let covers = child.unit.ranges(&child.fields).any(|range| range.contains(&address));
            covers.then_some(child)
        })
    }
}

const SCOPED_LANGUAGES: [gimli::DwLang; 7] = [
    gimli::DW_LANG_C_plus_plus,
    gimli::DW_LANG_C_plus_plus_03,
    gimli::DW_LANG_C_plus_plus_11,
    gimli::DW_LANG_C_plus_plus_14,
    gimli::DW_LANG_C_plus_plus_17,
    gimli::DW_LANG_C_plus_plus_20,
    gimli::DW_LANG_Rust,
];

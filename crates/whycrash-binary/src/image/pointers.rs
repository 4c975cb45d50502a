//! The pointers in an image's data: those that it lists for the loader, and those that only their values give away.

use std::ops::Range;
use std::sync::OnceLock;

use super::{ADDRESS_LIMIT, AddressIndex, Image, range_of};

/// What a pointer holds once the loader is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// An address in this image.
    Address(u64),
    /// The entry of [`Image::imports`] with this index.
    Import(u32),
    /// Whatever a resolver (IFUNC) returns.
    Resolved,
}

/// A pointer in the image's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    /// Where it is.
    pub slot: u64,
    /// What it holds.
    pub target: Target,
    /// Whether only the loader writes it.
    pub fixed: bool,
}

impl Pointer {
    /// What it holds, if that is an address in this image.
    pub fn address(&self) -> Option<u64> {
        if let Target::Address(address) = self.target { Some(address) } else { None }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Pointers {
    pub listed: Vec<Pointer>,
    slots: AddressIndex,
    /// In an image that cannot move: the data in which any aligned address is taken for a pointer, in order.
    pub unlisted: Vec<Range<u64>>,
    /// Writable ranges that only the loader writes.
    pub constant: Vec<Range<u64>>,
    /// It takes reading all of `unlisted`, and is seldom wanted.
    all: OnceLock<Vec<Pointer>>,
}

/// Of two entries for one slot, the earlier is kept.
fn put_in_order(pointers: &mut Vec<Pointer>) {
    pointers.retain(|pointer| pointer.slot < ADDRESS_LIMIT);
    pointers.sort_by_key(|pointer| pointer.slot);
    pointers.dedup_by_key(|pointer| pointer.slot);
}

impl Image<'_> {
    /// Each format's reader calls this once it has listed all pointers.
    pub(super) fn sort_pointers(&mut self) {
        put_in_order(&mut self.pointers.listed);
        self.pointers.slots = AddressIndex::new(self.pointers.listed.iter().map(|pointer| pointer.slot).collect());
    }

    /// A pointer that is fixed unless the program can write its slot.
    pub(super) fn pointer(&self, slot: u64, target: Target) -> Pointer {
        let writable = self.segment_at(slot).is_some_and(|segment| segment.writable);
        Pointer { slot, target, fixed: !writable || self.pointers.constant.iter().any(|range| range.contains(&slot)) }
    }

    /// The functions in an array of pointers.
    pub(super) fn functions_in(&self, start: u64, size: u64) -> Vec<u64> {
        let slots = (start..).step_by(8).take((size / 8).min(self.bytes_at(start).len() as u64 / 8) as usize);
        slots.filter_map(|slot| self.pointer_at(slot)?.address()).collect()
    }

    /// The pointer at `slot`.
    #[inline]
    pub fn pointer_at(&self, slot: u64) -> Option<Pointer> {
        let listed = self.pointers.slots.find(slot).map(|index| self.pointers.listed[index as usize]);
        listed.or_else(|| range_of(&self.pointers.unlisted, slot).and_then(|_| self.pointer_by_value(slot)))
    }

    fn pointer_by_value(&self, slot: u64) -> Option<Pointer> {
        let address = self.word_at(slot).filter(|word| slot.is_multiple_of(8) && self.span().contains(word))?;
        Some(self.pointer(slot, Target::Address(address)))
    }

    /// From its base to the end of what it maps.
    pub fn span(&self) -> Range<u64> {
        self.base..self.segments.last().map_or(self.base, |last| last.addresses.end)
    }

    /// All its pointers, in order of their slots.
    pub fn pointers(&self) -> &[Pointer] {
        if self.pointers.unlisted.is_empty() {
            return &self.pointers.listed;
        }
        self.pointers.all.get_or_init(|| {
            let (mut all, span) = (self.pointers.listed.clone(), self.span());
            for place in &self.pointers.unlisted {
                let words = (place.clone().step_by(8)).zip(self.bytes_at(place.start).as_chunks().0);
                let addresses = words.filter(|&(_, &word)| span.contains(&self.word_from(word)));
                all.extend(addresses.filter_map(|(slot, _)| self.pointer_by_value(slot)));
            }
            put_in_order(&mut all);
            all
        })
    }

    /// The pointers whose slots start in `slots`.
    pub fn pointers_in(&self, slots: Range<u64>) -> &[Pointer] {
        let rest = &self.pointers()[self.pointers().partition_point(|pointer| pointer.slot < slots.start)..];
        &rest[..rest.partition_point(|pointer| pointer.slot < slots.end)]
    }
}

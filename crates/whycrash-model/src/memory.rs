//! The address space: what is mapped where, and the few bytes that rules look at.

use serde::{Deserialize, Serialize};

use crate::{AddressRange, Fact};

/// Scraps of the process's memory: the code around the pc, the top of the stack, a hex dump in a log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Memory {
    scraps: Vec<Fact<Scrap>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Scrap {
    start: u64,
    #[serde(with = "hex")]
    bytes: Vec<u8>,
}

impl Scrap {
    fn range(&self) -> AddressRange {
        AddressRange::sized(self.start, self.bytes.len() as u64)
    }
}

impl Memory {
    /// Records `bytes` at `start`. Bytes that continue the previous call's join them.
    pub fn insert(&mut self, start: u64, bytes: &[u8], source: impl Into<String>) {
        match self.scraps.last_mut() {
            Some(last) if last.value.range().end == start => last.value.bytes.extend_from_slice(bytes),
            _ => self.scraps.push(Fact::stated(Scrap { start, bytes: bytes.to_vec() }, source)),
        }
    }

    /// The known bytes from `address` on.
    pub fn at(&self, address: u64) -> Option<Fact<&[u8]>> {
        let holders = self.scraps.iter().filter(|scrap| scrap.value.range().contains(address));
        let scrap = holders.max_by_key(|scrap| scrap.value.range().end)?;
        Some(scrap.with(&scrap.value.bytes[(address - scrap.value.start) as usize..]))
    }

    /// Up to `limit` known bytes that end just before `address`.
    pub fn before(&self, address: u64, limit: usize) -> &[u8] {
        let holders = self.scraps.iter().filter(|scrap| scrap.value.range().contains(address.wrapping_sub(1)));
        holders.min_by_key(|scrap| scrap.value.start).map_or(&[], |scrap| {
            let end = address.wrapping_sub(scrap.value.start) as usize;
            &scrap.value.bytes[end.saturating_sub(limit)..end]
        })
    }

    /// Each scrap's start address and bytes.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.scraps.iter().map(|scrap| (scrap.value.start, scrap.value.bytes.as_slice()))
    }

    /// Takes over the scraps of `other`.
    pub fn append(&mut self, other: Self) {
        self.scraps.extend(other.scraps);
    }
}

/// The faulting instruction as a report gives it, where it cannot be placed in [`Memory`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ListedInstruction {
    /// Its bytes and any that follow, in memory order.
    Bytes(#[serde(with = "hex")] Vec<u8>),
    /// Its assembly text, in any syntax.
    Text(String),
}

/// A range of the address space.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mapping {
    /// Its addresses.
    pub range: AddressRange,
    /// What it permits.
    pub permissions: Option<Permissions>,
    /// What it holds.
    pub kind: MappingKind,
    /// The file that backs it.
    pub path: Option<String>,
    /// Where in that file it starts.
    pub file_offset: Option<u64>,
}

impl Mapping {
    /// Whether it is known to permit stores.
    pub fn is_writable(&self) -> bool {
        self.permissions.is_some_and(|permissions| permissions.write)
    }
}

/// What a mapping permits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permissions {
    /// Loads.
    pub read: bool,
    /// Stores.
    pub write: bool,
    /// Instruction fetches.
    pub execute: bool,
}

/// What a mapping holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MappingKind {
    /// A thread's stack.
    Stack,
    /// The guard pages at the end of a stack.
    StackGuard,
    /// The native or managed heap.
    Heap,
    /// Part of a file.
    File,
    /// Anything else.
    #[default]
    Other,
}

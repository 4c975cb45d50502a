//! Turns the addresses that functions mention into links, looking through stubs and the global offset table.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use whycrash_binary::image::{Image, Pointer, Target};
use whycrash_isa::Arch;

use super::scan::{Mention, Use};
use super::sweep::{Found, Sweep};
use super::{Callee, Function, FunctionId, Link, Program, To};
use crate::machine::{Access, Traits};
use crate::platform;

/// How far behind a ppc64 function's start its local entry point is.
const LOCAL_ENTRY: u64 = 8;

struct Linker<'a> {
    image: &'a Image<'a>,
    sweep: &'a Sweep,
    starts: &'a FxHashMap<u64, FunctionId>,
    /// By function, and apart from the rest so that it stays in the cache.
    stubs: Vec<bool>,
}

pub fn link<'a>(image: &'a Image<'a>, sweep: &Sweep) -> Program<'a> {
    let starts = sweep.found.iter().enumerate().map(|(id, found)| (found.function.start, id as FunctionId)).collect();
    let stubs = sweep.found.iter().map(|found| found.function.traits.contains(Traits::STUB)).collect();
    let linker = Linker { image, sweep, starts: &starts, stubs };
    let parts: Vec<_> = sweep.found.par_chunks(1024).map(|part| linker.link_part(part)).collect();
    let mut functions = Vec::with_capacity(sweep.found.len());
    let mut links = Vec::with_capacity(parts.iter().map(|part| part.1.len()).sum());
    for (own_functions, own_links) in parts {
        let shift = links.len() as u32;
        functions.extend(
            own_functions.into_iter().map(|function| Function {
                links: function.links.start + shift..function.links.end + shift,
                ..function
            }),
        );
        links.extend(own_links);
    }
    let is_fixed = |slot: u64| {
        !image.position_dependent
            && slot.is_multiple_of(8)
            && image.pointer_at(slot).is_some_and(|pointer| pointer.fixed)
    };
    let mentions = sweep.found.par_iter().flat_map_iter(|found| sweep.mentions(found));
    let linkage_slots = mentions
        .filter(|mention| {
            matches!(mention.usage, Use::CallThrough | Use::JumpThrough)
                || (mention.usage == Use::Data(Access::Read) && is_fixed(mention.address))
        })
        .map(|mention| mention.address)
        .collect();
    let roles = image.imports.iter().map(|name| platform::role(name)).collect();
    Program { image, functions, links, starts, linkage_slots, roles }
}

impl Linker<'_> {
    fn link_part(&self, part: &[Found]) -> (Vec<Function>, Vec<Link>) {
        let mut links = Vec::with_capacity(part.iter().map(|found| found.function.links.len()).sum());
        let link_function = |found: &Found| {
            let (first, mut traits) = (links.len() as u32, found.function.traits);
            for mention in self.sweep.mentions(found) {
                let leaves = matches!(mention.usage, Use::Jump | Use::JumpThrough);
                if mention.usage == Use::Jump && (found.function.start..found.function.end).contains(&mention.address) {
                    continue;
                }
                let to = self.resolve(mention);
                if leaves && !matches!(to, Some(To::Jump(_))) {
                    traits |= Traits::RETURNS;
                }
                links.extend(to.map(|to| Link { site: mention.site, to }));
            }
            Function { links: first..links.len() as u32, traits, ..found.function }
        };
        (part.iter().map(link_function).collect(), links)
    }

    fn resolve(&self, mention: &Mention) -> Option<To> {
        let transfer = if matches!(mention.usage, Use::Call | Use::CallThrough) { To::Call } else { To::Jump };
        match mention.usage {
            Use::Call | Use::Jump => self.callee(mention.address).map(transfer),
            Use::CallThrough | Use::JumpThrough => match self.image.pointer_at(mention.address) {
                Some(pointer) if pointer.fixed => self.through(pointer).map(transfer),
                _ => self.data(Access::Read, mention.address),
            },
            Use::Data(access) => self.data(access, mention.address),
        }
    }

    fn through(&self, pointer: &Pointer) -> Option<Callee> {
        match pointer.target {
            Target::Address(address) => self.starts.get(&address).copied().map(Callee::Local),
            Target::Import(import) => Some(Callee::Import(import)),
            Target::Resolved => None,
        }
    }

    fn callee(&self, address: u64) -> Option<Callee> {
        let local_entry =
            || self.starts.get(&address.wrapping_sub(LOCAL_ENTRY)).filter(|_| self.image.arch == Arch::Ppc64le);
        let id = *self.starts.get(&address).or_else(local_entry)?;
        if self.stubs[id as usize]
            && let found = &self.sweep.found[id as usize]
            && let Some(jump) = self.sweep.mentions(found).iter().find(|mention| mention.usage == Use::JumpThrough)
            && let Some(pointer) = self.image.pointer_at(jump.address).filter(|pointer| pointer.fixed)
        {
            return self.through(pointer);
        }
        Some(Callee::Local(id))
    }

    fn data(&self, access: Access, address: u64) -> Option<To> {
        if self.image.code_at(address).is_some() {
            return self.starts.get(&address).filter(|_| access == Access::Address).copied().map(To::Takes);
        }
        let writable = self.image.segment_at(address)?.writable;
        let pointer =
            (access == Access::Read && address.is_multiple_of(8)).then(|| self.image.pointer_at(address)).flatten();
        match pointer {
            Some(&Pointer { target: Target::Address(target), fixed: true, .. }) => self.data(Access::Address, target),
            Some(&Pointer { target: Target::Import(import), .. }) => Some(To::ImportedData(import)),
            _ => (writable || access == Access::Address || pointer.is_some()).then_some(To::Data(access, address)),
        }
    }
}

//! Turns the addresses that functions mention into links, looking through stubs and the global offset table.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use whycrash_binary::image::{AddressIndex, Image, Pointer, Target};
use whycrash_isa::Arch;

use super::neighbours::Neighbours;
use super::scan::{Mention, Use};
use super::sweep::{Sweep, mentions};
use super::{Callee, Function, FunctionId, Link, Program, To, VariableUse};
use crate::machine::{Access, Traits};
use crate::platform;

/// How far behind a ppc64 function's start its local entry point is.
const LOCAL_ENTRY: u64 = 8;

struct Linker<'a> {
    image: &'a Image<'a>,
    starts: AddressIndex,
    /// The fixed pointer that each stub jumps through.
    stubs: FxHashMap<FunctionId, Pointer>,
}

/// What becomes of one batch of mentions.
#[derive(Default)]
struct Part {
    links: Vec<Link>,
    /// The callee and the caller of each local call.
    calls: Vec<(FunctionId, FunctionId)>,
    variable_uses: Vec<VariableUse>,
    linkage_slots: Vec<u64>,
}

pub fn link<'a>(image: &'a Image<'a>, sweep: Sweep) -> Program<'a> {
    let (starts, Sweep { found: mut functions, batches }) = (sweep.starts(), sweep);
    let stubs = (0..).zip(&functions).filter(|(_, function)| function.traits.contains(Traits::STUB));
    let stubs = stubs.filter_map(|(id, stub)| {
        let jump = mentions(&batches, stub).iter().find(|mention| mention.usage == Use::JumpThrough)?;
        Some((id, image.pointer_at(jump.address).filter(|pointer| pointer.fixed)?))
    });
    let linker = Linker { image, starts, stubs: stubs.collect() };
    let (mut holders, mut next) = (Vec::from_iter(batches.iter().map(|_| Vec::new())), 0);
    for run in functions.chunk_by_mut(|one, next| one.part == next.part) {
        let first = next;
        next += run.len() as FunctionId;
        holders[run[0].part as usize].push((first, run));
    }
    // Each batch is freed once it is linked, so that its memory serves for the links of the next.
    let parts = batches.into_par_iter().zip(holders).with_max_len(1);
    let parts: Vec<Part> = parts.map(|(batch, runs)| linker.link_part(&batch, runs)).collect();
    let starts = linker.starts;
    let (callers, (variable_uses, linkage_slots)) = rayon::join(
        || Neighbours::new(functions.len(), parts.iter().flat_map(|part| &part.calls).copied()),
        || {
            let variable_uses = parts.iter().map(|part| &part.variable_uses[..]).collect::<Vec<_>>().concat();
            (variable_uses, parts.iter().flat_map(|part| &part.linkage_slots).copied().collect())
        },
    );
    let links = parts.into_iter().map(|part| part.links).collect();
    let roles = image.imports.iter().map(|name| platform::role(name)).collect();
    Program { image, functions, links, variable_uses, starts, callers, linkage_slots, roles }
}

impl Linker<'_> {
    /// `runs` are the functions that the mentions are of, each run with its first id.
    fn link_part(&self, batch: &[Mention], runs: Vec<(FunctionId, &mut [Function])>) -> Part {
        let most = batch.len();
        let mut part = Part { links: Vec::with_capacity(most), calls: Vec::with_capacity(most), ..Part::default() };
        for (id, function) in runs.into_iter().flat_map(|(first, run)| (first..).zip(run)) {
            let first = part.links.len() as u32;
            for mention in function.share_of(batch) {
                if mention.usage == Use::Jump && (function.start..function.end).contains(&mention.address) {
                    continue;
                }
                let to = self.resolve(mention);
                match to {
                    Some(To::Call(Callee::Local(callee)) | To::Jump(Callee::Local(callee))) => {
                        part.calls.push((callee, id))
                    }
                    Some(To::Data(access, address)) if self.is_writable(address) => {
                        part.variable_uses.push(VariableUse { address, access, function: id });
                    }
                    _ => {}
                }
                if matches!(mention.usage, Use::Jump | Use::JumpThrough) && !matches!(to, Some(To::Jump(_))) {
                    function.traits |= Traits::RETURNS;
                }
                if self.names_linkage_slot(mention) {
                    part.linkage_slots.push(mention.address);
                }
                if let Some(to) = to {
                    part.links.push(Link::new(mention.site, to));
                }
            }
            function.links = first..part.links.len() as u32;
        }
        part
    }

    fn is_writable(&self, address: u64) -> bool {
        self.image.segment_at(address).is_some_and(|segment| segment.writable)
    }

    fn names_linkage_slot(&self, &Mention { usage, address, .. }: &Mention) -> bool {
        matches!(usage, Use::CallThrough | Use::JumpThrough)
            || (!self.image.position_dependent
                && usage == Use::Data(Access::Read)
                && address.is_multiple_of(8)
                && self.image.pointer_at(address).is_some_and(|pointer| pointer.fixed))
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

    fn through(&self, pointer: Pointer) -> Option<Callee> {
        match pointer.target {
            Target::Address(address) => self.starts.find(address).map(Callee::Local),
            Target::Import(import) => Some(Callee::Import(import)),
            Target::Resolved => None,
        }
    }

    fn callee(&self, address: u64) -> Option<Callee> {
        let local_entry =
            || self.starts.find(address.wrapping_sub(LOCAL_ENTRY)).filter(|_| self.image.arch == Arch::Ppc64le);
        let id = self.starts.find(address).or_else(local_entry)?;
        self.stubs.get(&id).map_or(Some(Callee::Local(id)), |&pointer| self.through(pointer))
    }

    fn data(&self, access: Access, address: u64) -> Option<To> {
        if self.image.code_at(address).is_some() {
            return self.starts.find(address).filter(|_| access == Access::Address).map(To::Takes);
        }
        let writable = self.image.segment_at(address)?.writable;
        let pointer =
            (access == Access::Read && address.is_multiple_of(8)).then(|| self.image.pointer_at(address)).flatten();
        match pointer {
            Some(Pointer { target: Target::Address(target), fixed: true, .. }) => self.data(Access::Address, target),
            Some(Pointer { target: Target::Import(import), .. }) => Some(To::ImportedData(import)),
            _ => (writable || access == Access::Address || pointer.is_some()).then_some(To::Data(access, address)),
        }
    }
}

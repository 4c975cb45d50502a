//! Where control enters an image.

use rayon::prelude::*;
use whycrash_binary::image::{Format, Image, Pointer, Target};

use super::walk::Visit;
use crate::machine::Access;
use crate::platform::Role;
use crate::program::{FunctionId, Program, To};
use crate::report::Root;

/// The exports that Python, Node and the JVM call when they load a library.
const LOAD_HOOKS: [&[u8]; 5] =
    [b"PyInit_", b"PyModExport_", b"napi_register_module_v", b"node_register_module_v", b"JNI_OnLoad"];

/// What runs without being asked for, in the order in which it runs.
pub fn unasked(program: &Program<'_>) -> Vec<(FunctionId, Root)> {
    let image = program.image;
    let mut addresses: Vec<(u64, Root)> = image.resolvers.iter().map(|&address| (address, Root::Resolver)).collect();
    addresses.extend(image.initialisers.iter().map(|&address| (address, Root::Constructor)));
    if image.format == Format::Pe {
        addresses.extend(windows_constructors(program).into_iter().map(|address| (address, Root::Constructor)));
    }
    addresses.extend(image.entry.map(|address| (address, Root::Start)));
    let exports = image.exports.par_iter().with_min_len(4096);
    let hooks = exports.filter(|export| LOAD_HOOKS.iter().any(|hook| export.has_prefix(hook)));
    addresses.par_extend(hooks.map(|export| (export.address, Root::LoadHook)));
    let mut roots: Vec<_> =
        addresses.into_iter().filter_map(|(address, root)| Some((program.starting_at(address)?, root))).collect();
    roots.extend(main(program).map(|id| (id, Root::Start)));
    roots
}

/// The function that an ELF entry stub hands to the C library: the last whose address it takes.
fn main(program: &Program<'_>) -> Option<FunctionId> {
    const LONGEST_STUB: u64 = 128;
    let entry = program.starting_at(program.image.entry.filter(|_| program.image.format == Format::Elf)?)?;
    let is_stub = |&id: &FunctionId| program.function(id).end - program.function(id).start <= LONGEST_STUB;
    // musl's stub passes control to a second one.
    let stubs = std::iter::successors(Some(entry), |&id| program.links(id).iter().find_map(|link| link.local_callee()));
    let taken = |id| {
        let taken = program
            .links(id)
            .iter()
            .filter_map(|link| if let To::Takes(taken) = link.to() { Some(taken) } else { None });
        let mut taken = taken.filter(|&taken| !program.image.initialisers.contains(&program.function(taken).start));
        if program.image.arch == whycrash_isa::Arch::Aarch64 && id == entry { taken.next() } else { taken.next_back() }
    };
    stubs.take(2).take_while(is_stub).find_map(taken)
}

/// The C runtime of Windows runs tables that the linker brackets with two null pointers. Nothing in the headers points
/// to them, but the call that runs one takes the address of its end and then that of its start.
fn windows_constructors(program: &Program<'_>) -> Vec<u64> {
    const LONGEST_CALL: u32 = 16;
    const LARGEST_TABLE: u64 = 1 << 20;
    let image = program.image;
    let table = |start: u64, end: u64| {
        let bracketed = start < end
            && end - start < LARGEST_TABLE
            && [start, end].iter().all(|&slot| image.word_at(slot) == Some(0));
        let pointers = if bracketed { image.pointers_in(start..end) } else { &[] };
        pointers
            .iter()
            .map(|pointer| function_at(program, pointer.slot).map(|id| program.function(id).start))
            .collect::<Option<Vec<_>>>()
    };
    let calls = program.ids().flat_map(|id| program.links(id).windows(3));
    let mut tables: Vec<_> = calls
        .filter_map(|links| match [links[0].to(), links[1].to(), links[2].to()] {
            [To::Data(Access::Address, end), To::Data(Access::Address, start), To::Call(_)]
                if links[2].site - links[0].site <= LONGEST_CALL =>
            {
                Some((start, end))
            }
            _ => None,
        })
        .filter(|&(start, end)| start < end && image.word_at(start) == Some(0) && image.word_at(end) == Some(0))
        .collect();
    tables.sort_unstable();
    tables.dedup_by(|later, earlier| later.0 < earlier.1);
    tables.into_iter().filter_map(|(start, end)| table(start, end)).flatten().collect()
}

fn address_at(image: &Image<'_>, slot: u64) -> Option<u64> {
    image.pointer_at(slot)?.address()
}

fn function_at(program: &Program<'_>, slot: u64) -> Option<FunctionId> {
    program.function_behind(&program.image.pointer_at(slot)?)
}

/// What Python calls through a module's tables, with no check of its own.
#[derive(Default)]
pub struct PythonEntries {
    /// The steps that create the module.
    pub set_up: Vec<FunctionId>,
    pub methods: Vec<FunctionId>,
}

pub fn python_entries(program: &Program<'_>) -> PythonEntries {
    /// Where `m_slots` is in a `PyModuleDef`, and the highest slot that holds a function: `Py_mod_exec`.
    const SLOTS: u64 = 72;
    const EXECUTE: u64 = 2;
    let (image, mut entries) = (program.image, PythonEntries::default());
    let hooks = image.exports.iter().filter(|export| export.has_prefix(b"PyInit_"));
    let hooks: Vec<_> = hooks.filter_map(|export| program.starting_at(export.address)).collect();
    if hooks.is_empty() {
        return entries;
    }
    let definitions = hooks.iter().flat_map(|&id| program.links(id).iter().take(8));
    for definition in definitions
        .filter_map(|link| if let To::Data(Access::Address, address) = link.to() { Some(address) } else { None })
    {
        let slots = address_at(image, definition + SLOTS)
            .into_iter()
            .flat_map(|first| (0..8).map(move |index| first.wrapping_add(16 * index)));
        let slots =
            slots.map_while(|slot| image.word_at(slot).filter(|kind| (1..16).contains(kind)).map(|kind| (kind, slot)));
        entries
            .set_up
            .extend(slots.filter(|slot| slot.0 <= EXECUTE).filter_map(|slot| function_at(program, slot.1 + 8)));
    }
    let follows_name =
        |pair: &&[Pointer]| pair[0].slot + 8 == pair[1].slot && is_method(image, pair[0].target, pair[1].slot);
    entries.methods = image
        .pointers()
        .windows(2)
        .filter(follows_name)
        .filter_map(|pair| function_at(program, pair[1].slot))
        .collect();
    entries
}

/// Whether `name` and the pointer at `slot` start a `PyMethodDef`.
fn is_method(image: &Image<'_>, name: Target, slot: u64) -> bool {
    /// The `METH_*` flags that say how arguments are passed, and all of them.
    const CONVENTIONS: u64 = 0x8d;
    const METHOD_FLAGS: u64 = 0x2ff;
    const LONGEST_NAME: usize = 256;
    let is_text = |address: u64| {
        let bytes = image.bytes_at(address);
        let length = bytes.iter().take(LONGEST_NAME).take_while(|byte| byte.is_ascii_graphic()).count();
        image.code_at(address).is_none() && length > 0 && bytes.get(length) == Some(&0)
    };
    image.word_at(slot + 8).is_some_and(|flags| flags & CONVENTIONS != 0 && flags & !METHOD_FLAGS == 0)
        && image.pointer_at(slot + 8).is_none()
        && matches!(name, Target::Address(name) if is_text(name))
        && (image.word_at(slot + 16) == Some(0) || address_at(image, slot + 16).is_some())
}

/// Whether the function at `index` of `id`'s links is handed to something that will call it.
pub fn is_callback(program: &Program<'_>, id: FunctionId, index: usize, visit: Visit) -> bool {
    /// A `main` this short only hands the real one to a runtime, as Rust's does.
    const LONGEST_SHIM: u64 = 96;
    let is_shim = visit.root == Root::Start
        && visit.from.is_none()
        && program.function(id).end - program.function(id).start <= LONGEST_SHIM;
    let next_call = program.links(id)[index..].iter().take(6).find_map(|link| link.callee());
    is_shim || next_call.is_some_and(|callee| program.role(callee) == Some(Role::CallsBack))
}

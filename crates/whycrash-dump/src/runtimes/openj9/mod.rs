//! OpenJ9, read through its `J9RAS` anchor and the layouts that it loaded at start-up.
//!
//! This gives the failing thread, its registers and the heap. Java frames come from the javacore.

mod blob;
mod failure;
mod heap;
mod javacore;
mod objects;
mod threads;

use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use whycrash_model::{Crash, Fact, RuntimeKind};

use self::heap::Heap;
pub use self::javacore::javacore_beside;
use self::threads::VmThread;
use super::layouts::Layouts;
use super::pointer::Pointer;
use super::{ManagedPlace, ManagedRuntime, Unreadable, search};
use crate::{Process, ThreadState};

const SOURCE: &str = "core: OpenJ9's own structures";
/// The start of `J9RAS`, which must be read before any layout is known.
const EYECATCHER: &[u8] = b"J9VMRAS\0";
const BIT_PATTERN: u64 = 0xaa55_aa55_aa55_aa55;
const BLOB_OFFSET: u64 = 0x18;
/// Copies of the eyecatcher that are tried. The VM has one anchor, and a few strings like it.
const MOST_CANDIDATES: usize = 64;
const MOST_PROPERTIES: usize = 1 << 12;

struct OpenJ9 {
    layouts: Layouts,
    anchor: u64,
    /// The address of each `J9VMThread`, by the system's id for it.
    threads: FxHashMap<u64, u64>,
    heap: OnceLock<Option<Heap>>,
}

pub(super) fn is_loaded(process: &Process) -> bool {
    process.modules().iter().any(|module| module.name().trim_start_matches("lib").starts_with("j9vm2"))
}

pub(super) fn recognise(process: &Process) -> Option<Box<dyn ManagedRuntime>> {
    is_loaded(process).then(|| match OpenJ9::read(process) {
        Some(vm) => Box::new(vm),
        None => Unreadable::boxed(RuntimeKind::Openj9, "the layouts of its j9ddr.dat are not in the dump"),
    })
}

impl OpenJ9 {
    fn read(process: &Process) -> Option<Self> {
        // The VM puts the anchor as low in memory as it can, so the search is short.
        let ranges = process.dumped().segments().iter().map(|segment| segment.range);
        let is_anchor = |address: &u64| process.unsigned(address.wrapping_add(8), 8) == Some(BIT_PATTERN);
        let anchor = search::markers(process, ranges, EYECATCHER).take(MOST_CANDIDATES).find(is_anchor)?;
        let start = process.pointer(anchor.checked_add(BLOB_OFFSET)?)?;
        let header = blob::Header::parse(&process.bytes(start, blob::HEADER_SIZE), process.words)?;
        let layouts = blob::parse(&process.bytes(start, header.size), process.words)?;
        let threads = Pointer::new(process, &layouts, anchor).pointer("J9RAS.vm").into_iter().flat_map(VmThread::all);
        let threads = threads.filter_map(|thread| Some((thread.id()?, thread.0.address))).collect();
        Some(Self { layouts, anchor, threads, heap: OnceLock::new() })
    }

    fn anchor<'a>(&'a self, process: &'a Process) -> Pointer<'a> {
        Pointer::new(process, &self.layouts, self.anchor)
    }
}

impl ManagedRuntime for OpenJ9 {
    fn thread_name(&self, process: &Process, thread: &ThreadState) -> Option<String> {
        VmThread(self.anchor(process).at(*self.threads.get(&thread.id?)?)).name()
    }

    fn describe(&self, process: &Process, crash: &mut Crash) {
        let anchor = self.anchor(process);
        crash.runtime.kind = Some(RuntimeKind::Openj9);
        let version = anchor.pointer("J9RAS.vm").and_then(|vm| system_property(vm, "java.vm.version"));
        crash.runtime.version =
            version.and_then(|text| Some(Fact::stated(text.strip_prefix("openj9-")?.to_owned(), SOURCE)));
        // On Linux the VM forks to dump core, so the dump has the ids of a child with one thread.
        let own_id = anchor.field("J9RAS.pid").and_then(|id| u32::try_from(id.word()?).ok());
        crash.process.id = own_id.or(crash.process.id);
        if let Some(record) = anchor.pointer("J9RAS.crashInfo") {
            failure::describe(record, crash);
        }
    }

    fn locate(&self, process: &Process, address: u64) -> Option<ManagedPlace> {
        let anchor = self.anchor(process);
        self.heap.get_or_init(|| Heap::read(anchor.pointer("J9RAS.vm")?)).as_ref()?.locate(anchor.at(address))
    }
}

/// The properties are in a pool: a list of puddles, each an array of slots.
fn system_property(vm: Pointer, name: &str) -> Option<String> {
    let pool = vm.pointer("J9JavaVM.systemProperties")?;
    let (count, size) = (pool.field("J9Pool.elementsPerPuddle")?.word()?, pool.field("J9Pool.elementSize")?.word()?);
    let link = |field: Option<_>| Pointer::self_relative(field?, vm.word_size());
    let first = link(link(pool.field("J9Pool.puddleList"))?.field("J9PoolPuddleList.nextPuddle"));
    let puddles = std::iter::successors(first, |puddle| link(puddle.field("J9PoolPuddle.nextPuddle")));
    let arrays = puddles
        .take(MOST_PROPERTIES)
        .filter_map(|puddle| puddle.field("J9PoolPuddle.firstElementAddress")?.self_relative(4));
    let mut slots =
        arrays.flat_map(|array| (0..count).map(move |index| array.element(index, size))).take(MOST_PROPERTIES);
    let text = |slot: Pointer, field| slot.pointer(field)?.c_string(256);
    text(
        slots.find(|slot| text(*slot, "J9VMSystemProperty.name").as_deref() == Some(name))?,
        "J9VMSystemProperty.value",
    )
}

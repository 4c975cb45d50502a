//! HotSpot, read through the tables that it exports for its serviceability agent.

mod code_cache;
mod fatal_error;
mod flags;
mod frames;
mod methods;
mod objects;
mod stream;
mod tables;
mod threads;

use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use whycrash_model::{Activity, Crash, Fact, FrameKind, RuntimeKind};

use self::code_cache::{Blob, Heap};

use self::frames::Walker;
use self::objects::Objects;
use super::layouts::Layouts;
use super::pointer::Pointer;
use super::{ManagedPlace, ManagedRuntime, ThreadWalker, Unreadable, search};
use crate::{Process, ThreadState};

const SOURCE: &str = "core: HotSpot's own structures";

struct HotSpot {
    /// The load base of `libjvm`.
    library: u64,
    layouts: Layouts,
    /// The feature release: 8, 17, 25.
    release: u64,
    code_heaps: Vec<Heap>,
    /// The address of each `JavaThread`, by the system's id for it.
    threads: FxHashMap<u64, u64>,
    objects: OnceLock<Objects>,
}

pub(super) fn recognise(process: &Process) -> Option<Box<dyn ManagedRuntime>> {
    let library =
        process.modules().iter().find(|module| matches!(module.name(), "libjvm.so" | "libjvm.dylib" | "jvm.dll"))?;
    // OpenJ9 has a library of that name too.
    if super::openj9::is_loaded(process) {
        return None;
    }
    let none = Layouts::default();
    let exports = |name: &str| Some(Pointer::new(process, &none, search::export(process, library, name)?));
    let Some(layouts) = tables::read(&exports) else {
        return Some(Unreadable::boxed(RuntimeKind::Hotspot, "its tables of structures are not in the dump"));
    };
    let vm = Pointer::new(process, &layouts, 0);
    // JDK 8's is that of the VM, 25.
    let major = vm.global("Abstract_VM_Version._vm_major_version").and_then(|major| major.unsigned(4));
    let release = if layouts.value("CodeCache._heap").is_some() { 8 } else { major.unwrap_or(0) };
    let (code_heaps, threads) = (Heap::all(vm).unwrap_or_default(), threads::by_id(vm));
    Some(Box::new(HotSpot {
        library: library.range.start,
        layouts,
        release,
        code_heaps,
        threads,
        objects: OnceLock::new(),
    }))
}

impl HotSpot {
    fn at<'a>(&'a self, process: &'a Process, address: u64) -> Pointer<'a> {
        Pointer::new(process, &self.layouts, address)
    }

    fn objects(&self, process: &Process) -> &Objects {
        self.objects.get_or_init(|| Objects::new(self.at(process, 0), self.release))
    }

    fn code_heap(&self, address: u64) -> Option<&Heap> {
        self.code_heaps.iter().find(|heap| heap.contains(address))
    }

    fn blob_at<'a>(&'a self, process: &'a Process, address: u64) -> Option<Blob<'a>> {
        self.code_heap(address)?.blob_at(self.at(process, address))
    }

    fn java_thread<'a>(&'a self, process: &'a Process, id: Option<u64>) -> Option<Pointer<'a>> {
        Some(self.at(process, *self.threads.get(&id?)?))
    }

    /// `17.0.15` of `17.0.15+6-Debian-1`, and `1.8.0_472` of `25.472-b08`.
    fn version(&self, process: &Process) -> Option<String> {
        let text = self.at(process, 0).global("Abstract_VM_Version._s_vm_release")?.follow()?.c_string(256)?;
        let numbers = text.split(|character: char| !character.is_ascii_digit() && character != '.').next()?;
        Some(match numbers.strip_prefix("25.").filter(|_| self.release == 8) {
            Some(update) => format!("1.8.0_{update}"),
            None => numbers.to_owned(),
        })
    }
}

impl ManagedRuntime for HotSpot {
    fn walker<'a>(&'a self, process: &'a Process, thread: &ThreadState) -> Option<Box<dyn ThreadWalker + 'a>> {
        Some(Box::new(Walker::new(self, process, thread)))
    }

    fn thread_name(&self, process: &Process, thread: &ThreadState) -> Option<String> {
        match self.java_thread(process, thread.id) {
            Some(java_thread) => threads::java_name(java_thread, self.objects(process)),
            None => threads::internal_name(self.at(process, 0), thread),
        }
    }

    fn describe(&self, process: &Process, crash: &mut Crash) {
        crash.runtime.kind = Some(RuntimeKind::Hotspot);
        crash.runtime.version = self.version(process).map(|version| Fact::stated(version, SOURCE));
        let thread = crash.crashed_thread().and_then(|thread| self.java_thread(process, thread.id));
        crash.runtime.compiling =
            thread.and_then(threads::method_being_compiled).map(|name| Fact::stated(name, SOURCE));
        if crash.frames().first().is_some_and(|frame| frame.kind == FrameKind::Stub) {
            crash.runtime.activity = Some(Fact::stated(Activity::Runtime, "frame 0"));
        }
        if let Some(observation) = fatal_error::read(self.at(process, self.library), crash) {
            crash.observe(observation, "core: HotSpot's record of its fatal error");
        }
    }

    fn locate(&self, process: &Process, address: u64) -> Option<ManagedPlace> {
        if self.code_heap(address).is_none() {
            return self.objects(process).locate(self.at(process, address));
        }
        Some(match self.blob_at(process, address) {
            Some(blob) => ManagedPlace::Code(frames::of_blob(&blob, address, false, self.release)),
            None => ManagedPlace::Region("free space in the JVM's code cache".into()),
        })
    }
}

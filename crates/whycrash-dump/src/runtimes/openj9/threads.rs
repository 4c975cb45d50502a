//! The VM's threads.

use whycrash_model::{Activity, AddressRange};

use crate::runtimes::pointer::Pointer;

const MOST_THREADS: usize = 1 << 16;
const LONGEST_NAME: usize = 1024;

/// A `J9VMThread`.
#[derive(Clone, Copy)]
pub(super) struct VmThread<'a>(pub Pointer<'a>);

impl<'a> VmThread<'a> {
    /// The threads form a ring.
    pub fn all(vm: Pointer<'a>) -> impl Iterator<Item = Self> {
        let main = vm.pointer("J9JavaVM.mainThread");
        let next = move |thread: &Pointer<'a>| {
            thread.pointer("J9VMThread.linkNext").filter(|next| Some(next.address) != main.map(|main| main.address))
        };
        std::iter::successors(main, next).take(MOST_THREADS).map(Self)
    }

    pub fn id(self) -> Option<u64> {
        self.0.pointer("J9VMThread.osThread")?.field("J9AbstractThread.tid")?.word()
    }

    pub fn name(self) -> Option<String> {
        self.0.pointer("J9VMThread.omrVMThread")?.pointer("OMR_VMThread.threadName")?.c_string(LONGEST_NAME)
    }

    /// What it declared that it was doing. Most of the time it declares nothing.
    pub fn activity(self) -> Option<Activity> {
        let state = self.0.pointer("J9VMThread.omrVMThread")?.field("OMR_VMThread.vmState")?.word()?;
        let constant = |name: &str| self.0.layouts.value(&format!("J9VMThread.J9VMSTATE_{name}"));
        let major = state & constant("MAJOR")?;
        let known = [
            ("INTERPRETER", Activity::Interpreter),
            ("GC", Activity::Gc),
            ("JNI", Activity::NativeLibrary),
            ("JIT", Activity::JitCompiler),
        ];
        known.into_iter().find(|(name, _)| constant(name) == Some(major)).map(|(_, activity)| activity)
    }

    /// The parts of its two allocation buffers that hold no objects yet.
    pub fn unused_buffers(self) -> impl Iterator<Item = AddressRange> {
        let buffers = [
            ["J9VMThread.heapAlloc", "J9VMThread.heapTop", "J9VMThread.allocateThreadLocalHeap"],
            ["J9VMThread.nonZeroHeapAlloc", "J9VMThread.nonZeroHeapTop", "J9VMThread.nonZeroAllocateThreadLocalHeap"],
        ];
        buffers.into_iter().filter_map(move |[next, top, record]| {
            // To force the slow way of allocating, the VM makes the buffer look full, and keeps the true bound aside.
            let bound = |own, kept| self.0.field(record)?.pointer(kept).or_else(|| self.0.pointer(own));
            let start = bound(next, "J9ModronThreadLocalHeap.realHeapAlloc")?.address;
            let end = bound(top, "J9ModronThreadLocalHeap.realHeapTop")?.address;
            (start < end).then_some(AddressRange { start, end })
        })
    }
}

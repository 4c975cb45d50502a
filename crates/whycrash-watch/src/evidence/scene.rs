//! A process that is stopped, and reading it as a dump.

use std::sync::Arc;

use whycrash_binary::Modules;
use whycrash_dump::elf_core::ElfCore;
use whycrash_dump::{Dump, Source, Threads};
use whycrash_model::{Crash, Frame, MappingKind};

use super::{LiveCore, Snapshot, ThreadState};
use crate::kernel::Pid;
use crate::kernel::procfs::{self, Area, Memory};
use crate::traps::Planted;

/// A process as it is now.
pub struct Scene<'a> {
    pub process: Pid,
    /// The thread under whose id `/proc` describes it.
    pub live_thread: Pid,
    /// Its stopped threads.
    pub threads: Vec<ThreadState>,
    pub areas: Vec<Area>,
    pub memory: Option<Arc<Memory>>,
    pub planted: &'a Planted,
    pub modules: Arc<Modules>,
}

impl Scene<'_> {
    /// Its id in its own PID namespace, which is the one that its signals carry.
    pub fn own_id(&self) -> Pid {
        procfs::own_id(self.process).unwrap_or(self.process)
    }

    /// The process with one thread put back as it was at `snapshot`.
    pub fn dump(&self, snapshot: &Snapshot) -> Option<(LiveCore, Dump)> {
        let others: Vec<_> = self.threads.iter().filter(|state| state.thread != snapshot.state.thread).collect();
        let core = LiveCore::new(self, snapshot, &others);
        Some((core.clone(), self.open(core)?))
    }

    fn open(&self, core: LiveCore) -> Option<Dump> {
        let start_of =
            |label: &str| core.areas.iter().find(|area| area.name.as_os_str() == label).map(|area| area.range.start);
        let heap = start_of("[heap]");
        let (size, read) = core.into_reader();
        let source = Source::computed(format!("process {}", self.process), size, read);
        let mut process = ElfCore::parse(Arc::new(source)).ok()?.process(self.modules.clone()).ok()?;
        for thread in &mut process.threads {
            thread.name = thread.id.and_then(|id| procfs::name(id as Pid));
        }
        process.facts.all_mappings_known = !self.areas.is_empty();
        if let Some(mapping) = process.facts.mappings.iter_mut().find(|mapping| Some(mapping.range.start) == heap) {
            mapping.kind = MappingKind::Heap;
        }
        Some(Dump::from_process(process))
    }

    /// The facts of one of its dumps.
    pub fn crash(&self, dump: &Dump, threads: Threads) -> Crash {
        let mut crash = dump.crash(threads);
        crash.process.id = Some(self.own_id() as u32);
        crash
    }

    /// The frames of the thread of `snapshot`, those of handlers included.
    pub fn frames_at(&self, snapshot: &Snapshot) -> Vec<Frame> {
        let dump = self.open(LiveCore::new(self, snapshot, &[]));
        dump.and_then(|dump| Some(dump.thread(dump.process().threads.first()?).frames)).unwrap_or_default()
    }

    pub fn frames_from(&self, state: &ThreadState) -> Vec<Frame> {
        self.frames_at(&Snapshot::new(state.clone(), None))
    }

    /// The instruction at the pc of `snapshot`, and what follows it.
    pub fn original_code(&self, snapshot: &Snapshot) -> [u8; 16] {
        let mut code = [0; 16];
        LiveCore::new(self, snapshot, &[]).read(snapshot.state.registers.pc(), &mut code);
        code
    }
}

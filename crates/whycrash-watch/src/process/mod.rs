//! One traced process, and what is done at each of its events.

mod context;
mod hooks;
mod pause;
mod reports;
mod restart;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use libc::c_int;

use crate::evidence::{Faults, FloatHistory};
use crate::kernel::procfs::Memory;
use crate::kernel::ptrace::{Event, Pace, Tracee};
use crate::kernel::{Pid, signals};
use crate::traps::Planted;
pub use context::Context;
use hooks::Step;
use pause::Pause;
pub use pause::{Conclusion, Purpose, Visit};

/// The signals of which a process can be said to crash.
const CRASH_SIGNALS: [c_int; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGABRT, libc::SIGSYS];

#[derive(Default)]
struct Thread {
    /// How it goes on, while it is held in a stop.
    parked: Option<(Pace, c_int)>,
    /// Whether it stops at system calls, because the loader is mapping modules.
    is_loading: bool,
    /// The trap that it is stepping over.
    step: Option<Step>,
    /// The lacking instruction that it was last allowed to run.
    retried: Option<u64>,
    float_history: FloatHistory,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Watched,
    /// Another tracer has it.
    Away,
    /// It is ending, and nothing more is to be said of it.
    Done,
}

pub struct Process {
    pub id: Pid,
    pub run: u64,
    /// The other tracers that have asked for it.
    pub visits: Vec<Visit>,
    state: State,
    pause: Option<Pause>,
    /// Whether its crash has been reported.
    reported: bool,
    /// Whether it was made by `vfork`, and still uses its parent's memory.
    borrows_memory: bool,
    threads: BTreeMap<Tracee, Thread>,
    first_at_exit: Option<Tracee>,
    memory: OnceCell<Option<Arc<Memory>>>,
    planted: Planted,
    faults: Faults,
}

impl Process {
    pub fn new(id: Pid, run: u64) -> Self {
        Self {
            id,
            run,
            visits: Vec::new(),
            state: State::default(),
            pause: None,
            reported: false,
            borrows_memory: false,
            threads: BTreeMap::from([(Tracee(id), Thread::default())]),
            first_at_exit: None,
            memory: OnceCell::new(),
            planted: Planted::default(),
            faults: Faults::default(),
        }
    }

    /// The child that `spawner` has forked.
    pub fn fork(&self, id: Pid, spawner: Tracee, borrows_memory: bool) -> Self {
        let threads = BTreeMap::from([(Tracee(id), self.heir_of(spawner))]);
        Self { threads, borrows_memory, planted: self.planted.clone(), ..Self::new(id, self.run) }
    }

    pub fn add_thread(&mut self, thread: Tracee, spawner: Tracee) {
        self.threads.insert(thread, self.heir_of(spawner));
    }

    /// A new thread starts with its parent's floating-point mode.
    fn heir_of(&self, spawner: Tracee) -> Thread {
        let float_history = self.threads.get(&spawner).map(|parent| parent.float_history.clone());
        Thread { float_history: float_history.unwrap_or_default(), ..Thread::default() }
    }

    pub fn forget_thread(&mut self, thread: Tracee) {
        self.threads.remove(&thread);
    }

    pub fn is_away(&self) -> bool {
        self.state == State::Away
    }

    /// Whether something is due that no event may announce.
    pub fn is_waiting(&self) -> bool {
        self.is_away() || self.pause.is_some()
    }

    /// Ends it without a report, unless it is dying already.
    pub fn kill(&mut self) {
        if self.is_dying() {
            return;
        }
        signals::send(self.id, libc::SIGKILL);
        self.pause = None;
        if self.state == State::Watched {
            self.state = State::Done;
        }
    }

    /// The id under which `/proc` describes it. The first thread's does not serve once that has ended.
    fn live_thread(&self) -> Pid {
        self.threads.keys().next().map_or(self.id, |thread| thread.0)
    }

    fn memory(&self) -> Option<&Arc<Memory>> {
        self.memory.get_or_init(|| Memory::open(self.live_thread()).map(Arc::new)).as_ref()
    }

    pub fn handle(&mut self, thread: Tracee, event: Event, context: &mut Context<'_>) {
        match event {
            Event::Signal(signal) => {
                let signal = self.receive_signal(thread, signal, context);
                self.go_on(thread, signal);
            }
            Event::GroupStop(_) => self.hold_or_resume(thread, Pace::Listen, 0),
            Event::Interrupted => {
                if self.pause.is_some() {
                    restart::undo_interruption(thread, context.pretence.is_some());
                }
                self.go_on(thread, 0);
            }
            Event::Syscall => {
                self.pass_syscall(thread, context);
                self.go_on(thread, 0);
            }
            Event::Executed => {
                self.start_program(thread, context);
                self.go_on(thread, 0);
            }
            Event::Exiting => self.reach_exit(thread, context),
            Event::Spawned { .. } | Event::Ended(_) => {}
        }
    }

    /// Returns the signal that the thread is to get, or 0 if it was one of our traps.
    fn receive_signal(&mut self, thread: Tracee, signal: c_int, context: &mut Context<'_>) -> c_int {
        let Some(info) = thread.signal_info() else { return signal };
        if self.absorb_trap(thread, &info, context) {
            return 0;
        }
        if CRASH_SIGNALS.contains(&signal) {
            let memory = self.memory().cloned();
            self.faults.record(thread, info, memory.as_deref());
        } else {
            restart::undo_interruption(thread, context.pretence.is_some());
        }
        signal
    }

    fn start_program(&mut self, thread: Tracee, context: &mut Context<'_>) {
        let (visits, pause) = (std::mem::take(&mut self.visits), self.pause.take().filter(|pause| !pause.is_death()));
        *self = Self { visits, pause, state: self.state, ..Self::new(self.id, self.run) };
        if let Some(explanation) = crate::privileges::check_process(self.id) {
            context.note_withheld_privilege(explanation);
        }
        self.plant_first_traps(thread, context);
    }

    /// Lets a stopped thread run, with `signal` unless that is 0.
    pub fn go_on(&mut self, thread: Tracee, signal: c_int) {
        let pace = match self.threads.get(&thread) {
            Some(Thread { step: Some(_), .. }) => Pace::Step,
            Some(Thread { is_loading: true, .. }) => Pace::ToSyscall,
            _ => Pace::Freely,
        };
        self.hold_or_resume(thread, pace, signal);
    }
}

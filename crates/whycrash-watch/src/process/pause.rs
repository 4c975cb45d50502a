//! Stopping all threads of a process: as it dies, at a time-out, and to stop tracing it.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use libc::c_int;

use super::reports::crash_signal;
use super::{Context, Process, State, Thread};
use crate::kernel::ptrace::{Ending, Pace, Tracee};
use crate::kernel::{Pid, procfs, signals};

/// How long to wait for a thread that does not stop, such as one that waits for a disk or for its `vfork` child.
const PATIENCE: Duration = Duration::from_secs(3);

/// Why a process is paused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It is ending, perhaps of a fault.
    Death(Ending),
    /// Its run has timed out.
    Timeout,
    /// Another tracer wants it.
    Visit,
    /// It has outlived the command.
    Release,
}

pub struct Pause {
    purpose: Purpose,
    since: Instant,
}

impl Pause {
    pub fn is_death(&self) -> bool {
        matches!(self.purpose, Purpose::Death(_))
    }
}

/// Another tracer's claim to a process.
pub struct Visit {
    /// The thread that traces.
    pub tracer: Pid,
    /// The run whose listener has the request.
    pub run: u64,
    /// Its `ptrace` call, until that is allowed.
    pub request: Option<u64>,
}

/// A process is no longer traced.
pub struct Conclusion {
    /// Whether that is for good.
    pub released: bool,
}

impl Process {
    pub(super) fn is_dying(&self) -> bool {
        self.state == State::Done || self.pause.as_ref().is_some_and(Pause::is_death)
    }

    pub fn pause(&mut self, purpose: Purpose) {
        if self.is_dying() {
            return;
        }
        self.pause = Some(Pause { purpose, since: Instant::now() });
        self.threads.iter().filter(|(_, state)| state.parked.is_none()).for_each(|(thread, _)| thread.interrupt());
    }

    pub fn expect_visit(&mut self, visit: Visit) {
        self.visits.retain(|earlier| earlier.request.is_some() || earlier.tracer != visit.tracer);
        self.visits.push(visit);
        if self.state == State::Watched && self.pause.is_none() {
            self.pause(Purpose::Visit);
        }
    }

    pub(super) fn hold_or_resume(&mut self, thread: Tracee, pace: Pace, signal: c_int) {
        let holds = self.pause.as_ref().is_some_and(|pause| !pause.is_death());
        match self.threads.get_mut(&thread).filter(|_| holds) {
            // An interruption overtakes the signal of a trap that was just hit. That signal must not outlast us.
            Some(_) if has_pending_trap(thread) => {
                thread.resume(if pace == Pace::Listen { Pace::Freely } else { pace }, signal)
            }
            Some(state) => state.parked = Some((pace, signal)),
            None => thread.resume(pace, signal),
        }
    }

    /// Holds a thread at its exit, where the memory is still there, if the process may be dying of a fault.
    pub(super) fn reach_exit(&mut self, thread: Tracee, context: &mut Context<'_>) {
        let ending = Ending::from_status(thread.event_message().unwrap_or(0));
        let syscall = thread.syscall();
        let ends_process = match ending {
            Ending::Signalled(_) => true,
            // The threads that another's `execve` ends have status 0 too, and it waits for them.
            Ending::Exited(0) => syscall == Some(libc::SYS_exit_group),
            Ending::Exited(_) => syscall != Some(libc::SYS_exit),
        };
        if ends_process && !self.is_dying() {
            self.note_generated_code(thread.0, context);
            self.first_at_exit = Some(thread);
            if !self.reported && (crash_signal(ending).is_some() || !self.faults.is_empty()) {
                self.pause = Some(Pause { purpose: Purpose::Death(ending), since: Instant::now() });
                self.threads.values_mut().for_each(|state| state.parked = None);
            } else {
                (self.state, self.pause) = (State::Done, None);
            }
        }
        match self.threads.get_mut(&thread).filter(|_| self.pause.as_ref().is_some_and(Pause::is_death)) {
            Some(state) => state.parked = Some((Pace::Freely, 0)),
            None => {
                self.forget_thread(thread);
                thread.resume(Pace::Freely, 0);
            }
        }
    }

    /// Does what it was paused for, if every thread has stopped.
    pub fn conclude_pause(&mut self, context: &mut Context<'_>) -> Option<Conclusion> {
        let all_parked = self.threads.values().all(|state| state.parked.is_some());
        let purpose = self.pause.take_if(|pause| all_parked || pause.since.elapsed() > PATIENCE)?.purpose;
        match purpose {
            Purpose::Death(ending) => {
                self.report_death(ending, context);
                self.state = State::Done;
                std::mem::take(&mut self.threads).into_keys().for_each(|thread| thread.resume(Pace::Freely, 0));
                None
            }
            Purpose::Timeout => {
                self.report_timeout(context);
                self.kill();
                None
            }
            Purpose::Visit | Purpose::Release => {
                if purpose == Purpose::Visit {
                    self.report_handled_fault(context);
                }
                self.detach();
                Some(Conclusion { released: purpose == Purpose::Release })
            }
        }
    }

    fn detach(&mut self) {
        if let Some(stopped) = self.parked_threads().next().filter(|_| !self.borrows_memory) {
            self.planted.lift_breakpoints(stopped, self.memory().map(AsRef::as_ref));
        }
        for (thread, state) in std::mem::take(&mut self.threads) {
            thread.resume(Pace::Detach, state.parked.map_or(0, |(_, signal)| signal));
        }
        self.state = State::Away;
    }

    pub(super) fn parked_threads(&self) -> impl Iterator<Item = Tracee> {
        self.threads.iter().filter(|(_, state)| state.parked.is_some()).map(|(thread, _)| *thread)
    }

    /// Traces it again after a visit, and returns its threads. Empty if it cannot be traced yet.
    pub fn seize_again(&mut self, context: &mut Context<'_>) -> Vec<Pid> {
        loop {
            let unknown = procfs::threads(self.id).into_iter().map(Tracee);
            let unknown: Vec<Tracee> = unknown.filter(|thread| !self.threads.contains_key(thread)).collect();
            let seized: Vec<Tracee> = unknown.into_iter().filter(|thread| thread.seize().is_ok()).collect();
            if seized.is_empty() {
                break;
            }
            self.threads.extend(seized.into_iter().map(|thread| (thread, Thread::default())));
        }
        if !self.threads.is_empty() {
            self.state = State::Watched;
            self.visits.clear();
            // It may run another program by now.
            (self.memory, self.planted) = (OnceCell::new(), Default::default());
            self.plant_traps(context);
        }
        self.threads.keys().map(|thread| thread.0).collect()
    }
}

fn has_pending_trap(thread: Tracee) -> bool {
    let traps = signals::bit(libc::SIGTRAP) | signals::bit(libc::SIGSEGV);
    procfs::bit_set(thread.0, "SigPnd") & !procfs::bit_set(thread.0, "SigBlk") & traps != 0
}

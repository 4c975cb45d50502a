//! The event loop. One thread traces every run, since only the thread that attached may steer a tracee.

mod relay;
mod requests;
mod runs;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout};

use crate::Error;
use crate::kernel::ptrace::{self, Event, Pace, Tracee};
use crate::kernel::seccomp::Filter;
use crate::kernel::signals::Catcher;
use crate::kernel::{Pid, procfs};
use crate::process::{Context, Process};
use relay::Relay;
use runs::Run;

/// How often the clocks are looked at while something waits on one.
const TICK: Duration = Duration::from_millis(10);
/// How long a new thread waits for its parent's event, which never comes if the parent is killed just then.
const CLAIM_PATIENCE: Duration = Duration::from_secs(1);
/// Bounds a turn of the loop, so that a storm of events cannot starve signals and time-outs.
const EVENTS_PER_TURN: usize = 64;

pub struct Session<'a> {
    context: Context<'a>,
    catcher: Catcher,
    filter: Option<Filter>,
    relay: Relay,
    runs: BTreeMap<u64, Run>,
    runs_started: u64,
    /// Set when no more runs are to start or be reported.
    abandoned: bool,
    processes: HashMap<Pid, Process>,
    /// The process of each thread.
    owners: HashMap<Pid, Pid>,
    /// New threads that stopped before their parent told of them.
    unclaimed: HashMap<Pid, (Event, Instant)>,
}

impl<'a> Session<'a> {
    pub fn new(context: Context<'a>) -> Result<Self, Error> {
        Ok(Self {
            catcher: Catcher::install()?,
            filter: Filter::is_supported().then(|| Filter::new(context.pretence.is_some())),
            context,
            relay: Relay::default(),
            runs: BTreeMap::new(),
            runs_started: 0,
            abandoned: false,
            processes: HashMap::new(),
            owners: HashMap::new(),
            unclaimed: HashMap::new(),
        })
    }

    /// Returns the signal that cut a series short.
    pub fn run(mut self) -> Result<Option<i32>, Error> {
        let mut failure = None;
        let mut next_tick = Instant::now();
        loop {
            if let Err(error) = self.start_runs() {
                failure = Some(error);
                self.abandon();
            }
            if self.runs.is_empty() {
                return failure.map_or(Ok(self.relay.interruption), Err);
            }
            self.receive_signals();
            let events = std::iter::from_fn(ptrace::next_event).take(EVENTS_PER_TURN);
            let is_busy = events.map(|(thread, event)| self.dispatch(thread, event)).count() == EVENTS_PER_TURN;
            if Instant::now() >= next_tick {
                self.tick(is_busy);
                next_tick = Instant::now() + TICK / 2;
            }
            match self.finish_runs() {
                Ok(any_finished) => self.wait(is_busy || any_finished),
                Err(error) => {
                    failure = Some(error);
                    self.abandon();
                }
            }
        }
    }

    /// Sleeps until something happens, and answers the system calls that wait for us.
    fn wait(&mut self, has_work: bool) {
        let is_ticking = self.relay.is_waiting()
            || !self.unclaimed.is_empty()
            || self.runs.values().any(Run::is_ending)
            || self.processes.values().any(Process::is_waiting);
        let until_timeout = self.runs.values().filter_map(Run::time_left).min().map(|left| left.max(TICK));
        let sleep = if has_work { Some(Duration::ZERO) } else { is_ticking.then_some(TICK).or(until_timeout) };
        let timeout = sleep.map_or(PollTimeout::NONE, |sleep| sleep.try_into().unwrap_or(PollTimeout::MAX));

        let listeners = self.runs.iter().filter_map(|(number, run)| Some((*number, run.listener()?.readiness())));
        let (numbers, descriptors): (Vec<u64>, Vec<_>) = listeners.unzip();
        let descriptors = descriptors.into_iter().chain([self.catcher.readiness()]);
        let mut descriptors: Vec<_> = descriptors.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        let _ = nix::poll::poll(&mut descriptors, timeout);
        let readiness: Vec<_> =
            descriptors.iter().map(|source| source.revents().unwrap_or(PollFlags::empty())).collect();
        for (number, flags) in numbers.into_iter().zip(readiness) {
            if flags.contains(PollFlags::POLLIN) {
                self.answer_request(number);
            } else if !flags.is_empty()
                && let Some(run) = self.runs.get_mut(&number)
            {
                run.close_listener();
            }
        }
    }

    fn tick(&mut self, is_busy: bool) {
        self.relay_signals();
        self.enforce_deadlines();
        let waiting: Vec<Pid> =
            self.processes.values().filter(|process| process.is_waiting()).map(|one| one.id).collect();
        for process in waiting {
            self.settle(process);
            self.take_back(process, None);
        }
        if !is_busy {
            for (thread, (event, _)) in self.unclaimed.extract_if(|_, (_, since)| since.elapsed() > CLAIM_PATIENCE) {
                let_go(Tracee(thread), event);
            }
        }
    }

    fn dispatch(&mut self, thread: Tracee, event: Event) {
        let Some(process) = self.owners.get(&thread.0).and_then(|owner| self.processes.get_mut(owner)) else {
            // As PID 1 we also collect orphans that we never traced.
            match event {
                Event::Ended(_) => drop(self.unclaimed.remove(&thread.0)),
                Event::Exiting => thread.resume(Pace::Freely, 0),
                _ => drop(self.unclaimed.insert(thread.0, (event, Instant::now()))),
            }
            return;
        };
        let (id, run) = (process.id, process.run);
        let is_root = self.runs.get(&run).is_some_and(|run| run.root() == Some(id));
        if is_root {
            self.relay.observe_root(thread, event);
        }
        match event {
            Event::Ended(ending) => {
                self.owners.remove(&thread.0);
                process.forget_thread(thread);
                if thread.0 == id {
                    process.note_unseen_end(ending, &mut self.context);
                    self.forget_process(id);
                    if is_root {
                        self.end_root(run, ending);
                    }
                }
            }
            _ if process.is_away() => let_go(thread, event),
            Event::Spawned { by_vfork } => self.adopt(id, thread, by_vfork),
            Event::Executed => {
                if let Some(former) = thread.event_message().filter(|&former| former != id) {
                    self.owners.remove(&former);
                }
                process.handle(thread, event, &mut self.context);
            }
            _ => {
                if event == Event::Exiting {
                    // Whoever waits for a dumper goes on, often to abort, as soon as that has ended.
                    self.take_back_from(thread.0);
                }
                if let Some(process) = self.processes.get_mut(&id) {
                    process.handle(thread, event, &mut self.context);
                }
            }
        }
        self.settle(id);
    }

    fn adopt(&mut self, parent: Pid, spawner: Tracee, by_vfork: bool) {
        let (Some(process), Some(child)) = (self.processes.get_mut(&parent), spawner.event_message()) else { return };
        let is_thread = procfs::path(parent, &format!("task/{child}")).exists();
        if is_thread {
            process.add_thread(Tracee(child), spawner);
            self.owners.insert(child, parent);
        }
        // A child that was killed at once has been collected already, and nothing more will be heard of it.
        let is_process = !is_thread && procfs::path(child, "").exists();
        let forked = is_process.then(|| process.fork(child, spawner, by_vfork));
        process.go_on(spawner, 0);
        if let Some(forked) = forked {
            self.add_process(forked);
        }
        if let Some((event, _)) = self.unclaimed.remove(&child) {
            self.dispatch(Tracee(child), event);
        }
    }
}

fn let_go(thread: Tracee, event: Event) {
    thread.resume(Pace::Detach, if let Event::Signal(signal) = event { signal } else { 0 });
}

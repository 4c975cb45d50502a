//! The life of a run: its start, its time-out, and what becomes of the processes that outlive the command.

use std::fs::File;
use std::time::{Duration, Instant};

use super::Session;
use crate::kernel::Pid;
use crate::kernel::launch::{Launched, Streams, launch};
use crate::kernel::ptrace::Ending;
use crate::kernel::seccomp::Listener;
use crate::process::{Process, Purpose};
use crate::{Error, Outcome};

/// How long processes that outlive the command stay under watch. Filters such as `tee` end within it.
const LINGER: Duration = Duration::from_millis(500);
/// The most processes of a run whose stacks are reported at a time-out.
const MOST_TIMED_OUT_PROCESSES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// Its processes are being killed, and so is any new one.
    Killing,
    /// Its processes are being left to themselves, and so is any new one.
    Releasing,
}

pub struct Run {
    launched: Launched,
    phase: Phase,
    deadline: Option<Instant>,
    timed_out: bool,
    /// How and when the command's own process ended.
    end: Option<(Ending, Instant)>,
    processes: usize,
}

impl Run {
    /// The command's own process, until it has ended.
    pub fn root(&self) -> Option<Pid> {
        self.end.is_none().then_some(self.launched.pid)
    }

    pub fn listener(&self) -> Option<&Listener> {
        self.launched.listener.as_ref()
    }

    pub fn close_listener(&mut self) {
        self.launched.listener = None;
    }

    pub fn is_ending(&self) -> bool {
        self.end.is_some()
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Time in which job control had everything stopped does not count.
    pub fn extend_deadline(&mut self, stopped_for: Duration) {
        self.deadline = self.deadline.and_then(|deadline| deadline.checked_add(stopped_for));
    }
}

impl Session<'_> {
    pub(super) fn start_runs(&mut self) -> Result<(), Error> {
        let settings = self.context.settings;
        let (total, jobs) = settings.repeat.map_or((1, 1), |repeat| (repeat.runs, repeat.jobs));
        while !self.abandoned && self.runs_started < total && self.runs.len() < jobs {
            self.runs_started += 1;
            let number = self.runs_started;
            let streams = match settings.repeat {
                Some(_) => {
                    let output = self.context.observer.output_file(number)?;
                    Some(Streams { input: File::open("/dev/null")?, output })
                }
                None => None,
            };
            let launched = launch(&settings.command, streams.as_ref(), self.filter.as_ref(), &self.catcher)?;
            if launched.listener.is_none() {
                self.context.note_missing_filter();
            }
            let root = Process::new(launched.pid, number);
            let deadline = settings.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
            let run = Run { launched, phase: Phase::Running, deadline, timed_out: false, end: None, processes: 0 };
            self.runs.insert(number, run);
            self.add_process(root);
        }
        Ok(())
    }

    pub(super) fn add_process(&mut self, mut process: Process) {
        if let Some(run) = self.runs.get_mut(&process.run) {
            run.processes += 1;
            match run.phase {
                Phase::Running => {}
                Phase::Killing => process.kill(),
                Phase::Releasing => process.pause(Purpose::Release),
            }
        }
        self.owners.insert(process.id, process.id);
        self.processes.insert(process.id, process);
    }

    pub(super) fn forget_process(&mut self, id: Pid) {
        self.allow_visits(id);
        self.owners.remove(&id);
        if let Some(process) = self.processes.remove(&id)
            && let Some(run) = self.runs.get_mut(&process.run)
        {
            run.processes -= 1;
        }
    }

    pub(super) fn end_root(&mut self, number: u64, ending: Ending) {
        if let Some(run) = self.runs.get_mut(&number) {
            run.end = Some((ending, Instant::now()));
        }
    }

    pub(super) fn enforce_deadlines(&mut self) {
        let mut due = Vec::new();
        for (number, run) in self.runs.iter_mut().filter(|(_, run)| run.phase == Phase::Running) {
            let has_lingered = run.end.is_some_and(|(_, at)| at.elapsed() >= LINGER);
            let waits = run.end.is_none() || self.context.settings.wait_for_all;
            run.timed_out = waits && run.time_left() == Some(Duration::ZERO);
            if run.timed_out || has_lingered && !waits {
                due.push((*number, run.timed_out));
            }
        }
        for (number, timed_out) in due {
            if timed_out { self.time_out(number) } else { self.end_leftovers(number) }
        }
    }

    fn time_out(&mut self, number: u64) {
        let mut members = self.enter(number, Phase::Killing);
        members.sort_by_key(|process| process.id);
        let mut members = members.into_iter();
        members.by_ref().take(MOST_TIMED_OUT_PROCESSES).for_each(|process| process.pause(Purpose::Timeout));
        members.for_each(Process::kill);
    }

    /// Background processes live on, as they would without us. Under `--cpu` they cannot, and a series starts clean.
    pub(super) fn end_leftovers(&mut self, number: u64) {
        let needs_tracer = self.context.pretence.is_some();
        if !needs_tracer && self.context.settings.repeat.is_none() {
            self.enter(number, Phase::Releasing).into_iter().for_each(|process| process.pause(Purpose::Release));
        } else if self.kill_run(number) > 0 {
            self.context.note_killed_leftovers();
        }
    }

    /// Ends every run without a report.
    pub(super) fn abandon(&mut self) {
        self.abandoned = true;
        for number in self.runs.keys().copied().collect::<Vec<_>>() {
            self.kill_run(number);
        }
    }

    fn kill_run(&mut self, number: u64) -> usize {
        self.enter(number, Phase::Killing).into_iter().map(Process::kill).count()
    }

    /// Moves a run on to `phase`, and returns its processes.
    fn enter(&mut self, number: u64, phase: Phase) -> Vec<&mut Process> {
        if let Some(run) = self.runs.get_mut(&number) {
            (run.phase, run.deadline) = (phase, None);
        }
        self.processes.values_mut().filter(|process| process.run == number).collect()
    }

    /// Reports the runs that are over, and returns whether there were any.
    pub(super) fn finish_runs(&mut self) -> Result<bool, Error> {
        let over = self.runs.iter().filter(|(_, run)| run.processes == 0).map(|(number, _)| *number);
        let over: Vec<u64> = over.collect();
        if !over.is_empty() {
            // Ctrl-C reaches the runs too, and one that it ended must not count.
            self.receive_signals();
        }
        for &number in &over {
            let Some(mut run) = self.runs.remove(&number) else { continue };
            if let Some(reason) = run.launched.failure() {
                return Err(Error::CannotRun {
                    program: self.context.settings.command[0].display().to_string(),
                    reason,
                });
            }
            if let Some((ending, _)) = run.end.filter(|_| !self.abandoned)
                && self.context.observer.finished(number, Outcome { ending, timed_out: run.timed_out }).is_break()
            {
                self.abandon();
            }
        }
        Ok(!over.is_empty())
    }
}

//! Standing in for the command: passing our signals on to it, and stopping when job control stops it.
//!
//! The command stays in our process group, so whatever is sent to the group reaches it directly, and must not
//! reach it twice.

use std::time::{Duration, Instant};

use libc::c_int;
use nix::unistd::{Pid as NixPid, getpgid, getpgrp, getsid};

use super::Session;
use crate::kernel::Pid;
use crate::kernel::ptrace::{Event, Tracee};
use crate::kernel::signals::{self, Received};

/// How long a signal is held back, in case the command got it too.
const FORWARD_DELAY: Duration = Duration::from_millis(10);
/// Two signals from one sender that are this close count as one.
const SAME_SIGNAL: Duration = Duration::from_millis(100);
/// How long the command's other processes get to handle Ctrl-Z, which they cannot do once we are stopped.
const STOP_DELAY: Duration = Duration::from_millis(50);

const JOB_CONTROL: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
const FROM_TERMINAL: [c_int; 5] = [libc::SIGINT, libc::SIGQUIT, libc::SIGWINCH, libc::SIGHUP, libc::SIGCONT];
const INTERRUPTIONS: [c_int; 4] = [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP];

#[derive(Default)]
pub struct Relay {
    /// The signal that cut a series short.
    pub interruption: Option<c_int>,
    held: Vec<(Received, Instant)>,
    /// What the command has lately received from other processes.
    delivered: Vec<(Received, Instant)>,
    /// The job-control signal that we have received and not yet obeyed.
    stop_request: Option<c_int>,
    /// The signal that has stopped the command, and when.
    root_stop: Option<(c_int, Instant)>,
}

impl Relay {
    pub fn is_waiting(&self) -> bool {
        !self.held.is_empty() || self.root_stop.is_some()
    }

    pub fn observe_root(&mut self, thread: Tracee, event: Event) {
        match event {
            Event::Signal(signal) => {
                if let Some(sender) = thread.signal_info().and_then(|info| info.sender()) {
                    let received = Received { signal, sender: Some(sender) };
                    self.delivered.retain(|(other, at)| *other != received && at.elapsed() < SAME_SIGNAL);
                    self.delivered.push((received, Instant::now()));
                }
            }
            // Whoever sends SIGSTOP to the command alone sends SIGCONT to it alone, which would not wake us.
            Event::GroupStop(libc::SIGSTOP) => {
                self.root_stop = self.stop_request.map(|signal| (signal, Instant::now()))
            }
            Event::GroupStop(signal) => self.root_stop = Some((signal, Instant::now())),
            Event::Interrupted | Event::Exiting => self.root_stop = None,
            _ => {}
        }
    }

    fn was_delivered(&self, received: Received, at: Instant) -> bool {
        self.delivered.iter().any(|(other, then)| *other == received && at.duration_since(*then) < SAME_SIGNAL)
    }
}

impl Session<'_> {
    fn root(&self) -> Option<Pid> {
        self.runs.values().next()?.root().filter(|_| self.context.settings.repeat.is_none())
    }

    pub(super) fn receive_signals(&mut self) {
        for received in self.catcher.take() {
            match self.root() {
                Some(root) => self.pass_on(received, root),
                None => self.obey(received.signal),
            }
        }
    }

    fn pass_on(&mut self, received: Received, root: Pid) {
        let Received { signal, sender } = received;
        if JOB_CONTROL.contains(&signal) {
            self.relay.stop_request = Some(signal);
        } else if signal == libc::SIGCONT {
            (self.relay.stop_request, self.relay.root_stop) = (None, None);
        }
        if sender.is_none() && (FROM_TERMINAL.contains(&signal) || JOB_CONTROL.contains(&signal)) {
            let group = getpgid(Some(NixPid::from_raw(root))).unwrap_or_else(|_| getpgrp());
            // A terminal that hangs up tells only the session's leader.
            if matches!(signal, libc::SIGHUP | libc::SIGCONT) && getsid(None) == Ok(NixPid::this()) {
                signals::send(root, signal);
            } else if group != getpgrp() {
                signals::send(-group.as_raw(), signal);
            }
        } else if sender != Some(root) {
            self.relay.held.push((received, Instant::now()));
        }
    }

    /// In a series, or once the command has ended, a signal is meant for whycrash itself.
    fn obey(&mut self, signal: c_int) {
        if self.catcher.was_ignored(signal) {
            return;
        }
        if JOB_CONTROL.contains(&signal) {
            self.stop_with_the_command(signal);
        } else if INTERRUPTIONS.contains(&signal) && self.context.settings.repeat.is_some() {
            self.relay.interruption = Some(signal);
            self.abandon();
        } else if INTERRUPTIONS.contains(&signal) {
            self.end_leftovers(self.runs_started);
        }
    }

    pub(super) fn relay_signals(&mut self) {
        let Some(root) = self.root() else {
            self.relay.held.clear();
            self.relay.root_stop = None;
            return;
        };
        let due: Vec<_> = self.relay.held.extract_if(.., |(_, at)| at.elapsed() >= FORWARD_DELAY).collect();
        for (received, _) in due.into_iter().filter(|(received, at)| !self.relay.was_delivered(*received, *at)) {
            signals::send(root, received.signal);
        }
        if let Some((signal, _)) = self.relay.root_stop.take_if(|(_, at)| at.elapsed() >= STOP_DELAY) {
            self.relay.stop_request = None;
            self.stop_with_the_command(signal);
        }
    }

    fn stop_with_the_command(&mut self, signal: c_int) {
        let stopped_at = Instant::now();
        signals::stop_self(signal);
        self.runs.values_mut().for_each(|run| run.extend_deadline(stopped_at.elapsed()));
    }
}

//! Handing a stopped process to the observer.

use std::time::SystemTime;

use whycrash_dump::Threads;
use whycrash_isa::Cpu;
use whycrash_model::{Crash, Fact, Fault, FaultCode, Observation, Os, Signal};

use super::hooks::MOST_FLOAT_HITS;
use super::{CRASH_SIGNALS, Context, Process};
use crate::evidence::{ARCH, Scene, Snapshot, ThreadState};
use crate::kernel::ptrace::{Ending, SignalInfo, Tracee};
use crate::kernel::{IS_X86_64, Pid, procfs};
use crate::{Catch, Reason};

impl Process {
    fn scene(&self, stopped: impl Iterator<Item = Tracee>, context: &Context<'_>) -> Scene<'_> {
        Scene {
            process: self.id,
            live_thread: self.live_thread(),
            threads: stopped.filter_map(ThreadState::of).collect(),
            areas: procfs::areas(self.live_thread()),
            memory: self.memory().cloned(),
            planted: &self.planted,
            modules: context.modules.clone(),
        }
    }

    /// Reports it if it is dying of a fault. All its threads are at their exit.
    pub(super) fn report_death(&mut self, ending: Ending, context: &mut Context<'_>) {
        let scene = self.scene(self.parked_threads(), context);
        let signal = crash_signal(ending);
        // Seccomp kills without a signal that a tracer would see. It is the first thread to reach its exit.
        let unannounced = || {
            let state = scene.threads.iter().find(|state| Some(state.thread) == self.first_at_exit)?;
            Some(Snapshot::new(state.clone(), Some(SignalInfo::unannounced(signal?, state.thread.syscall()))))
        };
        let reported = match (self.faults.fatal(ending, &scene), unannounced()) {
            (Some(fault), _) => self.report(Reason::Crashed, &scene, fault, Some(ending), context),
            (None, Some(state)) => self.report(Reason::Crashed, &scene, &state, Some(ending), context),
            (None, None) => false,
        };
        self.reported = reported;
    }

    /// A dumper wants it, so this is the last chance to report a fault that it is handling.
    pub(super) fn report_handled_fault(&mut self, context: &mut Context<'_>) {
        if self.reported || self.faults.is_empty() {
            return;
        }
        let scene = self.scene(self.parked_threads(), context);
        let fault = self.faults.unfinished(&scene, |_| true);
        self.reported = fault.is_some_and(|fault| self.report(Reason::Crashed, &scene, fault, None, context));
    }

    /// A crash handler that hangs is reported as the crash that it handles.
    pub(super) fn report_timeout(&mut self, context: &mut Context<'_>) {
        let scene = self.scene(self.parked_threads(), context);
        if let Some(fault) = self.faults.unfinished(&scene, |thread| !self.reported && thread.syscall().is_some()) {
            self.report(Reason::Crashed, &scene, fault, None, context);
        } else if let Some(first) = scene.threads.first() {
            self.report(Reason::TimedOut, &scene, &Snapshot::new(first.clone(), None), None, context);
        }
    }

    /// Reports the one thread that has met a lacking instruction. The others keep running.
    pub(super) fn report_hit(&self, thread: Tracee, signal: SignalInfo, context: &mut Context<'_>) {
        let scene = self.scene([thread].into_iter(), context);
        if let Some(state) = scene.threads.first() {
            self.report(Reason::WouldCrash, &scene, &Snapshot::new(state.clone(), Some(signal)), None, context);
        }
    }

    /// Reports a crash whose state we could not read: all that is known is its signal.
    pub fn note_unseen_end(&self, ending: Ending, context: &mut Context<'_>) {
        let Some(signal) = crash_signal(ending).filter(|_| !self.reported) else { return };
        let fault = Fault::from_siginfo(Signal::from_linux(signal as u32), None, None, "exit status");
        let mut crash = Crash { fault, ..Crash::default() };
        let problem = match self.is_away() {
            true => "Another tracer had the process when it crashed, so its state is not known.",
            false => "The state of the process could not be read. Only 64-bit programs are read.",
        };
        crash.note_gap(problem, Some("Run it after `ulimit -c unlimited`, and then `whycrash explain CORE`.".into()));
        self.describe_surroundings(&mut crash, context);
        let catch =
            Catch { run: self.run, reason: Reason::Crashed, ending: Some(ending), crash, dump: None, core: None };
        context.observer.caught(catch);
    }

    /// Returns whether the process could be read.
    fn report(
        &self,
        reason: Reason,
        scene: &Scene<'_>,
        snapshot: &Snapshot,
        ending: Option<Ending>,
        context: &mut Context<'_>,
    ) -> bool {
        self.note_generated_code(scene.live_thread, context);
        let Some((core, dump)) = scene.dump(snapshot) else { return false };
        let wants_all = context.settings.all_threads || reason == Reason::TimedOut;
        let mut crash = scene.crash(&dump, if wants_all { Threads::All } else { Threads::Crashed });
        self.describe_surroundings(&mut crash, context);
        if let Some(Ending::Signalled(signal)) = ending {
            let first = crash.fault.signal();
            let last = Some(Signal::from_linux(signal as u32)).filter(|&last| Some(last) != first);
            crash.fault.final_signal = last.or(crash.fault.final_signal);
        }
        if reason == Reason::TimedOut {
            crash.threads.iter_mut().for_each(|thread| thread.crashed = false);
            crash.observations.retain(|fact| !matches!(fact.value, Observation::DumpRequested { .. }));
            let reason = "The process was still running at the time-out.".into();
            crash.observe(Observation::DumpRequested { reason }, "--timeout");
        }
        if crash.fault.code.as_ref().is_some_and(|code| matches!(code.value, FaultCode::Float(_))) {
            self.name_unmasker(&mut crash, scene, snapshot);
        }
        if self.memory().is_none() {
            let problem = "The process had closed its memory to tracers, as one does that changes its user.";
            crash.note_gap(problem, Some("Run whycrash as root, with CAP_SYS_PTRACE.".into()));
        }
        context.observer.caught(Catch { run: self.run, reason, ending, crash, dump: Some(&dump), core: Some(&core) });
        true
    }

    fn describe_surroundings(&self, crash: &mut Crash, context: &Context<'_>) {
        let names = nix::sys::utsname::uname().ok();
        crash.inputs.clear();
        (crash.arch, crash.os) = (crash.arch.or(Some(ARCH)), Some(Os::Linux));
        crash.process.id.get_or_insert(self.id as u32);
        crash.process.os_version = names.map(|names| names.release().to_string_lossy().into_owned());
        crash.process.time = SystemTime::UNIX_EPOCH.elapsed().ok().map(|age| age.as_secs() as i64);
        crash.cpu = match &context.pretence {
            Some(pretence) => Some(Fact::stated(pretence.cpu.clone(), "--cpu")),
            None => Cpu::named("native").ok().map(|cpu| Fact::stated(cpu, "this machine")),
        };
        crash.gaps.extend(context.limits.iter().cloned());
    }

    fn name_unmasker(&self, crash: &mut Crash, scene: &Scene<'_>, fault: &Snapshot) {
        let history = self.threads.get(&fault.state.thread).map(|thread| &thread.float_history);
        if let Some(culprit) = history.and_then(|history| history.culprit(fault, scene)) {
            crash.observe(culprit, "process: seen as it ran");
        } else if self.planted.most_hits() >= MOST_FLOAT_HITS {
            let problem = "The call that unmasked the exception was not seen. Instructions that set the floating-point \
                           mode very often were no longer watched.";
            crash.note_gap(problem, Some("`whycrash run --every-fp-change` keeps watching them.".into()));
        } else if IS_X86_64 {
            let problem = "The call that unmasked the exception was not seen. Generated code, `fxrstor`, `xrstor` and \
                           the return from a signal handler are not watched.";
            crash.note_gap(problem, None);
        }
    }

    /// Under `--cpu`, tells if it has run code that no trap covers.
    pub(super) fn note_generated_code(&self, thread: Pid, context: &mut Context<'_>) {
        if context.pretence.is_some() && procfs::areas(thread).iter().any(procfs::Area::is_generated_code) {
            context.note_generated_code();
        }
    }
}

pub(super) fn crash_signal(ending: Ending) -> Option<i32> {
    match ending {
        Ending::Signalled(signal) if CRASH_SIGNALS.contains(&signal) => Some(signal),
        _ => None,
    }
}

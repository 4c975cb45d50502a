//! The system calls that wait for us: stepping aside for another tracer, and supplying `/proc/cpuinfo`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Session;
use crate::kernel::seccomp::{Call, Request};
use crate::kernel::{Pid, procfs};
use crate::process::{Conclusion, Visit};

impl Session<'_> {
    pub(super) fn answer_request(&mut self, run: u64) {
        let Some(listener) = self.runs.get(&run).and_then(|run| run.listener()) else { return };
        let Some(Request { id, thread, call }) = listener.receive() else { return };
        let number_in_status = |id: Pid, field| procfs::status(id, field)?.parse::<Pid>().ok();
        let (target, tracer) = match call {
            Call::Open { folder, path, flags } => {
                let path = procfs::opened_path(thread, folder, path).filter(|path| is_cpuinfo(path));
                match path.and_then(|_| self.context.pretence.as_ref()?.cpuinfo().ok()) {
                    Some(cpuinfo) => listener.supply(id, &cpuinfo, flags),
                    None => listener.allow(id),
                }
                return;
            }
            Call::TraceMe => (Some(thread), number_in_status(thread, "PPid").unwrap_or(thread)),
            Call::Attach(target) => (self.in_our_namespace(target, thread), thread),
        };
        let target = target.and_then(|target| number_in_status(target, "Tgid"));
        match target.and_then(|target| self.processes.get_mut(&target)) {
            Some(process) => {
                process.expect_visit(Visit { tracer, run, request: Some(id) });
                let process = process.id;
                self.settle(process);
            }
            None => listener.allow(id),
        }
    }

    /// Our number for the thread that `asker` knows as `target`.
    fn in_our_namespace(&self, target: Pid, asker: Pid) -> Option<Pid> {
        let namespace = |id: Pid| fs::read_link(procfs::path(id, "ns/pid")).ok();
        let theirs = namespace(asker);
        if theirs.is_none() || theirs == namespace(std::process::id() as Pid) {
            return Some(target);
        }

        self.owners.keys().copied().find(|&id| procfs::own_id(id) == Some(target) && namespace(id) == theirs)
    }

    /// Does what a process was paused for, once all of its threads have stopped.
    pub(super) fn settle(&mut self, id: Pid) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        if let Some(Conclusion { released }) = process.conclude_pause(&mut self.context) {
            self.owners.retain(|thread, owner| *owner != id || *thread == id);
            if released {
                self.forget_process(id);
            }
        }
        if self.processes.get(&id).is_some_and(|process| process.is_away()) {
            self.allow_visits(id);
        }
    }

    pub(super) fn allow_visits(&mut self, id: Pid) {
        for visit in self.processes.get_mut(&id).into_iter().flat_map(|process| &mut process.visits) {
            let listener = self.runs.get(&visit.run).and_then(|run| run.listener());
            if let Some((request, listener)) = visit.request.take().zip(listener) {
                listener.allow(request);
            }
        }
    }

    /// Traces again the processes that `tracer`, which is about to end, had taken over.
    pub(super) fn take_back_from(&mut self, tracer: Pid) {
        let visited = self.processes.values().filter(|process| process.visits.iter().any(|one| one.tracer == tracer));
        for id in visited.map(|process| process.id).collect::<Vec<_>>() {
            self.take_back(id, Some(tracer));
        }
    }

    /// Traces a process again if the other tracers have ended, and forgets it if it has ended itself.
    pub(super) fn take_back(&mut self, id: Pid, ending_tracer: Option<Pid>) {
        let Some(process) = self.processes.get_mut(&id).filter(|process| process.is_away()) else { return };
        if !procfs::is_alive(id) {
            // The end of our own child is still to be reported to us.
            if self.runs.get(&process.run).and_then(|run| run.root()) != Some(id) {
                self.forget_process(id);
            }
        } else if process.visits.iter().all(|one| Some(one.tracer) == ending_tracer || !procfs::is_alive(one.tracer)) {
            let threads = process.seize_again(&mut self.context);
            self.owners.extend(threads.into_iter().map(|thread| (thread, id)));
        }
    }
}

fn is_cpuinfo(path: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|metadata| (metadata.ino(), metadata.len()));
    // Each mount of `/proc` is another device, but the file keeps its inode number.
    path.ends_with("cpuinfo") && identity(path).is_some_and(|found| Some(found) == identity("/proc/cpuinfo".as_ref()))
}

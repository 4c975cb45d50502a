//! Counts a crash once, though its core, its runtime's report and a log all tell of it.
//!
//! Two crashes of one bug also share a pc and a module offset, so here only the process id joins files.

use std::collections::{BTreeMap, HashMap};

use whycrash_diagnose::informativeness;
use whycrash_model::{Context, Report, file_name};

/// How long after a crash its last file may be written.
const SECONDS_TO_WRITE: u64 = 120;
/// Every container has a process 1, so only this many of the latest crashes with one id are compared.
const MOST_COMPARED: usize = 64;

/// A crash as one file tells of it.
pub(super) struct Sighting {
    pub report: Report,
    pub path: String,
    pub is_dump: bool,
}

#[derive(Default)]
pub(super) struct Sightings {
    original: Vec<Sighting>,
    saved: Vec<Sighting>,
    /// The machines that files such as `cpuinfo.txt` describe, by folder.
    machines: HashMap<String, Vec<Context>>,
}

fn folder_of(path: &str) -> &str {
    &path[..path.len() - file_name(path).len()]
}

impl Sightings {
    pub fn extend(&mut self, sightings: Vec<Sighting>) {
        self.original.extend(sightings);
    }

    pub fn add_saved(&mut self, sighting: Sighting) {
        self.saved.push(sighting);
    }

    pub fn add_machine(&mut self, path: &str, machine: Context) {
        self.machines.entry(folder_of(path).to_owned()).or_default().push(machine);
    }

    /// The best report on each crash, and the files that tell of it.
    pub fn into_crashes(mut self) -> impl Iterator<Item = (Report, Vec<String>)> {
        self.original.sort_by(|one, other| one.path.cmp(&other.path));
        self.saved.sort_by(|one, other| one.path.cmp(&other.path));
        let mut crashes: Vec<Vec<Sighting>> = Vec::new();
        let mut by_process = BTreeMap::<u32, Vec<usize>>::new();
        let originals = self.original.into_iter().map(|sighting| (sighting, true));
        // A saved report joins the file that it was made from, and never another saved report.
        for (sighting, is_original) in originals.chain(self.saved.into_iter().map(|sighting| (sighting, false))) {
            let earlier = sighting.report.context.pid.map(|pid| by_process.entry(pid).or_default());
            let is_twin = |index: &&usize| {
                crashes[**index].iter().take(MOST_COMPARED).all(|other| is_same_crash(&sighting, other))
            };
            match earlier.as_ref().and_then(|earlier| earlier.iter().rev().take(MOST_COMPARED).find(is_twin)) {
                Some(&twin) => crashes[twin].push(sighting),
                None => {
                    earlier.filter(|_| is_original).into_iter().for_each(|earlier| earlier.push(crashes.len()));
                    crashes.push(vec![sighting]);
                }
            }
        }
        crashes.into_iter().map(move |sightings| combine(sightings, &self.machines))
    }
}

fn is_same_crash(one: &Sighting, other: &Sighting) -> bool {
    fn differ<T: PartialEq>(one: &Option<T>, other: &Option<T>) -> bool {
        one.is_some() && other.is_some() && one != other
    }
    let (first, second) = (&one.report, &other.report);
    // A core's time is that of its file, which copying changes, and a log's may be in any zone.
    let apart = first.context.time.zip(second.context.time).map(|(one, other)| one.abs_diff(other));
    let is_other_time = one.is_dump == other.is_dump && apart.is_some_and(|seconds| seconds > SECONDS_TO_WRITE);
    if one.path == other.path || differ(&first.context.host, &second.context.host) || is_other_time {
        return false;
    }
    match first.fault.pc.zip(second.fault.pc) {
        Some((pc, other_pc)) => pc == other_pc,
        None if differ(&first.context.program, &second.context.program) => false,
        None => {
            folder_of(&one.path) == folder_of(&other.path)
                && (one.is_dump != other.is_dump || first.threads.len() != second.threads.len())
        }
    }
}

fn combine(mut sightings: Vec<Sighting>, machines: &HashMap<String, Vec<Context>>) -> (Report, Vec<String>) {
    sightings.sort_by_cached_key(|sighting| std::cmp::Reverse(informativeness(&sighting.report)));
    let members = sightings.iter().map(|sighting| sighting.path.clone()).collect();
    let stated_time =
        sightings.iter().filter(|sighting| !sighting.is_dump).find_map(|sighting| sighting.report.context.time);
    let Sighting { mut report, path, .. } = sightings.remove(0);
    let machine = machines.get(folder_of(&path)).filter(|machines| machines.len() == 1);
    let context = &mut report.context;
    context.time = stated_time.or(context.time);
    for other in
        sightings.into_iter().map(|sighting| sighting.report.context).chain(machine.into_iter().flatten().cloned())
    {
        context.host = context.host.take().or(other.host);
        context.os_version = context.os_version.take().or(other.os_version);
        context.runtime_version = context.runtime_version.take().or(other.runtime_version);
        if context.cpu.is_none() {
            (context.cpu, context.cpu_lacks) = (other.cpu, other.cpu_lacks);
        }
        if context.agents.is_empty() {
            context.agents = other.agents;
        }
    }
    (report, members)
}

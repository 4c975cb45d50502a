//! What all processes share, and the limits that they run into.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use whycrash_binary::Modules;
use whycrash_isa::Feature;
use whycrash_model::{Gap, file_name};

use crate::traps::{Pretence, Scanner};
use crate::{Error, Limit, Observer, Settings};

/// Environment variables that choose a library's code for it.
const DISPATCH_OVERRIDES: [&str; 4] = ["OPENBLAS_CORETYPE", "BLIS_ARCH_TYPE", "ATEN_CPU_CAPABILITY", "OPENSSL_ia32cap"];

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub observer: &'a mut dyn Observer,
    pub modules: Arc<Modules>,
    pub pretence: Option<Pretence>,
    pub scanner: Scanner,
    /// The functions, by module and offset, in which a lacking instruction has been let through.
    pub functions_hit: HashSet<(String, u64)>,
    /// Every limit so far. A report repeats them.
    pub limits: Vec<Gap>,
}

impl<'a> Context<'a> {
    pub fn new(settings: &'a Settings, modules: Arc<Modules>, observer: &'a mut dyn Observer) -> Result<Self, Error> {
        let pretence = settings.cpu.as_ref().map(Pretence::new).transpose()?;
        let scanner = Scanner::new(settings.cpu.clone());
        let (functions_hit, limits) = Default::default();
        let mut context = Self { settings, observer, modules, pretence, scanner, functions_hit, limits };
        if context.pretence.is_some() {
            context.note_features_out_of_reach();
            context.note_forced_dispatch();
        }
        Ok(context)
    }

    fn note(&mut self, changes_behaviour: bool, problem: String, remedy: Option<&str>) {
        let gap = Gap { problem, remedy: remedy.map(str::to_owned) };
        if !self.limits.contains(&gap) {
            self.limits.push(gap.clone());
            self.observer.limited(Limit { gap, changes_behaviour });
        }
    }

    fn note_features_out_of_reach(&mut self) {
        let features = self.pretence.iter().flat_map(|pretence| &pretence.out_of_reach);
        let names = features.map(Feature::name).collect::<Vec<_>>().join(", ");
        if !names.is_empty() {
            let problem = format!("That CPU has {names}, which this machine lacks and --cpu cannot add.");
            self.note(false, problem, Some("`whycrash audit --cpu` checks a program for any CPU."));
        }
    }

    pub fn note_generated_code(&mut self) {
        let problem = "The command made code at run time. Such code is steered by CPUID, but its instructions are \
                       not checked against the imitated CPU.";
        self.note(false, problem.into(), None);
    }

    /// Only the first is named, since .NET maps dozens.
    pub fn note_unchecked_file(&mut self, path: &Path) {
        const OPENING: &str = "Files that are not x86-64 ELF files, or could not be read or patched, are not checked \
                               against the imitated CPU";
        if !self.limits.iter().any(|limit| limit.problem.starts_with(OPENING)) {
            self.note(false, format!("{OPENING}. The first was {}.", file_name(&path.to_string_lossy())), None);
        }
    }

    /// A machine may set such a variable to suit its own CPU.
    fn note_forced_dispatch(&mut self) {
        for name in DISPATCH_OVERRIDES.into_iter().filter(|name| std::env::var_os(name).is_some()) {
            let problem = format!("{name} is set, which makes a library ignore what the CPU says that it has.");
            self.note(
                false,
                problem,
                Some(&format!("Unless the other machine sets it too, run `env -u {name} whycrash run ...`.")),
            );
        }
    }

    pub fn note_unsteered_process(&mut self, name: &str) {
        let problem = format!("{name} sees the real CPU: it is a 32-bit program, or its memory is closed to tracers.");
        self.note(true, problem, None);
    }

    pub fn note_no_cpuid_faulting(&mut self) {
        let problem = "This machine has no CPUID faulting, so a CPUID instruction in generated code, as in HotSpot, \
                       sees the real CPU.";
        self.note(false, problem.into(), Some("For Java, also pass -XX:UseAVX=0, 1 or 2."));
    }

    pub fn note_missing_filter(&mut self) {
        let cpuinfo = if self.pretence.is_some() { ", and /proc/cpuinfo shows the real CPU" } else { "" };
        let problem = format!(
            "Seccomp notifications are not available, so LeakSanitizer, createdump and debuggers cannot attach to \
             the command{cpuinfo}."
        );
        let remedy = "They need Linux 5.9, and no other listener. ASAN_OPTIONS=detect_leaks=0 avoids LeakSanitizer.";
        self.note(false, problem, Some(remedy));
    }

    pub fn note_withheld_privilege(&mut self, explanation: String) {
        self.note(true, format!("{explanation}."), None);
    }

    pub fn note_killed_leftovers(&mut self) {
        let problem = "Processes that outlived the command were killed.";
        self.note(true, problem.into(), Some("`--wait` waits for them."));
    }
}

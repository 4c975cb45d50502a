//! From files to reports: read, merge, enrich, diagnose.

mod cpu;
mod enrich;
mod guard;
mod input;
mod saved;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use cpu::{CpuError, read_cpu};
pub use input::{Evidence, InputError, STANDARD_INPUT, is_binary};
use whycrash_binary::{Files, Modules};
use whycrash_diagnose::{Diagnoser, KnownIssues};
use whycrash_dump::{Dump, Threads};
use whycrash_model::{Cpu, Crash, Fact, Inspector, Question, Report, merge};

use crate::files::LocalFiles;
use crate::servers::{Servers, Settings};

/// An answer can raise another question, but not for long.
const ROUNDS_OF_QUESTIONS: usize = 3;

/// What an [`Explainer`] works with.
pub struct Options {
    /// Where binaries and debug files come from.
    pub files: Arc<dyn Files>,
    /// The symbol servers that are asked for what `files` lacks.
    pub servers: Option<Settings>,
    /// The binaries that the user vouches for. A text report without build ids is matched with these alone.
    pub binaries: Vec<PathBuf>,
    /// The crashed machine's CPU, for whatever the evidence does not say about it.
    pub cpu: Option<Cpu>,
    /// The public bugs to compare each crash with.
    pub known_issues: KnownIssues,
    /// Whether every thread is unwound and listed.
    pub all_threads: bool,
    /// Whether values from a dump are shown even if they look like text.
    pub show_data: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            files: Arc::new(LocalFiles::default()),
            servers: None,
            binaries: Vec::new(),
            cpu: None,
            known_issues: KnownIssues::built_in(),
            all_threads: false,
            show_data: false,
        }
    }
}

/// Explains crashes. It loads each module once, so use one for many dumps.
///
/// ```no_run
/// use whycrash::pipeline::{Explainer, Options};
///
/// for report in Explainer::new(Options::default()).explain(&["core.1234"])? {
///     println!("{} ({})", report.diagnosis.summary, report.diagnosis.certainty);
/// }
/// # Ok::<(), whycrash::pipeline::InputError>(())
/// ```
pub struct Explainer {
    servers: Option<Arc<Servers>>,
    modules: Arc<Modules>,
    binaries: Vec<PathBuf>,
    cpu: Option<Cpu>,
    diagnoser: Diagnoser,
    threads: Threads,
}

impl Explainer {
    /// An explainer with these options.
    pub fn new(options: Options) -> Self {
        let servers = options.servers.map(|settings| Arc::new(Servers::new(settings, Arc::clone(&options.files))));
        Self {
            modules: Arc::new(Modules::new(servers.clone().map_or(options.files, |servers| servers))),
            servers,
            binaries: options.binaries,
            cpu: options.cpu,
            diagnoser: Diagnoser {
                known_issues: options.known_issues,
                show_data: options.show_data,
                lists_state: options.all_threads,
            },
            threads: if options.all_threads { Threads::All } else { Threads::Crashed },
        }
    }

    /// The modules that it has loaded, to open a dump with.
    pub fn modules(&self) -> Arc<Modules> {
        Arc::clone(&self.modules)
    }

    /// The crashes that these files tell of together, the first or main one first. `-` is standard input.
    pub fn explain(&self, paths: &[impl AsRef<Path>]) -> Result<Vec<Report>, InputError> {
        let mut paths: Vec<PathBuf> = paths.iter().map(|path| path.as_ref().to_owned()).collect();
        let beside: Vec<PathBuf> =
            paths.iter().filter_map(|path| whycrash_dump::runtimes::javacore_beside(path)).collect();
        for javacore in beside {
            if paths.iter().all(|path| path.file_name() != javacore.file_name()) {
                paths.push(javacore);
            }
        }
        let mut saved = Vec::new();
        let evidence = paths.iter().map(|path| Evidence::open(path, self.modules(), &mut |report| saved.push(report)));
        let reports = self.explain_evidence(evidence.collect::<Result<_, _>>()?);
        Ok(reports.into_iter().chain(saved).collect())
    }

    /// The crashes that these inputs tell of together.
    pub fn explain_evidence(&self, evidence: Vec<Evidence>) -> Vec<Report> {
        let (mut pieces, mut dumps) = (Vec::new(), Vec::new());
        for input in evidence {
            match input {
                Evidence::Text(crashes) => pieces.extend(crashes),
                Evidence::Saved => {}
                Evidence::Dump(dump) => {
                    let crash = self.crash_in(&dump);
                    dumps.push((crash.inputs.clone(), dump));
                    pieces.push(crash);
                }
            }
        }
        let reports = merge(pieces).into_iter().map(|mut crash| {
            let dump = dumps.iter().find(|(names, _)| names.iter().any(|name| crash.inputs.contains(name)));
            self.investigate(&mut crash, dump.map(|(_, dump)| &**dump));
            self.report(&crash)
        });
        reports.collect()
    }

    /// The facts in `dump`. One in which no thread crashed is about all of its threads.
    pub fn crash_in(&self, dump: &Dump) -> Crash {
        let crash = dump.crash(self.threads);
        if crash.fault.signal.is_none() && self.threads == Threads::Crashed { dump.crash(Threads::All) } else { crash }
    }

    /// Adds what the binaries and the options know, and the answers to the rules' costly questions.
    pub fn investigate(&self, crash: &mut Crash, dump: Option<&Dump>) {
        if let Some(cpu) = &self.cpu {
            cpu::supply(crash, cpu);
        }
        let site = match dump {
            Some(dump) => guard::Site::in_dump(crash, dump),
            None => enrich::from_binaries(crash, &self.modules, &self.binaries),
        };
        let mut asked: Vec<Question> = Vec::new();
        for _ in 0..ROUNDS_OF_QUESTIONS {
            let known = crash.observations.len();
            for question in whycrash_diagnose::questions(crash) {
                if asked.contains(&question) {
                    continue;
                }
                let inspectors =
                    [dump.map(|dump| dump as &dyn Inspector), site.as_ref().map(|site| site as &dyn Inspector)];
                let answers: Vec<Fact<_>> =
                    inspectors.iter().flatten().flat_map(|inspector| inspector.answer(crash, &question)).collect();
                for answer in answers {
                    if crash.observations.iter().all(|fact| fact.value != answer.value) {
                        crash.observations.push(answer);
                    }
                }
                asked.push(question);
            }
            if crash.observations.len() == known {
                break;
            }
        }
        for gap in self.servers.as_ref().map(|servers| servers.notes(crash)).unwrap_or_default() {
            crash.note_gap(gap.problem, gap.remedy);
        }
    }

    /// The report on an investigated crash.
    pub fn report(&self, crash: &Crash) -> Report {
        let mut report = self.diagnoser.report(crash);
        if self.threads == Threads::Crashed
            && report.threads.iter().any(|thread| thread.crashed)
            && report.signal.is_some()
        {
            report.threads.retain(|thread| thread.crashed);
        }
        report
    }
}

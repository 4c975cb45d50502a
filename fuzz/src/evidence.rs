//! Text, records and dumps, from reading to rendering.

use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use whycrash::Explanation;
use whycrash::files::LocalFiles;
use whycrash::output::{self, Format};
use whycrash::pipeline::{Evidence, Explainer, Options};
use whycrash_diagnose::{KnownIssues, Triage};
use whycrash_dump::pack::{Pack, Stacks};
use whycrash_dump::{Dump, Source};
use whycrash_model::Report;

/// Finds the programs of the committed cores.
pub static EXPLAINER: LazyLock<Explainer> = LazyLock::new(|| {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let programs = ["examples/null-config", "crates/whycrash/tests/cores/fixtures"].map(|path| repository.join(path));
    let files = LocalFiles::new(None, &programs, &[]).expect("the fixtures are there");
    Explainer::new(Options { files: Arc::new(files), all_threads: true, ..Options::default() })
});

pub fn stream(input: &[u8]) {
    let mut reports = Vec::new();
    if let Ok(evidence) = Evidence::from_reader("input", input, EXPLAINER.modules(), &mut |saved| reports.push(saved)) {
        reports.extend(EXPLAINER.explain_evidence(vec![evidence]));
    }
    present(reports);
}

pub fn known_issues(input: &[u8]) {
    const CRASH: &[u8] =
        b"app[7]: segfault at 8 ip 00007f0000001111 sp 00007ffd00001000 error 4 in libz.so.1.3[7f0000001000+2000]";
    if let Ok(known_issues) = KnownIssues::parse(&String::from_utf8_lossy(input)) {
        let explainer = Explainer::new(Options { known_issues, ..Options::default() });
        let evidence = Evidence::from_reader("log", CRASH, explainer.modules(), &mut drop);
        present(explainer.explain_evidence(evidence.into_iter().collect()));
    }
}

pub fn dump(input: &[u8]) {
    examine(Source::in_memory("input", input.to_vec()));
}

/// Explains, inspects and packs a dump.
pub fn examine(source: Source) {
    let Ok(dump) = Dump::from_source(source, EXPLAINER.modules()) else { return };
    let mut crash = EXPLAINER.crash_in(&dump);
    EXPLAINER.investigate(&mut crash, Some(&dump));
    present(vec![EXPLAINER.report(&crash)]);
    let registers = ["rax", "rbx", "rdi", "rsi", "rsp"].map(|name| crash.fault.register(name));
    registers.into_iter().chain([crash.pc()]).flatten().for_each(|address| drop(dump.place(address)));
    if let Ok(pack) = Pack::new(&dump, crash, Stacks::Scrubbed, &|crash| EXPLAINER.report(crash)) {
        pack.write(io::sink()).expect("a sink takes everything");
    }
}

fn present(reports: Vec<Report>) {
    let mut triage = Triage::default();
    reports.iter().for_each(|report| triage.add(report.clone(), Vec::new()));
    triage.buckets();
    let explanation = Explanation::from(reports);
    for format in [Format::Text, Format::Markdown] {
        output::write(&mut io::sink(), format, &explanation, Some(60)).expect("a sink takes everything");
    }
}

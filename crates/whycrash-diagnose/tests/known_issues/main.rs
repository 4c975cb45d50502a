//! The built-in known issues, and files of a user's own.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use whycrash_diagnose::{Diagnoser, KnownIssues};
use whycrash_model::{
    Cause, Certainty, Cpu, Crash, Diagnosis, Fact, Frame, ListedInstruction, Module, Observation, Registers, Signal,
    Thread,
};

const OWN_ISSUE: &str = r#"
[[issue]]
id = "APP-7"
title = "the cache frees an entry twice"
url = "https://bugs.example.com/7"
cause = "heap-corruption"
fixed_in = "app 2.1"
match = { function = ["cache::evict*"] }
"#;

fn stated<T>(value: T) -> Fact<T> {
    Fact::stated(value, "test")
}

fn named<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_value(name.into()).unwrap()
}

/// A stack from frames such as `module!function`, innermost first.
fn crashed_thread(frames: &str) -> Thread {
    let frame = |(module, function): (&str, &str)| Frame {
        module: Some(module.to_owned()),
        function: (!function.is_empty()).then(|| function.to_owned()),
        ..Frame::default()
    };
    let frames = frames.replace(", ", ",");
    let frames = frames.split(' ').map(|text| frame(text.split_once('!').unwrap())).collect();
    Thread { crashed: true, frames, ..Thread::default() }
}

/// A crash from `key=value` facts. A later fact replaces an earlier one.
fn crash(facts: &str) -> Crash {
    let mut crash = Crash::default();
    for (key, value) in facts.split("; ").map(|fact| fact.split_once('=').unwrap()) {
        let message = value.to_owned();
        match key {
            "signal" => crash.fault.signal = Signal::from_name(value).map(stated),
            "arch" => crash.arch = Some(named(value)),
            "cpu" => crash.cpu = Some(stated(Cpu::named(value).unwrap())),
            "runtime" => crash.runtime.kind = Some(named(value)),
            "version" => crash.runtime.version = Some(stated(message)),
            "activity" => crash.runtime.activity = Some(stated(named(value))),
            "compiling" => crash.runtime.compiling = Some(stated(message)),
            "frame" => crash.threads = vec![crashed_thread(value)],
            "instruction" => crash.instruction = Some(stated(ListedInstruction::Text(message))),
            "check" => crash.observations = vec![stated(Observation::CheckFailed { message, location: None })],
            "words" => crash.observations = vec![stated(Observation::LastWords { message })],
            "module" => {
                let (path, version) = value.split_once(' ').unwrap();
                crash.modules = vec![Module { path: path.into(), version: Some(version.into()), ..Module::default() }];
            }
            register => {
                let mut registers = Registers::default();
                registers.set(register, value.parse().unwrap());
                crash.fault.registers = Some(stated(registers));
            }
        }
    }
    crash
}

fn diagnose(known_issues: KnownIssues, facts: &str) -> Diagnosis {
    Diagnoser { known_issues, ..Diagnoser::default() }.report(&crash(facts)).diagnosis
}

fn matched(facts: &str) -> Vec<String> {
    diagnose(KnownIssues::built_in(), facts).known_issues.into_iter().map(|issue| issue.id).collect()
}

fn cases() -> impl Iterator<Item = [&'static str; 3]> {
    include_str!("cases.txt").lines().skip(1).map(|line| line.split(" | ").collect::<Vec<_>>().try_into().unwrap())
}

#[test]
fn each_issue_matches_its_crash_alone_and_not_a_near_miss() {
    for [id, facts, change] in cases() {
        assert_eq!(matched(facts), [id]);
        assert_eq!(matched(&format!("{facts}; {change}")), [""; 0], "with {change}");
    }
}

#[test]
fn every_built_in_issue_has_a_case() {
    let ids = include_str!("../../known-issues.toml").lines().filter_map(|line| line.strip_prefix("id = "));
    let ids: BTreeSet<_> = ids.map(|id| id.trim_matches('"')).collect();
    assert_eq!(ids, cases().map(|[id, ..]| id).collect());
}

#[test]
fn a_match_lends_its_cause_as_likely_and_puts_its_fix_first() {
    let diagnosis =
        diagnose(KnownIssues::parse(OWN_ISSUE).unwrap(), "signal=SIGSEGV; frame=app!cache::evict_oldest(int)");
    assert_eq!((diagnosis.cause, diagnosis.certainty), (Cause::HeapCorruption, Certainty::Likely));
    assert!(diagnosis.next_steps[0].contains("app 2.1"));
}

#[test]
fn a_match_does_not_overrule_the_evidence() {
    let facts = "signal=SIGILL; arch=x86_64; instruction=ud2; frame=app!cache::evict";
    let diagnosis = diagnose(KnownIssues::parse(OWN_ISSUE).unwrap(), facts);
    assert_eq!((diagnosis.cause, diagnosis.known_issues.len()), (Cause::DeliberateTrap, 0));
}

#[test]
fn a_feature_that_the_cpu_has_is_not_called_missing() {
    let diagnosis = diagnose(
        KnownIssues::built_in(),
        "signal=SIGILL; arch=x86_64; cpu=ivybridge; frame=libfabric.so.1!psm3_getenv",
    );
    assert_eq!((diagnosis.known_issues.len(), diagnosis.missing_features), (1, vec![]));
}

#[test]
fn a_bad_file_is_refused_with_the_reason() {
    let cases = [
        ("function =", "funtcion =", "line 8: unknown field `funtcion`"),
        ("function = [\"cache::evict*\"]", "signal = [\"SIGSEGV\"]", "APP-7 must match on"),
        ("function =", "signal = [\"SEGFAULT\"], function =", "SEGFAULT"),
        ("function =", "versions = [\"2.x\"], function =", "no range of versions"),
        ("https://", "javascript:", "must start with https://"),
    ];
    for (good, bad, reason) in cases {
        let error = KnownIssues::parse(&OWN_ISSUE.replace(good, bad)).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

//! `--ignore`: files that something outside them keeps from an unfit CPU.

use std::str::FromStr;

use whycrash_audit::{FileAudit, FindingKind};
use whycrash_diagnose::matches_pattern;

#[derive(Clone)]
pub struct Ignore {
    pattern: String,
    reason: String,
}

impl FromStr for Ignore {
    type Err = &'static str;

    fn from_str(argument: &str) -> Result<Self, Self::Err> {
        match argument.split_once('=').map(|(pattern, reason)| (pattern.trim(), reason.trim())) {
            Some((pattern, reason)) if !pattern.is_empty() && !reason.is_empty() => {
                Ok(Self { pattern: pattern.to_owned(), reason: reason.to_owned() })
            }
            _ => Err("give a reason too, as in --ignore '*_avx2.so=loader.py picks it after a check'"),
        }
    }
}

impl Ignore {
    /// Whether the pattern is the whole path, or its end from some folder or archive on.
    fn matches(&self, path: &str) -> bool {
        let starts = path.match_indices(['/', '\\', '!']).map(|(index, _)| index + 1);
        std::iter::once(0).chain(starts).any(|start| matches_pattern(&self.pattern, &path[start..]))
    }
}

/// Marks the files that match, and those that fail only for needing one of them. Returns the patterns that match nothing.
pub fn apply<'a>(rules: &'a [Ignore], files: &mut [FileAudit]) -> Vec<&'a str> {
    for file in files.iter_mut() {
        let own = rules.iter().find(|rule| rule.matches(&file.path));
        let mut causes = file.findings.iter().filter(|finding| finding.kind <= FindingKind::Undecodable);
        let rule_for = |library: &Option<String>| {
            rules.iter().find(|rule| library.as_ref().is_some_and(|path| rule.matches(path)))
        };
        let inherited = causes.clone().next().and_then(|first| rule_for(&first.library));
        let rule = own.or(inherited.filter(|_| causes.all(|finding| rule_for(&finding.library).is_some())));
        file.ignored = rule.map(|rule| rule.reason.clone());
    }
    let unused = rules.iter().filter(|rule| !files.iter().any(|file| rule.matches(&file.path)));
    unused.map(|rule| rule.pattern.as_str()).collect()
}

//! Public bugs, kept as data and matched on facts. `docs/known-issues.md` describes the files.

mod conditions;
mod version;

use serde::Deserialize;
use whycrash_isa::Support;
use whycrash_model::{Cause, Certainty, Feature, KnownIssueMatch};

use crate::case::Case;
use crate::finding::Finding;
use conditions::Conditions;

/// The public bugs that each crash is compared with.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownIssues {
    #[serde(default, rename = "issue")]
    issues: Vec<KnownIssue>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct KnownIssue {
    id: String,
    title: String,
    url: String,
    cause: Cause,
    #[serde(default)]
    missing_features: Vec<Feature>,
    fixed_in: Option<String>,
    workaround: Option<String>,
    #[serde(rename = "match")]
    conditions: Conditions,
}

/// Why a file of known issues cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum KnownIssueError {
    /// It is not TOML of the documented form.
    #[error("line {line}: {message}")]
    Syntax {
        /// Where the trouble starts.
        line: usize,
        /// What it is.
        message: String,
    },
    /// An entry would match crashes that have nothing to do with it.
    #[error(
        "issue {0} must match on a module, function, stack, thread, message, instruction, loaded module or runtime"
    )]
    TooBroad(String),
    /// An entry's link is no web address.
    #[error("the url of issue {0} must start with https:// or http://")]
    Url(String),
}

impl KnownIssues {
    /// Those that ship with whycrash.
    pub fn built_in() -> Self {
        Self::parse(include_str!("../../known-issues.toml")).expect("a test reads the built-in issues")
    }

    /// Reads one file of them.
    pub fn parse(text: &str) -> Result<Self, KnownIssueError> {
        let parsed: Self = toml::from_str(text).map_err(|error| KnownIssueError::Syntax {
            line: error.span().map_or(0, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count())
                + 1,
            message: error.message().to_owned(),
        })?;
        for issue in &parsed.issues {
            if !issue.conditions.is_specific() {
                return Err(KnownIssueError::TooBroad(issue.id.clone()));
            }
            if !["https://", "http://"].iter().any(|scheme| issue.url.starts_with(scheme)) {
                return Err(KnownIssueError::Url(issue.id.clone()));
            }
        }
        Ok(parsed)
    }

    /// Adds `others`, which are tried first.
    pub fn prepend(&mut self, others: Self) {
        self.issues.splice(..0, others.issues);
    }

    /// Lists the issues that agree with `finding`. If it has no cause, the first match lends its own, as `likely`.
    pub(crate) fn apply(&self, case: &Case, mut finding: Finding) -> Finding {
        for issue in self.issues.iter().filter(|issue| issue.conditions.hold(case)) {
            if !issue.agrees_with(case, &finding) {
                continue;
            }
            let diagnosis = &mut finding.diagnosis;
            if diagnosis.certainty == Certainty::Undetermined && issue.cause != Cause::Unknown {
                diagnosis.alternatives.retain(|alternative| alternative.cause != issue.cause);
                (diagnosis.cause, diagnosis.certainty) = (issue.cause, Certainty::Likely);
                diagnosis.summary.clone_from(&issue.title);
            }
            if diagnosis.missing_features.is_empty() {
                let may_lack = |feature: &&Feature| {
                    case.crash.cpu.as_ref().is_none_or(|cpu| cpu.value.support(feature) != Support::Present)
                };
                diagnosis.missing_features.extend(issue.missing_features.iter().filter(may_lack).cloned());
            }
            let upgrade = issue
                .fixed_in
                .as_ref()
                .map(|release| format!("Upgrade to {release} or later, which fixes the known issue."));
            diagnosis.next_steps.splice(
                ..0,
                upgrade.into_iter().chain(issue.workaround.clone()).filter(|_| diagnosis.known_issues.is_empty()),
            );
            diagnosis.known_issues.push(KnownIssueMatch {
                id: issue.id.clone(),
                title: issue.title.clone(),
                url: issue.url.clone(),
                fixed_in: issue.fixed_in.clone(),
                workaround: issue.workaround.clone(),
            });
            finding =
                finding.noting(format!("It matches a known issue in {}.", issue.conditions.describe(case)), &issue.id);
        }
        finding
    }
}

impl KnownIssue {
    fn agrees_with(&self, case: &Case, finding: &Finding) -> bool {
        let diagnosis = &finding.diagnosis;
        let needed = case.instruction.as_ref().map(|instruction| &instruction.value.features);
        let is_related = |feature: &Feature| {
            self.missing_features
                .iter()
                .any(|known| known == feature || case.arch.is_some_and(|arch| feature.implies(arch, known)))
        };
        let features_fit =
            self.missing_features.is_empty() || needed.is_none_or(|needed| needed.iter().any(is_related));
        features_fit
            && (diagnosis.cause == self.cause || diagnosis.cause == Cause::Unknown || self.cause == Cause::Unknown)
    }
}

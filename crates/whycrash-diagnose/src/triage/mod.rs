//! Groups many crashes by bug, and finds what sets each group apart.

mod correlation;
mod grouping;
mod statistics;
mod traits;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use correlation::Correlation;
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::Serialize;
use traits::{TraitId, Traits};
use whycrash_model::{Cause, KnownIssueMatch, Report};

pub use traits::Property;

/// The crashes seen so far. It keeps one whole report for each signature, and a few words for each crash.
#[derive(Default)]
pub struct Triage {
    groups: FxHashMap<String, Group>,
    traits: Traits,
}

/// The crashes with one signature.
struct Group {
    example: Report,
    example_member: String,
    kinship: grouping::Keys,
    occurrences: Vec<Occurrence>,
}

struct Occurrence {
    members: Vec<String>,
    count: u64,
    time: Option<i64>,
    traits: Vec<TraitId>,
}

/// The crashes of one bug.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Bucket {
    /// The signature of its best-documented crashes.
    pub signature: String,
    /// What goes wrong, and where.
    pub title: String,
    /// The cause.
    pub cause: Cause,
    /// The number of crashes.
    pub count: u64,
    /// The time of the first, in seconds since 1970.
    pub first_seen: Option<i64>,
    /// The time of the last.
    pub last_seen: Option<i64>,
    /// The public bug that it resembles.
    pub known_issue: Option<KnownIssueMatch>,
    /// What sets its crashes apart from the others, beyond chance.
    pub correlations: Vec<Correlation>,
    /// Each signature in it, with its count. Crashes without symbols, or with thinner evidence, have their own.
    pub signatures: BTreeMap<String, u64>,
    /// The number of crashes on each host.
    pub hosts: BTreeMap<String, u64>,
    /// The member that tells most.
    pub best_member: String,
    /// The report on that member.
    pub example: Report,
    /// The files that its crashes were read from.
    pub members: Vec<String>,
    /// The time and count of each crash that has a time.
    #[serde(skip)]
    pub times: Vec<(i64, u64)>,
}

/// How much a report tells. The greater is the better example.
pub fn informativeness(report: &Report) -> impl Ord + use<> {
    let frames = report.threads.first().map_or(&[][..], |thread| &thread.frames);
    let named =
        frames.iter().take(8).map(|frame| usize::from(frame.function.is_some()) + usize::from(frame.line.is_some()));
    (report.kinship.grade, report.diagnosis.certainty, report.diagnosis.evidence.len(), named.sum::<usize>())
}

impl Triage {
    /// Counts a crash that was read from the files `members`.
    pub fn add(&mut self, report: Report, members: Vec<String>) {
        let member = members.first().cloned().unwrap_or_default();
        let traits = self.traits.of(&report);
        let occurrence = Occurrence { members, count: report.count.max(1), time: report.context.time, traits };
        let Some(group) = self.groups.get_mut(&report.signature) else {
            let mut kinship = grouping::Keys::default();
            kinship.add(&report.kinship);
            let signature = report.signature.clone();
            self.groups.insert(
                signature,
                Group { example: report, example_member: member, kinship, occurrences: vec![occurrence] },
            );
            return;
        };
        group.occurrences.push(occurrence);
        group.kinship.add(&report.kinship);
        // Inputs are read in parallel, so a tie must not go to whichever came first.
        let tie_break =
            |report: &Report, member: &str| Reverse((member.to_owned(), report.context.time, report.context.pid));
        if (informativeness(&report), tie_break(&report, &member))
            > (informativeness(&group.example), tie_break(&group.example, &group.example_member))
        {
            (group.example, group.example_member) = (report, member);
        }
    }

    /// One bucket for each bug, the largest first.
    pub fn buckets(self) -> Vec<Bucket> {
        let bugs = grouping::by_bug(self.groups.into_values().collect());
        let populations: Vec<Vec<&[TraitId]>> = bugs
            .iter()
            .map(|groups| {
                groups.iter().flat_map(|group| &group.occurrences).map(|crash| crash.traits.as_slice()).collect()
            })
            .collect();
        let correlations = correlation::find(&populations, &self.traits);
        let mut buckets: Vec<Bucket> =
            bugs.into_iter().zip(correlations).map(|(groups, found)| bucket(groups, found, &self.traits)).collect();
        buckets.sort_by(|one, other| other.count.cmp(&one.count).then_with(|| one.signature.cmp(&other.signature)));
        buckets
    }
}

fn total(occurrences: &[Occurrence]) -> u64 {
    occurrences.iter().fold(0, |sum, crash| sum.saturating_add(crash.count))
}

/// `groups` starts with the best-documented one.
fn bucket(mut groups: Vec<Group>, correlations: Vec<Correlation>, traits: &Traits) -> Bucket {
    let signatures = groups.iter().map(|group| (group.example.signature.clone(), total(&group.occurrences))).collect();
    let known_issue = groups.iter().find_map(|group| group.example.diagnosis.known_issues.first().cloned());
    let occurrences: Vec<Occurrence> =
        groups.iter_mut().flat_map(|group| std::mem::take(&mut group.occurrences)).collect();
    let Group { example, example_member, .. } = groups.swap_remove(0);
    let times: Vec<(i64, u64)> = occurrences.iter().filter_map(|crash| Some((crash.time?, crash.count))).collect();
    let mut hosts = BTreeMap::<&str, u64>::new();
    for crash in &occurrences {
        for (_, host) in
            crash.traits.iter().map(|id| traits.get(*id)).filter(|(property, _)| *property == Property::Host)
        {
            let sum = hosts.entry(host).or_default();
            *sum = sum.saturating_add(crash.count);
        }
    }
    let count = total(&occurrences);
    let mut members: Vec<String> = occurrences.into_iter().flat_map(|crash| crash.members).collect();
    members.sort_unstable();
    members.dedup();
    Bucket {
        signature: example.signature.clone(),
        title: title(&example),
        cause: example.diagnosis.cause,
        count,
        first_seen: times.iter().map(|time| time.0).min(),
        last_seen: times.iter().map(|time| time.0).max(),
        known_issue,
        correlations,
        signatures,
        hosts: hosts.into_iter().map(|(host, count)| (host.to_owned(), count)).collect(),
        best_member: example_member,
        example,
        members,
        times,
    }
}

fn title(example: &Report) -> String {
    let place = example.signature.split(" | ").skip(1).collect::<Vec<_>>().join(", ");
    if place.is_empty() { example.diagnosis.summary.clone() } else { format!("{place}: {}", example.diagnosis.summary) }
}

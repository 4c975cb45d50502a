//! A triage as people read it.

use std::collections::BTreeMap;

use time::OffsetDateTime;
use whycrash_diagnose::Bucket;

use super::Summary;
use crate::commands::explain::layout::crash_blocks;
use crate::output::{Block, Document, Item, counted};

const BUCKETS_IN_TERMINAL: usize = 10;
const BUCKETS_IN_PAGE: usize = 200;
const NAMES_IN_TERMINAL: usize = 10;
const NAMES_IN_PAGE: usize = 1000;
const HOSTS_IN_CHART: usize = 12;
const MOST_COLUMNS: i64 = 60;
const DAY: i64 = 86_400;

pub(super) fn document(summary: &Summary) -> Document {
    let buckets = &summary.buckets;
    let (most_buckets, most_names) = if summary.is_terminal_text {
        (BUCKETS_IN_TERMINAL, NAMES_IN_TERMINAL)
    } else {
        (BUCKETS_IN_PAGE, NAMES_IN_PAGE)
    };
    let title = match summary.in_baseline {
        None => format!("{} in {}", counted(summary.total, "crash"), counted(buckets.len(), "bucket")),
        Some(known) => {
            format!("{} since the baseline, which has {known} of the others", counted(buckets.len(), "new bucket"))
        }
    };
    let mut blocks = vec![Block::Title(title.clone())];
    if !buckets.is_empty() {
        let row = |(number, bucket): (usize, &Bucket)| {
            vec![format!("{number}."), bucket.count.to_string(), bucket.signature.clone()]
        };
        blocks.push(Block::table(&["", "Count", "Signature"], (1..).zip(buckets).map(row).collect()));
    }
    blocks.extend(charts(buckets));
    blocks.extend((1..).zip(buckets).take(most_buckets).flat_map(|(number, bucket)| bucket_blocks(number, bucket)));
    if buckets.len() > most_buckets {
        blocks.push(Block::Paragraph(format!("`--format json` describes the other {}.", buckets.len() - most_buckets)));
    }
    let skipped = summary.skipped.iter().map(|file| format!("{}: {}", file.path, file.reason));
    blocks.extend(listing(skipped, most_names).section(format!("Skipped {}", counted(summary.skipped.len(), "file"))));
    Document { title, blocks }
}

fn listing(lines: impl ExactSizeIterator<Item = String>, most: usize) -> Block {
    let rest =
        lines.len().checked_sub(most + 1).map(|rest| format!("and {} more, which --format json lists", rest + 1));
    Block::Code(lines.take(most).chain(rest).collect())
}

fn bucket_blocks(number: usize, bucket: &Bucket) -> Vec<Block> {
    let certainty = bucket.example.diagnosis.certainty;
    let seen = match bucket.first_seen.zip(bucket.last_seen) {
        Some((first, last)) if date(first) != date(last) => format!(", from {} to {}", date(first), date(last)),
        Some((first, _)) => format!(", on {}", date(first)),
        None => String::new(),
    };
    let mut items = vec![Item::from(format!(
        "{}{seen}. The cause is {} ({certainty}).",
        counted(bucket.count, "crash"),
        bucket.cause
    ))];
    items.extend(bucket.correlations.iter().map(|found| {
        let chance = if found.p_value < 1e-99 { "p < 1e-99".to_owned() } else { format!("p = {:.0e}", found.p_value) };
        Item { aside: Some(chance), ..Item::from(format!("Set apart: {}.", found.description)) }
    }));
    items.extend(
        bucket.known_issue.iter().map(|issue| Item {
            link: Some(issue.url.clone()),
            ..Item::from(format!("Known issue: {}:", issue.title))
        }),
    );
    let others = bucket.signatures.iter().filter(|(signature, _)| **signature != bucket.signature).take(3);
    items.extend(others.map(|(signature, count)| {
        Item::from(format!("Matched by its code or its fault: {count} with the signature `{signature}`."))
    }));
    items.push(format!("The most informative member: `{}`", bucket.best_member).into());
    let members = [listing(bucket.members.iter().cloned(), NAMES_IN_PAGE)];
    vec![
        Block::Title(format!("{number}. {}", bucket.title)),
        Block::Bullets(items),
        Block::Details {
            summary: "Diagnosis, stack and disassembly".to_owned(),
            blocks: crash_blocks(&bucket.example, true).split_off(1),
        },
        Block::Details {
            summary: "Members".to_owned(),
            blocks: charts(std::slice::from_ref(bucket)).chain(members).collect(),
        },
    ]
}

fn charts(buckets: &[Bucket]) -> impl Iterator<Item = Block> {
    [timeline(buckets), by_host(buckets)].into_iter().flatten()
}

fn timeline(buckets: &[Bucket]) -> Option<Block> {
    // A saved record can hold any number, and only dates are charted.
    let times = || {
        buckets
            .iter()
            .flat_map(|bucket| &bucket.times)
            .filter(|time| OffsetDateTime::from_unix_timestamp(time.0).is_ok())
    };
    let (first, last) = (times().map(|time| time.0).min()?, times().map(|time| time.0).max()?);
    let units =
        [(60, "minute"), (3600, "hour"), (DAY, "day"), (7 * DAY, "week"), (30 * DAY, "30 days"), (365 * DAY, "year")];
    let (step, unit) =
        units.into_iter().find(|(step, _)| last.div_euclid(*step) - first.div_euclid(*step) < MOST_COLUMNS)?;
    let start = first.div_euclid(step);
    let label = |slot: i64| {
        if step < DAY {
            format!(
                "{} {:02}:{:02}",
                date(slot * step),
                (slot * step).rem_euclid(DAY) / 3600,
                (slot * step).rem_euclid(3600) / 60
            )
        } else {
            date(slot * step)
        }
    };
    let mut bars: Vec<(String, u64)> = (start..=last.div_euclid(step)).map(|slot| (label(slot), 0)).collect();
    for (time, count) in times() {
        let bar = &mut bars[(time.div_euclid(step) - start) as usize];
        bar.1 = bar.1.saturating_add(*count);
    }
    Some(Block::Chart { title: format!("Crashes per {unit} (UTC)"), bars, timeline: true })
}

fn by_host(buckets: &[Bucket]) -> Option<Block> {
    let mut hosts = BTreeMap::<&str, u64>::new();
    for (host, count) in buckets.iter().flat_map(|bucket| &bucket.hosts) {
        let sum = hosts.entry(host).or_default();
        *sum = sum.saturating_add(*count);
    }
    let mut bars: Vec<(String, u64)> = hosts.into_iter().map(|(host, count)| (host.to_owned(), count)).collect();
    bars.sort_by_key(|bar| std::cmp::Reverse(bar.1));
    let title = if bars.len() > HOSTS_IN_CHART {
        format!("Crashes by host: the first {HOSTS_IN_CHART} of {}", bars.len())
    } else {
        "Crashes by host".to_owned()
    };
    bars.truncate(HOSTS_IN_CHART);
    (!bars.is_empty()).then_some(Block::Chart { title, bars, timeline: false })
}

fn date(seconds: i64) -> String {
    OffsetDateTime::from_unix_timestamp(seconds).map_or_else(|_| seconds.to_string(), |time| time.date().to_string())
}

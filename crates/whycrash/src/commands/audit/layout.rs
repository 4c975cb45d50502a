//! An audit as people read it: the files that need attention first, and a screen for each at most.

use whycrash_audit::{Audit, FileAudit, Finding, FindingKind, Root, Verdict};
use whycrash_model::Feature;
use whycrash_model::file_name;

use crate::output::{Block, Document, Item, Tone, counted};

/// How many findings are shown when there is one file, and when there are several.
const FINDINGS_OF_ONE: usize = 8;
const FINDINGS_OF_SEVERAL: usize = 2;
/// Constructors are listed up to so many, because a fix must cover them all.
const MOST_CONSTRUCTORS: usize = 20;
const FILES_IN_FULL: usize = 5;
const MOST_ROWS: usize = 20;
const MOST_FEATURES: usize = 10;
const LONGEST_NAME: usize = 60;
/// A call path with more characters loses its middle.
const LONGEST_PATH: usize = 100;

pub fn document(audit: &Audit, all: bool) -> Document {
    let mut files: Vec<&FileAudit> = audit.files.iter().collect();
    let needs_attention = |file: &FileAudit| {
        all || file.fails() || (audit.cpu.is_some() && file.ignored.is_none() && !file.findings.is_empty())
    };
    if files.len() > 1 {
        files.sort_by_key(|file| {
            std::cmp::Reverse((file.fails(), needs_attention(file), file.verdict, file.findings.len()))
        });
    }
    let in_full = match all || files.len() == 1 {
        true => files.len(),
        false => files.iter().take(FILES_IN_FULL).filter(|file| needs_attention(file)).count(),
    };
    let limit = match in_full {
        _ if all => usize::MAX,
        1 => FINDINGS_OF_ONE,
        _ => FINDINGS_OF_SEVERAL,
    };
    let mut blocks = Vec::new();
    if files.len() > 1 {
        blocks.push(Block::Title(tally(audit)));
    }
    files[..in_full].iter().for_each(|file| blocks.extend(file_blocks(file, audit.cpu.as_deref(), limit)));
    blocks.extend(table("Files", files[in_full..].iter().map(|file| row(file)).collect(), all));
    for (heading, passed) in [("Skipped", &audit.skipped), ("Unreadable", &audit.errors)] {
        blocks.extend(table(
            heading,
            passed.iter().map(|file| vec![file.path.clone(), file.reason.clone()]).collect(),
            all,
        ));
    }
    Document { title: "whycrash audit".to_owned(), blocks }
}

fn listed(features: &[Feature]) -> String {
    let names: Vec<_> = features.iter().take(MOST_FEATURES).map(Feature::name).collect();
    match features.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

fn tally(audit: &Audit) -> String {
    let mut counts = std::collections::BTreeMap::new();
    for file in &audit.files {
        let name = file.needs.as_ref().map_or(file.verdict.name(), |needs| &needs.oldest_level);
        let key = if file.ignored.is_some() {
            (None, "ignored")
        } else {
            (Some(file.verdict).filter(|_| file.needs.is_none()), name)
        };
        *counts.entry(key).or_insert(0) += 1;
    }
    let counts: Vec<_> = counts.iter().rev().map(|((_, name), count)| format!("{count} {name}")).collect();
    let cpu = audit.cpu.as_ref().map_or_else(|| ", by oldest level".to_owned(), |cpu| format!(" on {cpu}"));
    format!("{}{cpu}: {}", counted(audit.files.len(), "file"), counts.join(", "))
}

fn table(heading: &str, mut rows: Vec<Vec<String>>, all: bool) -> Vec<Block> {
    let more = rows.split_off(if all { rows.len() } else { rows.len().min(MOST_ROWS) }).len();
    let mut blocks = Block::rows(rows).section(heading);
    blocks.extend((more > 0).then(|| Block::Paragraph(format!("`--all` lists {more} more."))));
    blocks
}

fn row(file: &FileAudit) -> Vec<String> {
    let (label, note) = match (&file.ignored, &file.needs) {
        (Some(reason), _) => ("ignored", format!("{}: {reason}", file.verdict.name())),
        (_, Some(needs)) if !needs.required_features.is_empty() => {
            (needs.oldest_level.as_str(), format!("and {}", listed(&needs.required_features)))
        }
        (_, Some(needs)) if !needs.optional_features.is_empty() => {
            (needs.oldest_level.as_str(), format!("optional: {}", listed(&needs.optional_features)))
        }
        (_, Some(needs)) => (needs.oldest_level.as_str(), String::new()),
        _ => (file.verdict.name(), listed(&file.unguarded_features)),
    };
    vec![label.to_owned(), file.path.clone(), note]
}

fn verdict(file: &FileAudit) -> Block {
    let (missing, unguarded) = (listed(&file.missing_features), listed(&file.unguarded_features));
    let (tone, text) = match file.verdict {
        Verdict::WillCrash => {
            (Tone::Bad, format!("loading or starting it runs into instructions that this CPU lacks ({unguarded})"))
        }
        Verdict::MayCrash if file.raised_baseline => {
            (Tone::Bad, format!("the whole file is built for a newer CPU, and can run into {unguarded}"))
        }
        Verdict::MayCrash => (Tone::Bad, format!("it can run into instructions that this CPU lacks ({unguarded})")),
        Verdict::Unknown => (Tone::Doubtful, "it can reach code that cannot be decoded".to_owned()),
        Verdict::Guarded if missing.is_empty() => {
            (Tone::Good, "it holds instructions newer than the decoder, and no unguarded use was found".to_owned())
        }
        Verdict::Guarded => (
            Tone::Good,
            format!("it holds instructions that this CPU lacks ({missing}), and no unguarded use was found"),
        ),
        Verdict::Compatible => (Tone::Good, "it holds no instruction that this CPU lacks".to_owned()),
    };
    match &file.needs {
        Some(needs) if !file.verdict.fails() => {
            let besides = if needs.required_features.is_empty() {
                String::new()
            } else {
                format!(" with {}", listed(&needs.required_features))
            };
            Block::Verdict {
                tone: Tone::Good,
                label: "Oldest level".to_owned(),
                text: format!("{}{besides}", needs.oldest_level),
            }
        }
        _ => Block::Verdict { tone, label: file.verdict.name().to_owned(), text },
    }
}

fn file_blocks(file: &FileAudit, cpu: Option<&str>, limit: usize) -> Vec<Block> {
    let title = cpu.map_or_else(|| format!("{} ({})", file.path, file.arch), |cpu| format!("{} on {cpu}", file.path));
    let mut blocks = vec![Block::Title(title), verdict(file)];
    let is_warning = |finding: &Finding| finding.kind >= FindingKind::WrongResult;
    let (warnings, mut faults): (Vec<_>, Vec<_>) = file.findings.iter().partition(|finding| is_warning(finding));
    let is_at_load = |finding: &Finding| finding.root == Some(Root::Constructor);
    faults.sort_by_key(|finding| (finding.kind, !is_at_load(finding)));
    let constructors = faults.iter().filter(|finding| is_at_load(finding)).count().min(MOST_CONSTRUCTORS);
    // No list of places helps where the fix is one flag for the whole file.
    let limit = if limit == FINDINGS_OF_ONE && !file.raised_baseline { limit.max(constructors) } else { limit };
    let shown: Vec<Item> =
        faults.iter().take(limit).chain(warnings.iter().take(limit / 2 + 1)).map(|finding| item(finding)).collect();
    let more = file.findings.len() + file.more_findings - shown.len();
    blocks.extend((!shown.is_empty()).then_some(Block::Bullets(shown)));

    let mut notes = Vec::new();
    if file.unguarded_places > 1 {
        notes.push(format!(
            "In all, {} in {}.",
            counted(file.unguarded_places, "such instruction"),
            counted(file.unguarded_functions, "function")
        ));
    }
    notes.extend((more > 0).then(|| format!("`--all` lists {}.", counted(more, "more finding"))));
    if let Some(needs) = file.needs.as_ref().filter(|needs| !needs.optional_features.is_empty()) {
        let names: Vec<_> = needs.optional_features.iter().map(Feature::name).collect();
        notes.push(format!("Optional: {}.", names.join(", ")));
    }
    if file.exported_kernels > 0 {
        notes.push(format!(
            "It leaves the check to the callers of {}.",
            counted(file.exported_kernels, "exported kernel")
        ));
    }
    notes.extend(file.ignored.as_ref().map(|reason| format!("Ignored: {reason}")));
    blocks.extend((!notes.is_empty()).then(|| Block::Paragraph(notes.join(" "))));
    blocks.extend(Block::Steps(advice(file)).section("What to do"));
    blocks
}

fn shortened(name: &str) -> String {
    let name = name.replace('`', "'");
    match name.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name,
    }
}

fn item(finding: &Finding) -> Item {
    let mut text = finding.summary.clone();
    if let Some(initial) = text.get_mut(..1) {
        initial.make_ascii_uppercase();
    }
    text.extend(finding.instruction.as_ref().map(|instruction| format!(": `{instruction}`")));
    let mut path: Vec<_> = finding.call_path.iter().map(|name| shortened(name)).collect();
    while path.len() > 3 && path.iter().map(String::len).sum::<usize>() > LONGEST_PATH {
        path.splice(1..3, ["...".to_owned()]);
    }
    text.extend((!path.is_empty()).then(|| format!(" in `{}`", path.join(" > "))));
    let line = finding.file.as_ref().zip(finding.line).map(|(file, line)| format!("{}:{line}", file_name(file)));
    Item { text, aside: line.or_else(|| finding.address.clone()), link: None }
}

fn advice(file: &FileAudit) -> Vec<Item> {
    let of_kind =
        |kinds: &'static [FindingKind]| file.findings.iter().filter(move |finding| kinds.contains(&finding.kind));
    let unguarded = of_kind(&[FindingKind::Unavoidable, FindingKind::Unguarded]);
    let mut flags: Vec<&str> = Vec::new();
    for flag in unguarded.clone().filter_map(|finding| finding.likely_flag.as_deref()).flat_map(str::split_whitespace) {
        flags.extend((flags.len() < 4 && !flags.contains(&flag)).then_some(flag));
    }
    let mut steps = Vec::new();
    if unguarded.clone().next().is_some() {
        let flags = if flags.is_empty() { String::new() } else { format!(" or `{}`", flags.join(" ")) };
        steps.push(format!("Build this code without `-march=native`{flags}, or call it only after a run-time check."));
    }
    if unguarded.clone().any(|finding| finding.root == Some(Root::Constructor)) {
        steps.push("Constructors run as the file is loaded, so a check in its API comes too late for them.".to_owned());
    }
    steps.extend(
        of_kind(&[FindingKind::WrongCheck])
            .next()
            .map(|finding| format!("Make the check ask for {} too.", listed(&finding.features))),
    );
    steps.into_iter().map(Item::from).collect()
}

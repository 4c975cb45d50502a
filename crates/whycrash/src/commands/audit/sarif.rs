//! SARIF 2.1.0, which code scanning services read.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use whycrash_audit::{Audit, FileAudit, Finding, FindingKind};

/// The rule of each kind of finding: its id, level and title.
fn rule(kind: FindingKind) -> (&'static str, &'static str, &'static str) {
    match kind {
        FindingKind::Unavoidable => {
            ("unavoidable", "error", "Loading or starting runs an instruction that the CPU lacks")
        }
        FindingKind::NeededLibrary => ("needed-library", "error", "A needed library does not run on the CPU"),
        FindingKind::WrongCheck => ("wrong-check", "error", "A CPU check tests the wrong feature"),
        FindingKind::Unguarded => {
            ("unguarded", "error", "An instruction that the CPU lacks is reachable with no check")
        }
        FindingKind::Undecodable => ("undecodable", "error", "Reachable code cannot be decoded"),
        FindingKind::WrongResult => ("wrong-result", "warning", "The CPU runs an instruction as another one"),
        FindingKind::NoXgetbv => ("no-xgetbv", "warning", "A check for AVX does not consult XGETBV"),
        FindingKind::FloatMode => ("float-mode", "warning", "A constructor changes the floating-point mode"),
        FindingKind::Refusal => ("refusal", "note", "The file exits on this CPU, after a check"),
        FindingKind::Requirement => ("requirement", "note", "An instruction raises the CPU level that the file needs"),
    }
}

pub fn log(audit: &Audit) -> Value {
    let findings = || audit.files.iter().flat_map(|file| file.findings.iter().map(move |finding| (file, finding)));
    let kinds: std::collections::BTreeSet<_> = findings().map(|(_, finding)| finding.kind).collect();
    let describe = |(id, level, title)| json!({"id": id, "shortDescription": {"text": title}, "defaultConfiguration": {"level": level}});
    let notifications = audit
        .errors
        .iter()
        .map(|error| json!({"level": "error", "message": message(&format!("{}: {}", error.path, error.reason))}));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "whycrash",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": kinds.into_iter().map(rule).map(describe).collect::<Vec<_>>(),
            }},
            "invocations": [{
                "executionSuccessful": audit.errors.is_empty(),
                "toolExecutionNotifications": notifications.collect::<Vec<_>>(),
            }],
            "results": findings().map(|(file, finding)| result(file, finding)).collect::<Vec<_>>(),
        }],
    })
}

/// Brackets would make a link, and braces a placeholder.
fn message(text: &str) -> Value {
    let text = text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}");
    json!({"text": text})
}

/// A path as a URI reference.
fn uri(path: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'!');
    let path = path.strip_prefix("./").unwrap_or(path).replace('\\', "/");
    let encoded = utf8_percent_encode(&path, ESCAPED).to_string();
    if encoded.starts_with('/') { format!("file://{encoded}") } else { encoded }
}

/// A source file that was compiled inside the current folder is given relative to it, as code scanning needs.
fn source_uri(path: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    uri(std::path::Path::new(path).strip_prefix(here).ok().and_then(|relative| relative.to_str()).unwrap_or(path))
}

fn result(file: &FileAudit, finding: &Finding) -> Value {
    let (id, level, _) = rule(finding.kind);
    let mut text = format!("{}: {}", file.path, finding.summary);
    text.extend(finding.instruction.as_ref().map(|instruction| format!(": {instruction}")));
    text.extend((!finding.call_path.is_empty()).then(|| format!(" in {}", finding.call_path.join(" > "))));
    text.extend(finding.likely_flag.as_ref().map(|flag| format!(" (likely flag: {flag})")));
    let mut location = match finding.file.as_ref().zip(finding.line.filter(|&line| line > 0)) {
        Some((source, line)) => {
            json!({"physicalLocation": {"artifactLocation": {"uri": source_uri(source)}, "region": {"startLine": line}}})
        }
        None => json!({"physicalLocation": {"artifactLocation": {"uri": uri(&file.path)}}}),
    };
    if let Some(function) = &finding.function {
        location["logicalLocations"] = json!([{"fullyQualifiedName": function, "kind": "function"}]);
    }

    let mut result = json!({
        "ruleId": id,
        "level": level,
        "message": message(&text),
        "locations": [location],
        "analysisTarget": {"uri": uri(&file.path)},
        "properties": {"verdict": file.verdict, "features": finding.features, "address": finding.address},
    });
    if let Some(reason) = &file.ignored {
        result["suppressions"] = json!([{"kind": "external", "justification": reason}]);
    }
    result
}

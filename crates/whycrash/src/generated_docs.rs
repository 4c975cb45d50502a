//! The pages and schemas that are written from the code. `UPDATE_DOCS=1 cargo test generated_docs` rewrites them.

use std::path::Path;

use schemars::{JsonSchema, schema_for};
use whycrash_diagnose::{RULES, Rule};

use crate::commands::{explain, run, triage};
use crate::output::Versioned;

const NOTICE: &str = "<!-- Generated from the rules by `UPDATE_DOCS=1 cargo test generated_docs`. -->";

fn check(relative: &str, content: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(relative);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
    }
    let current = std::fs::read_to_string(&path).unwrap_or_default();
    assert!(current == content, "docs/{relative} is out of date: run `UPDATE_DOCS=1 cargo test generated_docs`");
}

fn cause_page(rule: &Rule) -> String {
    let section = |heading: &str, signs: &[&str]| match signs {
        [] => String::new(),
        _ => format!("\n## {heading}\n\n{}", signs.iter().map(|sign| format!("- {sign}\n")).collect::<String>()),
    };
    let (proven, likely) =
        (section("It is `proven` by", rule.proven_by), section("It is `likely` from", rule.suggested_by));
    format!("{NOTICE}\n# {}\n\n{}\n{proven}{likely}\n[All causes](README.md)\n", rule.cause, rule.meaning)
}

#[test]
fn each_cause_has_its_page() {
    RULES.iter().for_each(|rule| check(&format!("causes/{}.md", rule.cause), &cause_page(rule)));
    let rows: String =
        RULES.iter().map(|rule| format!("| [`{0}`]({0}.md) | {1} |\n", rule.cause, rule.meaning)).collect();
    let order = "The deepest come first. Where the facts fit several, the report names the first.";
    check("causes/README.md", &format!("{NOTICE}\n# Causes\n\n{order}\n\n| Cause | Meaning |\n|---|---|\n{rows}"));
}

fn schema<T: JsonSchema>(command: &str) {
    let mut schema = schema_for!(Versioned<T>);
    schema.insert("title".into(), format!("whycrash {command}").into());
    schema.remove("description");
    check(&format!("schemas/{command}.json"), &(serde_json::to_string_pretty(&schema).unwrap() + "\n"));
}

#[test]
fn each_json_document_has_its_schema() {
    schema::<explain::Explanation>("explain");
    schema::<run::summary::Summary>("run");
    schema::<triage::Summary>("triage");
    schema::<whycrash_audit::Audit>("audit");
}

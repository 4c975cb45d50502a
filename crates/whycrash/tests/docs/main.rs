//! Runs every command in the README and the manual, among files with the names that they use.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod stage;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use self::stage::Stage;

/// The commands for working on whycrash itself. They run these tests, or take minutes.
const OWN_SCRIPTS: [&str; 4] = [".ci/", "bench/", "fuzz/", "packaging/"];

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<PathBuf> {
    let manual = walkdir::WalkDir::new(repository().join("docs")).into_iter().map(|file| file.unwrap().into_path());
    let pages = manual.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.chain([repository().join("README.md")]).collect()
}

/// The text of each fenced block of `page` in `language`. An indented block has none.
fn blocks(page: &Path, language: &str) -> Vec<String> {
    let (mut blocks, mut is_inside) = (Vec::new(), false);
    for event in Parser::new(&fs::read_to_string(page).unwrap()) {
        match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                is_inside = language == if let CodeBlockKind::Fenced(name) = &kind { name } else { "" };
                blocks.extend(is_inside.then(String::new));
            }
            Event::End(TagEnd::CodeBlock) => is_inside = false,
            Event::Text(text) if is_inside => blocks.last_mut().unwrap().push_str(&text),
            _ => {}
        }
    }
    blocks
}

fn commands(page: &Path) -> Vec<String> {
    let steps = blocks(page, "yaml").concat();
    let steps = steps.lines().filter_map(|line| line.strip_prefix("- run: "));
    blocks(page, "sh").concat().lines().chain(steps).map(str::to_owned).collect()
}

#[test]
#[ignore = "needs gdb, elfutils, jq and zstd"]
fn every_command_works() {
    let mut faults = Vec::new();
    for page in pages().iter().filter(|page| !commands(page).is_empty()) {
        let stage = Stage::new();
        for command in commands(page) {
            if OWN_SCRIPTS.iter().any(|folder| command.starts_with(folder)) {
                assert!(repository().join(command.split(' ').next().unwrap()).is_file(), "{command}");
                continue;
            }
            let output = stage.run(&command);
            let complaint = String::from_utf8_lossy(&output.stderr);
            let works = match output.status.code() {
                Some(0) => true,
                Some(1) => command.contains("whycrash audit") && complaint.is_empty(),
                Some(139) => command.contains("whycrash run") && complaint.contains("Cause (proven)"),
                _ => false,
            };
            faults.extend((!works).then(|| format!("{}: {command}: {}\n{complaint}", page.display(), output.status)));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn no_command_hides_in_a_block_that_is_not_run() {
    for page in pages() {
        let hidden = blocks(&page, "").concat();
        assert!(!hidden.lines().any(|line| line.starts_with("whycrash ") || line.contains("| whycrash")), "{page:?}");
    }
}

#[test]
fn the_readme_shows_the_real_diagnosis() {
    let shown = blocks(&repository().join("README.md"), "text").remove(0);
    let printed = support::whycrash([repository().join("examples/null-config/core.zst")]).stdout;
    let printed = String::from_utf8(printed).unwrap();
    // Columns are as wide as libc's frames need, and those depend on the machine.
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words(&printed).starts_with(&words(&shown)), "{printed}");
}

#[test]
fn every_link_leads_somewhere() {
    for page in pages() {
        for event in Parser::new_ext(&fs::read_to_string(&page).unwrap(), pulldown_cmark::Options::ENABLE_TABLES) {
            let Event::Start(Tag::Link { dest_url: link, .. }) = event else { continue };
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_heading =
                |line: &str| line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-") == anchor;
            let has_anchor = || anchor.is_empty() || fs::read_to_string(&target).unwrap().lines().any(is_heading);
            assert!(link.starts_with("https://") || target.exists() && has_anchor(), "{page:?}: {link}");
        }
    }
}

#[test]
#[ignore = "needs DuckDB"]
fn heavy_the_query_reads_the_records() {
    let stage = Stage::new();
    let record = "whycrash --format ndjson --host $host core >>crashes.ndjson";
    assert!(stage.run(&format!("for host in one two two; do {record}; done")).status.success());
    stage.write("query.sql", blocks(&repository().join("docs/triage.md"), "sql").concat());
    let rows =
        stage.run(r#"$PYSPARK_PYTHON -c 'import duckdb; print(duckdb.sql(open("query.sql").read()).fetchall())'"#);
    assert_eq!(String::from_utf8_lossy(&rows.stdout), "[('null-dereference | deadline_for', 3, 2)]\n", "{rows:?}");
}

#[test]
#[ignore = "needs kernel cores or gdb"]
fn the_service_appends_a_record_for_each_dump() {
    let unit = blocks(&repository().join("docs/triage.md"), "ini").concat().replace("\\\n", " ");
    let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let stage = Stage::new();
    stage.script("bin/journalctl", "echo core; echo core.zst");
    let output = stage.run(&command.replace("$$", "$").replace("%H", "node1"));
    assert_eq!(String::from_utf8_lossy(&output.stdout).matches(r#""host":"node1""#).count(), 2, "{output:?}");
}

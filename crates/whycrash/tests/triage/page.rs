//! The HTML page, in a real browser.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::fleet::planted_folder;
use crate::support::{run_tool, whycrash};
use crate::write;

#[test]
#[ignore = "needs chromium"]
fn a_browser_shows_the_charts_and_takes_hostile_names_for_text() {
    let (folder, scratch) = (planted_folder(), tempfile::tempdir().unwrap());
    write(
        folder.path(),
        "<img src=x onerror=alert(1)>.log",
        "Program received signal SIGSEGV, Segmentation fault.\n#0  0x0000555555555131 in run<script> () at a.c:1\n",
    );
    write(
        scratch.path(),
        "page.html",
        whycrash(["triage", "--format", "html", folder.path().to_str().unwrap()]).stdout,
    );
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    browser
        .args(["--disable-component-update", "--disable-sync", "--dump-dom"])
        .arg(format!("--user-data-dir={}/profile", scratch.path().display()));
    let is_root = scratch.path().metadata().unwrap().uid() == 0;
    let dom = String::from_utf8(run_tool(
        browser.args(is_root.then_some("--no-sandbox")).arg(scratch.path().join("page.html")),
    ))
    .unwrap();
    assert!(
        dom.contains("139 crashes in 5 buckets") && dom.contains("<rect") && dom.contains("2 of 31 hosts"),
        "{dom}"
    );
    assert!(dom.contains("&lt;img src=x") && dom.contains("run&lt;script&gt;"), "{dom}");
    assert!(!dom.contains("<img") && !dom.contains("<script") && !dom.contains("<link"), "{dom}");
}

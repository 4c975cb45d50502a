//! `version-1.core.zst` must open in every later release. Never replace it: add a file for each new version.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use whycrash_model::{Cause, Certainty};

use crate::support::{self, test_file};
use crate::{Packed, decompressed, report_without_binaries};

pub fn version_1() -> PathBuf {
    test_file("pack/version-1.core.zst")
}

#[test]
fn a_version_1_file_gives_its_diagnosis_names_and_lines() {
    let report = report_without_binaries(&version_1());
    assert_eq!((report.diagnosis.cause, report.diagnosis.certainty), (Cause::NullDereference, Certainty::Proven));
    assert!(report.diagnosis.evidence.iter().any(|evidence| evidence.claim.contains("`conn->config`")));
    assert!(report.fault.instruction.is_some() && report.context.cpu.is_some());
    assert_eq!(report.threads.len(), 4);
    let top = &report.threads[0].frames[0];
    assert!(top.function.is_some() && top.line.is_some() && top.file.as_deref() == Some("crashes.c"), "{top:?}");
}

#[test]
fn packing_again_changes_no_answer() {
    let (original, again) =
        (report_without_binaries(&version_1()), report_without_binaries(&Packed::of(&version_1()).path()));
    assert_eq!(again.diagnosis.summary, original.diagnosis.summary);
    assert_eq!(
        support::functions(&serde_json::to_value(&again.threads[0]).unwrap())[0],
        original.fault.function.unwrap()
    );
}

#[test]
fn a_later_version_or_a_damaged_record_is_refused_in_words() {
    let contents = decompressed(&version_1());
    let owner = memchr::memmem::find(&contents, b"WHYCRASH\0").unwrap();
    for (position, byte, complaint) in
        [(owner - 4, 2, "needs a newer whycrash"), (owner + 12, b'!', "its record cannot be read")]
    {
        let folder = TempDir::new().unwrap();
        let mut changed = contents.clone();
        changed[position] = byte;
        fs::write(folder.path().join("core"), changed).unwrap();
        let output = support::whycrash([folder.path().join("core")]);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint));
    }
}

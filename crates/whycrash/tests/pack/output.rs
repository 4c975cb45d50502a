use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::decompressed;
use crate::format::version_1;

/// A folder with a core named `core`, in which `$WHYCRASH` is the program.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        fs::write(folder.0.path().join("core"), decompressed(&version_1())).unwrap();
        folder
    }

    fn run(&self, script: &str) -> Output {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script])
            .env("WHYCRASH", env!("CARGO_BIN_EXE_whycrash"))
            .current_dir(&self.0)
            .output()
            .unwrap()
    }

    fn refuses(&self, script: &str, complaint: &str) {
        let output = self.run(script);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && errors.contains(complaint), "{script}: {errors}");
        assert!(self.read("core") == decompressed(&version_1()));
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn count(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }
}

#[test]
fn an_existing_file_is_replaced_only_with_force() {
    let folder = Folder::new();
    folder.refuses("echo mine >out; $WHYCRASH pack core -o out", "--force");
    assert_eq!(folder.read("out"), b"mine\n");
    assert!(folder.run("$WHYCRASH pack core -o out --force && $WHYCRASH out").status.success());
    assert_eq!(folder.count(), 2);
}

#[test]
fn the_input_and_special_files_are_never_replaced() {
    let folder = Folder::new();
    folder.refuses("$WHYCRASH pack core -o ./core --force", "is an input");
    folder.refuses("$WHYCRASH pack - -o core --force <core", "is an input");
    folder.refuses("ln -s core link; $WHYCRASH pack link -o core --force", "is an input");
    folder.refuses("mkfifo pipe; $WHYCRASH pack core -o pipe --force", "not a regular file");
}

#[test]
fn a_failed_write_or_a_foreign_input_leaves_nothing() {
    let folder = Folder::new();
    folder.refuses("ulimit -f 1; $WHYCRASH pack core -o out", "cannot write out");
    folder.refuses("$WHYCRASH pack core -o missing/out", "cannot write missing/out");
    folder.refuses("echo Segmentation fault | $WHYCRASH pack - -o out", "not a core");
    assert_eq!(folder.count(), 1);
}

#[test]
#[ignore = "needs strace"]
fn an_interrupt_while_writing_leaves_nothing() {
    let folder = Folder::new();
    let output = folder.run(
        "strace -o /dev/null -e trace=write -e inject=write:signal=INT:when=1 $WHYCRASH pack core -o out; echo $?",
    );
    assert_eq!((String::from_utf8_lossy(&output.stdout).trim(), folder.count()), ("130", 1));
}

#[test]
fn pipes_work_at_both_ends() {
    let output = Folder::new().run("cat core | $WHYCRASH pack - -o - | $WHYCRASH -");
    assert!(String::from_utf8_lossy(&output.stdout).contains("conn->config"));
    assert!(String::from_utf8_lossy(&output.stderr).contains("libc.so.6"));
}

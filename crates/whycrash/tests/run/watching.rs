//! Building the test programs, and running them under watch.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support;

pub const WHYCRASH: &str = env!("CARGO_BIN_EXE_whycrash");

pub fn source(name: &str) -> PathBuf {
    support::test_file("run/programs").join(name)
}

/// The path of `programs/NAME.c`, compiled with these options.
pub fn build(name: &str, options: &[&str]) -> String {
    let flags = [&["-g", "-O0", "-pthread", "-lm", "-ldl"], options].concat();
    support::compile("cc", &source(&format!("{name}.c")), &flags).to_str().unwrap().to_owned()
}

/// `whycrash run OPTIONS -- COMMAND`, with no cores from the kernel.
pub fn whycrash_run(options: &[&str], command: &[impl AsRef<OsStr>]) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -c 0; exec "$@""#, "sh", WHYCRASH, "run"]).args(options).arg("--").args(command);
    shell
}

/// A finished `whycrash run`.
#[derive(Debug)]
pub struct Watched {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub report: Value,
}

pub fn watch(options: &[&str], command: &[impl AsRef<OsStr>]) -> Watched {
    let folder = tempfile::tempdir().unwrap();
    let options = [options, &["--format", "json", "--report", "report.json"]].concat();
    let output = whycrash_run(&options, command).current_dir(&folder).env("TMPDIR", folder.path()).output().unwrap();
    let report = serde_json::from_slice(&fs::read(folder.path().join("report.json")).unwrap_or_default());
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Watched { status: output.status.code().unwrap(), stdout, stderr, report: report.unwrap_or_default() }
}

impl Watched {
    /// Its only crash.
    #[track_caller]
    pub fn crash(&self) -> &Value {
        assert_eq!(self.report["crashes"].as_array().map(Vec::len), Some(1), "{self:#?}");
        &self.report["crashes"][0]
    }

    #[track_caller]
    pub fn assert_no_crash(&self, status: i32) {
        assert_eq!((self.report["crashed"].as_u64(), self.status), (Some(0), status), "{self:#?}");
    }
}

/// Starts a command that prints a process id once it is ready.
pub fn start(command: &mut Command) -> (Child, u32) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, line.trim().parse().unwrap())
}

/// `target` is the id of a process, or that of a group with a minus sign.
pub fn send(signal: &str, target: impl ToString) {
    let kill = Command::new("sh").args(["-c", r#"kill -"$0" "$1""#, signal, &target.to_string()]).status();
    assert!(kill.unwrap().success());
}

/// The letter of a process's state, or `None` once it has ended.
pub fn state(process: u32) -> Option<char> {
    let record = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    record.rsplit_once(") ")?.1.chars().next().filter(|state| !matches!(state, 'Z' | 'X'))
}

#[track_caller]
pub fn eventually(what: &str, condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(30), "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

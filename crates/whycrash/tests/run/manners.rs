//! The command behaves as it would without whycrash, and nothing is left behind.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::watching::{WHYCRASH, build, eventually, send, start, state, watch, whycrash_run};

fn manners() -> String {
    build("manners", &[])
}

#[test]
fn streams_and_status_are_the_commands() {
    let mut command = whycrash_run(&[], &["sh", "-c", "cat; echo complaint >&2; exit 42"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"input").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (&*output.stdout, &*output.stderr, output.status.code()),
        (&b"input"[..], &b"complaint\n"[..], Some(42))
    );
}

#[test]
fn descriptors_and_signal_settings_are_inherited_unchanged() {
    let describe = |prefix: &[&str]| {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"trap '' HUP; exec "$@""#, "sh"]).args(prefix);
        let script = "ls /proc/self/fd; exec grep -E 'SigIgn|SigBlk' /proc/self/status";
        String::from_utf8(shell.args(["sh", "-c", script]).output().unwrap().stdout).unwrap()
    };
    assert_eq!(describe(&[WHYCRASH, "run", "--"]), describe(&[]));
}

#[test]
fn a_command_that_cannot_run_has_the_shells_status() {
    let missing = watch(&[], &["no-such-program-anywhere"]);
    assert!(missing.status == 127 && missing.stderr.contains("no-such-program-anywhere"), "{missing:?}");
    assert_eq!(watch(&[], &["/dev/null"]).status, 126);
    assert_eq!(watch(&["--cpu", "no-such-cpu"], &["true"]).status, 125);
    assert_eq!(watch(&["--core", "/no/such/folder/core"], &["true"]).status, 125);
}

#[test]
fn a_signal_reaches_the_command_once() {
    for sign in ["", "-"] {
        let (mut child, _) = start(whycrash_run(&[], &[&manners(), "count-signals"]).process_group(0));
        send("34", format!("{sign}{}", child.id()));
        assert_eq!(child.wait().unwrap().code(), Some(1), "sent to {sign}whycrash");
    }
}

#[test]
fn job_control_stops_and_continues_both() {
    let (mut child, command) = start(whycrash_run(&[], &[&manners(), "hang"]).process_group(0));
    send("TSTP", format!("-{}", child.id()));
    eventually("both stopped", || state(child.id()) == Some('T') && matches!(state(command), Some('t' | 'T')));
    send("CONT", format!("-{}", child.id()));
    eventually("both went on", || state(child.id()) == Some('S') && state(command) == Some('S'));
    send("TERM", child.id());
    assert_eq!(child.wait().unwrap().code(), Some(143));
}

#[test]
fn a_command_that_is_stopped_alone_can_be_continued_alone() {
    let (mut child, command) = start(&mut whycrash_run(&[], &[&manners(), "hang"]));
    send("STOP", command);
    eventually("it stopped", || matches!(state(command), Some('t' | 'T')));
    send("CONT", command);
    send("TERM", command);
    assert_eq!(child.wait().unwrap().code(), Some(143));
}

#[test]
fn killing_whycrash_kills_the_whole_tree() {
    let script = format!("'{}' hang; true", manners());
    let (mut child, grandchild) = start(&mut whycrash_run(&[], &["sh", "-c", &script]));
    child.kill().unwrap();
    child.wait().unwrap();
    eventually("the grandchild ended", || state(grandchild).is_none());
}

#[test]
fn a_daemon_outlives_the_watch_unharmed() {
    for name in ["daemon", "undumpable-daemon"] {
        let mut command = whycrash_run(&[], &[&manners(), name]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (input, mut output) = (child.stdin.take(), String::new());
        assert_eq!(child.wait().unwrap().code(), Some(0));
        drop(input);
        child.stdout.unwrap().read_to_string(&mut output).unwrap();
        assert_eq!(output, "alive\n", "{name}");
    }
}

#[test]
fn a_daemon_can_be_waited_for() {
    let script = format!("(sleep 1; exec '{}' unhandled) &", build("faults", &[]));
    assert_eq!(watch(&["--wait"], &["sh", "-c", &script]).crash()["signal"], "SIGSEGV");
}

#[test]
fn any_thread_may_replace_the_program() {
    watch(&[], &[&manners(), "exec-from-thread"]).assert_no_crash(9);
}

#[test]
fn other_tracers_get_their_turn() {
    watch(&[], &[&manners(), "visited"]).assert_no_crash(0);
    watch(&[], &[&manners(), "debug-a-child"]).assert_no_crash(5);
}

#[test]
fn a_crash_is_caught_around_another_tracers_visit() {
    for name in ["visited-then-faults", "visited-in-handler"] {
        let watched = watch(&[], &[&manners(), name]);
        assert_eq!(watched.stdout, "visit: 0\n");
        assert_eq!(watched.crash()["fault"]["function"], "store_through_null", "{name}");
    }
}

#[test]
fn forbidden_ptrace_is_explained() {
    let output =
        Command::new(manners()).args(["without-ptrace", WHYCRASH, "run", "--", "echo", "ran"]).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.contains("ptrace is forbidden") && stderr.contains("SYS_PTRACE"), "{stderr}");
    assert_eq!((output.status.code(), output.stdout.len()), (Some(125), 0));
}

#[test]
#[ignore = "needs root and util-linux"]
fn a_setuid_command_is_refused_and_a_setuid_descendant_is_told_of() {
    let folder = tempfile::tempdir().unwrap();
    let [whycrash, privileged] = ["whycrash", "privileged"].map(|name| folder.path().join(name));
    for (from, to, mode) in [(WHYCRASH, &whycrash, 0o755), ("/bin/true", &privileged, 0o4755)] {
        assert!(Command::new("cp").arg(from).arg(to).status().unwrap().success());
        std::fs::set_permissions(to, PermissionsExt::from_mode(mode)).unwrap();
    }
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    for (prefix, status) in [(None, 125), (Some("env"), 0)] {
        let mut nobody = Command::new(&whycrash);
        let output = nobody.uid(65534).gid(65534).args(["run", "--"]).args(prefix).arg(&privileged).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("privileged is setuid"), "{output:?}");
        assert_eq!(output.status.code(), Some(status));
    }
}

#[test]
#[ignore = "needs util-linux and user namespaces"]
fn as_the_first_process_it_reaps_orphans_and_forwards_signals() {
    // The orphan is gone from /proc only once it has been reaped. No default action applies to PID 1.
    let script = "orphan=$(sleep 0.05 > /dev/null & echo $!); while [ -e /proc/$orphan ]; do sleep 0.05; done; \
                  trap 'exit 33' TERM; sh -c 'kill -TERM 1'; sleep 20 & wait";
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--pid", "--fork", "--mount-proc", WHYCRASH, "run", "--", "sh", "-c", script]);
    assert_eq!(unshare.status().unwrap().code(), Some(33));
}

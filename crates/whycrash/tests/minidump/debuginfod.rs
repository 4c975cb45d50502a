//! Fetching from elfutils' own server.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::builder::frames;
use crate::servers::User;
use crate::support::{Dumper, compile, core_of, run_tool, test_file};

struct Debuginfod {
    process: Child,
    url: String,
}

impl Debuginfod {
    /// Serves `folder`, once both of the files in it have been scanned.
    fn start(folder: &Path) -> Self {
        let port_file = folder.join("port");
        let mut command = Command::new("/usr/bin/debuginfod");
        command
            .env_clear()
            .env("PORT_FILE", &port_file)
            .env("HOME", folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.env("LD_PRELOAD", compile("cc", &test_file("minidump/programs/loopback.c"), &["-shared", "-fPIC"]));
        let process = command.args(["-F", "-d", ":memory:", "-I", "/part"]).arg(folder).spawn().unwrap();
        let mut server = Self { process, url: String::new() };
        for _ in 0..600 {
            sleep(Duration::from_millis(50));
            let Ok(port @ 1..) = fs::read_to_string(&port_file).unwrap_or_default().parse::<u16>() else { continue };
            server.url = format!("http://127.0.0.1:{port}");
            let request = ureq::get(format!("{}/metrics", server.url)).config().proxy(None).build();
            let metrics = request.call().and_then(|reply| reply.into_body().read_to_string()).unwrap_or_default();
            let is_found = |kind| metrics.contains(&format!("found_{kind}_total{{source=\"files\"}}"));
            if is_found("executable") && is_found("debuginfo") {
                return server;
            }
        }
        panic!("debuginfod did not scan {}", folder.display());
    }
}

impl Drop for Debuginfod {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
#[ignore = "needs debuginfod, and kernel cores or gdb"]
fn a_core_alone_is_named_through_debuginfod() {
    // The program is removed after its crash, and the server has it in two parts.
    let (user, served) = (User::new(), tempfile::tempdir().unwrap());
    let built = compile("cc", &test_file("support/programs/crashes.c"), &["-g", "-Wl,--build-id", "-pthread", "-lm"]);
    let program = user.0.path().join("gone");
    fs::copy(&built, &program).unwrap();
    let core = core_of(&program, &["null_load"], Dumper::native());
    for (option, name) in [("--only-keep-debug", "part.debug"), ("--strip-all", "part")] {
        run_tool(Command::new("objcopy").arg(option).arg(&program).arg(served.path().join(name)));
    }
    fs::remove_file(program).unwrap();
    assert!(user.explain(&core, &[], &[])["fault"]["instruction"].is_null());

    let server = Debuginfod::start(served.path());
    let crash = user.explain(&core, &[], &[("DEBUGINFOD_URLS", &format!("ima:ignore {}/", server.url))]);
    assert!(frames(&crash).iter().any(|frame| frame.starts_with("null_load crashes.c:")), "{crash:#}");
    assert!(crash["fault"]["instruction"].as_str().unwrap().starts_with("mov"));
    fs::remove_dir_all(core.parent().unwrap()).unwrap();
}

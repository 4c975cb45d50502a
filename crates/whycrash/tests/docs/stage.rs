//! A folder that holds what the manual's commands name, with stand-ins for the tools that need a whole system.

use std::fs;
use std::io::{Cursor, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::repository;
use crate::support::{Dumper, compile, core_of, test_file};

const JOURNAL: &str =
    "shop[4100]: segfault at 18 ip 0000560000001234 sp 00007ffc10203040 error 4 in shop[560000001000+4000]\n";
const HS_ERR: &str = "# A fatal error has been detected by the Java Runtime Environment:
#  SIGSEGV (0xb) at pc=0x00007f0000001234, pid=1234, tid=1235
# Problematic frame:
# C  [libshop.so+0x1234]  pay+0x14
";
const CPUINFO: &str = "processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 79\n";

fn build(flags: &[&str]) -> PathBuf {
    compile("cc", &repository().join("examples/null-config/server.c"), flags)
}

pub struct Stage {
    folder: TempDir,
    /// The address of a proxy that hangs up, so that a command which names a public server never reaches it.
    proxy: String,
}

impl Stage {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stage =
            Self { folder: tempfile::tempdir().unwrap(), proxy: format!("http://{}", listener.local_addr().unwrap()) };
        std::thread::spawn(move || listener.incoming().for_each(drop));
        stage.add_evidence();
        stage.add_binaries();
        stage.add_tools();
        stage
    }

    fn add_evidence(&self) {
        let core = fs::read(core_of(&build(&["-g"]), &[], Dumper::native())).unwrap();
        for name in ["core", "core.1234", "core.31916", "failures/core"] {
            self.write(name, &core);
        }
        self.write("core.zst", zstd::encode_all(&core[..], 1).unwrap());
        let minidump = fs::read(test_file("minidump/fixtures/null.dmp.zst")).unwrap();
        self.write("crash.dmp", zstd::decode_all(&minidump[..]).unwrap());
        self.write("hs_err_pid1234.log", HS_ERR);
        self.write("journal.txt", JOURNAL);
        self.write("cpuinfo.txt", CPUINFO);
        self.write("dotnet-info.txt", "Host:\n  Version:      9.0.3\n  Architecture: x64\n");
        self.write("team.toml", crate::blocks(&repository().join("docs/known-issues.md"), "toml").concat());
        symlink(repository().join("examples"), self.folder.path().join("examples")).unwrap();
    }

    fn add_binaries(&self) {
        let server = fs::read(build(&["-g"])).unwrap();
        for name in ["server", "myprogram", "build/server", "build/Release/server", "rootfs/bin/server"] {
            self.write(name, &server);
        }
        let library = fs::read(build(&["-shared", "-fPIC"])).unwrap();
        self.write("libfoo.so", &library);

        let mut wheel = zip::ZipWriter::new(Cursor::new(Vec::new()));
        wheel.start_file("foo/kernels_avx2.so", zip::write::SimpleFileOptions::default()).unwrap();
        wheel.write_all(&library).unwrap();
        self.write("dist/foo.whl", wheel.finish().unwrap().into_inner());

        let mut layer = tar::Builder::new(Vec::new());
        layer.append_path_with_name(test_file("cores/fixtures/crashes-aarch64"), "bin/crashes").unwrap();
        self.write("image/base/layer.tar", layer.into_inner().unwrap());
        self.write("image/manifest.json", r#"[{"Layers":["base/layer.tar"]}]"#);
        let mut image = tar::Builder::new(Vec::new());
        image.append_dir_all("", self.folder.path().join("image")).unwrap();
        self.write("image.tar", image.into_inner().unwrap());
    }

    fn add_tools(&self) {
        self.script("bin/journalctl", "cat journal.txt");
        self.script("bin/coredumpctl", "cat core");
        self.script("bin/kubectl", r"printf 'Last State: Terminated\n  Reason: OOMKilled\n  Exit Code: 137\n'");
        // Cargo has built whycrash already.
        self.script("bin/cargo", r#"while [ $# -gt 0 ]; do [ "$1" = -- ] && shift && exec whycrash "$@"; shift; done"#);
        for name in ["bin/python", "flaky-test", "test"] {
            self.script(name, "true");
        }
        symlink(env!("CARGO_BIN_EXE_whycrash"), self.folder.path().join("bin/whycrash")).unwrap();
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn script(&self, name: &str, body: &str) {
        self.write(name, format!("#!/bin/sh\n{body}\n"));
    }

    pub fn run(&self, line: &str) -> Output {
        let folder = self.folder.path();
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", line]).current_dir(folder).env_clear();
        shell.envs(std::env::var_os("PYSPARK_PYTHON").map(|python| ("PYSPARK_PYTHON", python)));
        shell.env("PATH", format!("{}/bin:/usr/bin:/bin", folder.display()));
        shell.env("HOME", folder).env("ALL_PROXY", &self.proxy).output().unwrap()
    }
}

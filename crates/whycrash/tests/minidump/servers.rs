//! Fetching from Microsoft-style, Breakpad and debuginfod servers, all on the loopback interface.

use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Barrier;

use serde_json::Value;
use tempfile::TempDir;

use crate::breakpad::{FRAMES, RECORDS, linux_crash, symbols};
use crate::builder::{BASE, Builder, DEBUG_ID, Processor, WINDOWS, cause, frames, mentions};
use crate::loopback::{Reply, Server, closed_port};
use crate::support::{run_tool, test_file};
use crate::wine::{fixture, identity, offset_in_real_dump, with_pdb_record};

/// A user with an empty cache and no other environment.
pub struct User(pub TempDir);

impl User {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn explain(&self, dump: &Path, options: &[&str], environment: &[(&str, &str)]) -> Value {
        let mut command = Command::new(env!("CARGO_BIN_EXE_whycrash"));
        command.env_clear().env("XDG_CACHE_HOME", self.0.path().join("cache")).envs(environment.iter().copied());
        let output = run_tool(command.args(["explain", "--format", "json"]).args(options).arg(dump));
        serde_json::from_slice::<Value>(&output).unwrap()["crashes"][0].take()
    }

    fn explain_null(&self, options: &[&str], environment: &[(&str, &str)]) -> Value {
        self.explain(&test_file("minidump/fixtures/null.dmp.zst"), options, environment)
    }

    fn files(&self) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.0.path()).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
    }
}

/// The keys of the fixture's executable and PDB, from the executable's own headers.
fn store_keys() -> [String; 2] {
    let ((time, size), mut record) = identity();
    [4..8, 8..10, 10..12].into_iter().for_each(|field| record[field].reverse());
    let pdb = format!("/crasher.pdb/{}{:X}/crasher.pdb", hex::encode_upper(&record[4..20]), record[20]);
    [format!("/crasher.exe/{time:08X}{size:x}/crasher.exe"), pdb]
}

/// A server with the fixture's two files, each of which it sends through `deliver`.
fn store(deliver: impl Fn(Vec<u8>) -> Reply + Send + Sync + 'static) -> Server {
    let keys = store_keys();
    Server::new(move |path| match keys.iter().find(|key| path.split('?').next().unwrap().ends_with(*key)) {
        Some(key) => deliver(fixture(key.rsplit('/').next().unwrap())),
        None => Reply::Status(404),
    })
}

fn is_named(crash: &Value) -> bool {
    let found = frames(crash);
    found.len() == 5 && found[3].starts_with("start crasher.cpp:")
}

#[test]
fn fetches_what_the_stack_needs_and_then_works_offline() {
    let (server, user) = (store(Reply::File), User::new());
    let crash = user.explain_null(&["--symbol-server", &format!("{}/symbols/", server.url)], &[]);
    assert!(is_named(&crash) && !mentions(&crash, "The symbol server"), "{crash:#}");
    let requests = server.requests();
    assert!(
        store_keys().iter().all(|key| requests.iter().filter(|path| **path == format!("/symbols{key}")).count() == 1)
    );
    assert!(!requests.iter().any(|path| path.contains("dbghelp")), "{requests:?}");
    assert_eq!(user.files().len(), 2);

    assert!(is_named(&user.explain_null(&["--offline", "--symbol-server", &server.url], &[])));
    assert_eq!(server.requests(), requests);
}

#[test]
fn debug_files_are_fetched_side_by_side() {
    // Neither PDB is answered for until both have been asked for.
    let both = Barrier::new(2);
    let server = Server::new(move |path| match path.rsplit('/').next().unwrap() {
        "crasher.exe" => Reply::File(fixture("crasher.exe")),
        "crasher.pdb" if path != path.to_lowercase() => {
            both.wait();
            Reply::File(fixture("crasher.pdb"))
        }
        _ => Reply::Status(404),
    });
    let ((stamp, mut record), other_base) = (identity(), 2 * BASE);
    record[20] += 1;
    let dump = with_pdb_record(|_| {}, &[other_base + offset_in_real_dump(1), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    let user = User::new();
    let dump = dump.module_with("D:\\crasher.exe", other_base, stamp, &record).write(user.0.path());
    let crash = user.explain(&dump, &["--symbol-server", &server.url, "--server-timeout", "10"], &[]);
    assert!(crash["fault"]["function"] == "shop::average" && !mentions(&crash, "timed out"), "{crash:#}");
}

#[test]
fn offline_overrides_the_environment() {
    let (server, user) = (store(Reply::File), User::new());
    let path = format!("cache*C:\\cache;SRV*C:\\symbols*{}", server.url);
    let environment = [("_NT_SYMBOL_PATH", path.as_str()), ("DEBUGINFOD_URLS", &server.url)];
    assert!(!is_named(&user.explain_null(&["--offline"], &environment)));
    user.explain(&linux_crash(0x101a).write(user.0.path()), &["--offline"], &environment);
    assert_eq!(server.requests(), [""; 0]);
    assert!(is_named(&user.explain_null(&[], &environment)));
}

#[test]
fn the_folders_of_the_symbol_path_are_read() {
    let user = User::new();
    for key in store_keys() {
        let path = user.0.path().join(&key[1..]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, fixture(key.rsplit('/').next().unwrap())).unwrap();
    }
    assert!(is_named(&user.explain_null(&[], &[("_NT_SYMBOL_PATH", &format!("srv*{}", user.0.path().display()))])));
}

#[test]
fn follows_redirects_and_unpacks_cabinets() {
    let [executable, pdb] = store_keys();
    let server = Server::new(move |path| match path {
        "/blob" => Reply::File(fixture("crasher.exe")),
        _ if path == executable => Reply::Redirect("/blob".into()),
        _ if path == pdb.replace("/crasher.pdb", "/crasher.pd_").replacen("pd_", "pdb", 1) => {
            let mut cabinet = cab::CabinetBuilder::new();
            cabinet.add_folder(cab::CompressionType::MsZip).add_file("..\\..\\crasher.pdb");
            let mut writer = cabinet.build(Cursor::new(Vec::new())).unwrap();
            writer.next_file().unwrap().unwrap().write_all(&fixture("crasher.pdb")).unwrap();
            Reply::File(writer.finish().unwrap().into_inner())
        }
        _ => Reply::Status(404),
    });
    assert!(is_named(&User::new().explain_null(&["--symbol-server", &server.url], &[])));
}

#[test]
fn a_breakpad_server_may_compress_its_files() {
    let server = Server::new(|path| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(symbols("Linux", RECORDS).as_bytes()).unwrap();
        if path == format!("/shop/{DEBUG_ID}/shop.sym") {
            Reply::File(encoder.finish().unwrap())
        } else {
            Reply::Status(404)
        }
    });
    let user = User::new();
    let crash = user.explain(&linux_crash(0x101a).write(user.0.path()), &["--symbol-server", &server.url], &[]);
    assert_eq!(frames(&crash), FRAMES);
    // .NET's Linux binaries are under this key on Microsoft's server.
    assert!(server.requests().contains(&"/shop/elf-buildid-0102030405060708090a0b0c0d0e0f1000000000/shop".into()));
}

#[test]
fn goes_through_a_proxy() {
    let (proxy, origin) = (store(Reply::File), Server::new(|_| Reply::Status(404)));
    let crash = User::new().explain_null(&["--symbol-server", &origin.url], &[("HTTP_PROXY", &proxy.url)]);
    assert!(is_named(&crash) && origin.requests().is_empty(), "{crash:#}");
}

#[test]
fn a_bad_server_costs_a_note_and_leaves_nothing_in_the_cache() {
    let other_build = |mut file: Vec<u8>| {
        let header = usize::from(file[0x3c]);
        file[header + 8] ^= 1;
        Reply::File(if file.starts_with(b"MZ") { file } else { b"<html>Please sign in</html>".to_vec() })
    };
    let (closed, _holder) = closed_port();
    let cases = [
        (store(other_build).url, "not of the build that crashed"),
        (store(Reply::Half).url, "did not deliver"),
        (store(|_| Reply::Status(503)).url, "status 503"),
        (store(|_| Reply::Silence).url, "timed out"),
        (store(|_| Reply::Trickle).url, "timed out"),
        (Server::new(|path| Reply::Redirect(path.to_owned())).url, "redirect"),
        (closed, "could not be reached"),
    ];
    for (url, note) in cases {
        let user = User::new();
        let crash = user.explain_null(&["--symbol-server", &url, "--server-timeout", "1"], &[]);
        assert!(cause(&crash) == "null-dereference" && mentions(&crash["gaps"], note), "{note}: {crash:#}");
        assert_eq!(user.files(), Vec::<PathBuf>::new());
    }
}

#[test]
fn the_next_server_stands_in_and_no_secret_is_shown() {
    let (bad, good) = (store(|_| Reply::Status(401)), store(Reply::File));
    let url = format!("{}/hidden1?token=hidden2", bad.url.replace("//", "//me:hidden3@"));
    let crash = User::new().explain_null(&["--symbol-server", &url, "--symbol-server", &good.url], &[]);
    assert!(is_named(&crash) && mentions(&crash, "status 401") && !mentions(&crash, "hidden"), "{crash:#}");
}

#[test]
fn a_damaged_or_unwritable_cache_does_no_harm() {
    let (server, user) = (store(Reply::File), User::new());
    user.explain_null(&["--symbol-server", &server.url], &[]);
    user.files().iter().for_each(|file| fs::write(file, "damaged").unwrap());
    assert!(is_named(&user.explain_null(&["--symbol-server", &server.url], &[])));

    let blocked = user.files()[0].join("cache");
    assert!(is_named(
        &user.explain_null(&["--symbol-server", &server.url], &[("XDG_CACHE_HOME", blocked.to_str().unwrap())])
    ));
}

#[test]
fn a_name_from_a_dump_stays_in_the_cache_and_in_the_path() {
    let server = Server::new(|_| Reply::File(symbols("windows", "FUNC 1000 10 0 fetched\n").into_bytes()));
    let user = User::new();
    let dump = Builder::new(WINDOWS, Processor::X64, BASE + 0x1000).module("..\\../a b?#%2e.exe");
    let dump = dump.exception(0xc000_0005, 0, 0, &[0, 0]).write(user.0.path());
    let crash = user.explain(&dump, &["--symbol-server", &server.url], &[]);
    assert_eq!(crash["fault"]["function"], "fetched");
    assert!(server.requests().iter().all(|path| path.starts_with("/a%20b%3F%23%252e.")), "{:?}", server.requests());
    let cached = user.0.path().join("cache/whycrash/symbols").join(DEBUG_ID.to_lowercase()).join("breakpad");
    assert!(user.files().iter().all(|file| [&dump, &cached].contains(&file)), "{:?}", user.files());
}

//! A scratch folder in which programs are built, run and opened.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;
use whycrash_binary::{Bytes, FileKind, FileRequest, Files, FoundFile, ModuleFile, ModuleId, Modules};

pub struct Workshop(TempDir);

impl Workshop {
    /// A folder that holds a copy of each test program's source.
    pub fn new() -> Self {
        let workshop = Self(TempDir::new().unwrap());
        for source in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/module/programs")).unwrap() {
            let source = source.unwrap();
            fs::copy(source.path(), workshop.0.path().join(source.file_name())).unwrap();
        }
        workshop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a shell command in the folder, and returns what it prints.
    pub fn run(&self, command: &str) -> String {
        let output = Command::new("sh").args(["-ec", command]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn numbers(&self, command: &str) -> Vec<u64> {
        self.run(command).split_whitespace().map(|number| number.parse().unwrap()).collect()
    }

    /// Describes a program as a core of it would.
    pub fn id(&self, name: &str) -> ModuleId {
        ModuleId::elf(self.path(name).to_str().unwrap(), None, &fs::read(self.path(name)).unwrap()[..4096])
    }

    pub fn open(&self, name: &str) -> Arc<ModuleFile> {
        modules().get(&self.id(name))
    }
}

/// Modules whose files lie where they are recorded to, or beside the module.
pub fn modules() -> Modules {
    Modules::new(Arc::new(Recorded))
}

struct Recorded;

impl Files for Recorded {
    fn find<'a>(&'a self, request: FileRequest<'a>) -> Box<dyn Iterator<Item = FoundFile> + 'a> {
        let module = PathBuf::from(&request.module.path);
        let installed = request
            .module
            .build_id
            .iter()
            .map(|id| format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]));
        let paths: Vec<PathBuf> = match request.kind {
            FileKind::Executable => vec![module],
            FileKind::Debug { link } => {
                link.map(|name| module.with_file_name(name)).into_iter().chain(installed.map(Into::into)).collect()
            }
            FileKind::Supplement { path, .. } | FileKind::SplitDwarf { path } => vec![module.with_file_name(path)],
            FileKind::Breakpad => Vec::new(),
        };
        Box::new(paths.into_iter().filter_map(|path| Some(FoundFile { bytes: Bytes::open(&path).ok()?, path })))
    }
}

//! The folder of fetched files. A file appears in it only when it is whole and of the right build.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use whycrash_binary::{Bytes, FileKind, FileRequest, Format, FoundFile, platform};
use whycrash_model::file_name;

/// Real ids have 8 to 64 digits.
const LONGEST_ID: usize = 128;
const LONGEST_NAME: usize = 100;

pub(super) struct Cache {
    /// Absent if the user has no home.
    folder: Option<PathBuf>,
}

/// A file's place in the cache. It is made of hex digits and a plain name, whatever the dump says.
pub(super) fn key(request: FileRequest) -> Option<PathBuf> {
    let module = request.module;
    let (id, name) = match (request.kind, module.format) {
        // A time stamp and a size do not tell all modules apart.
        (FileKind::Executable, Format::Pe) => {
            (module.build_id.clone(), format!("executable-{}", plain_name(&module.path)))
        }
        (FileKind::Executable, _) => (module.build_id.clone(), "executable".to_owned()),
        (FileKind::Debug { .. }, Format::Pe) => (module.debug_id.clone(), "debuginfo".to_owned()),
        (FileKind::Debug { .. }, _) => (module.build_id.clone(), "debuginfo".to_owned()),
        (FileKind::Supplement { build_id, .. }, _) => (Some(build_id.to_owned()), "debuginfo".to_owned()),
        (FileKind::Breakpad, _) => (platform::debug_id(module), "breakpad".to_owned()),
        (FileKind::SplitDwarf { .. }, _) => return None,
    };
    let id =
        id.filter(|id| (1..=LONGEST_ID).contains(&id.len()) && id.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
    Some(Path::new(&id.to_lowercase()).join(name.to_lowercase()))
}

/// The last part of `path`, in letters that mean nothing to a file system or a terminal.
pub(super) fn plain_name(path: &str) -> String {
    let plain = |letter: char| if letter.is_ascii_alphanumeric() || ".-+".contains(letter) { letter } else { '_' };
    file_name(path).chars().take(LONGEST_NAME).map(plain).collect()
}

impl Cache {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder: Some(folder).filter(|folder| folder.is_absolute()) }
    }

    pub fn get(&self, key: &Path) -> Option<FoundFile> {
        crate::files::open(self.folder.as_ref()?.join(key))
    }

    /// A file to download into. Where the cache cannot be written, it is a temporary one that serves this run.
    pub fn scratch_file(&self) -> io::Result<NamedTempFile> {
        let in_cache = |folder: &PathBuf| fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder)).ok();
        self.folder.as_ref().and_then(in_cache).map_or_else(NamedTempFile::new, Ok)
    }

    /// Moves a download to its place, if it `is_right`.
    pub fn keep(
        &self,
        download: NamedTempFile,
        key: &Path,
        is_right: impl Fn(&FoundFile) -> bool,
    ) -> io::Result<Option<FoundFile>> {
        let path = self.folder.as_ref().map_or_else(|| key.to_owned(), |folder| folder.join(key));
        let found = FoundFile { bytes: Bytes::map(download.as_file())?, path };
        if !is_right(&found) {
            return Ok(None);
        }
        if let Some(parent) = found.path.parent().filter(|_| self.folder.is_some()) {
            // The file is mapped, so a failure here costs only a second download in the next run.
            let _ = download
                .as_file()
                .sync_data()
                .and_then(|()| fs::create_dir_all(parent))
                .map(|()| download.persist(&found.path));
        }
        Ok(Some(found))
    }
}

//! Picks the right file among the candidates, and remembers the wrong ones.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::ModuleId;
use crate::{FileKind, FileRequest, Files, FoundFile, ObjectFile};

/// A file that was passed over because it belongs to another build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    /// Where it is.
    pub path: PathBuf,
    /// Its own build id.
    pub build_id: Option<String>,
    /// Whether it was offered as the executable or library itself, and not as debug information.
    pub is_executable: bool,
}

/// The search for one module's files.
pub struct Search {
    /// The module.
    pub module: ModuleId,
    files: Arc<dyn Files>,
    mismatches: Mutex<Vec<Mismatch>>,
}

impl Search {
    pub(super) fn new(module: ModuleId, files: Arc<dyn Files>) -> Self {
        Self { module, files, mismatches: Mutex::default() }
    }

    /// The candidates for one of the module's files, unchecked. `referrer` is the file that names it.
    pub fn candidates<'a>(&'a self, kind: FileKind<'a>, referrer: Option<&'a Path>) -> impl Iterator<Item = FoundFile> {
        self.files.find(FileRequest { module: &self.module, kind, referrer })
    }

    /// The first candidate that is an object file and that `fits`. Those before it are recorded as mismatches.
    pub fn object_file(
        &self,
        kind: FileKind<'_>,
        referrer: Option<&Path>,
        fits: impl Fn(&ObjectFile) -> bool,
    ) -> Option<Arc<ObjectFile>> {
        self.object_files(kind, referrer, fits).next()
    }

    pub(crate) fn object_files<'a>(
        &'a self,
        kind: FileKind<'a>,
        referrer: Option<&'a Path>,
        fits: impl Fn(&ObjectFile) -> bool,
    ) -> impl Iterator<Item = Arc<ObjectFile>> {
        self.candidates(kind, referrer).filter_map(move |candidate| {
            let mut parsed = ObjectFile::parse(&candidate);
            if let Some(position) = parsed.iter().position(&fits) {
                return Some(Arc::new(parsed.swap_remove(position)));
            }
            let build_id = parsed.first()?.build_id().map(str::to_owned);
            self.reject(Mismatch { path: candidate.path, build_id, is_executable: kind == FileKind::Executable });
            None
        })
    }

    /// Records that a candidate belongs to another build.
    pub fn reject(&self, mismatch: Mismatch) {
        let mut mismatches = self.mismatches.lock().unwrap_or_else(PoisonError::into_inner);
        if !mismatches.iter().any(|known| known.path == mismatch.path) {
            mismatches.push(mismatch);
        }
    }

    pub(super) fn mismatches(&self) -> Vec<Mismatch> {
        self.mismatches.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

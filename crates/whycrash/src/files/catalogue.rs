//! Loose files, which may have been renamed or lie at any depth of a folder.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use walkdir::WalkDir;
use whycrash_binary::{FileRequest, ObjectFile};

use super::{layouts, open};

/// The entries of symbol folders that are listed. In a larger tree, the other files must follow a known layout.
const MOST_ENTRIES: usize = 20_000;

#[derive(Default)]
pub(super) struct Catalogue {
    /// By lower-case file name, since Windows records names in any case.
    by_name: HashMap<String, Vec<PathBuf>>,
    by_build_id: OnceLock<HashMap<String, Vec<PathBuf>>>,
}

impl Catalogue {
    pub(super) fn of_files(paths: impl Iterator<Item = PathBuf>) -> Self {
        let mut catalogue = Self::default();
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            catalogue.by_name.entry(name).or_default().push(path);
        }
        catalogue
    }

    pub(super) fn of_folders(folders: &[PathBuf]) -> Self {
        let entries =
            folders.iter().flat_map(|folder| WalkDir::new(folder).sort_by_file_name().into_iter().take(MOST_ENTRIES));
        Self::of_files(entries.flatten().filter(|entry| !entry.file_type().is_dir()).map(walkdir::DirEntry::into_path))
    }

    /// The files with the right build id, then those with the right name.
    pub(super) fn candidates(&self, request: FileRequest<'_>) -> Vec<PathBuf> {
        let identical =
            layouts::build_id(request).and_then(|id| self.by_build_id.get_or_init(|| self.read_build_ids()).get(id));
        let named = layouts::file_names(request).into_iter().filter_map(|name| self.by_name.get(&name.to_lowercase()));
        identical.into_iter().chain(named).flatten().cloned().collect()
    }

    fn read_build_ids(&self) -> HashMap<String, Vec<PathBuf>> {
        let mut paths: Vec<_> = self.by_name.values().flatten().collect();
        paths.sort();
        let mut by_build_id = HashMap::<_, Vec<_>>::new();
        for object in paths.into_iter().filter_map(|path| open(path.clone())).flat_map(|file| ObjectFile::parse(&file))
        {
            if let Some(id) = object.build_id() {
                by_build_id.entry(id.to_owned()).or_default().push(object.path().to_owned());
            }
        }
        by_build_id
    }
}

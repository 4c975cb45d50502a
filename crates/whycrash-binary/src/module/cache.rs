//! Loads each module once, for all threads and dumps.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use super::tables::debug_link;
use super::{ModuleFile, ModuleId, Search};
use crate::{Bytes, FileKind, FileRequest, Files, Format, FoundFile, ObjectFile};

type Slot = Arc<OnceLock<Arc<ModuleFile>>>;

/// The modules that have been asked for so far.
pub struct Modules {
    files: Arc<dyn Files>,
    loaded: Mutex<FxHashMap<ModuleId, Slot>>,
}

impl Modules {
    /// Modules whose files come from `files`.
    pub fn new(files: Arc<dyn Files>) -> Self {
        Self { files, loaded: Mutex::default() }
    }

    /// The module that `id` describes. If none of its files is found, it answers no question.
    pub fn get(&self, id: &ModuleId) -> Arc<ModuleFile> {
        // Dumps in different folders share a module whose build id proves that it is the same.
        let anywhere = id.build_id.is_some().then(|| self.slot(&ModuleId { dump_folder: None, ..id.clone() }));
        if let Some(module) =
            anywhere.as_ref().and_then(|slot| slot.get()).filter(|module| module.executable().is_some())
        {
            return Arc::clone(module);
        }
        let module = Arc::clone(self.slot(id).get_or_init(|| Arc::new(ModuleFile::find(self.search(id)))));
        if let Some(slot) = anywhere.filter(|_| module.executable().is_some()) {
            slot.get_or_init(|| Arc::clone(&module));
        }
        module
    }

    /// An ELF module that the dump itself holds, such as the vdso. `image` is the memory from its load base on.
    pub fn from_memory(&self, id: &ModuleId, base: u64, image: Bytes) -> Arc<ModuleFile> {
        // The vdso is mapped whole, section headers included.
        let whole = ObjectFile::parse(&FoundFile { path: id.path.clone().into(), bytes: image.clone() }).pop();
        let is_as_in_file = |file: &ObjectFile| {
            file.has_section(".text")
                && file.segments().iter().all(|segment| segment.offsets.start == segment.file_range.start)
        };
        let executable = whole.filter(is_as_in_file).or_else(|| ObjectFile::parse_loaded(&id.path, image, base));
        Arc::new(ModuleFile::new(self.search(id), executable.map(Arc::new)))
    }

    /// The size that a file which the process had mapped has now. `id` needs only the path.
    pub fn file_size(&self, id: &ModuleId) -> Option<u64> {
        self.data_file(id).map(|bytes| bytes.len() as u64)
    }

    /// The contents of a data file that the process had mapped or wrote. `id` needs only the path.
    pub fn data_file(&self, id: &ModuleId) -> Option<Bytes> {
        self.search(id).candidates(FileKind::Executable, None).next().map(|file| file.bytes)
    }

    /// Announces modules that are about to be asked for names, so that symbol servers can fetch in parallel.
    pub fn prefetch(&self, ids: &[ModuleId]) {
        let executables = ids.iter().map(|module| FileRequest { module, kind: FileKind::Executable, referrer: None });
        self.files.prefetch(&executables.collect::<Vec<_>>());

        let modules: Vec<_> = ids.iter().map(|id| self.get(id)).filter(|module| !module.has_own_debug_info()).collect();
        let links: Vec<_> = modules.iter().map(|module| module.executable().and_then(debug_link)).collect();
        let debug_files = modules.iter().zip(&links).map(|(module, link)| {
            let id = module.id();
            let link =
                if id.format == Format::Elf { link.as_ref().map(|(name, _)| name) } else { id.debug_path.as_ref() };
            let referrer = module.executable().map(ObjectFile::path);
            FileRequest { module: id, kind: FileKind::Debug { link: link.map(String::as_str) }, referrer }
        });
        self.files.prefetch(&debug_files.collect::<Vec<_>>());
    }

    fn search(&self, id: &ModuleId) -> Search {
        Search::new(id.clone(), Arc::clone(&self.files))
    }

    fn slot(&self, id: &ModuleId) -> Slot {
        Arc::clone(self.loaded.lock().unwrap_or_else(PoisonError::into_inner).entry(id.clone()).or_default())
    }
}

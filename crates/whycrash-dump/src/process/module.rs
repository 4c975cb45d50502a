//! An executable or library in the process, and the way to its files.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use whycrash_binary::{Bytes, ModuleFile, ModuleId, Modules, NoFiles};
use whycrash_model::{AddressRange, Module, file_name};

use super::Process;

/// How much is copied out of one dump, in all, for modules whose files are missing.
const MOST_COPIED: u64 = 64 << 20;
/// Files that were written so close together were copied together, in any order.
const ONE_COPY: Duration = Duration::from_secs(2);

/// An executable or library in the process.
pub struct LoadedModule {
    /// Its path, and what tells its files from those of another build.
    pub id: ModuleId,
    /// Its addresses, from its load base on.
    pub range: AddressRange,
    /// Its version.
    pub version: Option<String>,
    /// Whether the dump holds its code and constants, so that they can stand in for a missing file.
    pub is_dumped: bool,
    /// Whether the dump holds nothing against which its file could be checked.
    pub is_unverifiable: bool,
    file: OnceLock<Arc<ModuleFile>>,
}

impl LoadedModule {
    /// A module whose files have not been looked for yet.
    pub fn new(id: ModuleId, range: AddressRange) -> Self {
        Self { id, range, version: None, is_dumped: false, is_unverifiable: false, file: OnceLock::new() }
    }

    /// The same module with its files settled.
    pub(crate) fn with_file(self, file: Arc<ModuleFile>) -> Self {
        Self { file: file.into(), ..self }
    }

    /// The same module, for which no file is to be used.
    pub(crate) fn without_file(self) -> Self {
        let nothing = Modules::new(Arc::new(NoFiles)).get(&self.id);
        self.with_file(nothing)
    }

    /// Its file name.
    pub fn name(&self) -> &str {
        file_name(&self.id.path)
    }

    pub(super) fn file(&self, process: &Process) -> &ModuleFile {
        self.file.get_or_init(|| {
            let found = process.files().get(&self.id);
            let is_needed = self.is_dumped && found.executable().is_none();
            is_needed.then(|| self.copy_of_image(process)).flatten().unwrap_or(found)
        })
    }

    /// Whether no id ties its file to the dump, and the file is the newer one. A rebuild can keep every size.
    pub(crate) fn may_be_rebuilt(&self, process: &Process) -> bool {
        let file_written = || self.file(process).executable()?.bytes().modified();
        let dump_written = process.dumped().source().modified.and_then(|time| time.checked_add(ONE_COPY));
        self.id.build_id.is_none()
            && self.id.debug_id.is_none()
            && dump_written.is_some_and(|dump_written| file_written() > Some(dump_written))
    }

    /// The module as the dump holds it, with zeros between its segments.
    pub(crate) fn copy_of_image(&self, process: &Process) -> Option<Arc<ModuleFile>> {
        let (base, memory) = (self.range.start, process.dumped());
        let add = |copied: u64| copied.checked_add(self.range.size()).filter(|&total| total <= MOST_COPIED);
        process.copied.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        let mut image = vec![0; self.range.size() as usize];
        for segment in memory.segments_from(base) {
            let start = segment.range.start.max(base);
            let Some(rest) = usize::try_from(start - base).ok().and_then(|offset| image.get_mut(offset..)) else {
                break;
            };
            let size = (segment.range.end - start).min(rest.len() as u64) as usize;
            memory.read_some(start, &mut rest[..size]);
        }
        whycrash_binary::platform::lay_out_as_file(&mut image);
        Some(process.files().from_memory(&self.id, base, Bytes::new(image)))
    }

    pub(crate) fn describe(&self) -> Module {
        Module {
            path: self.id.path.clone(),
            range: Some(self.range),
            build_id: self.id.build_id.clone(),
            version: self.version.clone(),
            ..Module::default()
        }
    }
}

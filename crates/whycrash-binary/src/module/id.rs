//! What a dump says about a module.

use std::path::PathBuf;

use whycrash_isa::Arch;

use crate::{Bytes, Format, ObjectFile, platform};

/// A module as a dump describes it: enough to find its files and to tell them from those of another build.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ModuleId {
    /// Its path on the crashed machine.
    pub path: String,
    /// Its format.
    pub format: Format,
    /// The architecture of the process.
    pub arch: Option<Arch>,
    /// In lower-case hex: the GNU build id, the Mach-O UUID, or a PE file's time stamp (8 digits) and image size.
    pub build_id: Option<String>,
    /// The first bytes of an ELF module in memory. Without a build id, a file must have the same headers.
    pub headers: Option<Vec<u8>>,
    /// The recorded path of its PDB.
    pub debug_path: Option<String>,
    /// The key of its debug file in symbol stores and Breakpad folders: a GUID and an age, in upper-case hex.
    pub debug_id: Option<String>,
    /// The folder that holds the dump, where its binaries may have been copied too.
    pub dump_folder: Option<PathBuf>,
}

impl ModuleId {
    /// Describes an ELF module from its path and as much of its first page as the dump holds.
    pub fn elf(path: &str, arch: Option<Arch>, first_page: &[u8]) -> Self {
        let loaded = ObjectFile::parse_loaded(path, Bytes::new(first_page.to_vec()), 0);
        let build_id = loaded.as_ref().and_then(|loaded| loaded.build_id().map(str::to_owned));
        let headers = (loaded.is_some() && build_id.is_none()).then(|| first_page.to_vec());
        Self { path: path.to_owned(), arch, build_id, headers, ..Self::default() }
    }

    /// Whether `file` may be this module, or a debug file that was split from it.
    pub(crate) fn fits(&self, file: &ObjectFile) -> bool {
        file.format() == self.format
            && match (&self.build_id, &self.headers) {
                (Some(wanted), _) => file.build_id().is_some_and(|found| found.eq_ignore_ascii_case(wanted)),
                (None, Some(headers)) => file.has_headers(headers),
                // Old Breakpad clients record only the first 16 bytes of a build id.
                (None, None) if self.format == Format::Elf && self.debug_id.is_some() => {
                    file.build_id().and_then(|found| platform::breakpad_id(self.format, found)) == self.debug_id
                }
                (None, None) => self.arch.is_none() || self.arch == file.arch(),
            }
    }
}

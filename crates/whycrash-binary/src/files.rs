//! The one way in which analysis asks for a file.

use std::path::{Path, PathBuf};

use crate::{Bytes, ModuleId};

/// Something that can find the files of a module: local folders, a container image, a symbol server.
///
/// It only offers candidates. The caller checks each against the module's build id.
pub trait Files: Send + Sync {
    /// The files that may be the one asked for, best first. They are opened or fetched only as the iterator advances.
    fn find<'a>(&'a self, request: FileRequest<'a>) -> Box<dyn Iterator<Item = FoundFile> + 'a>;

    /// Announces requests that are about to be made, so that a slow source can serve them in parallel.
    fn prefetch(&self, _requests: &[FileRequest<'_>]) {}
}

/// Which file of which module is wanted.
#[derive(Clone, Copy, Debug)]
pub struct FileRequest<'a> {
    /// The module.
    pub module: &'a ModuleId,
    /// Which of its files.
    pub kind: FileKind<'a>,
    /// Where the file that refers to the wanted one was found. Its folder is a place to look.
    pub referrer: Option<&'a Path>,
}

/// One of the files that describe a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind<'a> {
    /// The executable or library itself, or a data file that the process had mapped.
    Executable,
    /// Its separate debug information: an ELF debug file, a PDB or the DWARF file of a dSYM bundle.
    Debug {
        /// The name in the executable's `.gnu_debuglink`, or the PDB's recorded path.
        link: Option<&'a str>,
    },
    /// The file to which `dwz` moved the DWARF that several debug files share.
    Supplement {
        /// Its recorded path, which may be relative to the debug file.
        path: &'a str,
        /// Its build id, in lower-case hex.
        build_id: &'a str,
    },
    /// A `.dwo` or `.dwp` file of split DWARF.
    SplitDwarf {
        /// Its recorded path.
        path: &'a str,
    },
    /// A Breakpad `.sym` file.
    Breakpad,
}

/// A candidate for a [`FileRequest`].
#[derive(Clone, Debug)]
pub struct FoundFile {
    /// Where it was found.
    pub path: PathBuf,
    /// Its contents.
    pub bytes: Bytes,
}

/// Finds nothing, for analysis that must do with the dump alone.
#[derive(Clone, Copy, Debug)]
pub struct NoFiles;

impl Files for NoFiles {
    fn find<'a>(&'a self, _: FileRequest<'a>) -> Box<dyn Iterator<Item = FoundFile> + 'a> {
        Box::new(std::iter::empty())
    }
}

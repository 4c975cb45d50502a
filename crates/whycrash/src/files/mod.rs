//! Finds the binaries and debug files of a crashed process on this machine.
//!
//! Paths and ids come from a dump, which is untrusted. They only ever lead to a regular file being read, and the
//! caller uses that file only if it has the module's build id.

mod catalogue;
mod layouts;
mod root;

use std::io;
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use whycrash_binary::{Bytes, FileKind, FileRequest, Files, FoundFile};
use whycrash_isa::Arch;

use self::catalogue::Catalogue;
pub(crate) use self::layouts::{build_id, in_symbol_folder, in_symbol_store};
use self::root::Root;

/// A place to look in that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {source}", path.display())]
pub struct UnusablePlace {
    path: PathBuf,
    source: io::Error,
}

/// Files on this machine. The places that the user names go first, then the recorded paths, then the dump's folder.
#[derive(Default)]
pub struct LocalFiles {
    binaries: Catalogue,
    symbol_folders: Vec<PathBuf>,
    /// Everything under `symbol_folders`. It is listed only when no known layout has a file.
    symbol_files: OnceLock<Catalogue>,
    sysroot: Option<Root>,
}

impl LocalFiles {
    /// Also looks in a copy of the crashed machine's files, in folders of symbols, and among single binaries.
    ///
    /// An entry of `symbols` may be a single file too.
    pub fn new(sysroot: Option<&Path>, symbols: &[PathBuf], binaries: &[PathBuf]) -> Result<Self, UnusablePlace> {
        let unusable = |path: &Path, source| UnusablePlace { path: path.to_owned(), source };
        let (symbol_folders, single_files): (Vec<_>, Vec<_>) = symbols.iter().cloned().partition(|path| path.is_dir());
        for path in binaries.iter().chain(&single_files) {
            whycrash_binary::open_regular_file(path).map_err(|error| unusable(path, error))?;
        }
        Ok(Self {
            binaries: Catalogue::of_files(binaries.iter().cloned().chain(single_files)),
            symbol_folders,
            symbol_files: OnceLock::new(),
            sysroot: sysroot.map(|path| Root::open(path).map_err(|error| unusable(path, error))).transpose()?,
        })
    }

    fn named_by_user<'a>(&'a self, request: FileRequest<'a>) -> impl Iterator<Item = PathBuf> {
        let by_layout = self
            .symbol_folders
            .iter()
            .flat_map(move |folder| layouts::in_symbol_folder(request).into_iter().map(|path| folder.join(path)));
        self.binaries.candidates(request).into_iter().chain(by_layout)
    }

    fn anywhere_in_symbol_folders(&self, request: FileRequest<'_>) -> Vec<PathBuf> {
        self.symbol_files.get_or_init(|| Catalogue::of_folders(&self.symbol_folders)).candidates(request)
    }
}

impl Files for LocalFiles {
    fn find<'a>(&'a self, request: FileRequest<'a>) -> Box<dyn Iterator<Item = FoundFile> + 'a> {
        let module = request.module;
        let recorded = layouts::on_crashed_machine(request);
        let libraries = cross_libraries(module.arch).filter(|_| self.sysroot.is_none());
        let in_root = |root: &Root| recorded.iter().filter_map(|path| root.file(path)).collect::<Vec<_>>();
        let in_sysroot: Vec<_> = self.sysroot.iter().chain(&libraries).flat_map(in_root).collect();
        // Given a sysroot, this machine is not the crashed one, and its own file must not be taken on trust.
        let can_be_told_apart = module.build_id.is_some()
            || module.headers.is_some()
            || request.kind != FileKind::Executable
            || is_foreign(module.arch);
        let on_this_machine = recorded.into_iter().filter(move |_| can_be_told_apart || self.sysroot.is_none());
        let on_this_machine = on_this_machine.filter_map(|path| root::on_this_machine(&path));
        let nearby = layouts::nearby(request).into_iter();
        let elsewhere = iter::once_with(move || self.anywhere_in_symbol_folders(request)).flatten();
        let rest = on_this_machine.chain(nearby).chain(elsewhere);
        Box::new(self.named_by_user(request).filter_map(open).chain(in_sysroot).chain(rest.filter_map(open)))
    }
}

fn is_foreign(arch: Option<Arch>) -> bool {
    let is_this_machines = |arch: Arch| match Arch::from_name(std::env::consts::ARCH) {
        Some(Arch::Ppc64) => matches!(arch, Arch::Ppc64 | Arch::Ppc64le),
        own => own == Some(arch),
    };
    arch.is_some_and(|arch| !is_this_machines(arch))
}

/// Where Debian and Ubuntu install the libraries of a cross compiler, which `qemu -L` then runs a program with.
fn cross_libraries(arch: Option<Arch>) -> Option<Root> {
    let triple = match arch.filter(|_| is_foreign(arch))? {
        Arch::X86 => "i686-linux-gnu".to_owned(),
        Arch::Arm => "arm-linux-gnueabihf".to_owned(),
        arch => format!("{}-linux-gnu", arch.name().replace("ppc", "powerpc")),
    };
    Some(Root::Folder(Path::new("/usr").join(triple)))
}

pub(crate) fn open(path: PathBuf) -> Option<FoundFile> {
    Some(FoundFile { bytes: Bytes::open(&path).ok()?, path })
}

#[cfg(all(test, unix))]
mod tests;

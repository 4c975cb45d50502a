//! Where the traps of a file go. A file is scanned once, however many processes and runs map it.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSegment, ObjectSymbol, elf};
use rayon::prelude::*;
use whycrash_audit::SiteKind;
use whycrash_binary::{Bytes, ModuleId};
use whycrash_isa::{Arch, Cpu};

use crate::kernel::procfs::{self, Area};
use crate::kernel::{PAGE_SIZE, Pid};

/// The place of `r_state` in the loader's `r_debug`.
const LOADER_STATE: u64 = 24;

/// Why an instruction is trapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The imitated CPU lacks it.
    Lacking,
    Cpuid,
    Xgetbv,
    /// It loads a floating-point control register.
    FloatControl,
    /// The dynamic loader calls it before and after it maps modules.
    Loader,
}

impl Kind {
    /// The byte that is planted.
    pub fn trap_byte(self) -> u8 {
        const INT3: u8 = 0xcc;
        /// No 64-bit processor runs `push es`, so the kernel itself raises SIGILL, as on the older CPU.
        const INVALID: u8 = 0x06;
        if self == Self::Lacking { INVALID } else { INT3 }
    }
}

/// An instruction to trap.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub file_offset: u32,
    /// Its first byte.
    pub original: u8,
    pub kind: Kind,
}

/// The sites of one file. It does not keep the file mapped, since the command may rewrite that.
pub struct Scan {
    /// In the order of the file.
    pub sites: Vec<Site>,
    /// If the file is glibc's loader: how far its `r_state` lies from its [`Kind::Loader`] site.
    pub loader_state: Option<u64>,
    pub module: ModuleId,
}

/// Tells files apart, and a file from what it was before it was written.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity([u64; 5]);

impl From<&Metadata> for Identity {
    fn from(file: &Metadata) -> Self {
        Self([file.dev(), file.ino(), file.size(), file.ctime() as u64, file.ctime_nsec() as u64])
    }
}

/// Scans files, and remembers the results.
pub struct Scanner {
    cpu: Option<Cpu>,
    scans: HashMap<Identity, Option<Arc<Scan>>>,
}

impl Scanner {
    pub fn new(cpu: Option<Cpu>) -> Self {
        Self { cpu, scans: HashMap::new() }
    }

    /// The scan of each area's file. `None` where that cannot be read, or is no x86-64 ELF file.
    pub fn scan(&mut self, process: Pid, areas: &[&Area]) -> Vec<Option<Arc<Scan>>> {
        let files: Vec<_> = areas.iter().map(|area| find_file(process, area)).collect();
        let located = files.iter().zip(areas).filter_map(|(file, area)| Some((file.as_ref()?, &area.name)));
        let unseen: HashMap<_, _> = located
            .filter(|((identity, _), _)| !self.scans.contains_key(identity))
            .map(|((identity, path), name)| (*identity, (path, name)))
            .collect();
        if !unseen.is_empty() {
            let cpu = self.cpu.as_ref();
            let scans = unseen.into_par_iter().map(|(key, (path, name))| (key, read(path, name, cpu).map(Arc::new)));
            self.scans.par_extend(scans);
        }
        files.iter().map(|file| self.scans.get(&file.as_ref()?.0)?.clone()).collect()
    }
}

/// The process may have another root, and its file may have been deleted.
fn find_file(process: Pid, area: &Area) -> Option<(Identity, PathBuf)> {
    let under_its_root = procfs::path(process, "root").join(area.name.strip_prefix("/").ok()?);
    let mapped = procfs::path(process, &format!("map_files/{:x}-{:x}", area.range.start, area.range.end));
    let examine = |path: PathBuf| Some((fs::metadata(&path).ok().filter(Metadata::is_file)?, path));
    let candidates = [area.name.clone(), under_its_root.clone(), mapped, procfs::path(process, "exe")];
    let same_inode = candidates.into_iter().filter_map(examine).find(|(metadata, _)| metadata.ino() == area.inode);
    // An overlay file system may list the inode of a lower layer.
    let (metadata, path) = same_inode.or_else(|| examine(under_its_root))?;
    Some((Identity::from(&metadata), path))
}

fn read(path: &Path, name: &Path, cpu: Option<&Cpu>) -> Option<Scan> {
    let bytes = Bytes::open(path).ok()?;
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).ok()?;
    let found = match cpu {
        Some(cpu) => whycrash_audit::sites(&bytes, cpu),
        None => whycrash_audit::float_control_sites(&bytes),
    };
    let site = |found: whycrash_audit::Site| Site {
        file_offset: found.file_offset,
        original: found.first_byte,
        kind: kind_of(found.kind),
    };
    let mut sites: Vec<Site> = found.ok()?.into_iter().map(site).collect();
    let mut loader_state = None;
    if !has_dependencies(&file)
        && let Some(hook) = symbol_address(&file, "_dl_debug_state")
        && let Some(file_offset) = file_offset(&file, hook).and_then(|offset| u32::try_from(offset).ok())
        && let Some(&original) = bytes.get(file_offset as usize)
    {
        let site = Site { file_offset, original, kind: Kind::Loader };
        sites.insert(sites.partition_point(|other| other.file_offset < site.file_offset), site);
        loader_state = symbol_address(&file, "_r_debug").map(|data| data.wrapping_sub(hook).wrapping_add(LOADER_STATE));
    }
    let module = ModuleId::elf(&name.to_string_lossy(), Some(Arch::X86_64), &bytes.part(0, PAGE_SIZE));
    Some(Scan { sites, loader_state, module })
}

fn kind_of(kind: SiteKind) -> Kind {
    match kind {
        SiteKind::Lacking => Kind::Lacking,
        SiteKind::Cpuid => Kind::Cpuid,
        SiteKind::Xgetbv => Kind::Xgetbv,
        SiteKind::FloatControl => Kind::FloatControl,
    }
}

/// Only a file without any can be a loader, which saves searching the symbols of the others.
fn has_dependencies(file: &ElfFile64<'_, LittleEndian>) -> bool {
    let headers = file.elf_program_headers().iter();
    let mut entries = headers.filter_map(|header| header.dynamic(LittleEndian, file.data()).ok()?).flatten();
    entries.any(|entry| entry.d_tag(LittleEndian) == elf::DT_NEEDED)
}

fn symbol_address(file: &ElfFile64<'_, LittleEndian>, name: &str) -> Option<u64> {
    let mut symbols = file.dynamic_symbols().chain(file.symbols());
    symbols
        .find(|symbol| symbol.is_definition() && symbol.name_bytes() == Ok(name.as_bytes()))
        .map(|symbol| symbol.address())
}

fn file_offset(file: &ElfFile64<'_, LittleEndian>, address: u64) -> Option<u64> {
    file.segments().find_map(|segment| {
        let (start, size) = segment.file_range();
        start.checked_add(address.checked_sub(segment.address()).filter(|&within| within < size)?)
    })
}

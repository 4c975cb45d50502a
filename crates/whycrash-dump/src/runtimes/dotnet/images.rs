//! The files of the assemblies that the process had mapped. A core holds little or nothing of them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use whycrash_binary::{Bytes, ModuleId};
use whycrash_model::{Mapping, file_name};

use super::assembly::Assembly;
use crate::Process;

const PAGE_SIZES: [u64; 3] = [1 << 12, 1 << 14, 1 << 16];

/// A path and an offset in that file, since a program can be published as one file that holds all its assemblies.
type Origin = (String, u64);

#[derive(Default)]
pub(super) struct Images {
    opened: Mutex<BTreeMap<Origin, Option<Arc<Assembly>>>>,
}

impl Images {
    /// The assembly whose first byte is mapped at `base`.
    pub fn with_header_at(&self, process: &Process, base: u64) -> Option<Arc<Assembly>> {
        let (path, offset) = place_in_file(process.mapping_at(base)?, base)?;
        self.open(process, path, offset)
    }

    /// The assembly that is mapped at `address`, and the address's offset from its base.
    pub fn around(&self, process: &Process, address: u64) -> Option<(Arc<Assembly>, u32)> {
        let (path, offset) = place_in_file(process.mapping_at(address)?, address)?;
        let assembly = self.open(process, path, 0)?;
        assembly.offset_of(offset).map(|offset| (assembly, offset))
    }

    /// Gives up on the file that is mapped at `address`, which has turned out to be of another build.
    pub fn reject(&self, process: &Process, address: u64) {
        let path = process.mapping_at(address).and_then(|mapping| mapping.path.as_ref());
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        opened.iter_mut().filter(|((own, _), _)| Some(own) == path).for_each(|(_, assembly)| *assembly = None);
    }

    /// The paths of the assemblies that were asked for, and are missing or of another build.
    pub fn missing(&self) -> Vec<String> {
        let opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        opened.iter().filter(|(_, assembly)| assembly.is_none()).map(|((path, _), _)| path.clone()).collect()
    }

    fn open(&self, process: &Process, path: &str, offset: u64) -> Option<Arc<Assembly>> {
        let load = || {
            let file = file_beside_or_at(process, path).filter(|file| offset != 0 || fits(process, path, file))?;
            Assembly::parse(file.part(offset, u64::MAX)).map(Arc::new)
        };
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        opened.entry((path.to_owned(), offset)).or_insert_with(load).clone()
    }
}

/// The file name of the assembly that is mapped at `address`.
pub(super) fn name_at(process: &Process, address: u64) -> Option<String> {
    let name = file_name(process.mapping_at(address)?.path.as_deref()?);
    (name.ends_with(".dll") || name.ends_with(".exe")).then(|| name.to_owned())
}

/// A file of the crashed machine, which may have been copied beside the dump.
pub(super) fn file_beside_or_at(process: &Process, path: &str) -> Option<Bytes> {
    process.files().data_file(&ModuleId {
        path: path.to_owned(),
        dump_folder: process.dumped().folder(),
        ..ModuleId::default()
    })
}

fn place_in_file(mapping: &Mapping, address: u64) -> Option<(&str, u64)> {
    Some((mapping.path.as_deref()?, mapping.file_offset?.checked_add(address - mapping.range.start)?))
}

/// An assembly has no build id. But the runtime maps each whole, and a dump may hold its first page.
fn fits(process: &Process, path: &str, file: &[u8]) -> bool {
    let mappings = || process.facts.mappings.iter().filter(|mapping| mapping.path.as_deref() == Some(path));
    let ends = mappings().filter_map(|mapping| mapping.file_offset?.checked_add(mapping.range.size()));
    let mut headers = mappings().filter(|mapping| mapping.file_offset == Some(0));

    ends.max().is_some_and(|end| PAGE_SIZES.iter().any(|page| (file.len() as u64).next_multiple_of(*page) == end))
        && headers.all(|mapping| file.starts_with(&process.dumped().bytes(mapping.range.start, 512)))
}

//! Checks the file of a module whose build id the core lacks: a cut core, or one of qemu's.

use whycrash_binary::{ModuleId, ObjectFile};
use whycrash_model::AddressRange;

use crate::{LoadedModule, Process};

const LARGEST_PAGE: u64 = 64 << 10;

/// The module at `range`, with its file unless the core shows that to be of another build.
pub(super) fn module(process: &Process, id: ModuleId, range: AddressRange) -> LoadedModule {
    let found = process.files().get(&id);
    let mut module = LoadedModule::new(id, range);
    let Some(file) = found.executable() else { return module };
    let same_dynamic_section = has_same_dynamic_section(process, file, range.start);
    if same_dynamic_section == Some(false) || !has_same_layout(process, file, range.start) {
        return module.without_file();
    }
    module.is_unverifiable = same_dynamic_section.is_none();
    let size = file.segments().iter().map(|segment| segment.offsets.end).max().unwrap_or(0);
    module.range = AddressRange::sized(range.start, size);
    module.with_file(found)
}

/// Whether the file's code ends where an executable mapping does.
fn has_same_layout(process: &Process, file: &ObjectFile, base: u64) -> bool {
    file.segments().iter().filter(|segment| segment.executable).all(|segment| {
        let last = base.wrapping_add(segment.offsets.end).wrapping_sub(1);
        process.mapping_at(last).is_some_and(|mapping| {
            mapping.range.end - last <= LARGEST_PAGE
                && mapping.permissions.is_none_or(|permissions| permissions.execute)
        })
    })
}

/// The dynamic section gives the places and sizes of the code and tables, so nearly every rebuild changes it. The
/// loader adds its bias to some of its values and fills in some that were zero.
fn has_same_dynamic_section(process: &Process, file: &ObjectFile, base: u64) -> Option<bool> {
    let (offsets, in_file) = (file.section_offsets(".dynamic")?, file.section_bytes(".dynamic")?);
    let in_memory = process.dumped().bytes(base.checked_add(offsets.start)?, in_file.len());
    let bias = base.wrapping_sub(file.link_base());
    let mut pairs = process.words.each(&in_file).zip(process.words.each(&in_memory));
    (in_memory.len() == in_file.len())
        .then(|| pairs.all(|(stored, loaded)| stored == 0 || loaded == stored || loaded == stored.wrapping_add(bias)))
}

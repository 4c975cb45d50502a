//! Adds names and code from the binaries that a text report mentions.

use std::path::PathBuf;
use std::sync::Arc;

use whycrash_binary::{Bytes, FoundFile, ModuleFile, ModuleId, Modules, ObjectFile};
use whycrash_model::{Address, Crash, Fact, Frame, FrameKind, ListedInstruction, file_name};

use super::guard::Site;

const PAGE: u64 = 4096;
/// The code that is taken on each side of the pc.
const CODE_REACH: u64 = 48;

/// A module's file, and whether a build id shows that it is the one that crashed.
struct Located {
    file: Arc<ModuleFile>,
    is_checked: bool,
}

/// Returns where the faulting instruction is, if its file was found.
pub(super) fn from_binaries(crash: &mut Crash, modules: &Modules, binaries: &[PathBuf]) -> Option<Site> {
    if binaries.is_empty() && crash.modules.iter().all(|module| module.build_id.is_none()) {
        return None;
    }
    let mut top = None;
    let mut named = Vec::new();
    for (index, frame) in crash.frames().to_vec().into_iter().enumerate() {
        let wants_file = frame.kind == FrameKind::Native && (index == 0 || frame.function.is_none());
        let located =
            frame.module.as_deref().filter(|_| wants_file).and_then(|name| locate(crash, name, modules, binaries));
        let Some((offset, located)) =
            located.and_then(|located| Some((offset_of(crash, &frame, &located.file)?, located)))
        else {
            named.push(frame);
            continue;
        };
        named.extend(name(frame, &located.file, offset, index > 0));
        if index == 0 {
            top = Some((offset, located));
        }
    }
    if !named.is_empty() {
        crash.crashed_thread_mut().frames = named;
    }
    let (offset, located) = top?;
    add_code(crash, &located, offset);
    Some(Site { file: located.file.executable()?.bytes().clone(), offset })
}

fn locate(crash: &mut Crash, name: &str, modules: &Modules, binaries: &[PathBuf]) -> Option<Located> {
    let module = crash.modules.iter().find(|module| module.name() == name);
    let build_id = module.and_then(|module| module.build_id.clone());
    let given = binaries.iter().find(|path| is_named(file_name(&path.to_string_lossy()), name));
    let given = given.and_then(|path| {
        ObjectFile::parse(&FoundFile { bytes: Bytes::open(path).ok()?, path: path.clone() })
            .into_iter()
            .find(|file| crash.arch.is_none() || file.arch() == crash.arch)
    });
    let is_checked = build_id.is_some();
    let id = ModuleId {
        path: match (&given, module) {
            (Some(given), _) => given.path().display().to_string(),
            (None, module) => module.filter(|_| is_checked)?.path.clone(),
        },
        format: given.as_ref().map(ObjectFile::format).unwrap_or_default(),
        arch: crash.arch,
        build_id: build_id.or_else(|| Some(given.as_ref()?.build_id()?.to_owned())),
        ..ModuleId::default()
    };
    let file = modules.get(&id);
    if given.is_some() && file.executable().is_none() {
        crash.note_gap(
            format!("The {name} that was passed in is another build than the one that crashed, so it was not used."),
            None,
        );
    }
    Some(Located { file, is_checked })
}

/// Reports name a library by its link (`libz.so.1`) or by its file (`libz.so.1.3.1`).
fn is_named(file: &str, module: &str) -> bool {
    let extends = |long: &str, short: &str| {
        short.contains(".so") && long.strip_prefix(short).is_some_and(|rest| rest.starts_with('.'))
    };
    file.eq_ignore_ascii_case(module) || extends(file, module) || extends(module, file)
}

/// The distance of a frame's pc from its module's load base.
fn offset_of(crash: &Crash, frame: &Frame, file: &ModuleFile) -> Option<u64> {
    if let Some(offset) = frame.module_offset {
        return Some(offset.0);
    }
    let (pc, executable) = (frame.pc?.0, file.executable()?);
    let mut code = executable.segments().iter().filter(|segment| segment.executable);
    if let Some(mapping) = crash.mapping_at(pc) {
        // The kernel's log gives the mapping that holds the pc, and newer kernels its offset in the file.
        let into_mapping = pc - mapping.range.start;
        return code.find_map(|segment| {
            let first_page = segment.offsets.start / PAGE * PAGE;
            match mapping.file_offset.map(|start| start.wrapping_add(into_mapping)) {
                Some(place) => segment
                    .file_range
                    .contains(&place)
                    .then(|| segment.offsets.start + (place - segment.file_range.start)),
                None => (segment.offsets.end.div_ceil(PAGE) - first_page / PAGE == mapping.range.size() / PAGE)
                    .then_some(first_page + into_mapping),
            }
        });
    }
    // Loading keeps the low 12 bits, which place the pc within a function that is shorter than a page.
    let in_function = frame.function.as_deref().and_then(|name| file.symbol_named(name)).and_then(|symbol| {
        let into = frame.function_offset.map_or(pc.wrapping_sub(symbol.offset) % PAGE, |offset| offset.0);
        let is_certain = frame.function_offset.is_some() || symbol.size? <= PAGE;
        (is_certain && into < symbol.size? && (symbol.offset + into) % PAGE == pc % PAGE)
            .then_some(symbol.offset + into)
    });
    let unmoved = || {
        pc.checked_sub(executable.link_base())
            .filter(|offset| executable.link_base() != 0 && code.any(|segment| segment.offsets.contains(offset)))
    };
    in_function.or_else(unmoved)
}

fn name(frame: Frame, file: &ModuleFile, offset: u64, is_return_address: bool) -> Vec<Frame> {
    let frame = Frame { module_offset: Some(Address(offset)), ..frame };
    let calls = if frame.function.is_none() {
        file.calls_at(offset.saturating_sub(is_return_address.into()))
    } else {
        Vec::new()
    };
    whycrash_dump::frames_of_calls(frame, calls)
}

fn add_code(crash: &mut Crash, located: &Located, offset: u64) {
    let Some(executable) = located.file.executable() else { return };
    let is_known = crash.instruction.is_some() || crash.pc().is_some_and(|pc| crash.memory.at(pc).is_some());
    let Some(segment) = executable.segment_at(offset).filter(|segment| segment.executable && !is_known) else { return };
    let before = (offset - segment.offsets.start).min(CODE_REACH);
    let code = executable.bytes_at(offset - before);
    let code = &code[..code.len().min((before + CODE_REACH) as usize)];
    let source = format!("{}+{offset:#x}", file_name(&executable.path().to_string_lossy()));
    crash.arch = crash.arch.or(executable.arch());
    match crash.pc().filter(|_| located.is_checked) {
        Some(pc) => crash.memory.insert(pc.wrapping_sub(before), code, source),
        None => {
            let bytes = ListedInstruction::Bytes(code.get(before as usize..).unwrap_or_default().to_vec());
            crash.instruction = Some(Fact { value: bytes, source, inferred: !located.is_checked });
        }
    }
    if !located.is_checked {
        crash.note_gap("The text gives no build id, so the binary that was passed in is taken on trust.", None);
    }
}

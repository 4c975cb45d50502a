//! .NET, read through its contract descriptor and the files of its assemblies, with no DAC.

mod assembly;
mod compilation;
mod cursor;
mod descriptor;
mod entry_points;
mod exception;
mod frames;
mod generated_code;
mod handler;
mod images;
mod listings;
mod metadata;
mod types;
mod unwind_info;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;
use whycrash_isa::{LONGEST_INSTRUCTION, Registers};
use whycrash_model::{Activity, AddressRange, Crash, Fact, FrameKind, MappingKind, RuntimeKind, file_name};

use self::frames::{Site, Walker};
use self::images::{Images, file_beside_or_at};
use self::listings::Listed;
use super::layouts::Layouts;
use super::pointer::Pointer;
use super::{ManagedPlace, ManagedRuntime, ThreadWalker, search};
use crate::{LoadedModule, Process, ThreadState};

const LIBRARY: &str = "libcoreclr.so";
/// Places in managed code that are looked up. Each may cost a search.
const MOST_SITES: usize = 1 << 14;

struct Dotnet {
    /// The module that holds the runtime.
    library: AddressRange,
    /// Nearly empty for .NET 8, which does not describe itself.
    layouts: Layouts,
    version: Option<String>,
    images: Images,
    sites: Mutex<FxHashMap<u64, Option<Site>>>,
    perf_map: OnceLock<Vec<(AddressRange, String)>>,
    crash_report: OnceLock<Vec<Listed>>,
    /// Where the walk of the crashed thread met the program's own code, and not the runtime's.
    program_sp: AtomicU64,
    lost_fault: OnceLock<Registers>,
}

pub(super) fn recognise(process: &Process) -> Option<Box<dyn ManagedRuntime>> {
    // A program that is published as one file has the runtime linked in. Its code is mapped twice, from this file.
    let has_jit = || {
        process
            .facts
            .mappings
            .iter()
            .any(|mapping| mapping.path.as_deref().is_some_and(|path| path.contains("doublemapper")))
    };
    let library =
        search::hosts(process, |name| name == LIBRARY).find(|module| module.name() == LIBRARY || has_jit())?;
    let layouts = descriptor::layouts(process, library);
    let (images, sites, perf_map, crash_report, program_sp, lost_fault) = Default::default();
    let version = folder_version(library).or_else(|| version(process, library));
    Some(Box::new(Dotnet {
        library: library.range,
        layouts,
        version,
        images,
        sites,
        perf_map,
        crash_report,
        program_sp,
        lost_fault,
    }))
}

/// The release, from the file version in the library's data: in 9.0.325.11113, 3 is the patch and 25 the year.
fn version(process: &Process, library: &LoadedModule) -> Option<String> {
    const MARKER: &[u8] = b"@(#)Version ";
    let data = process.file(library).executable()?.section_bytes(".data")?;
    let text = cursor::Cursor::new(&data, memchr::memmem::find(&data, MARKER)? + MARKER.len()).text(256)?;
    let numbers: Vec<u32> = text.split('.').map_while(|number| number.parse().ok()).collect();
    let [major, minor, build, ..] = numbers[..] else { return None };
    Some(format!("{major}.{minor}.{}", build / 100))
}

/// A shared runtime is installed in a folder that is named after its release.
fn folder_version(library: &LoadedModule) -> Option<String> {
    let mut folders = library.id.path.rsplit('/').skip(1);
    folders.next().filter(|_| folders.next() == Some("Microsoft.NETCore.App")).map(str::to_owned)
}

impl Dotnet {
    fn at<'a>(&'a self, process: &'a Process, address: u64) -> Pointer<'a> {
        Pointer::new(process, &self.layouts, address)
    }

    fn site(&self, process: &Process, pc: u64, inside: u64) -> Option<Site> {
        let mut sites = self.sites.lock().unwrap_or_else(PoisonError::into_inner);
        if sites.len() >= MOST_SITES {
            return sites.get(&inside)?.clone();
        }
        sites.entry(inside).or_insert_with(|| Site::find(self, process, pc, inside)).clone()
    }

    /// What the files that the runtime wrote say of a place in its code.
    fn listed(&self, process: &Process, pc: u64, inside: u64) -> Option<Listed> {
        let perf_map = self.perf_map.get_or_init(|| {
            let file =
                process.facts.process.id.and_then(|id| file_beside_or_at(process, &format!("/tmp/perf-{id}.map")));
            file.map_or(Vec::new(), |file| listings::perf_map_lines(&file))
        });
        let reported = || {
            let frames = self.crash_report.get_or_init(|| {
                let dump = process.dumped().source().path.as_deref().and_then(|path| path.to_str());
                let file = dump.and_then(|dump| file_beside_or_at(process, &format!("{dump}.crashreport.json")));
                file.map_or(Vec::new(), |file| listings::crash_report_frames(&file))
            });
            Some(frames[frames.binary_search_by_key(&pc, |frame| frame.range.start).ok()?].clone())
        };
        listings::in_perf_map(perf_map, inside).or_else(reported)
    }

    /// A core lacks precompiled code as it does native code, and the fault's instruction with it.
    fn describe_precompiled_fault(&self, process: &Process, crash: &mut Crash) {
        let Some(pc) = crash.pc().filter(|_| crash.frames().first().is_some_and(|top| top.kind == FrameKind::Managed))
        else {
            return;
        };
        crash.runtime.activity = Some(Fact::stated(Activity::JitCode, "frame 0"));
        if let Some((assembly, offset)) = self.images.around(process, pc).filter(|_| crash.memory.at(pc).is_none())
            && let Some(code) = assembly.bytes_at(offset)
        {
            crash.memory.insert(
                pc,
                &code[..code.len().min(LONGEST_INSTRUCTION)],
                images::name_at(process, pc).unwrap_or_default(),
            );
        }
    }

    fn note_gaps(&self, crash: &mut Crash) {
        let missing = self.images.missing();
        if !missing.is_empty() {
            let names: Vec<&str> = missing.iter().map(|path| file_name(path)).collect();
            let problem = format!(
                "Managed frames lack names, because these assemblies are missing or of another build: {}.",
                names.join(", ")
            );
            crash.note_gap(problem, Some("Copy them beside the dump, or give their root with `--sysroot`.".into()));
        } else if crash.frames().iter().any(|frame| frame.is_managed() && frame.function.is_none()) {
            let remedy = "Run it with `DOTNET_PerfMapEnabled=3`, and keep `/tmp/perf-PID.map` beside the dump.";
            crash.note_gap("The dump does not name all the methods that .NET compiled.", Some(remedy.into()));
        }
    }
}

/// The runtime ships without symbols, so its collector is known only by the managed code that called it.
fn note_requested_collection(crash: &mut Crash) {
    let frames = crash.frames();
    let caller = frames.iter().position(|frame| frame.module.as_deref() != Some(LIBRARY));
    if let Some(index) =
        caller.filter(|&index| index > 0 && frames[index].function.as_deref() == Some("System.GC.Collect"))
    {
        crash.runtime.activity = Some(Fact::inferred(Activity::Gc, format!("frame {index}")));
    }
}

impl ManagedRuntime for Dotnet {
    fn walker<'a>(&'a self, process: &'a Process, thread: &ThreadState) -> Option<Box<dyn ThreadWalker + 'a>> {
        Some(Box::new(Walker::new(self, process, thread)))
    }

    fn lost_fault(&self) -> Option<&Registers> {
        self.lost_fault.get()
    }

    fn describe(&self, process: &Process, crash: &mut Crash) {
        crash.runtime.kind = Some(RuntimeKind::Dotnet);
        crash.runtime.version = self.version.clone().map(|version| Fact::stated(version, LIBRARY));
        let compiling = compilation::method(self.at(process, 0), &self.images, crash);
        crash.runtime.compiling =
            compiling.map(|name| Fact::inferred(name, "core: the frames that called the compiler"));
        let program_sp = self.program_sp.load(Ordering::Relaxed);
        if let Some(exception) = exception::uncaught(self.at(process, 0), &self.images, crash, program_sp) {
            crash.observe(exception, "core: the thread's current exception");
        }
        self.describe_precompiled_fault(process, crash);
        note_requested_collection(crash);
        self.note_gaps(crash);
    }

    fn locate(&self, process: &Process, address: u64) -> Option<ManagedPlace> {
        if process.is_executable(address) {
            return Some(ManagedPlace::Code(vec![Site::find(self, process, address, address)?.frame]));
        }
        // No contract describes the collector's heap. It is anonymous, and its objects lie end to end.
        let heap = process
            .mapping_at(address)
            .filter(|mapping| mapping.path.is_none() && mapping.kind != MappingKind::Stack)?;
        let describe = |start: Pointer| types::describe_object(start, &self.images);
        let object = self.at(process, address).enclosing_object(heap.range, describe)?;
        let next = self.at(process, object.range.end);
        let is_followed = next.follow().is_none() || types::Type::of_object(next).is_some();
        is_followed.then(|| ManagedPlace::Object(Fact::inferred(object, "core: the nearest object header")))
    }
}

//! Puts a diagnosis and its crash into the record that users see.

use whycrash_isa::Support;
use whycrash_model::{
    Address, CodeLine, Context, FaultReport, Feature, Frame, Module, ModuleReport, Report, Thread, ThreadReport,
    low_half_is_text,
};

use crate::case::frames::{is_helper, is_system_module};
use crate::case::values::NULL_PAGE;
use crate::case::{Case, is_runtime_module};
use crate::finding::Finding;
use crate::signature;

/// The features whose lack tells machines apart in practice.
const TELLING_FEATURES: [&str; 12] =
    ["sse4_1", "sse4_2", "popcnt", "avx", "avx2", "fma", "bmi2", "avx512f", "atomics", "asimddp", "sve", "vx"];
const INSTRUCTIONS_EACH_SIDE: usize = 4;

pub(crate) fn assemble(case: &Case, finding: Finding) -> Report {
    let crash = case.crash;
    let mut threads: Vec<ThreadReport> = crash.threads.iter().map(|thread| thread_report(case, thread)).collect();
    threads.sort_by_key(|thread| !thread.crashed);
    let (signature, kinship) = signature::of(case, &finding);
    Report {
        signal: crash.fault.signal().map(|signal| signal.to_string()),
        arch: case.arch,
        runtime: case.runtime,
        activity: case.activity.as_ref().map(|activity| activity.value),
        fault: fault_report(case),
        signature,
        kinship,
        diagnosis: finding.diagnosis,
        count: crash.repeats.saturating_add(1),
        inputs: crash.inputs.clone(),
        context: context(case),
        threads,
        modules: Vec::new(),
        gaps: crash.gaps.clone(),
    }
}

pub(crate) fn add_registers_and_modules(case: &Case, report: &mut Report) {
    // Any other value may be a piece of a key.
    let is_shown =
        |value: u64| !case.hides_data() || value < NULL_PAGE || case.is_mapped(value) && !low_half_is_text(value);
    let shown = |(name, value): (&str, u64)| is_shown(value).then(|| (name.to_owned(), Address(value)));
    report.fault.registers = case.pointer_registers().filter_map(|register| shown(register.value)).collect();
    let listed = |module: &Module| ModuleReport {
        name: module.name().to_owned(),
        base: module.range.map(|range| Address(range.start)),
        version: module.version.clone(),
        build_id: module.build_id.clone(),
        unloaded: module.unloaded,
    };
    report.modules = case.crash.modules.iter().map(listed).collect();
}

fn public(case: &Case, address: Option<u64>) -> Option<Address> {
    address.filter(|address| !case.is_private(*address)).map(Address)
}

fn fault_report(case: &Case) -> FaultReport {
    let crash = case.crash;
    let top = case.top_frame();
    let address = case.access.as_ref().map(|access| &access.address).or(crash.fault.address.as_ref());
    let module_at_pc = || Some(crash.module_at(crash.pc()?)?.name().to_owned());
    let shows_code = !case.hides_data() || case.is_in_code();
    let caller =
        case.culprit().filter(|frame| top.is_some_and(is_helper) && !is_helper(frame.value) && !frame.inferred);
    FaultReport {
        pc: public(case, crash.pc()),
        address: public(case, address.map(|address| address.value)),
        module: top.and_then(|frame| frame.module.clone()).or_else(module_at_pc),
        function: top.and_then(|frame| frame.function.clone()),
        caller: caller.and_then(|frame| frame.value.function.clone()),
        instruction: case.instruction.as_ref().filter(|_| shows_code).map(|instruction| instruction.value.text.clone()),
        disassembly: disassembly(case).filter(|_| shows_code).unwrap_or_default(),
        registers: Default::default(),
    }
}

fn disassembly(case: &Case) -> Option<Vec<CodeLine>> {
    let (arch, pc) = (case.arch?, case.instruction_address.filter(|_| case.instruction.is_some())?);
    let before = case.crash.memory.before(pc, 64);
    let code = [before, case.crash.memory.at(pc)?.value].concat();
    let start = pc.wrapping_sub(before.len() as u64);
    let lines = whycrash_isa::disassemble_around(arch, &code, start, pc, INSTRUCTIONS_EACH_SIDE).into_iter();
    Some(
        lines
            .map(|(address, line)| CodeLine { address: Address(address), text: line.text, faulting: address == pc })
            .collect(),
    )
}

fn thread_report(case: &Case, thread: &Thread) -> ThreadReport {
    let frame = |frame: &Frame| match frame.module.is_some() || frame.function.is_some() {
        true => frame.clone(),
        false => Frame { pc: public(case, frame.pc.map(|pc| pc.0)), ..frame.clone() },
    };
    ThreadReport {
        id: thread.id,
        name: thread.name.clone(),
        crashed: thread.crashed,
        frames: thread.frames.iter().map(frame).collect(),
    }
}

fn context(case: &Case) -> Context {
    let crash = case.crash;
    let cpu = crash.cpu.as_ref().map(|cpu| &cpu.value);
    let lacks =
        |feature: &Feature| cpu.is_some_and(|cpu| matches!(cpu.support(feature), Support::Absent | Support::Disabled));
    let is_runtimes = |module: &&Module| case.runtime.is_some_and(|runtime| is_runtime_module(runtime, module.name()));
    let runtime_modules: Vec<&Module> = crash.modules.iter().filter(is_runtimes).collect();
    let names = |agent: bool| {
        let modules = crash.modules.iter().filter(|module| module.agent == agent && !module.unloaded);
        let foreign = modules.filter(|module| agent || is_foreign_library(&runtime_modules, &module.path));
        let mut names: Vec<String> = foreign.map(|module| module.name().to_owned()).collect();
        names.sort();
        names.dedup();
        names
    };
    Context {
        program: crash.process.name.clone(),
        pid: crash.process.id,
        time: crash.process.time,
        uptime: crash.process.uptime,
        last_error: crash.process.last_error.clone(),
        handles: crash.process.handles.clone(),
        host: crash.process.host.clone(),
        os: crash.os,
        os_version: crash.process.os_version.clone(),
        cpu: cpu.and_then(|cpu| cpu.name.clone()),
        cpu_lacks: TELLING_FEATURES.into_iter().map(Feature::new).filter(lacks).collect(),
        runtime_version: crash.runtime.version.as_ref().map(|version| version.value.clone()),
        lists_modules: crash.modules.len() > 2 && crash.modules.iter().any(|module| is_system_module(module.name())),
        agents: names(true),
        libraries: names(false),
    }
}

/// Whether `path` is a library that came neither with the C library or Windows, nor with the runtime.
fn is_foreign_library(runtime_modules: &[&Module], path: &str) -> bool {
    let name = whycrash_model::file_name(path);
    let lower = path.to_ascii_lowercase();
    let is_library =
        [".so", ".dll", ".dylib", ".node", ".pyd", ".jnilib"].iter().any(|extension| lower.contains(extension));
    let is_systems =
        is_system_module(name) || [":\\windows\\", "/system/library/"].iter().any(|folder| lower.contains(folder));
    let is_runtimes = runtime_modules.iter().any(|module| module.path == path || ships_with(&module.path, path));
    is_library && !is_systems && !is_runtimes
}

/// A JDK keeps its own libraries above the `server` folder of its VM, and .NET keeps them beside it.
fn ships_with(runtime_module: &str, path: &str) -> bool {
    let mut folders = runtime_module.rsplit(['/', '\\']).skip(1);
    let name_length = whycrash_model::file_name(runtime_module).len();
    let home_length = match folders.next() {
        Some(folder @ ("server" | "client" | "default" | "compressedrefs" | "j9vm")) => name_length + folder.len() + 1,
        _ if runtime_module.contains("Microsoft.NETCore.App") => name_length,
        _ => return false,
    };
    path.starts_with(&runtime_module[..runtime_module.len() - home_length])
}

//! One crash as people read it: the answer first, and on one screen.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whycrash_model::{
    Certainty, Frame, FrameKind, ModuleReport, Os, Report, RuntimeKind, ThreadReport, Trust, file_name,
};

use crate::output::{Block, Item, Tone};

const FRAMES_ON_SCREEN: usize = 16;
/// A longer name loses its parameters and template arguments.
const LONGEST_FULL_NAME: usize = 56;
const LONGEST_NAME: usize = 110;

/// `SIGILL in libsort.so, sort_marks+0x31, on thread "gc-worker"`
pub fn headline(crash: &Report) -> String {
    let thread = crash.threads.iter().find(|thread| thread.crashed);
    let top = thread.and_then(|thread| thread.frames.first());
    let mut place: Vec<String> = crash.fault.module.iter().cloned().collect();
    match top {
        Some(frame @ Frame { function: Some(function), .. }) => {
            let offset = frame.function_offset.filter(|_| frame.line.is_none()).map(|offset| format!("+{offset}"));
            place.push(shortened(function) + &offset.unwrap_or_default());
        }
        Some(Frame { module_offset: Some(offset), .. }) => {
            place.iter_mut().for_each(|module| *module += &format!("+{offset}"))
        }
        _ => {}
    }
    if let Some(caller) = &crash.fault.caller {
        // How libc raises a signal is of no interest.
        place.truncate(if crash.signal.as_deref() == Some("SIGABRT") { 1 } else { 2 });
        place.push(format!("called from {}", shortened(caller)));
    }
    let signal = crash.signal.as_deref().unwrap_or(if crash.diagnosis.certainty == Certainty::Undetermined {
        "Stopped"
    } else {
        "Crash"
    });
    let mut line = match (place.is_empty(), crash.context.program.as_deref()) {
        (false, _) => format!("{signal} in {}", place.join(", ")),
        (true, Some(program)) => format!("{signal} in {program}"),
        (true, None) => signal.to_owned(),
    };
    if let Some(name) =
        thread.and_then(|thread| thread.name.as_deref()).filter(|name| Some(*name) != crash.fault.module.as_deref())
    {
        line += &format!(", on thread \"{name}\"");
    }
    if crash.count > 1 {
        line += &format!(" ({} times)", crash.count);
    }
    line
}

/// The whole report on one crash. Without `all_frames`, a long stack is cut to what fits a screen.
pub fn crash_blocks(crash: &Report, all_frames: bool) -> Vec<Block> {
    let diagnosis = &crash.diagnosis;
    let tone = if diagnosis.certainty == Certainty::Proven { Tone::Good } else { Tone::Doubtful };
    let label = format!("Cause ({})", diagnosis.certainty);
    let mut blocks =
        vec![Block::Title(headline(crash)), Block::Verdict { tone, label, text: diagnosis.summary.clone() }];
    let evidence = diagnosis
        .evidence
        .iter()
        .map(|evidence| Item { aside: Some(evidence.source.clone()), ..Item::from(&evidence.claim) });
    blocks.push(Block::Bullets(evidence.collect()));

    let issues = diagnosis
        .known_issues
        .iter()
        .map(|issue| Item { link: Some(issue.url.clone()), ..Item::from(format!("{}:", issue.title)) });
    blocks.extend(Block::Bullets(issues.collect()).section("Known issue"));
    let alternatives = diagnosis.alternatives.iter().map(|other| format!("{}, if {}.", other.cause, other.sign).into());
    let heading = if diagnosis.certainty == Certainty::Undetermined { "Candidates" } else { "It could also be" };
    blocks.extend(Block::Bullets(alternatives.collect()).section(heading));
    blocks.extend(Block::Steps(diagnosis.next_steps.iter().map(Item::from).collect()).section("What to do"));
    let gaps = crash.gaps.iter().map(|gap| gap.to_string().into());
    blocks.extend(Block::Bullets(gaps.collect()).section("Gaps in the evidence"));

    blocks.extend(stack_blocks(crash, all_frames));
    if !crash.fault.disassembly.is_empty() {
        let lines = crash
            .fault
            .disassembly
            .iter()
            .map(|line| format!("{} {}  {}", if line.faulting { "=>" } else { "  " }, line.address, line.text));
        blocks.push(Block::Details { summary: "Disassembly".to_owned(), blocks: vec![Block::Code(lines.collect())] });
    }
    blocks.extend([Block::Heading("About".to_owned()), about(crash)]);
    blocks.extend(state_blocks(crash));
    blocks
}

/// The registers and the modules, if the report lists them.
fn state_blocks(crash: &Report) -> Vec<Block> {
    let cells: Vec<String> = crash.fault.registers.iter().map(|(name, value)| format!("{name} {value}")).collect();
    let registers: Vec<Vec<String>> = cells.chunks(4).map(<[String]>::to_vec).collect();
    let module_row = |module: &ModuleReport| {
        let (base, note) = (module.base.map(|base| base.to_string()), module.unloaded.then(|| "(unloaded)".to_owned()));
        let cells = [base, Some(module.name.clone()), module.version.clone(), module.build_id.clone(), note];
        cells.map(Option::unwrap_or_default).to_vec()
    };
    let modules = crash.modules.iter().map(module_row).collect();
    [Block::rows(registers).section("Registers"), Block::rows(modules).section("Modules")].concat()
}

/// The stack of each thread in the report.
pub fn stack_blocks(crash: &Report, all_frames: bool) -> Vec<Block> {
    let limit = if all_frames { usize::MAX } else { FRAMES_ON_SCREEN };
    crash.threads.iter().filter(|thread| !thread.frames.is_empty()).flat_map(|thread| stack(thread, limit)).collect()
}

fn stack(thread: &ThreadReport, limit: usize) -> Vec<Block> {
    let id = thread.id.map(|id| format!(" {id}")).unwrap_or_default();
    let name = thread.name.as_ref().map(|name| format!(" \"{name}\"")).unwrap_or_default();
    let heading = if thread.crashed { "Stack".to_owned() } else { format!("Thread{id}{name}") };
    let rows: Vec<Vec<String>> =
        thread.frames.iter().enumerate().map(|(index, frame)| frame_row(index, frame)).collect();
    let (shown, rest) = rows.split_at(rows.len().min(limit));
    let table = |rows: &[Vec<String>]| Block::rows(rows.to_vec());
    if rest.is_empty() {
        return vec![Block::Heading(heading), table(shown)];
    }
    let heading = Block::Heading(format!("{heading} ({limit} of {} frames; `--all-threads` shows all)", rows.len()));
    vec![heading, table(shown), Block::Details { summary: "The other frames".to_owned(), blocks: vec![table(rest)] }]
}

fn frame_row(index: usize, frame: &Frame) -> Vec<String> {
    let function = match (&frame.function, frame.module_offset.filter(|_| frame.module.is_some()), frame.pc) {
        (Some(function), ..) => shortened(function),
        (None, Some(offset), _) => format!("+{offset}"),
        (None, None, Some(pc)) => pc.to_string(),
        (None, None, None) => "?".to_owned(),
    };
    let source = frame.file.as_deref().map(|file| {
        frame.line.map_or_else(|| file_name(file).to_owned(), |line| format!("{}:{line}", file_name(file)))
    });
    let kind = match frame.kind {
        FrameKind::Interpreted => Some("interpreted"),
        FrameKind::Compiled => Some("compiled"),
        FrameKind::Stub => Some("stub"),
        FrameKind::SignalTrampoline => Some("signal"),
        FrameKind::Native | FrameKind::Managed => None,
    };
    let trust = match frame.trust {
        Trust::Scan => Some("guessed by scanning"),
        Trust::FramePointer => Some("by frame pointer"),
        _ => None,
    };
    let repeat = frame.repeat.map(|repeat| match repeat.frames {
        1 => format!("repeated {} times", repeat.times),
        frames => {
            format!("frames {index}-{} repeated {} times", index.saturating_add(frames.saturating_sub(1)), repeat.times)
        }
    });
    let notes: Vec<&str> =
        [kind, frame.inlined.then_some("inlined"), trust, repeat.as_deref()].into_iter().flatten().collect();
    let notes = if notes.is_empty() { String::new() } else { format!("({})", notes.join(", ")) };
    vec![index.to_string(), function, source.unwrap_or_default(), frame.module.clone().unwrap_or_default(), notes]
}

/// A C++ name can run to pages. JSON has it whole.
fn shortened(function: &str) -> String {
    let name =
        if function.len() > LONGEST_FULL_NAME { whycrash_diagnose::bare_name(function) } else { function.to_owned() };
    console::truncate_str(&name, LONGEST_NAME, "…").into_owned()
}

/// `1204 (Event 1000, File 150, Key 30, …)`
fn handles(counts: &BTreeMap<String, u64>) -> String {
    const COMMONEST: usize = 4;
    let mut types: Vec<(&String, &u64)> = counts.iter().collect();
    types.sort_by_key(|(_, count)| Reverse(**count));
    let mut listed: Vec<String> = types.iter().take(COMMONEST).map(|(name, count)| format!("{name} {count}")).collect();
    listed.extend((types.len() > COMMONEST).then(|| "…".to_owned()));
    let total = counts.values().copied().fold(0, u64::saturating_add);
    if counts.is_empty() { String::new() } else { format!("{total} ({})", listed.join(", ")) }
}

fn about(crash: &Report) -> Block {
    let context = &crash.context;
    let join = |parts: &[Option<String>]| parts.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
    let runtime = crash.runtime.map(|runtime| {
        format!("{} {}", runtime.title(), context.runtime_version.as_deref().unwrap_or_default()).trim().to_owned()
    });
    let system = context.os_version.clone().map(|version| match context.os {
        Some(Os::Macos) if version.starts_with(|first: char| first.is_ascii_digit()) => format!("macOS {version}"),
        Some(os) if version.starts_with(|first: char| first.is_ascii_digit()) => format!("{os:?} {version}"),
        _ => version,
    });
    let is_jvm = matches!(crash.runtime, Some(RuntimeKind::Hotspot | RuntimeKind::Openj9));
    let rows = [
        (
            "Process",
            join(&[
                context.program.clone(),
                context.pid.map(|pid| format!("pid {pid}")),
                crash.arch.map(|arch| arch.to_string()),
                runtime,
                context.uptime.map(|seconds| format!("after {seconds} s")),
            ]),
        ),
        ("Machine", join(&[context.cpu.clone(), system])),
        ("Last error", context.last_error.clone().unwrap_or_default()),
        ("Handles", handles(&context.handles)),
        ("Agents", context.agents.join(", ")),
        ("Libraries", if is_jvm { context.libraries.join(", ") } else { String::new() }),
        ("Signature", crash.signature.clone()),
    ];
    let rows =
        rows.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| vec![name.to_owned(), value]);
    Block::rows(rows.collect())
}

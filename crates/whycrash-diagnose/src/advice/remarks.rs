//! Facts that an expert would point out, whichever rule fired.

use whycrash_model::{Activity, Arch, CheckerFinding, Fact, Observation, Signal};

use crate::case::Case;
use crate::case::frames::{bare_name, cite, describe};

pub(super) fn about(case: &Case) -> Vec<Fact<String>> {
    let observed = case.all_observed(|observation| observation_remark(case, observation)).take(4);
    [managed_work(case), managed_caller(case), s390x_entry(case), s390x_pc(case), handler(case), agents(case)]
        .into_iter()
        .flatten()
        .chain(observed)
        .collect()
}

fn managed_work(case: &Case) -> Option<Fact<String>> {
    let runtime = &case.crash.runtime;
    let phase = runtime.phase.as_ref().map(|phase| format!(", in its {phase} phase")).unwrap_or_default();
    if let Some(method) = &runtime.compiling {
        return Some(method.with(format!("The JIT was compiling `{}`{phase}.", bare_name(&method.value))));
    }
    let activity = case.activity.as_ref()?;
    match activity.value {
        Activity::JitCompiler => Some(activity.with(format!("It happened in the JIT compiler{phase}."))),
        Activity::JitCode => {
            let frame = case.top_frame()?;
            Some(cite(0, frame).with(format!(
                "It happened in code that the JIT compiled for `{}`.",
                bare_name(frame.function.as_deref()?)
            )))
        }
        _ => None,
    }
}

/// Beneath a deep native stack, the line of the user's own program is easy to miss, or off the screen.
fn managed_caller(case: &Case) -> Option<Fact<String>> {
    const DEEP: usize = 10;
    let (index, frame) =
        case.crash.frames().iter().enumerate().find(|(_, frame)| frame.is_managed() && frame.line.is_some())?;
    let is_native = case.is_doing(Activity::NativeLibrary) || case.is_doing(Activity::Runtime);
    (index >= DEEP && is_native)
        .then(|| cite(index, frame).with(format!("The native code was called from {}.", describe(frame))))
}

fn s390x_pc(case: &Case) -> Option<Fact<String>> {
    let is_past = case.arch == Some(Arch::S390x)
        && case.raised(&[Signal::Ill, Signal::Fpe]).is_some()
        && case.instruction.is_none();
    let pc = case.crash.fault.pc.as_ref().filter(|_| is_past)?;
    Some(pc.with(format!(
        "On s390x the PSW, {}, points past the instruction, which starts 2, 4 or 6 bytes before it.",
        case.show(pc.value)
    )))
}

/// The breaking-event address is the last branch taken. If it is far off, a register just short of the pc was its target.
fn s390x_entry(case: &Case) -> Option<Fact<String>> {
    let (pc, branch) = (case.crash.pc()?, case.register("bea")?);
    let target = case.pointer_registers().find(|register| (1..=16).contains(&pc.wrapping_sub(register.value.1)))?;
    let (name, distance) = (target.value.0, pc.wrapping_sub(target.value.1));
    (pc.abs_diff(branch) > 0x1_0000)
        .then(|| target.with(format!("It came just after entry: the last branch was taken far away, and {name} points {distance} bytes before the PSW.")))
}

fn handler(case: &Case) -> Option<Fact<String>> {
    let fault = &case.crash.fault;
    let (original, last) = (fault.signal.as_ref()?, fault.final_signal?);
    (original.value != last).then(|| {
        original.with(format!(
            "A handler then ended the process with {last}. This report is of the original {}.",
            original.value
        ))
    })
}

fn agents(case: &Case) -> Option<Fact<String>> {
    let names: Vec<&str> =
        case.crash.modules.iter().filter(|module| module.agent).map(|module| module.name()).collect();
    (!names.is_empty()).then(|| Fact::stated(format!("Agents were loaded: {}.", names.join(", ")), "modules"))
}

fn observation_remark(case: &Case, observation: &Observation) -> Option<String> {
    Some(match observation {
        Observation::ReturnAddressRejected { value, while_dumping } => {
            let text = case.as_text(*value).filter(|_| !case.is_private(*value));
            let verdict = text.map_or("is in no compiled method".to_owned(), |text| format!("is the text \"{text}\""));
            let when = if *while_dumping {
                " That is a secondary failure, from writing the dumps after the crash."
            } else {
                ""
            };
            format!("The \"return address\" {} that the stack walker rejected {verdict}.{when}", case.show(*value))
        }
        Observation::CodeChanged { address, in_memory, in_file } => {
            let bits: u32 = in_memory.iter().zip(in_file).map(|(one, other)| (one ^ other).count_ones()).sum();
            let how = if bits == 1 {
                "by one bit, as faulty memory would leave it"
            } else {
                "so something patched or overwrote it"
            };
            format!("The code at {address:#x} differs from its file, {how}.")
        }
        Observation::Checker { tool, finding: CheckerFinding::Other, message, .. } => format!("{tool} says: {message}"),
        Observation::LastWords { message } => format!("Its last words were: {message}"),
        _ => return None,
    })
}

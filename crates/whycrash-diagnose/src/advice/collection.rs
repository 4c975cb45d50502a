//! The exact command or switch that would settle an open diagnosis.

use whycrash_model::{Cause, Certainty, Diagnosis, Observation, Os, RuntimeKind, Signal};

use crate::case::Case;

pub(super) fn steps(case: &Case, diagnosis: &Diagnosis) -> Vec<String> {
    let was_requested =
        case.crash.observations.iter().any(|fact| matches!(fact.value, Observation::DumpRequested { .. }));
    let dump_would_not_help = matches!(diagnosis.cause, Cause::Killed | Cause::OutOfMemory) || was_requested;
    if diagnosis.certainty == Certainty::Proven || dump_would_not_help {
        return Vec::new();
    }
    let os = case.os();
    let lacks_instruction = case.instruction.is_none() && matches!(case.signal, Some(Signal::Ill | Signal::Fpe));
    let lacks_cpu = case.signal == Some(Signal::Ill) && case.crash.cpu.is_none() && diagnosis.cause != Cause::BadJump;
    // A dump is only ever private data, so this tells whether there is one already.
    let has_dump = case.crash.holds_private_data;
    let steps = [
        (!has_dump).then(|| dump(case, os)),
        (!has_dump && lacks_instruction).then(|| instruction(case, os)).flatten(),
        lacks_cpu.then(|| cpu(os)),
    ];
    steps.into_iter().flatten().map(str::to_owned).collect()
}

fn dump(case: &Case, os: Option<Os>) -> &'static str {
    let has_registers = case.crash.fault.registers.is_some();
    match (case.runtime, os) {
        (Some(RuntimeKind::Hotspot), _) if !has_registers => "To settle it, give whycrash the whole `hs_err_pid*.log`.",
        (Some(RuntimeKind::Openj9), _) => {
            "To settle it, keep the `core.*.dmp`, `javacore.*.txt` and `jitdump.*.dmp` that the JVM writes, and give whycrash the first two."
        }
        (Some(RuntimeKind::Dotnet), None | Some(Os::Linux | Os::Macos)) => {
            "To settle it, get a dump with `DOTNET_DbgEnableMiniDump=1 DOTNET_DbgMiniDumpType=4`, and give it to whycrash."
        }
        (_, Some(Os::Windows)) => {
            "To settle it, get a dump with `procdump -ma -e -x . PROGRAM.exe`, or through WER's `LocalDumps`, and give it to whycrash."
        }
        (_, Some(Os::Macos)) => "To settle it, give whycrash the whole report from `~/Library/Logs/DiagnosticReports`.",
        (_, Some(Os::Android)) => "To settle it, give whycrash the whole tombstone, which `adb bugreport` collects.",
        _ => {
            "To settle it, run it again as `whycrash run -- COMMAND`, or explain its core: `coredumpctl dump | whycrash -`"
        }
    }
}

fn instruction(case: &Case, os: Option<Os>) -> Option<&'static str> {
    match os {
        Some(Os::Windows) => Some("Or add the instruction to this text: `u @$ip` in WinDbg."),
        Some(Os::Macos) => Some("Or add the instruction to this text: `disassemble --pc` in lldb."),
        Some(Os::Android) => None,
        _ if case.arch == Some(whycrash_model::Arch::S390x) => {
            Some("Or add the bytes before the PSW to this text: `x/8xb $pc-8` in gdb.")
        }
        _ => Some("Or add the instruction to this text: `x/i $pc` in gdb."),
    }
}

fn cpu(os: Option<Os>) -> &'static str {
    match os {
        Some(Os::Windows | Os::Macos) => "Say which CPU it ran on, with `--cpu MODEL`.",
        _ => "Say which CPU it ran on: save `lscpu` or `/proc/cpuinfo` there, and pass it with `--cpu FILE`.",
    }
}

//! Each managed runtime's own switches, filled in for this crash.

use whycrash_model::{Activity, Cause, Certainty, Diagnosis, Frame, FrameKind, Observation, RuntimeKind};

use super::quote;
use crate::case::frames::{bare_name, describe, is_helper};
use crate::case::{Case, is_runtime_module};
use crate::pattern::matches_any;

pub(super) fn steps(case: &Case, diagnosis: &Diagnosis) -> Vec<String> {
    let Some(runtime) = case.runtime else { return Vec::new() };
    let step = match diagnosis.cause {
        Cause::StackOverflow => stack_size(runtime).map(str::to_owned),
        Cause::OutOfMemory => heap_size(runtime).map(str::to_owned),
        Cause::GcBadReference if diagnosis.certainty != Certainty::Proven => verify_heap(runtime).map(str::to_owned),
        Cause::UnsupportedInstruction
            if case.is_doing(Activity::NativeLibrary) || case.is_doing(Activity::LibraryInit) =>
        {
            None
        }
        Cause::UnsupportedInstruction if diagnosis.known_issues.is_empty() => {
            limit_instructions(case, runtime).map(str::to_owned)
        }
        _ => None,
    };
    let is_runtimes_fault = !matches!(
        diagnosis.cause,
        Cause::StackOverflow | Cause::OutOfMemory | Cause::Killed | Cause::UncaughtException | Cause::FpTrap
    );
    let owner =
        is_runtimes_fault.then(|| exclude_method(case, runtime).or_else(|| blame_owner(case, runtime))).flatten();
    step.into_iter().chain(owner).collect()
}

fn stack_size(runtime: RuntimeKind) -> Option<&'static str> {
    match runtime {
        RuntimeKind::Hotspot => Some("`-Xss` sets the size of a Java thread's stack."),
        RuntimeKind::Openj9 => {
            Some("`-Xmso` sets the size of a thread's native stack, and `-Xss` that of its Java stack.")
        }
        _ => None,
    }
}

fn heap_size(runtime: RuntimeKind) -> Option<&'static str> {
    match runtime {
        RuntimeKind::Hotspot | RuntimeKind::Openj9 => {
            Some("Leave room for native memory beside the Java heap: lower `-Xmx` or `-XX:MaxRAMPercentage`.")
        }
        RuntimeKind::Dotnet => Some("`DOTNET_GCHeapHardLimit` caps the managed heap."),
        RuntimeKind::Node => Some("`--max-old-space-size=MB` sets the limit of the JavaScript heap."),
        _ => None,
    }
}

fn verify_heap(runtime: RuntimeKind) -> Option<&'static str> {
    match runtime {
        RuntimeKind::Hotspot => Some(
            "Catch the damage sooner: `-Xcheck:jni -XX:+UnlockDiagnosticVMOptions -XX:+VerifyBeforeGC -XX:+VerifyAfterGC`",
        ),
        RuntimeKind::Openj9 => Some(
            "Find the slot that holds it: run `!gccheck` and `!stackslots` on the core in jdmpview, and give whycrash their output. `-Xcheck:gc` catches it sooner.",
        ),
        RuntimeKind::Dotnet => {
            Some("Catch the damage sooner with `DOTNET_HeapVerify=1`, or run `verifyheap` on a dump in dotnet-dump.")
        }
        RuntimeKind::Go => Some("Catch the damage sooner: build with `-race` or `-gcflags=all=-d=checkptr`."),
        RuntimeKind::Python => {
            Some("Catch the damage sooner with `python -X dev`. An extension's reference counting is the usual cause.")
        }
        _ => None,
    }
}

fn limit_instructions(case: &Case, runtime: RuntimeKind) -> Option<&'static str> {
    match runtime {
        RuntimeKind::Hotspot if case.is_x86() => Some("Keep the JVM to older instructions: `-XX:UseAVX=0`"),
        RuntimeKind::Hotspot => Some("Keep the JVM to older instructions: `-XX:UseSVE=0`"),
        RuntimeKind::Dotnet => Some("Keep the JIT to older instructions: `DOTNET_EnableHWIntrinsic=0`"),
        RuntimeKind::Julia => Some("Keep the JIT to older instructions: `julia --cpu-target=generic`"),
        _ => None,
    }
}

/// The method whose compiled code is under suspicion.
fn suspect_method<'a>(case: &Case<'a>) -> Option<&'a str> {
    let running = case.top_frame().filter(|frame| frame.kind == FrameKind::Compiled).map(|_| {
        // The unit that the JIT compiled is the first frame that was not inlined.
        case.crash.frames().iter().find(|frame| !frame.inlined)?.function.as_deref()
    });
    let holder = || {
        let rejected = case.observed(|observation| match observation {
            Observation::ReferenceRejected { method, .. } => method.as_deref(),
            _ => None,
        });
        let slot = || {
            case.observed(|observation| match observation {
                Observation::ReferenceSlot { method, .. } => method.as_deref(),
                _ => None,
            })
        };
        rejected.or_else(slot).map(|method| method.value)
    };
    case.crash.runtime.compiling.as_ref().map(|method| method.value.as_str()).or(running.flatten()).or_else(holder)
}

fn exclude_method(case: &Case, runtime: RuntimeKind) -> Option<String> {
    if runtime == RuntimeKind::Dotnet && (case.is_doing(Activity::JitCompiler) || case.is_doing(Activity::JitCode)) {
        return Some(
            "See whether the JIT's optimisations matter: try `DOTNET_TieredPGO=0`, then `DOTNET_TieredCompilation=0`."
                .to_owned(),
        );
    }
    let name = bare_name(suspect_method(case)?).replace("::", ".");
    let (class, method) = name.rsplit_once('.')?;
    let option = match runtime {
        RuntimeKind::Hotspot => format!("-XX:CompileCommand=exclude,{}::{method}", class.replace('/', ".")),
        RuntimeKind::Openj9 => format!("-Xjit:exclude={{{}.{method}*}}", class.replace('.', "/")),
        _ => return None,
    };
    Some(format!(
        "See whether the JIT is at fault, and work round it, by leaving that method uncompiled: `{}`",
        quote(&option)
    ))
}

fn blame_owner(case: &Case, runtime: RuntimeKind) -> Option<String> {
    let title = runtime.title();
    match case.activity.as_ref()?.value {
        Activity::NativeLibrary => {
            let module = case
                .culprit()
                .filter(|frame| !frame.value.is_managed())
                .and_then(|frame| frame.value.module.as_deref())?;
            let check = if matches!(runtime, RuntimeKind::Hotspot | RuntimeKind::Openj9) {
                " `-Xcheck:jni` finds many JNI mistakes."
            } else {
                ""
            };
            Some(format!(
                "The crash is in {module}, not in {title} itself, so start with that library and the calls into it.{check}"
            ))
        }
        Activity::JitCompiler => Some(format!("Try the newest update of {title}, and report it there if it remains.")),
        Activity::Runtime => blame_embedder(case, runtime),
        _ => None,
    }
}

/// JNI and Python's C API check next to nothing, so a crash inside them is far more often their caller's.
fn blame_embedder(case: &Case, runtime: RuntimeKind) -> Option<String> {
    let (entries, hint) = match runtime {
        RuntimeKind::Hotspot => ("jni_*", "`-Xcheck:jni` finds many JNI mistakes."),
        RuntimeKind::Python => {
            ("Py* _Py*", "It must hold the GIL, and own its references. `python -X dev` finds some mistakes.")
        }
        _ => return None,
    };
    let frames = case.crash.frames();
    let native = &frames[..frames.iter().position(|frame| frame.is_managed())?];
    let is_foreign = |frame: &Frame| {
        !is_helper(frame)
            && !frame.inlined
            && frame.module.as_deref().is_some_and(|module| !is_runtime_module(runtime, module))
    };
    let (inner, outer) = native.split_at(native.iter().position(is_foreign)?);
    let entry = inner.iter().rev().find(|frame| frame.module != outer[0].module)?;
    let entry = entry.function.as_deref().map(bare_name).filter(|name| matches_any(entries, name))?;
    let (caller, module) = (describe(&outer[0]), outer[0].module.as_deref()?);
    Some(format!(
        "Check the call of `{entry}` from {caller}, in {module}, before you suspect {}. {hint}",
        runtime.title()
    ))
}

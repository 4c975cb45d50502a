//! Which language runtime a process used.

use whycrash_model::{Crash, RuntimeKind, Signal};

use crate::pattern::matches_any;

/// What gives a runtime away.
struct Marks {
    kind: RuntimeKind,
    /// The lower-case names of its own modules.
    modules: &'static str,
    functions: &'static str,
    threads: &'static str,
}

/// OpenJ9 also ships a `libjvm`, so it comes before HotSpot.
const RUNTIMES: &[Marks] = &[
    Marks {
        kind: RuntimeKind::Dotnet,
        modules: "libcoreclr.* coreclr coreclr.dll libclrjit.* clrjit clrjit.dll clr clr.dll libclrgc* clrgc* memfd:doublemapper*",
        functions: "WKS::gc_heap::* SVR::gc_heap::*",
        threads: ".NET*",
    },
    Marks {
        kind: RuntimeKind::Mono,
        modules: "libmono* mono mono-sgen mono-2.0*",
        functions: "mono_jit_*",
        threads: "SGen*",
    },
    Marks {
        kind: RuntimeKind::Openj9,
        modules: "libj9* j9*29 j9*29.dll libomrsig.*",
        functions: "MM_Scavenger::* MM_MarkingScheme::* omrsig_protect TR::CompilationInfo*",
        threads: "",
    },
    Marks {
        kind: RuntimeKind::Hotspot,
        modules: "libjvm.* jvm jvm.dll",
        functions: "JavaCalls::call*",
        threads: "C1*CompilerThre* C2*CompilerThre*",
    },
    Marks { kind: RuntimeKind::Art, modules: "libart.so libart-compiler.so", functions: "", threads: "" },
    Marks { kind: RuntimeKind::Julia, modules: "libjulia*", functions: "jl_apply* ijl_apply*", threads: "" },
    Marks { kind: RuntimeKind::Ruby, modules: "libruby* ruby", functions: "rb_vm_exec", threads: "" },
    Marks { kind: RuntimeKind::Node, modules: "node node.exe libnode.*", functions: "node::*", threads: "" },
    Marks {
        kind: RuntimeKind::Python,
        modules: "libpython* python python.exe python2* python3*",
        functions: "_PyEval_EvalFrame* PyEval_EvalFrame*",
        threads: "",
    },
    Marks { kind: RuntimeKind::Go, modules: "", functions: "runtime.goexit* runtime.main", threads: "" },
];

impl Marks {
    fn owns(&self, module: &str) -> bool {
        matches_any(self.modules, &module.to_ascii_lowercase())
    }
}

/// A process can load several runtimes, so the crashed thread is asked before the list of modules.
pub(super) fn identify(crash: &Crash) -> Option<RuntimeKind> {
    let first = |test: &dyn Fn(&Marks) -> bool| RUNTIMES.iter().find(|marks| test(marks)).map(|marks| marks.kind);
    let thread = crash.crashed_thread().and_then(|thread| thread.name.as_deref()).or(crash.process.name.as_deref());
    let on_stack = |marks: &Marks| {
        crash.frames().iter().take(200).any(|frame| {
            frame.module.as_deref().is_some_and(|module| marks.owns(module))
                || frame.function.as_deref().is_some_and(|function| matches_any(marks.functions, function))
        })
    };
    let is_clr_exception = matches!(
        crash.fault.signal(),
        Some(Signal::Windows(0xE043_4352 | 0xE043_4F4D | 0x8013_1506 | 0x8013_1623 | 0x8007_03E9))
    );
    (crash.runtime.kind)
        .or(is_clr_exception.then_some(RuntimeKind::Dotnet))
        .or_else(|| first(&on_stack))
        .or_else(|| first(&|marks| thread.is_some_and(|name| matches_any(marks.threads, name))))
        .or_else(|| first(&|marks| crash.modules.iter().any(|module| marks.owns(module.name()))))
}

/// Whether `module` is part of the runtime itself.
pub(crate) fn is_runtime_module(runtime: RuntimeKind, module: &str) -> bool {
    RUNTIMES.iter().any(|marks| marks.kind == runtime && marks.owns(module))
}

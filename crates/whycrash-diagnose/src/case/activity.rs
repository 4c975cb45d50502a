//! What the crashed thread was doing.

use whycrash_model::{Activity, Crash, Fact, Frame, FrameKind, Observation, RuntimeKind, Signal};

use super::frames::{bare_name, cite, is_in_system, role};
use super::is_runtime_module;
use crate::pattern::matches_any;

const CONSTRUCTORS: &str = "call_init _dl_init _GLOBAL__sub_I_* _GLOBAL__I_* __static_initialization_and_destruction*
    __cxx_global_var_init* __libc_csu_init __do_global_ctors* do_init_fini *call_constructors* LdrpCallInitRoutine _initterm
    *doModInitFunctions* *findAndRunAllInitializers*";
const EXPORTED_CONSTRUCTORS: &str = "PyInit_*";
const LOADERS: &str = "ld-linux* ld-2.* ld64.so*";

const COLLECTOR_FUNCTIONS: &str = "WKS::gc_heap::*mark* SVR::gc_heap::*mark* *gc_heap::garbage_collect *gc_heap::gc1
    *gc_heap::*_phase *gc_heap::relocate* *gc_heap::*sweep* *gc_heap::find_first_object *gc_heap::*condemn* *gc_heap::*compact* *gc_heap::*background* *gc_heap::*dynamic_data*
    *gc_heap::verify_heap *gc_heap::*gc_thread* *GCHeap::Promote
    *GCHeap::Relocate *GCHeap::GarbageCollect* *vxsort* G1Par* G1CM* G1ConcurrentMark* G1ConcurrentRefineThread* G1Scan* G1Full* G1RemSet* G1Root* G1Evac* G1Young* G1Rebuild* G1CodeBlobClosure*
    *Closure::do_oop* *Closure::do_bit *::oop_oop_iterate* *::oop_push_contents *::oop_follow_contents *::oop_ps_push_contents
    *::oops_do *::copy_to_survivor_space ParScan* CMSCollector::* CMTask::* MarkFromRootsClosure* ReferenceProcessor::process*
    GCTaskThread::run ConcurrentGCThread::run VM_G1Collect* VM_Parallel* ShenandoahConcurrentMark* XMark* MM_ParallelDispatcher*
    MM_*::*garbageCollect MM_ConcurrentGC::* MM_WriteOnceCompactor* MM_*SweepScheme* PSPromotionManager*
    PSScavenge* PSParallelCompact* ParCompactionManager* *MarkSweep* DefNewGeneration::co* ParNewGeneration* ZMark* ZRelocate*
    ShenandoahMark* OopOopIterate* MM_Scavenger* MM_*MarkingScheme* MM_*MarkingDelegate* MM_CopyForwardScheme* MM_RootScanner*
    MM_CompactScheme* sgen_perform_collection sgen_drain_gray_stack drain_gray_stack* major_copy_or_mark* v8::internal::Scavenger*
    v8::internal::*MarkCompactCollector* v8::internal::ConcurrentMarking* v8::internal::*MarkingVisitor* art::gc::collector::*
    runtime.scanobject runtime.greyobject runtime.gcDrain* runtime.scanstack runtime.markroot* gc_mark* visit_decref
    visit_reachable gc_collect_main gc_collect_region deduce_unreachable";
const COLLECTOR_MODULES: &str = "libj9gc* j9gc* libclrgc* clrgc*";
const COLLECTOR_THREADS: &str =
    ".NET*Server*GC .NET*BGC GC*Thread* ParGC*Thread* GC*Worker* GC*Slave* G1*Conc* G1*Main* G1*Refine* Gang*worker*
    ZWorker* Shenandoah* SGen*worker* Concurrent*Mark*";
const COMPILER_FUNCTIONS: &str =
    "CompileBroker::* C2Compiler::compile_method Compile::* Phase*::* *Node::Ideal* *Node::Value *Node::Identity Node::* Matcher::*
    ConnectionGraph::* IdealLoopTree::* SuperWord::* GraphKit::* Parse::do_* LinearScan* GraphBuilder::* LIRGenerator::*
    Compilation::* ciEnv::* ciTypeFlow::* ciMethod::* ciObjectFactory::* Compiler::fg* Compiler::imp* Compiler::opt*
    Compiler::compCompile* Lowering::* CodeGen::gen* TR_*::perform OMR::Optimizer::* OMR::Compilation::* J9::Compilation::*
    *::CodeGenerator::* *::CodeGenPhase::* *::TreeEvaluator::* TR::CompilationInfoPerThreadBase::*ompile*
    CILJit::compileMethod mini_method_compile v8::internal::compiler::*";
const COMPILER_MODULES: &str = "libclrjit.* clrjit clrjit.dll libart-compiler.so";
const COMPILER_THREADS: &str = "C1*CompilerThre* C2*CompilerThre* JIT*Compilation*";

const INTERPRETER_FUNCTIONS: &str = "bytecodeLoop* debugBytecodeLoop* VM_*BytecodeInterpreter*::* interp_exec_method*";

pub(super) fn identify(crash: &Crash, runtime: Option<RuntimeKind>) -> Option<Fact<Activity>> {
    let stated = crash.runtime.activity.as_ref();
    let top = crash.frames().first().map(|frame| cite(0, frame));
    let running = top.and_then(|top| match top.value.kind {
        FrameKind::Native if is_function(top.value, INTERPRETER_FUNCTIONS) => Some(top.with(Activity::Interpreter)),
        FrameKind::Compiled => Some(top.with(Activity::JitCode)),
        FrameKind::Interpreted if runtime != Some(RuntimeKind::Python) => Some(top.with(Activity::Interpreter)),
        _ => None,
    });
    let rejected =
        || crash.observations.iter().find(|fact| matches!(fact.value, Observation::ReferenceRejected { .. }));
    (crash.runtime.compiling.as_ref().map(|method| method.with(Activity::JitCompiler)))
        .or_else(|| stated.filter(|fact| matches!(fact.value, Activity::Gc | Activity::JitCompiler)).cloned())
        .or_else(|| rejected().map(|fact| fact.with(Activity::Gc)))
        .or(running)
        .or_else(|| constructor(crash))
        .or_else(|| work_of_runtime(crash, runtime?))
        .or_else(|| stated.cloned())
        .or_else(|| owner_of_code(crash.frames(), runtime?))
}

/// The native frames above the innermost managed one.
fn native_top(frames: &[Frame]) -> impl Iterator<Item = Fact<&Frame>> {
    frames.iter().take(64).take_while(|frame| !frame.is_managed()).enumerate().map(|(index, frame)| cite(index, frame))
}

fn is_function(frame: &Frame, patterns: &str) -> bool {
    frame.function.as_deref().is_some_and(|function| matches_any(patterns, &bare_name(function)))
}

fn is_module(frame: &Frame, patterns: &str) -> bool {
    frame.module.as_deref().is_some_and(|module| matches_any(patterns, &module.to_ascii_lowercase()))
}

fn constructor(crash: &Crash) -> Option<Fact<Activity>> {
    let frames = crash.frames();
    // Without symbols, Windows names any code after the nearest export.
    let trusts_exports = !matches!(crash.fault.signal, Some(Fact { value: Signal::Windows(_), .. }));
    let is_constructor =
        |frame| is_function(frame, CONSTRUCTORS) || trusts_exports && is_function(frame, EXPORTED_CONSTRUCTORS);
    let named = native_top(frames).find(|frame| !frame.inferred && is_constructor(frame.value));
    // A stripped loader calls into a library for its constructors, and under `exit` for its destructors.
    let unnamed = || {
        let exiting = native_top(frames).any(|frame| is_function(frame.value, "*exit *exit_handlers *dlclose*"));
        let mut callers = native_top(frames).skip_while(|frame| is_in_system(frame.value));
        let loader = callers.find(|frame| {
            is_module(frame.value, LOADERS) && frame.value.function.is_none()
                || is_function(frame.value, "dl_open_worker _dl_open")
        })?;
        (!exiting && !loader.inferred).then_some(Fact { inferred: true, ..loader })
    };
    // Python prints only its own frames, and is in this one while it loads an extension.
    let importing = || {
        let is_loading = frames.first().is_some_and(Frame::is_managed)
            && frames.iter().take(2).any(|frame| is_function(frame, "create_module"));
        is_loading.then(|| Fact { inferred: true, ..cite(0, &frames[0]) })
    };
    named.or_else(unnamed).or_else(importing).map(|frame| frame.with(Activity::LibraryInit))
}

fn work_of_runtime(crash: &Crash, runtime: RuntimeKind) -> Option<Fact<Activity>> {
    let kinds = [
        (Activity::Gc, COLLECTOR_FUNCTIONS, COLLECTOR_MODULES, COLLECTOR_THREADS),
        (Activity::JitCompiler, COMPILER_FUNCTIONS, COMPILER_MODULES, COMPILER_THREADS),
    ];
    // Many of the names are ones that any program could use.
    let is_runtimes = |frame: &Frame| match frame.module.as_deref() {
        Some(module) if module.contains('.') => is_runtime_module(runtime, module),
        _ => true,
    };
    let by_frame = native_top(crash.frames()).filter(|frame| !frame.inferred).find_map(|frame| {
        let is_named = |functions| is_runtimes(frame.value) && is_function(frame.value, functions);
        let kind = kinds.iter().find(|kind| is_named(kind.1) || is_module(frame.value, kind.2))?;
        Some(frame.with(kind.0))
    });
    by_frame.or_else(|| {
        let name =
            crash.crashed_thread().and_then(|thread| thread.name.as_deref()).or(crash.process.name.as_deref())?;
        let kind = kinds.iter().find(|kind| matches_any(kind.3, name))?;
        Some(Fact::stated(kind.0, format!("thread \"{name}\"")))
    })
}

fn owner_of_code(frames: &[Frame], runtime: RuntimeKind) -> Option<Fact<Activity>> {
    let Some(frame) = native_top(frames).find(|frame| !is_in_system(frame.value) && role(frame.value).is_none()) else {
        // Managed code called straight into the C library.
        let called = frames.first().is_some_and(is_in_system) && frames.iter().any(Frame::is_managed);
        return called.then(|| Fact::stated(Activity::NativeLibrary, "frame 0"));
    };
    let module = frame
        .value
        .module
        .as_deref()
        .filter(|_| frame.value.kind == FrameKind::Native && runtime != RuntimeKind::Go)?;
    Some(frame.with(if is_runtime_module(runtime, module) { Activity::Runtime } else { Activity::NativeLibrary }))
}

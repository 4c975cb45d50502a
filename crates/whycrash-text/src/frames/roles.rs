//! The few functions that show where a stack starts, and whether its thread was dying or only waiting.

use whycrash_model::{Frame, FrameKind, Signal, c_library};

use crate::draft::Style;
use crate::parse::scan::Scan;

/// The functions through which a signal handler returns.
const TRAMPOLINES: [&str; 12] = [
    "__restore_rt",
    "__restore",
    "_sigtramp",
    "__sigtramp",
    "__kernel_rt_sigreturn",
    "__kernel_sigreturn",
    "__kernel_sigtramp_rt64",
    "__kernel_start_sigtramp_rt64",
    "__default_rt_sa_restorer",
    "__default_sa_restorer",
    "KiUserExceptionDispatch",
    "KiUserExceptionDispatcher",
];

/// The symbols that precede glibc's trampoline in a stripped library.
const BEFORE_TRAMPOLINE: [&str; 5] = ["killpg", "__sigaction", "sigaction", "funlockfile", "__funlockfile"];

/// Functions of Mono, OpenJ9, Redis, Solaris and z/OS that run only in a signal handler.
const HANDLERS: [&str; 11] = [
    "call_user_handler",
    "sigacthandler",
    "logStackTrace",
    "mono_handle_native_crash",
    "altstack_handle_and_restore",
    "protectedBacktrace",
    "protectedIntrospectBacktraceSymbols",
    "protectedIntrospectBacktraceThread",
    "generateDiagnosticFiles",
    "__zerro",
    "__zerros",
];

/// How far down a stack its signal trampoline is looked for.
const HANDLER_DEPTH: usize = 16;

/// A C library's function without the marks of its internal aliases.
fn plain(frame: &Frame) -> &str {
    let name = frame.function.as_deref().unwrap_or("");
    name.trim_start_matches(['*', '.'])
        .trim_start_matches("__GI_")
        .trim_start_matches("__libc_")
        .trim_start_matches('_')
}

pub(crate) fn is_trampoline(frame: &Frame) -> bool {
    frame.function.as_deref().is_some_and(|name| TRAMPOLINES.contains(&name))
}

pub(crate) fn is_abort(frame: &Frame) -> bool {
    plain(frame) == "abort"
}

/// Whether Windows runs it only for a process that is dying.
pub(crate) fn is_reporting_crash(frame: &Frame) -> bool {
    const CALLS: [&str; 4] =
        ["UnhandledExceptionFilter", "WerpReportFault", "WerpWaitForCrash", "RtlReportFatalFailure"];
    plain(frame).starts_with_any(&CALLS)
}

/// Whether it sends a signal.
pub(crate) fn is_raising(frame: &Frame) -> bool {
    c_library::sends_signal(plain(frame)) || is_abort(frame)
}

/// Whether it is a call in which a thread sleeps.
pub(crate) fn is_waiting(frame: &Frame) -> bool {
    const CALLS: [&str; 8] = ["read", "recv", "recvmsg", "accept", "accept4", "wait4", "waitpid", "syscall"];
    const FAMILIES: [&str; 13] = [
        "futex_",
        "epoll_",
        "pthread_cond_",
        "pthread_join",
        "pthread_clockjoin",
        "lll_lock_wait",
        "syscall_cancel",
        "mach_msg",
        "psynch_",
        "kevent",
        "NtWaitFor",
        "ZwWaitFor",
        "semwait_",
    ];
    let name = plain(frame);
    c_library::only_sleeps(name) || CALLS.contains(&name) || name.starts_with_any(&FAMILIES)
}

/// Whether it is a checker's stand-in for a function of the C or C++ library, or lies under one.
pub(crate) fn is_interceptor(frame: &Frame) -> bool {
    const RUNTIMES: [&str; 7] = ["interceptor_", "asan", "hwasan", "msan", "tsan", "sanitizer", "printf_common"];
    const PLACES: [&str; 9] = [
        "libsanitizer",
        "compiler-rt",
        "_interceptors",
        "vg_replace_",
        "vgpreload",
        "libasan",
        "libtsan",
        "libhwasan",
        "clang_rt",
    ];
    // Clang links them into the program, under the names that they replace.
    const REPLACED: [&str; 22] = [
        "free",
        "realloc",
        "operator delete",
        "operator delete[]",
        "memcpy",
        "memmove",
        "memset",
        "memcmp",
        "memchr",
        "strlen",
        "strcpy",
        "strncpy",
        "strcat",
        "strcmp",
        "strncmp",
        "strchr",
        "strdup",
        "vsnprintf",
        "snprintf",
        "vsprintf",
        "sprintf",
        "printf",
    ];
    let is_reserved = frame.function.as_deref().is_some_and(|name| name.starts_with_any(&["__", "printf_"]));
    is_reserved && plain(frame).starts_with_any(&RUNTIMES)
        || [&frame.file, &frame.module].into_iter().flatten().any(|place| place.contains_any(&PLACES))
        || frame.file.is_none() && REPLACED.contains(&plain(frame))
}

/// The signal after which a handler is named.
pub(crate) fn handled_signal(frame: &Frame) -> Option<Signal> {
    crate::parse::signals::named_in(&frame.function.as_deref()?.to_ascii_uppercase())
        .filter(|signal| signal.is_hardware())
}

pub(crate) fn is_in_c_library(frame: &Frame) -> bool {
    frame.module.as_deref().is_some_and(|name| name.starts_with_any(&["libc.so", "libc-2.", "libpthread"]))
}

/// Whether it is named like a function that runs only in a signal handler.
pub(crate) fn is_handler(frame: &Frame) -> bool {
    const ENDINGS: [&str; 5] = ["signalhandler", "sighandler", "segvhandler", "crashhandler", "faulthandler"];
    frame.function.as_deref().is_some_and(|name| {
        let letters = name.replace('_', "").to_ascii_lowercase();
        ENDINGS.iter().any(|ending| letters.ends_with(ending)) || HANDLERS.contains(&name)
    })
}

/// Finds the signal trampoline in a stack that does not name it.
pub(crate) fn mark_unnamed_trampoline(frames: &mut [Frame], style: Style) {
    let has_handler = style == Style::Own || frames.iter().take(3).any(is_raising);
    if !has_handler || frames.iter().any(|frame| frame.kind == FrameKind::SignalTrampoline) {
        return;
    }
    let looks_like_one = |index: &usize| {
        let frame = &frames[*index];
        // x86-64's is aligned, which a return address seldom is. Other architectures have it in the vDSO.
        let is_aligned = frame.pc.or(frame.module_offset).is_some_and(|pc| pc.0 % 16 == 0);
        let is_unnamed = frame.function.as_deref().is_none_or(|name| BEFORE_TRAMPOLINE.contains(&name));
        let may_handle = |called: &Frame| !is_in_c_library(called) || is_raising(called) && !is_abort(called);
        let is_entered = index.checked_sub(1).map_or(style == Style::Own, |above| may_handle(&frames[above]));
        let is_vdso = frame.module.as_deref().is_some_and(|name| name.contains("vdso")) && is_unnamed;
        let has_callers = frames[index + 1..].iter().any(|caller| !is_in_c_library(caller) && plain(caller) != "start");
        let is_start = frames.get(index + 1).is_some_and(|caller| plain(caller).starts_with("start_main"));
        is_entered && has_callers && !is_start && (is_vdso || is_in_c_library(frame) && is_aligned && is_unnamed)
    };
    let depth = frames.len().min(HANDLER_DEPTH);

    // Without a module, only its place shows it: it is the caller of the handler, or the first frame.
    let bare_pc =
        |index: usize| frames.get(index).filter(|frame| frame.function.is_none() && frame.module.is_none())?.pc;
    let is_named = |index: usize| frames.get(index).is_some_and(|frame| frame.function.is_some());
    let last_handler = || match frames[..depth].iter().rposition(is_handler) {
        _ if style != Style::Own => None,
        Some(handler) => {
            let is_trampoline = frames.get(handler + 1).is_some_and(|caller| {
                caller.function.is_none() && (caller.module.is_none() || is_in_c_library(caller))
            });
            Some(handler + usize::from(is_trampoline))
        }
        None => (bare_pc(0).is_some_and(|pc| pc.0 % 16 == 0 && pc.0 >> 40 == 0x7f) && is_named(1)).then_some(0),
    };
    if let Some(index) = (0..depth).find(looks_like_one).or_else(last_handler) {
        frames[index].kind = FrameKind::SignalTrampoline;
    }
}

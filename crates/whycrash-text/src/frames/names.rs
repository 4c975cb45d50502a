//! The names of functions and modules, and the few that say what a frame is.

use whycrash_model::{Frame, FrameKind, Signal};

use crate::draft::{Style, message};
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
/// Functions of Mono, OpenJ9, Redis and z/OS that run only in a signal handler.
const HANDLERS: [&str; 9] = [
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

/// A function's demangled name, without its parameters or arguments. `None` for a tool's word for "unknown".
pub(crate) fn function(text: &str) -> Option<String> {
    let name = without_parameters(text.trim()).trim();
    let is_unknown = name.bytes().all(|byte| byte == b'?')
        || name.hex_digits().is_some_and(|digits| digits >= 8 || name.starts_with("0x"))
        || ["n/a", "unknown", "Unknown", "<redacted>", "<null>"].contains(&name)
        || name.starts_with_any(&["___lldb_unnamed", "<unknown", "unknown function"]);
    (!is_unknown).then(|| message(&whycrash_binary::demangle(without_rust_hash(name))))
}

fn without_rust_hash(name: &str) -> &str {
    name.rsplit_once("::h").filter(|(_, hash)| hash.hex_digits() == Some(16)).map_or(name, |(name, _)| name)
}

/// Cuts at the first parenthesis that is no part of the name.
pub(crate) fn without_parameters(text: &str) -> &str {
    let mut depth = 0_usize;
    for (index, byte) in text.bytes().enumerate() {
        let is_operator = || ["operator", "operator<"].iter().any(|name| text[..index].ends_with(name));
        match byte {
            b'<' | b'{' | b'[' if !is_operator() => depth += 1,
            b'>' | b'}' | b']' => depth = depth.saturating_sub(1),
            b'(' if depth == 0 => {
                let (before, rest) = text.split_at(index);
                let is_name = rest.starts_with_any(&["(anonymous namespace)", "(below main)"])
                    || rest.starts_with("(*") && before.ends_with('.')
                    || rest.starts_with("()") && is_operator();
                if !is_name {
                    return before;
                }
            }
            _ => {}
        }
    }
    text
}

/// `java/lang/String.charAt(I)C` as `java.lang.String.charAt`.
pub(crate) fn java_method(text: &str) -> String {
    message(&text.split_word().0.until("(").replace('/', ".").replace("::", "."))
}

/// What tools agree on in a module's name.
pub(crate) fn module_stem(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    name.trim_end_matches(".dll").trim_end_matches(".exe").replace(['.', '-'], "_")
}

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

/// Whether it sends a signal.
pub(crate) fn is_raising(frame: &Frame) -> bool {
    matches!(plain(frame), "raise" | "gsignal" | "kill" | "tgkill" | "abort")
        || plain(frame).starts_with("pthread_kill")
}

/// Whether it is a call in which a thread sleeps.
pub(crate) fn is_waiting(frame: &Frame) -> bool {
    const CALLS: [&str; 15] = [
        "poll",
        "ppoll",
        "select",
        "pselect",
        "nanosleep",
        "clock_nanosleep",
        "read",
        "recv",
        "recvmsg",
        "accept",
        "accept4",
        "wait4",
        "waitpid",
        "pause",
        "syscall",
    ];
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
    CALLS.contains(&plain(frame)) || plain(frame).starts_with_any(&FAMILIES)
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
        let is_handler = |called: &Frame| !is_in_c_library(called) || is_raising(called) && !is_abort(called);
        let is_entered = index.checked_sub(1).map_or(style == Style::Own, |above| is_handler(&frames[above]));
        let is_vdso = frame.module.as_deref().is_some_and(|name| name.contains("vdso")) && is_unnamed;
        let has_callers = frames[index + 1..].iter().any(|caller| !is_in_c_library(caller) && plain(caller) != "start");
        let is_start = frames.get(index + 1).is_some_and(|caller| plain(caller).starts_with("start_main"));
        is_entered && has_callers && !is_start && (is_vdso || is_in_c_library(frame) && is_aligned && is_unnamed)
    };
    let depth = frames.len().min(HANDLER_DEPTH);
    let is_handler = |frame: &Frame| {
        frame.function.as_deref().is_some_and(|name| {
            name.ends_with("signal_handler") || name.ends_with("SignalHandler") || HANDLERS.contains(&name)
        })
    };
    let last_handler = || frames[..depth].iter().rposition(is_handler).filter(|_| style == Style::Own);
    if let Some(index) = (0..depth).find(looks_like_one).or_else(last_handler) {
        frames[index].kind = FrameKind::SignalTrampoline;
    }
}

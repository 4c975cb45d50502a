//! What the well-known functions of C libraries and runtimes mean on a stack.

use whycrash_model::{Fact, Frame, Trust, c_library};

use crate::pattern::{matches_any, mentions};

/// How deep the calls between a failed check and the signal can go.
pub(super) const FATAL_DEPTH: usize = 32;

/// The part that a function plays in a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It sends a signal.
    Raise,
    Abort,
    /// It prints a last message, or passes control on its way to `abort`.
    Messenger,
    /// It runs only when the allocator has found damage.
    HeapCheck,
    StackCookieCheck,
    BufferCheck,
    /// It runs only when an assertion has failed or the program panics.
    Assertion,
    /// It stands in for a pure virtual function.
    PureVirtual,
    /// It runs only when nothing catches an exception.
    Terminate,
    Throw,
    OutOfMemory,
    StackOverflow,
    /// It touches each page of a large frame before its caller uses that.
    StackProbe,
    /// It runs only to report an integer division by zero.
    DivideByZero,
    /// It runs only to report an access through null.
    NullAccess,
    /// It turns a fault into a panic.
    FaultToPanic,
    Allocator,
    /// It copies, fills, compares or measures memory that its caller names.
    MemoryRoutine,
}

const ROLES: &[(Role, &str)] = &[
    (Role::Raise, "runtime.raise runtime.dieFromSignal"),
    (Role::Abort, "abort a_crash abort_with_reason abort_with_payload* invoke_watson std::process::abort
        std::sys::*abort_internal"),
    (Role::HeapCheck, "malloc_printerr malloc_printerr_tail malloc_assert malloc_report malloc_vreport malloc_zone_error
        szone_error nanov2_guard_corruption_detected nanozone_error free_list_checksum_botch RtlpHeapHandleError
        RtlpHpHeapHandleError RtlpLogHeapFailure scudo::report*Chunk* scudo::reportHeader* *InvalidFree
        *BUG_IN_CLIENT_OF_LIBMALLOC* mabort"),
    (Role::StackCookieCheck, "stack_chk_fail* report_gsfailure"),
    (Role::BufferCheck, "chk_fail chk_fail_overflow report_rangecheckfailure fdelt_chk fdelt_warn *ubsan_handle_out_of_bounds*"),
    (Role::OutOfMemory, "*FatalProcessOutOfMemory *ReportOOMFailure node::*OOMErrorHandler *handle_alloc_error*
        std::alloc::rust_oom std::__throw_bad_alloc *TerminateBecauseOutOfMemory *OnNoMemory* mozalloc_handle_oom
        NS_ABORT_OOM report_vm_out_of_memory asan::ReportOutOfMemory asan::ReportAllocationSizeTooBig
        asan::ReportRssLimitExceeded"),
    (Role::StackOverflow, "std::sys::*stack_overflow::*signal_handler *HandleFatalStackOverflow"),
    (Role::StackProbe, "chkstk chkstk_* alloca_probe* rust_probestack"),
    (Role::DivideByZero, "aeabi_idiv0 aeabi_ldiv0 gmp_divide_by_zero runtime.panicdivide core::panicking::*_by_zero"),
    (Role::NullAccess, "runtime.panicmem core::panicking::panic_null_pointer_dereference"),
    (Role::FaultToPanic, "runtime.sigpanic"),
    (Role::Assertion, "assert_fail assert_fail_base assert_perror_fail assert_rtn assert assert2 wassert libc_assert_fail
        std::__glibcxx_assert_fail std::__replacement_assert g_assertion_message* qt_assert* QMessageLogger::fatal
        rust_panic* rust_begin_unwind *::rust_begin_unwind *::rust_panic core::panicking::* std::panicking::*panic*
        core::result::unwrap_failed core::option::*_failed V8_Fatal V8_Dcheck node::Assert node::OnFatalError
        *LogMessageFatal* google::LogMessage::Fail logging::LogMessage::~* logging::LogMessage::HandleFatal logging::CheckError::~* logging::CheckFailure Py_FatalError*
        report_vm_error report_fatal report_should_not_* llvm::llvm_unreachable_internal llvm::report_fatal_error
        assertionFailure swift_fatalError swift::fatalError* mono_assertion_message* *Environment.FailFast
        android_log_assert runtime.throw runtime.fatalthrow runtime.fatalpanic TR::fatal_assertion*"),
    (Role::PureVirtual, "cxa_pure_virtual cxxabiv1::__cxa_pure_virtual purecall"),
    (Role::Terminate, "std::terminate cxxabiv1::__terminate std::__terminate gnu_cxx::__verbose_terminate_handler
        cxa_call_terminate clang_call_terminate demangling_terminate_handler terminate objc_terminate crashOnException:*"),
    (Role::Throw, "cxa_throw cxa_rethrow CxxThrowException objc_exception_throw std::__throw_* std::rethrow_exception
        cxxabiv1::failed_throw cxxabiv1::__cxa_throw cxxabiv1::__cxa_rethrow"),
    (Role::Messenger, "libc_message* libc_fatal fortify_fail* abort_message RaiseException RaiseFailFastException
        RtlRaiseException RtlReport*Failure* raise_securityfailure invalid_parameter* Unwind_* gxx_personality_v0
        std::panicking::* std::sys*::backtrace::* panic_abort::* *::__rust_start_panic *::__rust_abort v8::base::OS::Abort
        node::Abort node::DumpNativeBacktrace os::abort os::die VMError::report* PROCAbort g_log* sanitizer::* asan::*
        asan_report_* ubsan* DebugBreak restore_sigs"),
    (Role::Allocator, "malloc calloc realloc free cfree memalign posix_memalign aligned_alloc int_malloc int_free*
        int_realloc int_memalign mid_memalign sysmalloc malloc_consolidate unlink_chunk munmap_chunk tcache_get* tcache_put
        tcache_thread_shutdown malloc2 operator*new* operator*delete* RtlFreeHeap RtlAllocateHeap RtlReAllocateHeap
        Rtlp*Heap* RtlpCoalesceFreeBlocks free_base malloc_base get_meta tiny_free* tiny_malloc* small_free* nanov2_*
        free_tiny free_small dlmalloc* dlfree dlrealloc tmalloc_large tmalloc_small je_* tcmalloc::* tc_malloc tc_free mi_free* mi_malloc*
        rjem_* do_rallocx pymalloc_alloc pymalloc_free pymalloc_realloc PyMem_DebugCheckAddress"),
    (Role::MemoryRoutine, "memcpy memmove mempcpy memset memcmp memchr memrchr rawmemchr bcopy bzero bcmp strlen strnlen
        strcpy stpcpy strncpy stpncpy strcat strncat strcmp strncmp strcasecmp strncasecmp strchr strchrnul strrchr strstr
        strdup wcslen wcscpy wcscmp wmemcpy"),
];

/// A function's name without its return type, template arguments, parameters or clone suffix.
pub fn bare_name(function: &str) -> String {
    let function = function.replace("(anonymous namespace)", "{anonymous}");
    let (mut name, mut depth, mut in_operator) = (String::new(), 0usize, false);
    for (index, character) in function.char_indices() {
        in_operator = in_operator && !name.ends_with("::") || name == "operator" || name.ends_with("::operator");
        match character {
            '(' if depth == 0 && (name.is_empty() || name.ends_with('.') || function[index..].starts_with("()(")) => {
                name.push(character);
            }
            '(' | '@' if depth == 0 => break,
            '[' if depth == 0 && function[index..].starts_with("[clone") => break,
            _ if in_operator => name.push(character),
            // A Rust trait method starts with `<Type as Trait>`, which is its only name.
            '<' if depth == 0 && (name.is_empty() || name.ends_with('.')) => name.push(character),
            '<' if depth == 0 && name.ends_with("::") => {
                // Rust's `::<T>` only adds type arguments, and its `<impl Trait for T>` stands between two names.
                name.truncate(name.len() - 2);
                depth = 1;
            }
            '<' => depth += 1,
            '>' if depth > 0 && !function[..index].ends_with('-') => depth -= 1,
            ' ' if depth == 0 && !name.starts_with('<') && !function[index..].starts_with(" [clone") => {
                if function[index + 1..].starts_with(['(', '+']) {
                    break;
                }
                name.clear();
            }
            _ if depth == 0 => name.push(character),
            _ => {}
        }
    }
    let end = [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias"]
        .iter()
        .filter_map(|suffix| name.find(suffix))
        .min();
    name[..end.unwrap_or(name.len())].trim().to_owned()
}

/// A name without the decoration of a C library's aliases: `__GI___libc_free` and `__memcpy_avx_unaligned`.
fn undecorated(name: &str) -> &str {
    let name = name.trim_start_matches(['*', '.']);
    let plain = name.strip_prefix("__GI_").unwrap_or(name).trim_start_matches('_');
    let aliased = ["libc_", "interceptor_", "platform_"].iter().find_map(|prefix| plain.strip_prefix(prefix));
    let plain = aliased.filter(|rest| role_of_name(rest).is_some() && role_of_name(plain).is_none()).unwrap_or(plain);
    let variant = plain.split_once(['_', '$']).filter(|_| name.starts_with('_')).map(|(stem, _)| stem);
    variant.filter(|stem| role_of_name(stem) == Some(Role::MemoryRoutine)).unwrap_or(plain)
}

fn role_of_name(name: &str) -> Option<Role> {
    if c_library::sends_signal(name) {
        return Some(Role::Raise);
    }
    ROLES.iter().find(|(_, patterns)| matches_any(patterns, name)).map(|(role, _)| *role)
}

pub(crate) fn role(frame: &Frame) -> Option<Role> {
    match (&frame.function, &frame.module) {
        _ if frame.trust == Trust::Scan => None,
        // Only Windows' C runtime has a function of this plain name.
        (Some(function), Some(module))
            if function == "terminate"
                && !is_system_module(module)
                && !matches_any("*.exe *.dll", &module.to_ascii_lowercase()) =>
        {
            None
        }
        (function, module) => {
            let by_name = function.as_deref().and_then(|function| role_of_name(undecorated(&bare_name(function))));
            let is_allocator = |module| matches_any("libjemalloc* libtcmalloc* libmimalloc* libsystem_malloc*", module);
            by_name.or_else(|| module.as_deref().is_some_and(is_allocator).then_some(Role::Allocator))
        }
    }
}

pub(super) fn roles(frames: &[Frame]) -> Vec<Option<Role>> {
    let mut roles: Vec<Option<Role>> = frames.iter().take(FATAL_DEPTH).map(role).collect();
    // What is inlined into an allocator is part of it, whatever its name.
    for index in (1..roles.len()).rev() {
        if frames[index - 1].inlined && roles[index] == Some(Role::Allocator) {
            roles[index - 1].get_or_insert(Role::Allocator);
        }
    }
    roles
}

/// Whether a module is part of the C or C++ library or the loader.
pub(crate) fn is_system_module(name: &str) -> bool {
    const PATTERNS: &str = "libc.so* libc-2.* libc.musl* libpthread* libdl.so* libdl-2.* librt.so* libm.so* libm-2.*
        ld-linux* ld-2.* ld-musl* ld64.so* ld.so* linker linker64 linux-vdso* linux-gate* [vdso] libstdc++* libc++*
        libgcc_s* libunwind* libasan* libubsan* libtsan* libclang_rt* libsystem_* libsystem.* libdyld* dyld libobjc*
        ntdll ntdll.dll kernel32 kernel32.dll kernelbase kernelbase.dll ucrtbase* msvcr* msvcp* vcruntime*";
    matches_any(PATTERNS, &name.to_ascii_lowercase())
}

pub(crate) fn is_in_system(frame: &Frame) -> bool {
    frame.module.as_deref().is_some_and(is_system_module)
}

/// Whether a frame runs code of the system or of a language's standard library, which only does as it is told.
pub(crate) fn is_helper(frame: &Frame) -> bool {
    const STANDARD: &str = "std::* __gnu_cxx::* core::* alloc::* <core::* <alloc::* <std::* <*as*core::slice::* <usize*
        __rust* _mm_* _mm256_* _mm512_* sun.misc.Unsafe.* jdk.internal.misc.Unsafe.* Unsafe_* runtime.mem* runtime.panic*
        runtime.sigpanic* runtime.cgocall runtime.asmcgocall _start __libc_start_*";
    let is_standard = || frame.function.as_deref().is_some_and(|function| matches_any(STANDARD, &bare_name(function)));
    // `_FORTIFY_SOURCE` wraps the C library's functions in inline ones.
    let is_wrapper =
        frame.inlined && frame.file.as_deref().is_some_and(|file| matches_any("*/include/*bits/*.h", file));
    is_in_system(frame) || is_standard() || is_wrapper || role(frame).is_some()
}

/// Whether a frame only passes on a call that managed code makes to a C function.
pub(super) fn is_bridge(frame: &Frame) -> bool {
    frame
        .module
        .as_deref()
        .is_some_and(|module| matches_any("libffi* _ctypes.* _cffi_backend.* libjnidispatch.*", module))
}

/// Whether a thread in this function only waits, so that it can neither fault nor abort.
pub(crate) fn is_sleeping(frame: &Frame) -> bool {
    frame.function.as_deref().is_some_and(|function| c_library::only_sleeps(undecorated(&bare_name(function))))
}

/// Whether a function is named like one that reports a failed check for its caller.
pub(crate) fn reports_failure(frame: &Frame) -> bool {
    let name = frame.function.as_deref().map(bare_name).unwrap_or_default();
    // A class says what its methods are for. A namespace or crate does not.
    let mut parts = name.rsplit([':', '.']).filter(|part| !part.is_empty());
    let name = parts
        .next()
        .into_iter()
        .chain(parts.next().filter(|class| class.starts_with(char::is_uppercase)))
        .collect::<String>();
    mentions(&name, &["assert", "panic", "fatal", "checkfail", "check_fail", "failfast", "unreachable"])
}

/// Whether a function is named like one that aborts or throws for its caller: `die`, `throw_error`, `ggml_abort`.
pub(super) fn gives_up(frame: &Frame) -> bool {
    const NAMES: &str =
        "die *_die die_* fail *_fail *_failed bail bail_out *croak oops error *_error error_exit abort_with*
        throw*error* throw_exception throwexception raise*error* raise_exception";
    let name = frame.function.as_deref().map(bare_name).unwrap_or_default().to_ascii_lowercase();
    let name = name.rsplit([':', '.']).next().unwrap_or_default();
    let library =
        name.strip_suffix("abort").and_then(|start| start.strip_suffix('_')).map(|start| start.trim_matches('_'));
    let is_librarys =
        library.zip(frame.module.as_deref()).is_some_and(|(start, module)| module.starts_with(&format!("lib{start}")));
    matches_any(NAMES, name) || is_librarys || reports_failure(frame)
}

/// A frame's function or module, for use in a sentence.
pub(crate) fn describe(frame: &Frame) -> String {
    let place = frame.file.as_deref().zip(frame.line);
    let place = place.map(|(file, line)| format!(" ({}:{line})", whycrash_model::file_name(file))).unwrap_or_default();
    match (&frame.function, &frame.module, frame.module_offset) {
        (Some(function), ..) => format!("`{}`{place}", bare_name(function)),
        (None, Some(module), Some(offset)) => format!("{module}+{offset}"),
        (None, Some(module), None) => module.clone(),
        (None, None, _) => "unnamed code".to_owned(),
    }
}

/// A frame as a fact. One that was found by scanning may be left over from an earlier call.
pub(crate) fn cite(index: usize, frame: &Frame) -> Fact<&Frame> {
    Fact { value: frame, source: format!("frame {index}"), inferred: frame.trust == Trust::Scan }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_decoration() {
        for (printed, bare) in [
            ("long ns::Batch<false>(short const*, std::vector<int>)", "ns::Batch"),
            ("std::vector<int, std::allocator<int> >::at(unsigned long) const", "std::vector::at"),
            ("(anonymous namespace)::load(int) [clone .cold]", "{anonymous}::load"),
            ("Matrix::operator()(int, int)", "Matrix::operator()"),
            ("operator delete(void*)", "operator delete"),
            ("Name::operator<(Name const&)", "Name::operator<"),
            ("<app::Job as core::ops::Drop>::drop", "<app::Job as core::ops::Drop>::drop"),
            ("main.(*Server).Serve", "main.(*Server).Serve"),
            ("core::ops::impls::<impl FnOnce for fn() -> u8>::call_once::<u8>", "core::ops::impls::call_once"),
            ("parse.part.0", "parse"),
            ("dlopen@GLIBC_2.2.5", "dlopen"),
            ("java.lang.String.<init>([B)V", "java.lang.String.<init>"),
        ] {
            assert_eq!(bare_name(printed), bare);
        }
    }

    #[test]
    fn a_huge_name_takes_one_pass() {
        let name = "a".repeat(1 << 20);
        assert_eq!(bare_name(&format!("{name}(int)")).len(), name.len());
    }

    #[test]
    fn aliases_of_the_c_library_keep_their_role() {
        let role_of = |name: &str| role(&Frame { function: Some(name.to_owned()), ..Frame::default() });
        assert_eq!(role_of("__GI___libc_free"), Some(Role::Allocator));
        assert_eq!(role_of("__memmove_avx_unaligned_erms"), Some(Role::MemoryRoutine));
        assert_eq!(role_of("__libc_message"), Some(Role::Messenger));
        assert_eq!(role_of("memcpy_records"), None);
        assert_eq!(role_of("abort_transaction"), None);
    }
}

//! Real cores with known causes: each of our programs, built in several ways and crashed in every way it knows.

use std::fmt;
use std::path::PathBuf;

use super::{Dumper, compile, core_of, test_file};

/// One way to build and run a program.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    /// A file of `support/programs`.
    pub source: &'static str,
    pub flags: &'static [&'static str],
    /// Whether it crashes on a second thread.
    pub threaded: bool,
    /// `None` for [`Dumper::native`].
    pub dumper: Option<Dumper>,
}

/// One crash of a variant.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub variant: Variant,
    /// The program's argument, and the name of a function on the stack.
    pub scenario: &'static str,
    /// The right `diagnosis.cause`.
    pub cause: &'static str,
}

const fn native(source: &'static str, flags: &'static [&'static str]) -> Variant {
    Variant { source, flags, threaded: false, dumper: None }
}

const fn emulated(arch: &'static str, cpu: &'static str, flags: &'static [&'static str]) -> Variant {
    Variant { dumper: Some(Dumper::Qemu { arch, cpu }), ..native("crashes.c", flags) }
}

pub const C_PLAIN: Variant = native("crashes.c", &["-O0", "-g"]);
pub const C_OPTIMISED: Variant = native("crashes.c", &["-O2", "-g"]);
pub const C_STRIPPED: Variant = native("crashes.c", &["-O2", "-s"]);
pub const C_STATIC: Variant = native("crashes.c", &["-O2", "-g", "-static"]);
pub const C_STATIC_STRIPPED: Variant = native("crashes.c", &["-O2", "-s", "-static"]);
pub const C_THREADED: Variant = Variant { threaded: true, ..C_OPTIMISED };
pub const C_GCORE: Variant = Variant { dumper: Some(Dumper::Gdb), ..C_OPTIMISED };
pub const CPP_PLAIN: Variant = native("exceptions.cpp", &["-O0", "-g"]);
pub const CPP_OPTIMISED: Variant = native("exceptions.cpp", &["-O2", "-g"]);
pub const CPP_STATIC_STRIPPED: Variant = native("exceptions.cpp", &["-O2", "-s", "-static"]);
pub const RUST_PLAIN: Variant = native("panics.rs", &["-g", "-Cpanic=abort", "-Cdebug-assertions=off"]);
pub const RUST_OPTIMISED: Variant = native("panics.rs", &["-O", "-g", "-Cpanic=abort"]);
pub const QEMU_X86_64: Variant = emulated("x86_64", "Nehalem", &["-O2", "-g"]);
pub const QEMU_AARCH64: Variant = emulated("aarch64", "cortex-a53", &["-O2", "-g"]);
pub const QEMU_AARCH64_STATIC: Variant = emulated("aarch64", "cortex-a53", &["-O0", "-g", "-static"]);
pub const QEMU_S390X: Variant = emulated("s390x", "qemu", &["-O2", "-g"]);
pub const QEMU_PPC64LE: Variant = emulated("ppc64le", "power8", &["-O2", "-g"]);

pub const VARIANTS: &[Variant] = &[
    C_PLAIN,
    C_OPTIMISED,
    C_STRIPPED,
    C_STATIC,
    C_STATIC_STRIPPED,
    C_THREADED,
    C_GCORE,
    CPP_PLAIN,
    CPP_OPTIMISED,
    CPP_STATIC_STRIPPED,
    RUST_PLAIN,
    RUST_OPTIMISED,
    QEMU_X86_64,
    QEMU_AARCH64,
    QEMU_AARCH64_STATIC,
    QEMU_S390X,
    QEMU_PPC64LE,
];

/// Each scenario, its cause, and where it crashes that way: `all`, `native` (x86-64), or qemu's architectures.
/// gdb is slow to start, so its own variant has only those that are marked `gdb`.
type Scenarios = &'static [(&'static str, &'static str, &'static str)];

const C_SCENARIOS: Scenarios = &[
    ("null_load", "null-dereference", "all gdb"),
    ("null_store", "null-dereference", "all"),
    ("null_in_libc", "null-dereference", "native x86_64 aarch64 ppc64le"),
    ("null_call", "bad-jump", "all gdb"),
    ("wild_load", "invalid-address", "all gdb"),
    ("wild_call", "bad-jump", "all"),
    ("non_canonical", "invalid-address", "all"),
    ("text_pointer", "invalid-address", "native"),
    ("freed_pointer", "use-after-free", "native"),
    ("write_constant", "protection-violation", "all gdb"),
    ("run_off_buffer", "out-of-bounds", "native"),
    ("execute_heap", "bad-jump", "native aarch64"),
    ("execute_garbage", "bad-jump", "all"),
    ("damaged_code", "bad-jump", "native"),
    ("shrunken_file", "mapped-file-error", "native"),
    ("misaligned", "misaligned-access", "native x86_64 aarch64"),
    ("recursion", "stack-overflow", "all gdb"),
    ("ping", "stack-overflow", "native"),
    ("huge_frame", "stack-overflow", "native"),
    ("smash_cookie", "stack-smash", "native x86_64 aarch64"),
    ("smash_return", "stack-smash", "native x86_64"),
    ("double_free", "heap-corruption", "all gdb"),
    ("invalid_free", "heap-corruption", "native"),
    ("fortified_copy", "out-of-bounds", "all"),
    ("failed_assert", "assertion", "all"),
    ("plain_abort", "abort", "all"),
    ("trap", "deliberate-trap", "all"),
    ("breakpoint", "deliberate-trap", "native gdb"),
    ("divide_by_zero", "integer-divide", "native x86_64 s390x"),
    ("divide_overflow", "integer-divide", "native"),
    ("float_trap", "fp-trap", "native s390x gdb"),
    ("long_double_trap", "fp-trap", "native"),
    ("new_instruction", "unsupported-instruction", "x86_64 aarch64 ppc64le"),
    ("sent_quit", "killed", "native"),
    ("sent_segv", "killed", "native"),
    ("forbidden_syscall", "killed", "native"),
    ("handler_aborts", "null-dereference", "all"),
    ("plain_handler_aborts", "null-dereference", "all gdb"),
    ("handler_raises", "null-dereference", "all"),
    ("handler_raises_blocked", "null-dereference", "all"),
    ("handler_raises_off_stack", "null-dereference", "native"),
    ("handler_kills", "null-dereference", "native"),
    ("handler_crashes", "null-dereference", "native"),
    ("handled_null_call", "bad-jump", "all"),
    ("handled_divide", "integer-divide", "native s390x"),
    ("handled_float_trap", "fp-trap", "native"),
    ("handled_overflow", "stack-overflow", "all"),
    ("unhandleable_overflow", "stack-overflow", "native gdb"),
    ("handler_kills_blocked", "null-dereference", "native"),
    ("handled_trap", "deliberate-trap", "native"),
    ("handled_shrunken_file", "mapped-file-error", "native gdb"),
    ("handled_assert", "assertion", "all"),
    ("benign_handler_crashes", "invalid-address", "all"),
    ("benign_handler_aborts", "abort", "all"),
    ("stale_signal_frame", "abort", "all gdb"),
];

const CPP_SCENARIOS: Scenarios = &[
    ("uncaught_standard", "uncaught-exception", "all"),
    ("uncaught_own", "uncaught-exception", "all"),
    ("through_noexcept", "uncaught-exception", "all"),
    ("rethrown", "uncaught-exception", "all"),
    ("allocation_fails", "out-of-memory", "all"),
    ("null_object", "null-dereference", "all"),
    ("abort_in_catch", "abort", "all"),
];

const RUST_SCENARIOS: Scenarios = &[
    ("index_past_end", "assertion", "all"),
    ("unwrap_none", "assertion", "all"),
    ("null_read", "null-dereference", "all"),
    ("recursion", "stack-overflow", "all"),
    ("allocation_fails", "out-of-memory", "all"),
    ("plain_abort", "abort", "all"),
];

/// Every case of every variant.
pub fn cases() -> impl Iterator<Item = Case> {
    VARIANTS.iter().flat_map(|variant| variant.cases())
}

impl Variant {
    /// The architecture that qemu emulates for it.
    pub fn guest(self) -> Option<&'static str> {
        if let Some(Dumper::Qemu { arch, .. }) = self.dumper { Some(arch) } else { None }
    }

    pub fn is_stripped(self) -> bool {
        self.flags.contains(&"-s")
    }

    pub fn program(self) -> PathBuf {
        let cross = self.guest().map(|arch| Dumper::triple(arch) + "-gcc");
        let (compiler, libraries): (_, &[&str]) = match self.source.rsplit('.').next() {
            Some("c") => (cross.as_deref().unwrap_or("cc"), &["-fstack-protector-explicit", "-pthread", "-lm"]),
            Some("cpp") => ("c++", &[]),
            _ => ("rustc", &["--edition=2021"]),
        };
        compile(compiler, &test_file("support/programs").join(self.source), &[self.flags, libraries].concat())
    }

    /// The core of one scenario.
    pub fn core(self, scenario: &str) -> PathBuf {
        let arguments: &[&str] = if self.threaded { &[scenario, "threaded"] } else { &[scenario] };
        core_of(&self.program(), arguments, self.dumper.unwrap_or_else(Dumper::native))
    }

    /// The options with which whycrash finds its libraries.
    pub fn options(self) -> Vec<String> {
        self.guest().into_iter().flat_map(|arch| ["--sysroot".into(), Dumper::guest_root(arch)]).collect()
    }

    pub fn cases(self) -> impl Iterator<Item = Case> {
        let scenarios = match self.source {
            "crashes.c" => C_SCENARIOS,
            "exceptions.cpp" => CPP_SCENARIOS,
            _ => RUST_SCENARIOS,
        };
        let place = self.guest().unwrap_or(if self.dumper == Some(Dumper::Gdb) { "gdb" } else { "native" });
        let applies =
            move |places: &str| places.split(' ').any(|listed| listed == place || listed == "all" && place != "gdb");
        let applying = scenarios.iter().filter(move |(_, _, places)| applies(places));
        applying.map(move |&(scenario, cause, _)| Case { variant: self, scenario, cause })
    }
}

impl Case {
    pub fn core(&self) -> PathBuf {
        self.variant.core(self.scenario)
    }

    /// The JSON of its crash.
    pub fn explain(&self, more_options: &[&str]) -> serde_json::Value {
        let options = self.variant.options();
        let options: Vec<&str> = options.iter().map(String::as_str).chain(more_options.iter().copied()).collect();
        super::explain(&self.core(), &options)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} ({} {}) {}",
            self.scenario,
            self.variant.source,
            self.variant.flags.join(" "),
            self.core().display()
        )
    }
}

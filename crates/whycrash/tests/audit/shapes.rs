//! Each way of guarding an instruction, and its near miss. The emulator confirms which of them fault.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use crate::build::{LIBRARY, build_with};
use crate::{audit, each, support};

const SIGILL: i32 = 4;

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    source: &'static str,
    /// A second part, and the flags that only it is built with.
    newer: Option<(&'static str, &'static str)>,
    flags: &'static str,
    cpu: &'static str,
    verdict: &'static str,
    /// The kind of its first finding, or nothing.
    finding: &'static str,
}

const fn shape(name: &'static str, verdict: &'static str, finding: &'static str, source: &'static str) -> Shape {
    Shape { name, source, newer: None, flags: "", cpu: "nehalem", verdict, finding }
}

const fn guarded(name: &'static str, source: &'static str) -> Shape {
    shape(name, "guarded", "", source)
}

impl Shape {
    const fn flags(self, flags: &'static str) -> Self {
        Self { flags, ..self }
    }

    const fn on(self, cpu: &'static str) -> Self {
        Self { cpu, ..self }
    }

    const fn with(self, flags: &'static str, source: &'static str) -> Self {
        Self { newer: Some((source, flags)), ..self }
    }

    fn build(&self, target: &Target, extra: &str) -> PathBuf {
        let parts: Vec<_> = [(self.source, "")].into_iter().chain(self.newer).collect();
        build_with(target.compiler, &format!("{} {} {extra}", target.baseline, self.flags), &parts)
    }

    fn check(&self, target: &Target, extra: &str) -> Option<String> {
        let file = audit(&self.build(target, extra), self.cpu);
        let found = (file["verdict"].as_str().unwrap(), each(&file["findings"], "kind").first().copied().unwrap_or(""));
        (found != (self.verdict, self.finding))
            .then(|| format!("{} {extra}: {found:?} {}", self.name, self.build(target, extra).display()))
    }

    fn faults(&self, target: &Target) -> bool {
        let mut emulator = Command::new(target.emulator[0]);
        emulator.args(&target.emulator[1..]).args([
            "-cpu",
            match self.cpu {
                "nehalem" => "Nehalem",
                "sandybridge" => "SandyBridge",
                "haswell" => "Haswell",
                "core2" => "Conroe",
                other => other,
            },
        ]);
        if self.flags.contains("-shared") {
            emulator.arg(support::compile(target.compiler, &support::test_file("audit/programs/loader.c"), &["-ldl"]));
        }
        let folder = tempfile::tempdir().unwrap();
        emulator.arg(self.build(target, "")).current_dir(&folder).output().unwrap().status.signal() == Some(SIGILL)
    }
}

struct Target {
    compiler: &'static str,
    baseline: &'static str,
    emulator: &'static [&'static str],
}

const X86: Target = Target { compiler: "cc", baseline: "-march=x86-64", emulator: &["qemu-x86_64"] };
const ARM: Target = Target {
    compiler: "aarch64-linux-gnu-gcc",
    baseline: "",
    emulator: &["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"],
};

const PROVIDER: &str = "APART static void read_setting(void) { real = real / 2; }
    void provider_start(void) { read_setting(); __builtin_cpu_init(); if (__builtin_cpu_supports(\"avx2\")) kernel(); }";
const WORK: &str = "void work(void) { plain(); word = 1; }";
/// A function that calls something is not taken for a kernel that only moves data.
const LOUD_WORK: &str = "void work(void) { real = real * 3; puts(\"working\"); word = 1; }";
const WITH_HELPER: &str = "APART static void helper(void) { real = real * 3; puts(\"helping\"); word = 1; }
    void work(void) { STEP; helper(); word = 2; }";
const CALLS_WORK: &str = "void work(void); void api(void) { plain(); work(); word = 2; }";
const AVX_CHECK_FOR_AVX2: &str =
    "int main(void) { if (__builtin_cpu_supports(\"avx\")) kernel(); else plain(); return 0; }";
const RANKED: &str = "static int level __attribute__((aligned(1 << 16)));
    APART void rank(int *found) { if (AFTER) *found = 11; }
    CONSTRUCTOR detect(void) { rank(&level); } APART int get_level(void) { return level; } void report(void) { word = has_avx2(); }
    void api(void) { plain(); if (get_level() > 10) kernel(); }";
const TABLE_OF_LEVELS: &str = "void work(void); void report(void) { word = has_avx2(); }
    APART static void fast(void) { real = real * 5; work(); word = 2; } static void (*table[])(void) = {plain, fast};
    void api(void) { void (**volatile entries)(void) = table; entries[INDEX](); word = 3; }";
const TEMPLATE: &str = "void work(void); void report(void) { word = has_avx2(); }
    APART static void shared(void) { real = real * 5; work(); word = 2; } USER static void entry(void) { real = real * 7; shared(); word = 4; }
    static void (*table[])(void) = {plain, entry}; static void (**volatile entries)(void);
    void api(void) { entries = table; entries[TAKEN](); word = 3; }";
const GENERATOR: &str = "static FILE *device; FOR(\"rdrnd\") static void draw(void) { unsigned value; word = __builtin_ia32_rdrand32_step(&value); }
    APART static void next(FILE **source) { if (*source) word = getc(*source); else draw(); }
    void api(void) { unsigned a, b, c, d; if (WANTS_DEVICE) device = fopen(\"/dev/urandom\", \"r\"); next(&device); word = 3; }";
/// The caller holds a checked AVX instruction, and a shift that shows that it was built without BMI2.
const BMI_VARIANT: &str = "struct context { long size; int fast; }; void work(void);
    APART struct context *make(void) { struct context *made = malloc(16); made->fast = has_avx2(); return made; }
    APART void run(struct context *context) { word = word << word; if (CHOSEN) work(); else plain(); word = 5;
    if (has_avx2()) __asm__ volatile(\"vzeroupper\"); } int main(void) { run(make()); return 0; }";
const SHIFTING_WORK: &str = "void work(void) { word = word << word; puts(\"working\"); word = 1; }";
const IN_TABLE: &str = "static void (*volatile table[])(void) = {kernel, plain};
    int main(int count, char **words) { plain(); table[count - 1](); return 0; }";
const REPEATED: &str = "struct context { long size; int fast; }; void work(void);
    APART struct context *make(void) { struct context *made = malloc(16); made->fast = has_avx2(); return made; }
    APART void run(struct context *context) { if (context->fast == FAST) { FIRST(); if (word > 100) return; FIRST(); if (word > 200) return;
    FIRST(); if (word > 300) return; FIRST(); if (word > 400) return; work(); word = 6; } else { plain(); word = 7; } }
    int main(void) { run(make()); return 0; }";
const LONG_BODY: &str = "struct context { long size; int fast; };
    APART struct context *make(void) { struct context *made = malloc(16); made->fast = has_avx2(); return made; }
    APART void run(struct context *context) { if (context->fast == FAST) { __asm__ volatile(FIRST); if (word > 100) return; word = 1; if (word > 200) return;
    word = 2; if (word > 300) return; word = 3; if (word > 400) return; __asm__ volatile(\"vzeroupper\"); } else { real = real * 3; plain(); word = 7; } }
    int main(void) { run(make()); return 0; }";
const OR_LIBRARY: &str = "#include <string.h>\n struct context { char *text; int fast; }; static char room[64];
    APART struct context *make(void) { struct context *made = malloc(16); made->text = room; made->fast = has_avx2(); return made; }
    APART void run(struct context *context, long size) { if (context->fast == FAST) kernel(); else OTHERWISE; word = 2; }
    int main(void) { run(make(), word); return 0; }";
const THROUGH_POINTER: &str = "static unsigned long cache, other = 0x8000, *volatile place = &PLACE;
    APART static unsigned long detect(void) { return cache = has_avx2() ? 0x8001 : 1; }
    int main(void) { word = detect(); if (*place > 0x7fff) kernel(); word = 2; return 0; }";

#[rustfmt::skip]
const GUARDS: &[Shape] = &[
    guarded("cpuid", "int main(void) { if (has_avx2()) kernel(); else plain(); return 0; }"),
    guarded("builtin", "int main(void) { if (__builtin_cpu_supports(\"avx2\")) kernel(); return 0; }"),
    guarded("cached word", "static int fast; CONSTRUCTOR detect(void) { fast = has_avx2(); }
        int main(void) { if (fast) kernel(); return 0; }"),
    guarded("cleared word", "static int fast = 1; CONSTRUCTOR detect(void) { if (!has_avx2()) fast = 0; }
        APART static void step(void) { if (fast) kernel(); else plain(); } int main(void) { step(); return 0; }"),
    guarded("lazy getter", "APART static int level(void) { static int known; if (!known) known = 1 + has_avx2(); return known; }
        int main(void) { if (level() > 1) kernel(); return 0; }"),
    guarded("ifunc", "static void *pick(void) { return has_avx2() ? kernel : plain; }
        void chosen(void) __attribute__((ifunc(\"pick\"))); int main(void) { chosen(); return 0; }"),
    guarded("table", "static void (*volatile table[1])(void) = {plain}; CONSTRUCTOR fill(void) { if (has_avx2()) table[0] = kernel; }
        int main(void) { table[0](); return 0; }"),
    guarded("context flag", "struct context { long size; int fast; };
        APART struct context *make(void) { struct context *made = malloc(16); made->fast = has_avx2(); return made; }
        APART void run(struct context *context) { if (context->fast) shifts(); else plain(); }
        int main(void) { run(make()); return 0; }"),
    guarded("message and exit", "int main(void) { if (!has_avx2()) { puts(\"needs AVX2\"); exit(1); } kernel(); return 0; }"),
    guarded("exit in a helper", "APART static void insist(void) { if (!has_avx2()) { puts(\"needs AVX2\"); exit(1); } }
        void work(void); int main(void) { insist(); work(); return 0; }").with("-mavx2", WORK),
    shape("exit in a constructor", "guarded", "refusal", "CONSTRUCTOR insist(void) { if (!has_avx2()) { puts(\"needs AVX2\"); exit(1); } }")
        .with("-mavx2", "int main(void) { plain(); return 0; }"),
    guarded("right check", "int main(void) { if (__builtin_cpu_supports(\"avx2\")) kernel(); return 0; }").on("sandybridge"),
    guarded("feature that builds on a present one", "FOR(\"fma\") static void fused(void) { real = __builtin_fma(real, real, real); }
        int main(void) { if (__builtin_cpu_supports(\"fma\")) fused(); return 0; }").on("sandybridge"),
    guarded("check that this CPU fails", AVX_CHECK_FOR_AVX2),
    guarded("question through a pointer", "static int ask(int feature) { return feature == 5 && has_avx2(); } int (*asker)(int) = ask;
        void work(void); int main(void) { if (asker(5)) work(); word = 2; return 0; }").with("-mavx2", WORK),
    guarded("bit test far ahead", "void work(void); struct device { int features; };
        APART struct device *make(void) { struct device *made = malloc(4); made->features = has_avx2() ? 0x30 : 0; return made; }
        __attribute__((optimize(2))) APART _Bool has(struct device *device, int bits) { return (device->features & bits) == bits; }
        int main(void) { if (has(make(), 0x30)) { if (word > 100) return 1; if (word < 2) return 2; if (word == 30) return 3;
        if (word == 40) return 4; work(); } else plain(); return 0; }").with("-mavx2", WORK).flags("-fcf-protection=none"),
    guarded("copied test", "void work(void); APART void set_up(int features) {
        if (__builtin_expect(features & 1, 0)) plain(); if (__builtin_expect(features & 2, 0)) plain(); if (__builtin_expect(features & 4, 0)) work(); }
        void api(void) { set_up(word); }").with("-mavx2 -fvisibility=hidden", WORK).flags(LIBRARY),
    guarded("level among newer CPUs", "static volatile int level; void work(void);
        APART static int rank(void) { unsigned a, b, c, d; if (!has_avx2()) return 0; __cpuid_count(7, 0, a, b, c, d);
        if (!(b & bit_BMI2)) return 0; if (b & bit_AVX512F) { word = 3; return 2; } word = 4; return 1; }
        CONSTRUCTOR detect(void) { level = rank(); } int main(void) { if (level) work(); return 0; }").with("-mavx2", WORK),
    guarded("large kernel with a newer helper", "struct context { long size; int fast; };
        FOR(\"avx2\") static void helper(void) { numbers = numbers * numbers; }
        FOR(\"avx\") static void large(void) { real = real * 7; __asm__ volatile(\".skip 1100, 0x90\"); helper(); word = 1; }
        APART struct context *make(void) { struct context *made = malloc(16); made->fast = has_avx2(); return made; }
        APART void run(struct context *context) { if (context->fast) large(); else plain(); }
        int main(void) { run(make()); return 0; }").on("sandybridge"),
    guarded("copied test with work of its own", "struct context { long size; int fast; }; void work(void);
        APART struct context *make(void) { struct context *made = malloc(16); made->fast = has_avx2(); return made; }
        APART void run(struct context *context) { if (word > 100) { word = 3; if (!(context->fast & 1)) goto slow; word = 8; }
        else { real = 4; if (!(context->fast & 1)) goto slow; word = 5; } work(); word = 6; return; slow: plain(); word = 7; }
        int main(void) { run(make()); return 0; }").with("-mavx2", LOUD_WORK),
    guarded("level written through a pointer", RANKED).flags("-shared -fPIC -DAFTER=has_avx2()"),
    guarded("level that the caller forces", "void work(void); APART void run(int level) { if (level - 1u < 2) { if (has_avx2()) { work(); puts(\"found\"); } }
        else { word = 4; if (level > 7) { work(); real = 2; } } } int main(void) { run(word / 16); return 0; }").with("-mavx2", WORK),
    guarded("table that is called by index", TABLE_OF_LEVELS).with("-mavx2 -fvisibility=hidden", LOUD_WORK).flags("-shared -fPIC -DINDEX=word/32"),
    guarded("template that serves a kernel", TEMPLATE).with("-mavx2 -fvisibility=hidden", LOUD_WORK).flags("-shared -fPIC -DUSER=FOR(\"avx2\") -DTAKEN=0"),
    guarded("helper of a kernel", TEMPLATE).with("-mavx2 -fvisibility=hidden -DSTEP=numbers*=numbers", WITH_HELPER).flags("-shared -fPIC -DUSER=APART -DTAKEN=0"),
    guarded("generator that chose its source", GENERATOR).flags("-shared -fPIC -DWANTS_DEVICE=({__cpuid(1,a,b,c,d);!(c&bit_RDRND);})"),
    guarded("repeated call behind one test", REPEATED).with("-mavx2", LOUD_WORK).flags("-DFAST=1 -DFIRST=work"),
    guarded("variant for BMI2", BMI_VARIANT).with("-mbmi2", SHIFTING_WORK).flags("-DCHOSEN=context->fast"),
    guarded("long body behind one test", LONG_BODY).flags("-DFAST=1 -DFIRST=\"vzeroupper\""),
    guarded("kernel or the C library", OR_LIBRARY).flags("-DFAST=1 -DOTHERWISE=memset(context->text,0,size)"),
    guarded("cache behind a pointer", THROUGH_POINTER).flags("-DPLACE=cache"),
    guarded("exported kernel", "FOR(\"avx2\") void add_fast(void) { numbers = numbers + numbers; } void api(void) { plain(); }").flags(LIBRARY),
    guarded("checked provider", "void work(void); void api(void) { plain(); if (has_avx2()) work(); word = 2; }")
        .with("-mavx2 -fvisibility=hidden", WORK).flags(LIBRARY),
];

#[rustfmt::skip]
const FAULTS: &[Shape] = &[
    shape("main", "will-crash", "unavoidable", "int main(void) { puts(\"starting\"); kernel(); return 0; }"),
    shape("main without relocations", "will-crash", "unavoidable", "int main(void) { kernel(); return 0; }").flags("-no-pie -fno-pie"),
    shape("constructor before the check", "will-crash", "unavoidable", "void work(void); void api(void) { if (has_avx2()) work(); }")
        .with("-mavx2", "CONSTRUCTOR calibrate(void) { plain(); word = 1; } void work(void) { kernel(); }").flags(LIBRARY),
    shape("provider before its check", "may-crash", "unguarded", "void provider_start(void); void api(void) { provider_start(); word = 2; }")
        .with("-mavx2", PROVIDER).flags(LIBRARY),
    shape("part of a library", "may-crash", "unguarded", CALLS_WORK).with("-mavx2", WORK).flags(LIBRARY),
    shape("whole library", "may-crash", "unguarded", "void api(void) { real = real / 3; }").flags("-shared -fPIC -mavx2"),
    shape("warning without exit", "may-crash", "unguarded", "int main(void) { if (!has_avx2()) perror(\"slow\"); kernel(); return 0; }"),
    shape("flag that is not about the CPU", "may-crash", "unguarded", "static volatile int wanted;
        APART static void want(void) { wanted = 1; } APART static void step(void) { if (wanted) kernel(); else plain(); }
        APART void report(void) { word = has_avx2(); } int main(void) { want(); step(); return 0; }"),
    shape("vendor test", "may-crash", "unguarded", "int main(void) { unsigned a, b, c, d; __cpuid(0, a, b, c, d); if (b != 1) kernel(); return 0; }"),
    shape("status of a call", "may-crash", "unguarded", "static int start(void *state) { return has_avx2(); } int (*starter)(void *) = start;
        void work(void); int main(int count, char **words) { if (starter(words) == 0) work(); word = 2; return 0; }").with("-mavx2", WORK),
    shape("wrong builtin", "may-crash", "wrong-check", AVX_CHECK_FOR_AVX2).on("sandybridge"),
    shape("wrong bit", "may-crash", "wrong-check", "static int fast;
        CONSTRUCTOR detect(void) { unsigned a, b, c, d; __cpuid(1, a, b, c, d); fast = c >> 28 & 1; }
        int main(void) { if (fast) kernel(); return 0; }").on("sandybridge"),
    shape("wrong resolver", "may-crash", "wrong-check", "static void *pick(void) { __builtin_cpu_init(); return __builtin_cpu_supports(\"avx\") ? kernel : plain; }
        void chosen(void) __attribute__((ifunc(\"pick\"))); int main(void) { chosen(); return 0; }").on("sandybridge"),
    shape("jump table", "may-crash", "unguarded", "int main(int count, char **words) { switch (count) {
        case 1: kernel(); break; case 2: puts(\"2\"); break; case 3: plain(); break; case 4: word = 4; break; case 5: real = 5; break; case 6: exit(6); } return 0; }"),
    shape("pointer that nothing chooses", "may-crash", "unguarded", IN_TABLE),
    shape("the same without relocations", "may-crash", "unguarded", IN_TABLE).flags("-no-pie -fno-pie"),
    shape("thread", "may-crash", "unguarded", "#include <pthread.h>\n APART void report(void) { word = has_avx2(); }
        static void *run(void *unused) { kernel(); return 0; }
        int main(void) { pthread_t thread; puts(\"starting\"); if (pthread_create(&thread, 0, run, 0)) abort(); return pthread_join(thread, 0); }").flags("-pthread"),
    shape("number that is no level", "may-crash", "unguarded", RANKED).flags("-shared -fPIC -DAFTER=word"),
    shape("call after a checked one", "may-crash", "unguarded", "void work(void); APART void run(int count) { if (count > 1) { if (has_avx2()) work(); }
        word = 4; if (word < 100) work(); word = 5; } int main(int count, char **words) { run(count); return 0; }").with("-mavx2", WORK),
    shape("one way without the test", "may-crash", "unguarded", "struct context { long size; int fast; }; void work(void);
        APART struct context *make(void) { struct context *made = malloc(16); made->fast = has_avx2(); return made; }
        APART void run(struct context *context) { if (word > 100) { word = 3; if (!(context->fast & 1)) goto slow; word = 8; }
        else { real = 4; if (word == 50) goto slow; word = 5; } work(); word = 6; return; slow: plain(); word = 7; }
        int main(void) { run(make()); return 0; }").with("-mavx2", LOUD_WORK),
    shape("table that is called at one place", "may-crash", "unguarded", TABLE_OF_LEVELS).with("-mavx2 -fvisibility=hidden", LOUD_WORK).flags("-shared -fPIC -DINDEX=1"),
    shape("template that serves ordinary code", "may-crash", "unguarded", TEMPLATE).with("-mavx2 -fvisibility=hidden", LOUD_WORK).flags("-shared -fPIC -DUSER=APART -DTAKEN=1"),
    shape("helper of ordinary code", "may-crash", "unguarded", TEMPLATE).with("-mavx2 -fvisibility=hidden -DSTEP=word++", WITH_HELPER).flags("-shared -fPIC -DUSER=APART -DTAKEN=1"),
    shape("generator that never asks", "may-crash", "unguarded", GENERATOR).flags("-shared -fPIC -DWANTS_DEVICE=0"),
    shape("first call far behind a test", "may-crash", "unguarded", REPEATED).with("-mavx2", LOUD_WORK).flags("-DFAST=0 -DFIRST=plain"),
    shape("variant for BMI2 that nothing chooses", "may-crash", "unguarded", BMI_VARIANT).with("-mbmi2", SHIFTING_WORK).flags("-DCHOSEN=word!=77"),
    shape("first instruction far behind a test", "may-crash", "unguarded", LONG_BODY).flags("-DFAST=0 -DFIRST=\"nop\""),
    shape("kernel or a complaint", "may-crash", "unguarded", OR_LIBRARY).flags("-DFAST=0 -DOTHERWISE=puts(context->text)"),
    shape("other word behind a pointer", "may-crash", "unguarded", THROUGH_POINTER).flags("-DPLACE=other"),
    shape("popcnt", "will-crash", "unavoidable", "int main(void) { return __builtin_popcountl(word) != 1; }").flags("-mpopcnt").on("core2"),
];

#[rustfmt::skip]
const HARMLESS: &[Shape] = &[
    shape("hints", "compatible", "", "int main(void) { __asm__ volatile(\"endbr64; prefetchw (%%rsp); tzcnt %%eax, %%eax\" ::: \"rax\"); return 0; }"),
    shape("data in code", "compatible", "", "__asm__(\".text; .globl version; .type version, @object; version: .byte 0xc5, 0xf8, 0x77, 0x06, 0x07\");
        int main(void) { return 0; }"),
    shape("lzcnt", "guarded", "wrong-result", "FOR(\"lzcnt\") static int bits(void) { return __builtin_clzl(word); } int main(void) { word = bits(); return 0; }"),
    shape("no xgetbv", "guarded", "no-xgetbv", "FOR(\"avx\") static void scale(void) { real = real * 5; }
        int main(void) { unsigned a, b, c, d; __cpuid(1, a, b, c, d); if (c & bit_AVX) scale(); return 0; }"),
    shape("flush to zero", "compatible", "float-mode", "CONSTRUCTOR set(void) { __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); }").flags(LIBRARY),
    shape("unmasked traps", "compatible", "float-mode", "int feenableexcept(int); CONSTRUCTOR set(void) { feenableexcept(4); }").flags("-shared -fPIC -lm"),
    shape("unmasked x87 traps", "compatible", "float-mode", "CONSTRUCTOR set(void) { unsigned short mode = 0x1372; __asm__ volatile(\"fldcw %0\" :: \"m\"(mode)); }").flags(LIBRARY),
    shape("x87 rounding", "compatible", "", "CONSTRUCTOR set(void) { unsigned short mode; __asm__ volatile(\"fnstcw %0\" : \"=m\"(mode));
        mode &= ~0xc00; __asm__ volatile(\"fldcw %0\" :: \"m\"(mode)); }").flags(LIBRARY),
    shape("mode restored", "compatible", "", "CONSTRUCTOR set(void) { unsigned old = __builtin_ia32_stmxcsr();
        __builtin_ia32_ldmxcsr(old | 0x8040); plain(); __builtin_ia32_ldmxcsr(old); }").flags(LIBRARY),
    guarded("static C library", "int main(void) { return puts(\"hello\") < 0; }").flags("-static").on("core2"),
    shape("handler for the fault", "may-crash", "unguarded", "#include <signal.h>\n static void leave(int signal) { _Exit(0); }
        int main(void) { signal(SIGILL, leave); kernel(); return 0; }"),
    shape("exit before the fault", "may-crash", "unguarded", "int main(int count, char **words) { if (count < 2) exit(0); kernel(); return 0; }"),
];

const LSE: &str = "void work(void) { __atomic_fetch_add(&word, 1, __ATOMIC_SEQ_CST); }";
const DOT: &str = "void work(void) { __asm__ volatile(\"sdot v0.4s, v1.16b, v2.16b\"); }";
const FROM_FILE: &str = "void work(void); static long bits; static void (*volatile chosen)(void);
    CONSTRUCTOR load(void) { long pair[2]; FILE *file = fopen(PATH, \"r\"); while (fread(pair, 16, 1, file)) if (pair[0] == 16) bits = pair[1]; }
    APART static void choose(void) { chosen = (bits >> 20 & 1) == WANTED ? work : plain; } int main(void) { choose(); chosen(); return 0; }";

#[rustfmt::skip]
const ARM_SHAPES: &[Shape] = &[
    guarded("outline atomics", CALLS_WORK).with("-moutline-atomics", LSE).flags(LIBRARY),
    guarded("static outline atomics", "void work(void); int main(void) { work(); return 0; }").with("-moutline-atomics", LSE).flags("-static"),
    shape("bare atomics", "may-crash", "unguarded", CALLS_WORK).with("-march=armv8.1-a", LSE).flags(LIBRARY),
    shape("atomics in main", "will-crash", "unavoidable", "void work(void); int main(void) { work(); return 0; }").with("-march=armv8.1-a", LSE),
    guarded("hwcap", "#include <sys/auxv.h>\n void work(void); int main(void) { if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) work(); return 0; }")
        .with("-march=armv8.2-a+dotprod", DOT),
    guarded("vector length for a frame", CALLS_WORK).with("-march=armv8.2-a+sve", "void work(void) { if (word == 46) __asm__ volatile(\"cntd x0\" ::: \"x0\"); }").flags(LIBRARY),
    shape("vector length", "may-crash", "unguarded", CALLS_WORK).with("-march=armv8.2-a+sve", "void work(void) { __asm__ volatile(\"cntd x0\" ::: \"x0\"); }").flags(LIBRARY),
    guarded("hwcap from a file", FROM_FILE).with("-march=armv8.2-a+dotprod", DOT).flags("-DPATH=\"/proc/self/auxv\" -DWANTED=1"),
    shape("setting from a file", "may-crash", "unguarded", FROM_FILE).with("-march=armv8.2-a+dotprod", DOT).flags("-DPATH=\"/dev/null\" -DWANTED=0"),
    shape("wrong hwcap", "may-crash", "wrong-check", "#include <sys/auxv.h>\n void work(void);
        int main(void) { if (getauxval(AT_HWCAP) & HWCAP_CRC32) work(); return 0; }").with("-march=armv8.2-a+dotprod", DOT),
];

fn check_all(shapes: &[Shape], target: &Target, extra: &str) {
    let wrong: Vec<_> = shapes.iter().filter_map(|shape| shape.check(target, extra)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn guards_are_recognised() {
    check_all(GUARDS, &X86, "");
}

#[test]
fn guards_are_recognised_without_optimisation() {
    check_all(GUARDS, &X86, "-O0");
}

#[test]
fn unguarded_code_is_found() {
    check_all(FAULTS, &X86, "");
}

#[test]
fn symbols_and_unwind_tables_are_not_needed() {
    let bare = "-s -fno-asynchronous-unwind-tables";
    check_all(&GUARDS[..8], &X86, bare);
    check_all(&FAULTS[..6], &X86, bare);
}

#[test]
fn what_does_not_fault_is_never_certain_to() {
    check_all(HARMLESS, &X86, "");
}

#[test]
fn an_extension_newer_than_the_decoder_is_unknown() {
    let source = "int main(void) { __asm__ volatile(\".byte 0xd5, 0x18, 0x89, 0xc0\"); return 0; }";
    check_all(&[shape("APX", "unknown", "undecodable", source)], &X86, "");
}

#[test]
fn python_methods_are_followed_unless_the_module_refuses_to_load() {
    let module = "void PyErr_SetString(void *, const char *); void *PyModule_Create2(void *, int); void work(void);
        static struct { const char *name; void *call; int flags; char *text; } methods[] = {{\"work\", work, 4}, {0}};
        static void *definition[13] = {[8] = methods};
        EXPORT void *PyInit_module(void) { word = has_avx2(); plain();
            if (REFUSES && !has_avx2()) { PyErr_SetString(0, \"needs AVX2\"); return 0; }
            return PyModule_Create2(definition, 3); }";
    let flags = "-shared -fPIC -fvisibility=hidden";
    check_all(
        &[shape("method", "may-crash", "unguarded", module).with("-mavx2", WORK).flags(flags)],
        &X86,
        "-DREFUSES=0",
    );
    check_all(&[guarded("refusing module", module).with("-mavx2", WORK).flags(flags)], &X86, "-DREFUSES=1");
}

/// Each of 40 sources gives a function for the baseline, one for SSE4.1, and two more that `with_avx` builds for AVX.
fn spread_sse4(with_avx: bool) -> PathBuf {
    let copy =
        |name: String, target: &str, work: &str| format!("FOR(\"{target}\") static void {name}(void) {{ {work}; }}\n");
    let mut source = "APART static void report(void) { word = has_avx2(); }".to_owned();
    for index in 0..40 {
        let avx = if with_avx { "avx" } else { "sse2" };
        source += &copy(format!("old{index}"), "sse2", &format!("real = {index}"));
        source += &copy(format!("sse{index}"), "sse4.1", "__asm__ volatile(\"pinsrq $1, %rax, %xmm0\")");
        source += &copy(format!("avx{index}"), avx, &format!("real = real * 3 + {index}"));
        source += &copy(format!("wide{index}"), avx, &format!("real = real * 5 + {index}"));
        source += &format!(
            "static void (*table{index}[])(void) = {{old{index}, sse{index}, avx{index}, wide{index}}};
                void api{index}(long level) {{ table{index}[level](); }}"
        );
    }
    crate::build::build(&format!("{LIBRARY} -fno-toplevel-reorder"), &source)
}

#[test]
fn copies_for_each_level_are_no_raised_baseline() {
    assert_eq!(audit(&spread_sse4(true), "core2")["verdict"], "guarded");
    assert_eq!(audit(&spread_sse4(false), "core2")["raised_baseline"], true);
}

/// Exports 100 functions for SSE4.1, and then `for_avx` kernels and as many scalar functions for AVX. It has no check.
fn exported_variants(for_avx: usize) -> PathBuf {
    let old = (0..100).map(|index| {
        format!("FOR(\"sse4.1\") void old{index}(void) {{ real = {index}; __asm__ volatile(\"pinsrq $1, %rax, %xmm0\"); }}\n")
    });
    let new = (0..for_avx).map(|index| {
        format!(
            "FOR(\"avx2\") void wide{index}(void) {{ numbers = numbers * numbers + {index}; }}
            FOR(\"avx\") void single{index}(void) {{ real = real * 3 + {index}; }}\n"
        )
    });
    crate::build::build(&format!("{LIBRARY} -fno-toplevel-reorder"), &old.chain(new).collect::<String>())
}

#[test]
fn a_library_of_kernels_for_several_cpus_is_left_to_its_caller() {
    for cpu in ["core2", "nehalem"] {
        assert_eq!(audit(&exported_variants(50), cpu)["verdict"], "guarded", "{cpu}");
        assert_eq!(audit(&exported_variants(4), cpu)["verdict"], "may-crash", "{cpu}");
    }
    assert_eq!(audit(&exported_variants(4), "core2")["raised_baseline"], true);
}

#[test]
#[ignore = "needs qemu-user"]
fn the_emulator_agrees() {
    for (shapes, faults) in [(GUARDS, false), (FAULTS, true), (HARMLESS, false)] {
        shapes.iter().for_each(|shape| assert_eq!(shape.faults(&X86), faults, "{}", shape.name));
    }
}

#[test]
#[ignore = "needs gcc-aarch64-linux-gnu and qemu-user"]
fn aarch64_guards_agree_with_the_emulator() {
    let shapes: Vec<_> = ARM_SHAPES.iter().map(|shape| shape.on("cortex-a53")).collect();
    check_all(&shapes, &ARM, "-s");
    shapes.iter().for_each(|shape| assert_eq!(shape.faults(&ARM), shape.verdict != "guarded", "{}", shape.name));
}

#[test]
#[ignore = "needs clang"]
fn another_compiler_gives_the_same_verdicts() {
    let clang = Target { compiler: "clang", ..X86 };
    check_all(GUARDS, &clang, "");
    check_all(FAULTS, &clang, "");
}

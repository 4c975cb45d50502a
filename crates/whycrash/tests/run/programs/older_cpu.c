/* Code for x86-64 that uses SSE4 and POPCNT, which every host has and Core 2 lacks. */
#include <cpuid.h>
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define KEEP __attribute__((noinline))

static sigjmp_buf escape;

KEEP void count_bits(void) { __asm__ volatile("popcnt %%eax, %%eax; popcnt %%ecx, %%ecx" ::: "eax", "ecx"); }
KEEP void checksum(void) { __asm__ volatile("crc32 %%eax, %%eax" ::: "eax"); }

/* A table inside a function, whose bytes spell `popcnt` and `cpuid`. */
const unsigned char *table_in_code(void);
__asm__(".text; .globl table_in_code; .type table_in_code, @function; table_in_code: .cfi_startproc;"
        "lea 1f(%rip), %rax; ret; 1: .byte 0xf3, 0x0f, 0xb8, 0xc0, 0x0f, 0xa2, 0xc3;"
        ".cfi_endproc; .size table_in_code, . - table_in_code");

/* The same between two functions, jumped over in a function with calls, and behind a call that does not return. */
extern const unsigned char table_between[], table_jumped_over[], table_behind_call[];
__asm__(".text; .balign 16; table_between: .rept 40; .byte 0xf3, 0x0f, 0xb8, 0xc0; .endr; .byte 0xc3;"
        ".type with_tables, @function; with_tables: .cfi_startproc; call count_bits; jmp 1f;"
        "table_jumped_over: .byte 0xf3, 0x0f, 0xb8, 0xc0, 0xc3; 1: call abort@PLT;"
        "table_behind_call: .byte 0xf3, 0x0f, 0xb8, 0xc0, 0xc3; .cfi_endproc; .size with_tables, . - with_tables");

/* Only the jump table leads to the cases. */
KEEP int in_a_case(int number) {
    switch (number) {
    case 0: return 7;
    case 1: return 11;
    case 2: __asm__ volatile("popcnt %%eax, %%eax" ::: "eax"); return 2;
    case 3: return 13;
    case 4: return 5;
    case 5: return 17;
    }
    return 0;
}

static void jump_out(int signal) { siglongjmp(escape, signal); }

static int cpuinfo_has(const char *text) {
    static char listing[1 << 14];
    return fread(listing, 1, sizeof listing - 1, fopen("/proc/cpuinfo", "r")) && strstr(listing, text);
}

/* With every signal blocked, a fault at CPUID would cost the program its handler. */
static int handler_survives_cpuid(void) {
    unsigned a, b, c, d;
    sigset_t all;
    signal(SIGSEGV, jump_out);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    __asm__ volatile("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(0));
    return signal(SIGSEGV, SIG_DFL) == jump_out;
}

static unsigned generated_cpuid(void) {
    /* push rbx; mov eax, 1; cpuid; mov eax, ecx; pop rbx; ret */
    static const unsigned char CODE[] = {0x53, 0xb8, 1, 0, 0, 0, 0x0f, 0xa2, 0x89, 0xc8, 0x5b, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return ((unsigned (*)(void))memcpy(page, CODE, sizeof CODE))();
}

static unsigned enabled_state(void) {
    unsigned a, b, c, d;
    __cpuid(1, a, b, c, d);
    if (!(c & bit_OSXSAVE)) return 0;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return a;
}

int main(int argc, char **argv) {
#define IS(name) (argc > 1 && !strcmp(argv[1], name))
    if (IS("describe")) {
        printf("cpuid=%d cpuinfo=%d ", !!__builtin_cpu_supports("popcnt"), cpuinfo_has(" popcnt"));
        printf("baseline=%d handler=%d\n", cpuinfo_has(" ssse3"), handler_survives_cpuid());
    }
    if (IS("state")) printf("%u\n", enabled_state() & ~7u);
    if (IS("layout")) {
        unsigned size, offset, c, d;
        __cpuid_count(0xd, 2, size, offset, c, d);
        printf("%u %u\n", size, offset);
    }
    if (IS("generated")) printf("%d\n", !!(generated_cpuid() & bit_POPCNT));
    if (IS("table")) {
        const unsigned char *volatile tables[] = {table_in_code(), table_between, table_jumped_over, table_behind_call};
        printf("%02x %02x %02x %02x %02x\n", tables[0][0], tables[0][4], tables[1][0], tables[2][0], tables[3][0]);
    }
    if (IS("case")) in_a_case(argc);
    if (IS("guarded") && __builtin_cpu_supports("popcnt")) count_bits();
    if (IS("unguarded")) count_bits(), checksum(), count_bits(), puts("done");
    if (IS("ignoring")) signal(SIGILL, SIG_IGN), count_bits();
    if (IS("load")) return !dlopen(argv[2], RTLD_NOW);
    if (IS("probe")) {
        signal(SIGILL, jump_out);
        if (sigsetjmp(escape, 1)) return puts("absent"), 0;
        count_bits();
        puts("present");
    }
    return 0;
}

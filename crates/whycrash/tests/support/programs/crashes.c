/* Crashes in the way that its first argument names. The function of that name is on the crashed stack. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <fenv.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif

/* Stores to it keep calls from becoming jumps, and results from being dropped. */
volatile long sink;
static volatile int zero;

KEPT static void *hidden(uintptr_t value) { return (void *)value; }
static long page(void) { return sysconf(_SC_PAGESIZE); }
static char *map(long size, int protection) { return mmap(0, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

/* Bad addresses */

struct config { long limits[3]; int timeout; };
struct connection { int id; struct config *config; };

static inline __attribute__((always_inline)) int timeout_of(struct connection *conn) { return conn->config->timeout; }
KEPT static int read_timeout(struct connection *conn) { return timeout_of(conn) + 1; }
KEPT void null_load(void) { struct connection conn = {7, 0}; sink = read_timeout(&conn); }
KEPT void null_store(void) { *(volatile int *)hidden(0) = 1; }
KEPT void null_in_libc(void) { sink = strlen(hidden(0)); }
KEPT void null_call(void) { ((void (*)(void))hidden(0))(); sink++; }
KEPT void wild_load(void) { sink = *(long *)hidden(0x123456789000); }
KEPT void wild_call(void) { ((void (*)(void))hidden(0x123456789000))(); sink++; }
KEPT void non_canonical(void) { sink = *(long *)hidden(0x1234567812345670); }
KEPT void text_pointer(void) { sink = *(long *)hidden(0x6f6c6c6568206968); }
KEPT void freed_pointer(void) { sink = *(long *)hidden(0xdddddddddddddddd); }
KEPT void freed_field(void) {
    struct connection *conn = malloc(sizeof *conn);
    free(hidden((uintptr_t)conn));
    sink = read_timeout(conn);
}
KEPT void write_constant(void) { *(volatile char *)hidden((uintptr_t) "constant") = 'C'; }

KEPT void run_off_buffer(void) {
    char *buffer = map(3 * page(), PROT_READ | PROT_WRITE);
    munmap(buffer + 2 * page(), page());
    for (volatile char *at = buffer;; at++) *at = 1;
}

KEPT void execute_heap(void) { ((void (*)(void))calloc(1, 64))(); sink++; }

KEPT void shrunken_file(void) {
    int file = open("mapped.dat", O_RDWR | O_CREAT, 0600);
    sink = ftruncate(file, 4 * page());
    volatile char *bytes = mmap(0, 4 * page(), PROT_READ, MAP_SHARED, file, 0);
    sink = ftruncate(file, 100);
    sink = bytes[2 * page()];
}

KEPT void misaligned(void) {
    static char bytes[64] __attribute__((aligned(32)));
    void *odd = hidden((uintptr_t)bytes + 15);
#if defined __x86_64__
    __asm__ volatile("movaps (%0), %%xmm0" : : "r"(odd) : "xmm0");
#elif defined __aarch64__
    __asm__ volatile("ldaxr x0, [%0]" : : "r"(odd) : "x0");
#else
    __atomic_fetch_add((long *)odd, 1, __ATOMIC_SEQ_CST);
#endif
}

/* Stacks */

KEPT void recursion(void) { if (!zero) recursion(); sink++; }
KEPT static void pong(void);
KEPT void ping(void) { if (!zero) pong(); sink++; }
KEPT static void pong(void) { if (!zero) ping(); sink++; }

KEPT void huge_frame(void) {
    volatile char buffer[64 << 20];
    buffer[zero] = 1;
    sink = (long)hidden((uintptr_t)buffer);
}

KEPT static void descend(long depth) { if (depth) descend(depth - 1); else null_store(); sink++; }
KEPT static void *deep_thread(void *unused) { descend(1000000); return unused; }
static void run_thread(void *(*start)(void *), void *argument, size_t stack_size, int join) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    if (pthread_create(&thread, &attributes, start, argument)) exit(3);
    if (join) pthread_join(thread, 0);
}
KEPT void million_frames(void) { run_thread(deep_thread, 0, 64 << 20, 1); }

KEPT static void fill(char *buffer, size_t size) { memset(buffer, 'A', size); }
KEPT __attribute__((stack_protect)) void smash_cookie(void) { char name[16]; fill(name, 32 + zero); sink++; }
KEPT __attribute__((no_stack_protector)) void smash_return(void) { char name[16]; fill(name, 64 + zero); sink++; }

static ucontext_t scheduler, fiber;
KEPT static void yield(void) { swapcontext(&fiber, &scheduler); sink++; }
KEPT void freed_stack(void) {
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = map(1 << 20, PROT_READ | PROT_WRITE), .ss_size = 1 << 20};
    makecontext(&fiber, yield, 0);
    swapcontext(&scheduler, &fiber);
    munmap(fiber.uc_stack.ss_sp, fiber.uc_stack.ss_size);
    swapcontext(&scheduler, &fiber);
}

/* Aborts */

KEPT void double_free(void) { void *block = malloc(32); free(hidden((uintptr_t)block)); free(block); sink++; }
KEPT void invalid_free(void) { char *block = calloc(1, 64); free(hidden((uintptr_t)block + 1)); sink++; }
KEPT void fortified_copy(void) { char name[8]; __builtin___memcpy_chk(name, "a name that is too long", 24 + zero, sizeof name); sink = name[zero]; }
KEPT void failed_assert(void) { assert(zero == 1); }
KEPT void plain_abort(void) { if (!zero) abort(); }

/* Instructions */

KEPT void trap(void) { if (!zero) __builtin_trap(); }
KEPT void divide_by_zero(void) { sink = (int)sink / zero; }
KEPT void divide_overflow(void) { volatile int least = INT_MIN; sink = least / (zero - 1); }

KEPT void float_trap(void) {
    volatile double amount = 100, count = 0;
    feenableexcept(FE_DIVBYZERO);
    amount = amount / count;
}

KEPT void long_double_trap(void) {
    volatile long double amount = 100, count = 0;
    feenableexcept(FE_DIVBYZERO);
    amount = amount / count;
    sink = amount;
}

/* The tests run it on a CPU without AVX, LSE or POWER9's instructions. */
KEPT void new_instruction(void) {
#if defined __x86_64__
    __asm__ volatile("vpxor %xmm0, %xmm0, %xmm0");
#elif defined __aarch64__
    __asm__ volatile(".arch armv8.1-a\n stadd x0, [%0]" : : "r"(&sink));
#elif defined __powerpc64__
    __asm__ volatile(".machine push\n .machine power9\n modsd 3, 3, 4\n .machine pop" : : : "r3");
#elif defined __s390x__
    __asm__ volatile(".machine z13\n vzero %v0");
#endif
    sink++;
}

KEPT void execute_garbage(void) {
    char *code = map(page(), PROT_READ | PROT_WRITE | PROT_EXEC);
#if defined __x86_64__
    strcpy(code, "able was I ere I saw Elba, and this is no code at all");
#endif
    ((void (*)(void))code)();
    sink++;
}

#if defined __x86_64__
KEPT void breakpoint(void) { __asm__ volatile("int3"); sink++; }

KEPT static void victim(void) { sink++; }
KEPT void damaged_code(void) {
    mprotect((void *)((uintptr_t)victim & -page()), 2 * page(), PROT_READ | PROT_WRITE | PROT_EXEC);
    memset(hidden((uintptr_t)victim), 0x06, 4);
    victim();
    sink++;
}
#endif

/* Signals from outside */

static void be_sent(int number) {
    pid_t target = getpid();
    if (fork() == 0) {
        usleep(20000);
        _exit(kill(target, number));
    }
    for (;;) pause();
}
KEPT void sent_quit(void) { signal(SIGQUIT, SIG_DFL); be_sent(SIGQUIT); }
KEPT void sent_segv(void) { be_sent(SIGSEGV); }

KEPT void forbidden_syscall(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
    sink = getppid();
}

/* Handlers */

static void start_idlers(int count);
static sigjmp_buf recovery;
KEPT static void abort_handler(int number) { if (number) abort(); }
KEPT static void raise_handler(int number) { signal(number, SIG_DFL); raise(number); sink++; }
KEPT static void kill_handler(int number) { signal(number, SIG_DFL); kill(getpid(), number); for (;;) pause(); }
KEPT static void crash_handler(int number) { wild_load(); sink = number; }
KEPT static void jump_handler(int number) { siglongjmp(recovery, number); }

static void handle(int number, void (*handler)(int), int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags};
    stack_t alternate = {.ss_sp = map(1 << 16, PROT_READ | PROT_WRITE), .ss_size = 1 << 16};
    sigaltstack(&alternate, 0);
    sigaction(number, &action, 0);
}

KEPT void handler_aborts(void) { handle(SIGSEGV, abort_handler, SA_SIGINFO); null_load(); sink++; }
KEPT void plain_handler_aborts(void) { handle(SIGSEGV, abort_handler, 0); null_load(); sink++; }
KEPT void handler_raises(void) { handle(SIGSEGV, raise_handler, SA_NODEFER); null_load(); sink++; }
KEPT void handler_raises_blocked(void) { handle(SIGSEGV, raise_handler, 0); null_load(); sink++; }
KEPT void handler_raises_off_stack(void) { handle(SIGSEGV, raise_handler, SA_ONSTACK); null_load(); sink++; }
KEPT void handler_kills(void) { handle(SIGSEGV, kill_handler, SA_SIGINFO | SA_NODEFER); null_load(); sink++; }
KEPT void handler_crashes(void) { handle(SIGSEGV, crash_handler, SA_SIGINFO); null_load(); sink++; }
KEPT void handled_null_call(void) { handle(SIGSEGV, abort_handler, SA_SIGINFO); null_call(); sink++; }
KEPT void handled_divide(void) { handle(SIGFPE, abort_handler, 0); divide_by_zero(); sink++; }
KEPT void handled_float_trap(void) { handle(SIGFPE, abort_handler, SA_SIGINFO); float_trap(); sink++; }
KEPT void handled_overflow(void) { handle(SIGSEGV, abort_handler, SA_SIGINFO | SA_ONSTACK); recursion(); sink++; }
/* The kernel finds no room for the handler's frame, and kills the process with a signal that has no address. */
KEPT void unhandleable_overflow(void) { handle(SIGSEGV, abort_handler, SA_SIGINFO); recursion(); sink++; }
KEPT void handler_kills_blocked(void) { start_idlers(1); handle(SIGSEGV, kill_handler, SA_SIGINFO); null_load(); sink++; }
KEPT void handled_trap(void) { handle(SIGILL, abort_handler, 0); trap(); sink++; }
KEPT void handled_shrunken_file(void) { handle(SIGBUS, abort_handler, 0); shrunken_file(); sink++; }
KEPT void handled_assert(void) { handle(SIGABRT, raise_handler, SA_NODEFER); failed_assert(); sink++; }
KEPT void benign_handler_crashes(void) { handle(SIGUSR1, crash_handler, 0); raise(SIGUSR1); sink++; }
KEPT void benign_handler_aborts(void) { handle(SIGTERM, abort_handler, SA_SIGINFO); raise(SIGTERM); sink++; }

KEPT static void quiet_handler(int number) { sink = number; }
KEPT static void signal_at_each_level(void) { raise(SIGUSR1); if (!zero) signal_at_each_level(); sink++; }
KEPT void no_room_for_signal(void) { handle(SIGUSR1, quiet_handler, 0); signal_at_each_level(); sink++; }

/* The handler leaves the end to a crash reporter's thread. */
KEPT static void *reporter(void *unused) { usleep(100000); if (!zero) abort(); return unused; }
KEPT static void reporting_handler(int number) { run_thread(reporter, 0, 64 << 10, 1); sink = number; }
KEPT void reporter_aborts(void) { handle(SIGSEGV, reporting_handler, SA_SIGINFO); null_load(); sink++; }

/* Its buffer still holds the signal frame of a fault that the program has recovered from. */
KEPT static void abort_over_old_frame(void) { char untouched[32 << 10]; sink = (long)hidden((uintptr_t)untouched); plain_abort(); sink++; }
KEPT void stale_signal_frame(void) {
    handle(SIGSEGV, jump_handler, SA_SIGINFO);
    if (!sigsetjmp(recovery, 1)) null_load();
    abort_over_old_frame();
    sink++;
}

/* Threads */

static pthread_barrier_t started;
KEPT static void *idle(void *unused) { pthread_barrier_wait(&started); while (!zero) pause(); return unused; }
static void start_idlers(int count) {
    pthread_barrier_init(&started, 0, count + 1);
    while (count--) run_thread(idle, 0, PTHREAD_STACK_MIN, 0);
    pthread_barrier_wait(&started);
}
KEPT void many_threads(void) { start_idlers(10000); null_store(); sink++; }
KEPT static void *worker(void *scenario) { ((void (*)(void))scenario)(); return 0; }

#define SCENARIO(name) {#name, name}
static const struct { const char *name; void (*run)(void); } scenarios[] = {
    SCENARIO(null_load), SCENARIO(null_store), SCENARIO(null_in_libc), SCENARIO(null_call), SCENARIO(wild_load),
    SCENARIO(wild_call), SCENARIO(non_canonical), SCENARIO(text_pointer), SCENARIO(freed_pointer),
    SCENARIO(write_constant), SCENARIO(run_off_buffer), SCENARIO(execute_heap), SCENARIO(shrunken_file),
    SCENARIO(misaligned), SCENARIO(recursion), SCENARIO(ping), SCENARIO(huge_frame), SCENARIO(million_frames),
    SCENARIO(smash_cookie), SCENARIO(smash_return), SCENARIO(double_free), SCENARIO(invalid_free),
    SCENARIO(fortified_copy), SCENARIO(failed_assert), SCENARIO(plain_abort), SCENARIO(trap), SCENARIO(divide_by_zero),
    SCENARIO(divide_overflow), SCENARIO(float_trap), SCENARIO(long_double_trap), SCENARIO(new_instruction),
    SCENARIO(execute_garbage), SCENARIO(sent_quit), SCENARIO(sent_segv), SCENARIO(forbidden_syscall),
    SCENARIO(handler_aborts), SCENARIO(plain_handler_aborts), SCENARIO(handler_raises),
    SCENARIO(handler_raises_blocked), SCENARIO(handler_raises_off_stack), SCENARIO(handler_kills),
    SCENARIO(handler_crashes), SCENARIO(handled_null_call), SCENARIO(handled_divide), SCENARIO(handled_float_trap),
    SCENARIO(handled_overflow), SCENARIO(handled_assert), SCENARIO(benign_handler_crashes),
    SCENARIO(benign_handler_aborts), SCENARIO(stale_signal_frame), SCENARIO(many_threads),
    SCENARIO(unhandleable_overflow), SCENARIO(handler_kills_blocked), SCENARIO(handled_trap),
    SCENARIO(handled_shrunken_file), SCENARIO(freed_field), SCENARIO(freed_stack), SCENARIO(no_room_for_signal),
    SCENARIO(reporter_aborts),
#if defined __x86_64__
    SCENARIO(breakpoint), SCENARIO(damaged_code),
#endif
};

/* With `threaded` as the second argument, it crashes on a thread of its own while two others wait. */
int main(int count, char **arguments) {
    for (size_t index = 0; count > 1 && index < sizeof scenarios / sizeof *scenarios; index++) {
        if (strcmp(arguments[1], scenarios[index].name)) continue;
        if (count > 2 && !strcmp(arguments[2], "threaded")) {
            start_idlers(2);
            run_thread(worker, scenarios[index].run, 256 << 10, 1);
        } else {
            scenarios[index].run();
        }
    }
    return 2;
}

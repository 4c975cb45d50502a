/* Faults, and the things that programs do about them. The argument names the scenario. */
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

static int *volatile nowhere;
static char *guarded;
static sigjmp_buf escape;
static int report_pipe[2];
static volatile long *caller_frame;

KEEP void store_through_null(void) { *nowhere = 1; }
KEEP void probe(void) { *nowhere = 2; }
KEEP void fault_in_handler(void) { nowhere[4] = 3; }
KEEP void give_up(void) { abort(); }

static void handle(int signal, void (*handler)(int), int flags) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
}

static void print_and_exit(int signal) { fprintf(stderr, "signal %d\n", signal); exit(7); }
static void exit_quietly(int signal) { _exit(signal - signal); }
static void call_abort(int signal) { (void)signal; abort(); }
static void raise_again(int signal) { raise(signal); }
static void just_return(int signal) { (void)signal; }
static void fault_again(int signal) { (void)signal; fault_in_handler(); }
static void kill_self(int signal) { (void)signal; kill(getpid(), SIGKILL); }
static void hang(int signal) { (void)signal; for (;;) pause(); }
static void jump_out(int signal) { siglongjmp(escape, signal); }
static void unprotect(int signal) { (void)signal; mprotect(guarded, 4096, PROT_READ | PROT_WRITE); }
static void wake_reporter(int signal) { if (write(report_pipe[1], "", 1)) hang(signal); }

static void wipe_stack(int signal) {
    for (int word = -16; word < 16; word++) caller_frame[word] = 0;
    _exit(signal);
}

static void *reporter(void *unused) {
    char byte;
    if (read(report_pipe[0], &byte, 1)) abort();
    return unused;
}

static void *crashing_thread(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    usleep(20000);
    store_through_null();
    return unused;
}

KEEP void wiped_caller(void) {
    caller_frame = __builtin_frame_address(0);
    store_through_null();
}

/* The buffer covers the old signal frame without writing to it. */
KEEP void exit_from_deep(int status) {
    volatile char untouched[1 << 16];
    untouched[0] = (char)status;
    exit(untouched[0]);
}

KEEP void survive_probe(int restores_mask, int flags) {
    handle(SIGSEGV, jump_out, flags);
    if (!sigsetjmp(escape, restores_mask)) probe();
    signal(SIGSEGV, SIG_DFL);
}

KEEP void survive_barrier(int times) {
    guarded = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    handle(SIGSEGV, unprotect, 0);
    for (int time = 0; time < times; time++) {
        mprotect(guarded, 4096, PROT_NONE);
        *(volatile char *)guarded = 1;
    }
    signal(SIGSEGV, SIG_DFL);
}

static const struct { const char *name; void (*handler)(int); int flags; } HANDLERS[] = {
    {"unhandled", SIG_DFL, 0},
    {"handler-exits", print_and_exit, 0},
    {"handler-exits-on-own-stack", print_and_exit, SA_ONSTACK | SA_NODEFER},
    {"handler-exits-with-zero", exit_quietly, 0},
    {"handler-aborts", call_abort, 0},
    {"handler-raises", raise_again, SA_RESETHAND},
    {"handler-raises-at-once", raise_again, SA_RESETHAND | SA_NODEFER},
    {"handler-returns", just_return, SA_RESETHAND},
    {"handler-faults", fault_again, 0},
    {"handler-kills", kill_self, 0},
    {"handler-hangs", hang, 0},
};

int main(int argc, char **argv) {
    pthread_t thread;
#define IS(name) (argc > 1 && !strcmp(argv[1], name))
    for (size_t index = 0; index < sizeof HANDLERS / sizeof *HANDLERS; index++) {
        if (IS(HANDLERS[index].name)) {
            handle(SIGSEGV, HANDLERS[index].handler, HANDLERS[index].flags);
            store_through_null();
        }
    }
    if (IS("two-handlers")) {
        handle(SIGSEGV, call_abort, 0);
        handle(SIGABRT, print_and_exit, SA_ONSTACK);
        store_through_null();
    } else if (IS("handler-wipes-stack")) {
        handle(SIGSEGV, wipe_stack, SA_ONSTACK);
        wiped_caller();
    } else if (IS("reporter-thread") && !pipe(report_pipe)) {
        pthread_create(&thread, NULL, reporter, NULL);
        handle(SIGSEGV, wake_reporter, 0);
        store_through_null();
    } else if (IS("thread") || IS("thread-after-main")) {
        pthread_create(&thread, NULL, crashing_thread, NULL);
        if (IS("thread-after-main")) pthread_exit(NULL);
        pthread_join(thread, NULL);
    } else if (IS("child")) {
        if (!fork()) store_through_null();
        wait(NULL);
    } else if (IS("abort")) {
        give_up();
    } else if (IS("survives-jump") || IS("survives-jump-keeping-mask") || IS("survives-jump-from-own-stack")) {
        survive_probe(!IS("survives-jump-keeping-mask"), IS("survives-jump-from-own-stack") ? SA_ONSTACK : 0);
        exit_from_deep(3);
    } else if (IS("survives-return")) {
        survive_barrier(300);
        exit_from_deep(3);
    } else if (IS("survives-then-faults")) {
        survive_probe(1, 0);
        survive_barrier(300);
        store_through_null();
    } else if (IS("survives-then-aborts")) {
        survive_probe(1, 0);
        give_up();
    }
    return 0;
}

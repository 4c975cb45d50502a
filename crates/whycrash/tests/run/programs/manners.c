/* Programs that notice how they are run. The argument names the scenario. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t signals;
static int *volatile nowhere;

static void count(int signal) { (void)signal; signals++; }

static void say_ready(void) {
    printf("%d\n", getpid());
    fflush(stdout);
}

/* Exits with the number of real-time signals, which are queued and not merged. */
static int count_signals(void) {
    signal(SIGRTMIN, count);
    say_ready();
    while (!signals) usleep(1000);
    usleep(300000);
    return signals;
}

__attribute__((noinline)) void *wait_forever(void *unused) {
    for (;;) pause();
    return unused;
}

static void *replace_program(void *unused) {
    execl("/bin/sh", "sh", "-c", "exit 9", NULL);
    return unused;
}

/* As a crash dumper does: a child attaches to its parent, looks, and lets go. */
static int be_visited(void) {
    int status;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pid_t parent = getpid(), child = fork();
    if (!child) {
        if (ptrace(PTRACE_ATTACH, parent, 0, 0)) _exit(1);
        waitpid(parent, NULL, __WALL);
        _exit(ptrace(PTRACE_DETACH, parent, 0, 0) ? 1 : 0);
    }
    waitpid(child, &status, 0);
    printf("visit: %d\n", status);
    return fflush(stdout) || status;
}

static void dump_and_exit(int signal) { be_visited(); _exit(signal); }
__attribute__((noinline)) void store_through_null(void) { *nowhere = 1; }

static int debug_a_child(void) {
    int status;
    pid_t child = vfork();
    if (!child) {
        if (!ptrace(PTRACE_TRACEME, 0, 0, 0)) execl("/bin/sh", "sh", "-c", "exit 5", NULL);
        _exit(1);
    }
    if (waitpid(child, &status, 0) < 0 || !WIFSTOPPED(status) || ptrace(PTRACE_CONT, child, 0, 0)) return 2;
    waitpid(child, &status, 0);
    return WEXITSTATUS(status);
}

static void forbid(int syscall, unsigned action) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, syscall, 0, 1),
        BPF_STMT(BPF_RET, action),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps});
}

/* Counts the calls that a signal interrupts. Without a tracer there are none. */
static int interrupted_calls(void) {
    struct epoll_event event;
    if (!fork()) _exit(usleep(30000));
    int interrupted = epoll_wait(epoll_create1(0), &event, 1, 150) < 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    for (int time = 0; time < 2000; time++) interrupted += close(open("/proc/self/exe", O_RDONLY)) < 0;
    return interrupted > 0;
}

int main(int argc, char **argv) {
    pthread_t thread;
#define IS(name) (argc > 1 && !strcmp(argv[1], name))
    if (IS("count-signals")) return count_signals();
    if (IS("debug-a-child")) return debug_a_child();
    if (IS("interrupted-calls")) return interrupted_calls();
    if (IS("hang") || IS("visited")) pthread_create(&thread, NULL, wait_forever, NULL);
    if (IS("hang")) return say_ready(), pthread_join(thread, NULL);
    if (IS("visited")) return be_visited() || be_visited();
    if (IS("exec-from-thread")) return pthread_create(&thread, NULL, replace_program, NULL), pthread_join(thread, NULL);
    if (IS("visited-then-faults") && !be_visited()) store_through_null();
    if (IS("visited-in-handler")) signal(SIGSEGV, dump_and_exit), store_through_null();
    if (IS("without-ptrace")) forbid(SYS_ptrace, SECCOMP_RET_ERRNO | EPERM), execv(argv[2], argv + 2);
    if (IS("forbidden-call")) forbid(SYS_getppid, SECCOMP_RET_KILL_PROCESS), getppid();
    if (IS("undumpable-daemon") || IS("daemon")) {
        if (IS("undumpable-daemon")) prctl(PR_SET_DUMPABLE, 0);
        if (fork()) return 0;
        /* Each of these passes the trap in the loader: one under watch, and one after it. */
        if (dlopen("libm.so.6", RTLD_NOW) && getchar() && dlopen("libresolv.so.2", RTLD_NOW)) puts("alive");
    }
    return 0;
}

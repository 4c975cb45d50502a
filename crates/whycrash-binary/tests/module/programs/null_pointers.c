/* Reads through a null pointer in the way that the argument names, and prints the offset of the faulting pc. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#define CASE __attribute__((noinline)) long

struct config { long retries, timeout; };
struct limits { long depth; struct config *fallback; };
typedef struct connection {
    long id;
    struct config *config;
    struct connection *peer;
    struct limits limits;
    struct config *history[3];
    union { struct config *as_config; long *as_number; };
} connection;

extern char __executable_start;
struct config *defaults;
volatile long sink;

__attribute__((noinline)) struct config *look_up(void) { sink++; return defaults; }

CASE parameter(struct config *config) { return config->timeout; }
CASE field(const connection *conn) { return conn->config->timeout; }
CASE chain(connection *conn) { return conn->peer->config->timeout; }
CASE nested(connection *conn) { return conn->limits.fallback->timeout; }
CASE element(connection *conn) { return conn->history[2]->timeout; }
CASE global(void) { return defaults->timeout; }
CASE result(void) { return look_up()->timeout; }
CASE overlaid(connection *conn) { return *conn->as_number; }
CASE either(connection *conn, volatile long *which) {
    return (*which ? (sink++, conn->config) : conn->limits.fallback)->timeout;
}

static void report(int signal, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#if defined __x86_64__
    char *pc = (char *)machine->gregs[REG_RIP];
#elif defined __aarch64__
    char *pc = (char *)machine->pc;
#elif defined __s390x__
    char *pc = (char *)machine->psw.addr;
#else
    char *pc = (char *)machine->gp_regs[32];
#endif
    dprintf(1, "%td\n", pc - &__executable_start);
    _exit(0);
}

int main(int count, char **arguments) {
    static connection peer, conn = {.peer = &peer};
    connection *volatile opaque = &conn;
    volatile long which = count;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = report, .sa_flags = SA_SIGINFO}, NULL);
#define RUN(name, ...) if (!strcmp(arguments[1], #name)) sink = name(__VA_ARGS__)
    RUN(parameter, opaque->config);
    RUN(field, opaque);
    RUN(chain, opaque);
    RUN(nested, opaque);
    RUN(element, opaque);
    RUN(global);
    RUN(result);
    RUN(overlaid, opaque);
    RUN(either, opaque, &which);
    return 1;
}

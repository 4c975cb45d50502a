/* Fails an assertion. Given "survive", it lives through that as a test framework does, and aborts later. */
#include <assert.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static sigjmp_buf recovery;

static void recover(int signal) { siglongjmp(recovery, signal); }

int main(int count, char **arguments) {
    if (strcmp(arguments[1], "survive") == 0) signal(SIGABRT, recover);
    if (sigsetjmp(recovery, 1) == 0) assert(count == 0);
    signal(SIGABRT, SIG_DFL);
    abort();
}

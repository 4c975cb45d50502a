/* Ways to unmask a floating-point exception on x86-64, each followed by a division by zero. */
#define _GNU_SOURCE
#include <fenv.h>
#include <pthread.h>
#include <string.h>
#include <xmmintrin.h>

#define KEEP __attribute__((noinline))

static volatile double zero;
static volatile long double long_zero;

KEEP void *divide(void *unused) { zero = 100 / zero; return unused; }
KEEP void divide_long(void) { long_zero = 100 / long_zero; }

KEEP void by_library(void) { feenableexcept(FE_DIVBYZERO); }
KEEP void by_environment(void) { fesetenv(FE_NOMASK_ENV); }
KEEP void by_instruction(void) { _mm_setcsr(_mm_getcsr() & ~_MM_MASK_DIV_ZERO); }
KEEP void another_exception(void) { feenableexcept(FE_OVERFLOW); }
KEEP void tidy(void) { feenableexcept(FE_DIVBYZERO); fedisableexcept(FE_DIVBYZERO); }

KEEP void by_control_word(void) {
    unsigned short word = 0x37b;
    __asm__ volatile("fldcw %0" : : "m"(word));
}

KEEP void hold_and_restore(void) {
    fenv_t saved;
    feholdexcept(&saved);
    fesetenv(&saved);
}

KEEP void set_mode(unsigned mode) { _mm_setcsr(mode); }

int main(int argc, char **argv) {
    pthread_t thread;
#define IS(name) (argc > 1 && !strcmp(argv[1], name))
    if (IS("library") || IS("thread")) by_library();
    if (IS("thread")) pthread_create(&thread, NULL, divide, NULL), pthread_join(thread, NULL);
    if (IS("environment")) by_environment();
    if (IS("instruction")) by_instruction();
    if (IS("control-word")) by_control_word(), divide_long();
    if (IS("among-others")) {
        tidy(), by_library(), another_exception();
        for (int time = 0; time < 40; time++) hold_and_restore();
    }
    if (IS("hot")) {
        for (int time = 0; time < 300; time++) set_mode(0x1f80);
        set_mode(0x1d80);
    }
    divide(NULL);
    return 0;
}

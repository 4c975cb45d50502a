/* The pieces from which the audit's tests put programs together. */
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noinline, used))
#define CONSTRUCTOR __attribute__((constructor)) static void
#define FOR(feature) __attribute__((target(feature), noinline))
#define EXPORT __attribute__((visibility("default")))

typedef int lanes __attribute__((vector_size(32)));
static volatile lanes numbers;
static volatile double real = 1.5;
static volatile unsigned long word = 16;

/* Ordinary code, whose encoding shows what it was built for. */
APART static void plain(void) { real = real * 3; }

#ifdef __x86_64__
#include <cpuid.h>

FOR("avx2") static void kernel(void) { numbers = numbers * numbers; }
FOR("bmi2") static void shifts(void) { word = word << word; }

static inline int has_avx2(void) {
    unsigned a, b, c, d;
    __cpuid(1, a, b, c, d);
    if ((c & (bit_OSXSAVE | bit_AVX)) != (bit_OSXSAVE | bit_AVX)) return 0;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & 6) != 6) return 0;
    __cpuid_count(7, 0, a, b, c, d);
    return (b & bit_AVX2) != 0;
}
#endif

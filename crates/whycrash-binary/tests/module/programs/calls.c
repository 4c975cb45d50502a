/* Prints the offset of a return address that lies two inlined calls deep, and the line of each call. */
#include <stdio.h>

extern char __executable_start;
long counters[4];

__attribute__((noinline)) void mark(int inner, int middle, int outer) {
    printf("%td %d %d %d\n", (char *)__builtin_return_address(0) - &__executable_start, inner, middle, outer);
}

static inline __attribute__((always_inline)) void inner(int middle, int outer) {
    mark(__LINE__, middle, outer);
    counters[0]++;
}

static inline __attribute__((always_inline)) void middle(int outer) {
    inner(__LINE__, outer);
    counters[1]++;
}

__attribute__((noinline)) static void outer(void) {
    middle(__LINE__);
    counters[2]++;
}

/* With --gc-sections its debug information stays behind, at address zero. */
void discarded(void) { __asm__ volatile(".fill 16384, 4, 0"); }

int main(void) {
    outer();
    return 0;
}

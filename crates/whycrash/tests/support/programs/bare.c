/* Loads through null with no C library, so that clang alone can build it for any architecture. */
volatile int sink;

__attribute__((noinline)) int load(volatile int *at) { return at[2]; }

void _start(void) {
    for (;;) sink = load((volatile int *)(long)sink);
}

/* A library that uses POPCNT while it is relocated, before any constructor runs. */
static void nothing(void) {}

static void (*choose(void))(void) {
    __asm__ volatile("popcnt %%eax, %%eax" ::: "eax");
    return nothing;
}

static void chosen(void) __attribute__((ifunc("choose")));
void (*volatile entry)(void) = chosen;

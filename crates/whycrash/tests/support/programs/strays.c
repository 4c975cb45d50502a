/* x86-64 crashes whose instruction is not to blame, each beside one whose instruction is. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The first number has the bytes of `ud2`. */
static const short table[] = {0x0b0f, 2790, 2611, 2400};

/* So has the start of this one, which follows the two bytes of `movabs`'s opcode. */
__attribute__((noinline)) static long constant(void) { return 0x1122334455660b0f; }

static void call(const void *address) {
    void (*volatile target)(void) = (void (*)(void))address;
    target();
}

static void give_up(int number) { abort(); }

static void divide_for_ever(long divisor) {
    __asm__ volatile("1: .rept 50; divq %%rcx; .endr; jmp 1b" : : "a"(5), "d"(0), "c"(divisor));
}

int main(int count, char **arguments) {
    const char *way = arguments[1];
    if (!strcmp(way, "data")) call(table);
    if (!strcmp(way, "middle")) call((const char *)constant + 2);
    if (!strcmp(way, "trap")) __builtin_trap();
    if (!strcmp(way, "after-data")) __asm__ volatile("jmp 1f; .byte 0xe8; 1: ud2; nop; nop");
    signal(SIGFPE, give_up);
    signal(SIGILL, give_up);
    if (!strcmp(way, "avx")) __asm__ volatile("vzeroupper");
    if (!strcmp(way, "divided")) divide_for_ever(0);
    pid_t target = getpid();
    if (fork() == 0) {
        usleep(50000);
        _exit(kill(target, SIGFPE));
    }
    divide_for_ever(1);
}

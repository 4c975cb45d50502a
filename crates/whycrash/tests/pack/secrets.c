/* Plants a secret in each place where a process keeps data, and then reads through one of them as a pointer. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum place { HEAP = 1, MAIN_STACK, OTHER_STACK, KEY_ON_STACK, VECTOR, POINTER, GLOBAL, THREAD_LOCAL };
enum { SIZE = 32 };

static volatile char global[SIZE];
static __thread volatile char thread_local_data[SIZE];
static pthread_barrier_t planted;

/* The secrets are computed, so that the program's file does not hold them. The key is not text. */
__attribute__((noinline)) static void plant(volatile char *buffer, enum place place) {
    uint32_t state = place;
    for (int index = 0; index < SIZE; index++) {
        state = state * 1664525 + 1013904223;
        buffer[index] = place == KEY_ON_STACK ? state >> 24 | 0x80 : 'a' + (state >> 24) % 26;
    }
}

static void *wait_forever(void *unused) {
    volatile char buffer[SIZE];
    plant(buffer, OTHER_STACK);
    plant(thread_local_data, THREAD_LOCAL);
    pthread_barrier_wait(&planted);
    for (;;) pause();
}

__attribute__((noinline)) static long follow(const char *text, const char *vector) {
    long *pointer;
    memcpy(&pointer, text, sizeof pointer);
#if defined __x86_64__
    __asm__ volatile("movups (%0), %%xmm5" : : "r"(vector) : "xmm5", "memory");
#elif defined __aarch64__
    __asm__ volatile("ldr q5, [%0]" : : "r"(vector) : "v5", "memory");
#endif
    return *(volatile long *)(pointer + 1);
}

int main(void) {
    char buffer[SIZE], key[SIZE], vector[SIZE], pointer[SIZE];
    pthread_t other;
    pthread_barrier_init(&planted, NULL, 2);
    pthread_create(&other, NULL, wait_forever, NULL);
    plant(malloc(SIZE), HEAP);
    plant(global, GLOBAL);
    plant(buffer, MAIN_STACK);
    plant(key, KEY_ON_STACK);
    plant(vector, VECTOR);
    plant(pointer, POINTER);
    pthread_barrier_wait(&planted);
    return follow(pointer, vector) + buffer[0] + key[0];
}

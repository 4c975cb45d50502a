/* Errors that only a checker finds. The argument picks one. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static int shared;

static int after_free(void) {
    volatile int *block = malloc(16);
    free((void *)block);
    return block[1];
}

static int past_end(int index) {
    volatile int *block = calloc(4, sizeof *block);
    return block[index];
}

static int past_array(int index) {
    int table[4] = {0};
    return table[index];
}

static int copy_past_end(const char *text) {
    char *block = malloc(2);
    return *strcpy(block, text);
}

static void *count(void *unused) {
    shared++;
    return unused;
}

static int race(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, count, NULL);
    shared++;
    return pthread_join(thread, NULL);
}

int main(int count, char **arguments) {
    if (!strcmp(arguments[1], "after_free")) return after_free();
    if (!strcmp(arguments[1], "past_end")) return past_end(count + 2);
    if (!strcmp(arguments[1], "past_array")) return past_array(count + 2);
    if (!strcmp(arguments[1], "copy_past_end")) return copy_past_end(arguments[1]);
    if (!strcmp(arguments[1], "race")) return race();
    return malloc(8) == NULL;
}

/* Leaks a block if it is given an argument. */
#include <stdlib.h>

static void *volatile block;

int main(int argc, char **argv) {
    (void)argv;
    for (int count = 0; count < 10; count++) {
        block = malloc(77);
        if (argc == 1) free(block);
    }
    block = NULL;
    return 0;
}

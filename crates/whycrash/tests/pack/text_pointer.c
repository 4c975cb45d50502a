/* Takes the start of its argument for a pointer. */
#include <string.h>

int main(int count, char **arguments) {
    volatile int *pointer;
    memcpy(&pointer, arguments[1], sizeof pointer);
    return pointer[count];
}

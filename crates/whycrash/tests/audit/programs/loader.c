/* Loads a library and calls its function `api`, if it has one. */
#include <dlfcn.h>

int main(int count, char **arguments) {
    void *library = count > 1 ? dlopen(arguments[1], RTLD_LAZY) : 0;
    if (!library) return 2;
    void (*api)(void) = dlsym(library, "api");
    if (api) api();
    return 0;
}

// Prints the offset of a return address inside functions that have no linkage name under GCC.
#include <cstdio>

extern char __executable_start;
int calls;

__attribute__((noinline)) void mark() {
    std::printf("%td\n", static_cast<char *>(__builtin_return_address(0)) - &__executable_start);
}

namespace store {
namespace {
struct Shelf {
    __attribute__((always_inline)) void fill() {
        mark();
        calls++;
    }
};
}  // namespace

template <typename Item> __attribute__((noinline)) Item stock(Item item) {
    Shelf().fill();
    return item + calls;
}
}  // namespace store

int main(int count, char **) { return store::stock<long>(count) == 0; }

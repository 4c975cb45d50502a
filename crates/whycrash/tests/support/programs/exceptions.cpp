// Crashes in the way that its first argument names. The function of that name is on the crashed stack.
#include <cstdlib>
#include <cstring>
#include <exception>
#include <stdexcept>
#include <vector>

#define KEPT __attribute__((noinline))

volatile long sink;

namespace shop {
struct OutOfStock {
    int item;
};

struct Basket {
    virtual long total() const { return 0; }
    std::vector<int> prices;
};

template <typename Item> KEPT long price_of(const Item *item) { return item->total() + 1; }
} // namespace shop

KEPT void uncaught_standard() { sink = std::vector<int>(1).at(sink + 5); }
KEPT void uncaught_own() { if (!sink) throw shop::OutOfStock{4}; }
KEPT void through_noexcept() noexcept { uncaught_own(); sink = 1; }
KEPT void allocation_fails() { sink = reinterpret_cast<long>(new char[(1UL << 60) + sink]); }
KEPT void null_object() { sink = shop::price_of(reinterpret_cast<shop::Basket *>(sink)); }

KEPT void deleted_object() {
    shop::Basket *volatile basket = new shop::Basket;
    delete basket;
    sink = shop::price_of(basket);
}

KEPT void rethrown() {
    std::exception_ptr kept;
    try {
        uncaught_own();
    } catch (...) {
        kept = std::current_exception();
    }
    std::rethrow_exception(kept);
}

// The exception is caught, so it is not the cause.
KEPT void abort_in_catch() {
    try {
        uncaught_standard();
    } catch (const std::exception &) {
        std::abort();
    }
}

KEPT void terminate_in_catch() {
    try {
        uncaught_standard();
    } catch (...) {
        std::terminate();
    }
}

KEPT void rethrow_nothing() { if (!sink) throw; }

#define SCENARIO(name) if (!std::strcmp(arguments[1], #name)) name()

int main(int, char **arguments) {
    SCENARIO(uncaught_standard);
    SCENARIO(uncaught_own);
    SCENARIO(through_noexcept);
    SCENARIO(allocation_fails);
    SCENARIO(null_object);
    SCENARIO(deleted_object);
    SCENARIO(rethrown);
    SCENARIO(abort_in_catch);
    SCENARIO(terminate_in_catch);
    SCENARIO(rethrow_nothing);
    return 2;
}

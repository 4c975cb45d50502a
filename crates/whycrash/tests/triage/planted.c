/* Eighteen bugs. usage: planted BUG WAY, where WAY picks the callers, the thread and the handler. */
#define _GNU_SOURCE
#include <assert.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef EDITED
#line 700
#endif

#define BUG __attribute__((noinline, noclone, stack_protect)) static void

struct order { long id; char *note; int quantity; double price; };

static struct order *volatile no_order;
static char *volatile no_text;
static volatile long sink, zero, length = 300;
static char source[512];

static inline int quantity_of(struct order *order) { return order->quantity; }

BUG read_quantity(void) { sink = quantity_of(no_order); }
BUG write_price(void) { no_order->price = 1.5; }
BUG read_id(void) { sink = no_order->id; }
BUG copy_name(void) { memcpy(no_text, source, length); sink++; }
BUG copy_title(void) { memcpy(source, no_text, length); sink++; }
BUG measure_note(void) { sink = strlen(no_text); }
BUG follow_stale(void) { sink = *(volatile long *)(0x100000000000 + (getpid() % 977) * 4096 + 0x348); }
BUG patch_literal(void) { volatile char *volatile text = (char *)"constant"; text[2] = 'x'; }
BUG average(void) { sink = length / zero; }
BUG scale(void) { volatile double none = 0; feenableexcept(FE_DIVBYZERO); sink = 1 / none; }
BUG check_stock(void) { assert(zero > 0); }
BUG check_total(void) { assert(length == zero); }
BUG release_twice(void) { char *volatile block = malloc(40); free(block); free(block); sink++; }
BUG parse_header(void) { char header[16]; char *volatile end = header; memset(end, 'h', length / 8); sink = header[3]; }
BUG notify(void) { void (*volatile callback)(void) = 0; callback(); sink++; }
BUG give_up(void) { if (!zero) abort(); }

__attribute__((noinline)) static long descend(long depth) { volatile char pad[64]; pad[0] = depth; return depth < 0 ? 0 : descend(depth + 1) + pad[0]; }
BUG walk_tree(void) { sink = descend(0); }

__attribute__((noinline)) static long parse_list(long depth);
__attribute__((noinline)) static long parse_value(long depth) { volatile long kept = depth; return depth < 0 ? 0 : parse_list(depth + 1) + kept; }
static long parse_list(long depth) { volatile long kept = depth; return parse_value(depth + 1) - kept; }
BUG parse_nested(void) { sink = parse_list(0); }

static void (*const bugs[])(void) = {
    read_quantity, write_price, read_id, copy_name, copy_title, measure_note, follow_stale, patch_literal, average,
    scale, check_stock, check_total, release_twice, parse_header, notify, give_up, walk_tree, parse_nested,
};
static void (*volatile bug)(void);

__attribute__((noinline)) static void from_request(void) { bug(); sink++; }
__attribute__((noinline)) static void from_timer(void) { bug(); sink--; }
__attribute__((noinline)) static void *from_worker(void *unused) { from_timer(); return unused; }
static void on_fault(int number) { (void)number; abort(); }

int main(int count, char **arguments) {
    if (count < 3) return 2;
    bug = bugs[atoi(arguments[1])];
    const char *way = arguments[2];
    if (!strcmp(way, "handled")) {
        stack_t spare = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
        struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_ONSTACK | SA_SIGINFO};
        sigaltstack(&spare, 0);
        sigaction(SIGSEGV, &action, 0);
        sigaction(SIGFPE, &action, 0);
    }
    if (!strcmp(way, "thread")) {
        pthread_t worker;
        pthread_create(&worker, 0, from_worker, 0);
        pthread_join(worker, 0);
    }
    if (!strcmp(way, "timer")) from_timer();
    from_request();
    return 0;
}

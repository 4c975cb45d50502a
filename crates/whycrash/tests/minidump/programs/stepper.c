// stepper IMAGE ENTRY: calls the function at offset ENTRY of a module's memory image, and prints a line for each of its
// instructions that runs. A line has the pc and the registers in DWARF's order, and then the stack as hex bytes.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { IMAGE_SIZE = 1 << 20 };
static char *const image = (char *)0x10000000;
static char *stack_end;

static void print_state(const unsigned long long *registers, int count, const char *stack) {
    for (int index = 0; index < count; index++) printf("%llx ", registers[index]);
    for (; stack < stack_end; stack++) printf("%02hhx", *stack);
    puts("");
}

#ifdef __x86_64__
static void on_signal(int number, siginfo_t *info, void *context) {
    static const int order[] = {REG_RIP, REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP,
                                REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    const greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    unsigned long long registers[17];
    for (int index = 0; index < 17; index++) registers[index] = saved[order[index]];
    if (registers[0] - (uintptr_t)image < IMAGE_SIZE) print_state(registers, 17, (char *)saved[REG_RSP]);
}

__attribute__((noinline)) static void trace(char *entry, size_t size) {
    // Both conventions find their argument: Apple's in rdi and Microsoft's in rcx. The rest leaves room for its home.
    long (*function)(long, long, long, long, long, long, long, long, long, long) = (void *)entry;
    __asm__ volatile("pushfq; orq $0x100, (%%rsp); popfq" ::: "memory");
    function(5, 0, 0, 5, 0, 0, 0, 0, 0, 0);
    __asm__ volatile("pushfq; andq $~0x100, (%%rsp); popfq" ::: "memory");
}
#else
static sigjmp_buf next_run;

static void on_signal(int number, siginfo_t *info, void *context) {
    const mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    unsigned long long registers[33] = {[0] = saved->pc, [32] = saved->sp};
    for (int index = 0; index < 31; index++) registers[index + 1] = saved->regs[index];
    print_state(registers, 33, (char *)saved->sp);
    siglongjmp(next_run, 1);
}

// Gives the callee-saved registers the same values in every run.
void call_with_marks(char *entry);
__asm__("call_with_marks: stp x29, x30, [sp, #-96]!\n"
        "stp x19, x20, [sp, #16]; stp x21, x22, [sp, #32]; stp x23, x24, [sp, #48]\n"
        "stp x25, x26, [sp, #64]; stp x27, x28, [sp, #80]\n"
        ".irp number, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29\n mov x\\number, #\\number\n .endr\n"
        "mov x1, x0; mov x0, #5; blr x1\n"
        "ldp x19, x20, [sp, #16]; ldp x21, x22, [sp, #32]; ldp x23, x24, [sp, #48]\n"
        "ldp x25, x26, [sp, #64]; ldp x27, x28, [sp, #80]\n"
        "ldp x29, x30, [sp], #96; ret");

// Arm has no trap flag, so each instruction is made undefined for one run.
static void trace(char *entry, size_t size) {
    for (uint32_t *volatile word = (uint32_t *)image; (char *)word < image + size; word++) {
        volatile uint32_t instruction = *word;
        if (instruction == 0) continue;
        *word = 0;
        __builtin___clear_cache((char *)word - 4 * (word > (uint32_t *)image), (char *)(word + 1));
        if (!sigsetjmp(next_run, 1)) call_with_marks(entry);
        *word = instruction;
        __builtin___clear_cache((char *)word, (char *)(word + 1));
    }
}
#endif

int main(int count, char **arguments) {
    static char handler_stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, NULL);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGTRAP, &action, NULL);
    sigaction(SIGILL, &action, NULL);
    mmap(image, IMAGE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    size_t size = fread(image, 1, IMAGE_SIZE, fopen(arguments[1], "rb"));
    stack_end = (char *)&action;
    trace(image + atol(arguments[2]), size);
    return 0;
}

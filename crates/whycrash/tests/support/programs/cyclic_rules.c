/* Crashes in an x86-64 function whose unwind rules name the function itself as its caller, for ever. */
#include <string.h>

#define CYCLIC(name, frame_size)                                                                                       \
    void name(void);                                                                                                   \
    __asm__(".text\n.type " #name ", @function\n" #name ":\n.cfi_startproc\n"                                          \
            ".cfi_def_cfa %rsp, " #frame_size "\n.cfi_register %rip, %rbx\n"                                           \
            "lea 1f(%rip), %rbx\nmovl $0, 0\n1: ret\n.cfi_endproc\n.size " #name ", . - " #name)

CYCLIC(stuck, 0);
CYCLIC(climbing, 4096);

int main(int count, char **arguments) {
    (count > 1 && !strcmp(arguments[1], "stuck") ? stuck : climbing)();
}

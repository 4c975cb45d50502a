/* Overflows the stack in native code. */
int descend(void) {
    volatile char padding[200] = {1};
    return descend() + padding[0];
}

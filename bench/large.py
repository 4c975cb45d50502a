"""A compressed core of 2 GB, and each output format and small command."""

from collections.abc import Iterator
from pathlib import Path

import workloads
from cores import NO_SERVERS
from harness import WHYCRASH, Comparison, in_turns, measure, shell, workload

# Each record has a few bytes that do not compress, as a real heap does.
HEAP: str = """
#include <stdlib.h>
int main(void) {
    size_t words = (2000u << 20) / 8;
    unsigned long *heap = malloc(words * 8), state = 1;
    for (size_t at = 0; at < words; at += 8) {
        state = state * 6364136223846793005 + 1;
        heap[at] = (unsigned long)&heap[at + 8], heap[at + 1] = state >> 40, heap[at + 3] = 42;
    }
    return *(volatile int *)heap[2];
}
"""


def make_compressed(folder: Path) -> None:
    (folder / "heap.c").write_text(HEAP)
    workloads.crash("cc -g -O1 heap.c -o program && exec ./program", folder)
    shell("zstd -q -3 -T0 --rm core", folder)


def compare() -> Iterator[Comparison]:
    folder = workload("compressed", make_compressed)
    by_hand = f"cd '{folder}' && zstd -qdf core.zst && eu-stack -i -s -m --core core -e program && rm core"
    ours, theirs = in_turns([WHYCRASH, "--all-threads", folder / "core.zst"], by_hand, environment=NO_SERVERS)
    note = f"{(folder / 'core.zst').stat().st_size / 1e6:.0f} MB compressed"
    yield Comparison("zstd core of 2 GB", ours, "zstd -d, then eu-stack", theirs, 2, note)

    jvm = workloads.jvm()
    for form in ("json", "ndjson", "markdown", "html"):
        command = [WHYCRASH, "--all-threads", "--format", form, jvm.path]
        yield Comparison(f"{jvm.title}, as {form}", measure(command, environment=NO_SERVERS))
    for core in (workloads.small_c(), jvm):
        gdb = ["gdb", "-nx", "-batch", "-ex", "info symbol $pc", "-ex", "x/8i $pc", core.program, core.path]
        ours, theirs = in_turns([WHYCRASH, "inspect", core.path, "$pc"], gdb, environment=NO_SERVERS)
        yield Comparison(f"inspect: {core.title}", ours, "gdb", theirs, 2)
    yield Comparison("cpu: a comparison", measure([WHYCRASH, "cpu", "haswell", "nehalem"], runs=20))

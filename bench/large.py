"""A program with over 500 MB of DWARF, a compressed core of 2 GB, and each output format and small command."""

from collections.abc import Iterator
from pathlib import Path

import workloads
from cores import NO_SERVERS, beside_debuggers
from harness import WHYCRASH, Comparison, measure, shell, workload

DWARF_BYTES: int = 520_000_000

UNIT: str = """
#include <map>
#include <regex>
extern "C" int unit(const char *text, int *count) {
    std::map<std::string, std::vector<std::smatch>> found;
    found[text].resize(std::regex_search(text, std::regex("a+")));
    return *count += found.size();
}
"""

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


def make_dwarf(folder: Path) -> None:
    """Links renamed copies of one C++ unit. The crash is in the middle one."""
    (folder / "unit.cc").write_text(UNIT)
    shell("c++ -g -O1 -c unit.cc && c++ -shared -Wl,--allow-shlib-undefined -fPIC -g -O1 unit.cc -o one.so", folder)
    sizes = "size -A one.so | awk '/debug_(info|line|loclists|rnglists|abbrev) / { sum += $2 } END { print sum }'"
    shell(f"{sizes} >size", folder)
    copies = DWARF_BYTES // int((folder / "size").read_text()) + 1
    crashing = f"unit{copies // 2 + 1000}"
    (folder / "main.cc").write_text(f'extern "C" int {crashing}(const char *, int *); int main() {{ return {crashing}("a", 0); }}')
    rename = f"for n in $(seq 1000 {copies + 1000}); do objcopy --redefine-sym unit=unit$n unit.o copy$n.o; done"
    shell(f"{rename}; c++ -g -fuse-ld=lld main.cc copy*.o -o program && rm *.o one.so", folder)
    workloads.crash("exec ./program", folder)


def make_compressed(folder: Path) -> None:
    (folder / "heap.c").write_text(HEAP)
    workloads.crash("cc -g -O1 heap.c -o program && exec ./program", folder)
    shell("zstd -q -3 -T0 --rm core", folder)


def compare() -> Iterator[Comparison]:
    folder = workload("dwarf", make_dwarf)
    title = f"core of a {(folder / 'program').stat().st_size / 1e6:.0f} MB program, nearly all DWARF"
    yield beside_debuggers(workloads.Core(title, folder / "core", folder / "program"))

    folder = workload("compressed", make_compressed)
    ours = measure([WHYCRASH, "--all-threads", folder / "core.zst"], runs=3, environment=NO_SERVERS)
    by_hand = f"cd '{folder}' && zstd -qdf core.zst && eu-stack -i -s -m --core core -e program && rm core"
    note = f"{(folder / 'core.zst').stat().st_size / 1e6:.0f} MB compressed"
    yield Comparison("zstd core of 2 GB", ours, "zstd -d, then eu-stack", measure(by_hand, runs=3), 2, note)

    jvm = workloads.jvm()
    for form in ("json", "ndjson", "markdown", "html"):
        command = [WHYCRASH, "--all-threads", "--format", form, jvm.path]
        yield Comparison(f"{jvm.title}, as {form}", measure(command, environment=NO_SERVERS))
    for core in (workloads.small_c(), jvm):
        gdb = ["gdb", "-nx", "-batch", "-ex", "info symbol $pc", "-ex", "x/8i $pc", core.program, core.path]
        ours = measure([WHYCRASH, "inspect", core.path, "$pc"], environment=NO_SERVERS)
        yield Comparison(f"inspect: {core.title}", ours, "gdb", measure(gdb, environment=NO_SERVERS), 2)
    yield Comparison("cpu: a comparison", measure([WHYCRASH, "cpu", "haswell", "nehalem"], runs=20))

"""Times `whycrash explain` on a program with 500 MB of DWARF, plain and compressed, beside eu-stack."""

from collections.abc import Iterator
from pathlib import Path

from harness import WHYCRASH, Comparison, in_turns, install_packages, shell, workload
from workloads import crash

DWARF_SIZE: int = 500_000_000

# Everything in it is local, so that it can be linked many times over.
FILLER: str = """
#include <bits/stdc++.h>
__attribute__((used)) static int count(std::map<std::string, std::vector<int>> &rows) { return rows["a"].size(); }
"""

MAIN: str = """
struct Config { int timeout; };
__attribute__((noinline)) int timeout_of(Config *volatile config) { return config->timeout; }
int main() { return timeout_of(nullptr); }
"""


def make(folder: Path, compiler: str, flags: str) -> None:
    """The crash is in the middle of the units."""
    (folder / "filler.cc").write_text(FILLER)
    (folder / "main.cc").write_text(MAIN)
    shell(f"{compiler} -g -O1 -fno-eliminate-unused-debug-types -c filler.cc main.cc", folder)
    shell(f"{compiler} main.o filler.o -o two && {compiler} main.o filler.o filler.o -o three", folder)
    each = (folder / "three").stat().st_size - (folder / "two").stat().st_size
    half = " filler.o" * (DWARF_SIZE // each // 2)
    crash(f"{compiler} -fuse-ld=lld {flags} {half} main.o {half} -o program && exec ./program", folder)


def compare() -> Iterator[Comparison]:
    install_packages("g++", "clang", "lld", "elfutils")
    for name, compiler, flags in [("gcc", "g++", ""), ("clang", "clang++", ""), ("gcc, zlib", "g++", "-gz=zlib")]:
        folder = workload("dwarf-" + name.replace(", ", "-"), lambda folder: make(folder, compiler, flags))
        peer = ["eu-stack", "-i", "-s", "-m", "--core", folder / "core", "-e", folder / "program"]
        ours, theirs = in_turns([WHYCRASH, "explain", "--all-threads", folder / "core"], peer)
        yield Comparison(f"explain: 500 MB of DWARF ({name})", ours, "eu-stack", theirs, 2.0)

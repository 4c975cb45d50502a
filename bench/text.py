"""`whycrash explain` on text: one report, and logs that are large, endless or repetitive."""

import random
from collections.abc import Iterator
from pathlib import Path

from harness import WHYCRASH, Comparison, in_turns, measure, workload

LOG_BYTES: int = 1 << 30
REPEATS: int = 100_000
TRAP: str = (
    "Jun 01 08:00:00 db1 kernel: worker[{pid}]: segfault at 8 ip 00007f{base:07x}104 sp 00007ffd00001000 error 4"
    " in libtable.so[7f{base:07x}000+2000]\n"
)
CRASH: str = """Program received signal SIGSEGV, Segmentation fault.
0x00007ffff7f01124 in find_row () from /opt/app/libtable.so
#0  0x00007ffff7f01124 in find_row () from /opt/app/libtable.so
#1  0x0000555555555200 in main () at app.c:12
=> 0x7ffff7f01124 <find_row+4>:\tmov    0x8(%rdi),%rax
rdi            0x0                 0
"""
# What busy services say, with the near misses that make a search for crashes stop and look.
COMMON: list[str] = [
    'INFO  http: {n}.{n}.0.1 "GET /api/v1/items/{n} HTTP/1.1" 200 {n} "Mozilla/5.0 (X11; Linux x86_64)"',
    "DEBUG pool: connection {n} returned after {n} ms, {n} idle",
    'INFO  {{"level":"info","msg":"processed batch","rows":{n},"trace":"{n:x}{n:x}"}}',
    "WARN  cache: error while reading key user:{n}, retrying in {n} ms",
    "INFO  [{n}/{n}] Building CXX object src/CMakeFiles/table.dir/row_{n}.cpp.o",
    "ERROR java.lang.IllegalStateException: stream closed\n\tat com.example.Pool.take(Pool.java:{n})",
]
RARE: list[str] = [
    "INFO  job {n} finished with exit code 0",
    "WARN  Aborted connection {n} to db: 'main'",
    "INFO  worker {n} received signal SIGTERM",
]


def ordinary_log(size: int) -> str:
    chance = random.Random(1)
    lines: list[str] = []
    while size > 0:
        message = chance.choice(RARE if chance.random() < 0.003 else COMMON).format(n=chance.randrange(1 << 16))
        lines.append(f"2024-05-01T12:{chance.randrange(60):02}:{chance.randrange(60):02}.{len(lines) % 1000:03}Z {message}\n")
        size -= len(lines[-1])
    return "".join(lines)


def make(folder: Path) -> None:
    (folder / "report.txt").write_text(CRASH)
    block = ordinary_log(4 << 20)
    count = LOG_BYTES // len(block)
    one_line = (block.replace("\n", " "), TRAP.format(pid=7, base=1).strip())
    for name, (filler, crash) in {"large.log": (block, CRASH), "one-line.log": one_line}.items():
        with (folder / name).open("w") as log:
            for index in range(count):
                log.write(filler + (crash if index == count * 2 // 3 else ""))
    traps = (TRAP.format(pid=run + 2, base=run * 16) for run in range(REPEATS))
    (folder / "repeats.log").write_text("".join(traps))


def compare() -> Iterator[Comparison]:
    folder = workload("text", make)
    yield Comparison("One pasted report", measure([WHYCRASH, folder / "report.txt"], runs=50), note="aim: under 10 ms")
    large = folder / "large.log"
    ours, theirs = in_turns([WHYCRASH, large], ["rg", "-c", "SIGSEGV", large], runs=15)
    yield Comparison("1 GB log with one crash", ours, "rg -c SIGSEGV", theirs, 0.2)
    # The shell hands its process over to the command, so that its memory is what gets measured.
    ours, theirs = in_turns(f"exec {WHYCRASH} - < <(cat {large})", f"exec rg -c SIGSEGV < <(cat {large})")
    yield Comparison("The same from a pipe", ours, "rg -c SIGSEGV", theirs, 0.2)
    yield Comparison("1 GB on one line", measure([WHYCRASH, folder / "one-line.log"], runs=3))
    yield Comparison(f"{REPEATS:,} repeats of one crash", measure([WHYCRASH, folder / "repeats.log"], runs=3))

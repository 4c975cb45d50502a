"""`whycrash triage` on 1,000 cores beside gdb on each, and on records by the hundred thousand."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness import REPOSITORY, WHYCRASH, Comparison, measure, shell, workload

CORES: int = 1000
BUGS: int = 18
GDB_SAMPLE: int = 36


def make_cores(folder: Path) -> None:
    source = REPOSITORY / "crates/whycrash/tests/triage/planted.c"
    shell(f"cc -O2 -g -w -fstack-protector-explicit -o planted {source} -pthread -lm", folder)
    for number in range(CORES):
        crash = f"ulimit -s 1024; ../../planted {number % BUGS} request"
        shell(f"mkdir -p cores/{number} && cd cores/{number} && ({crash}; true) 2>/dev/null; ls core* >/dev/null", folder)


def records(count: int, cores: Path) -> Path:
    def make(folder: Path) -> None:
        dumps = [next((cores / "cores" / str(bug)).glob("core*")) for bug in range(BUGS)]
        kinds = [json.loads(subprocess.check_output([WHYCRASH, "--format", "ndjson", dump])) for dump in dumps]
        with (folder / "records.ndjson").open("w") as out:
            for number in range(count):
                record = kinds[number % BUGS]
                record["inputs"] = [f"core.{number}"]
                record["context"].update(host=f"node{number % 499}", pid=number, time=1_700_000_000 + number)
                out.write(json.dumps(record, separators=(",", ":")) + "\n")

    return workload(f"records-{count}", make)


def compare() -> Iterator[Comparison]:
    folder = workload("planted-cores", make_cores)
    loop = f"for n in $(seq 0 {GDB_SAMPLE - 1}); do gdb -nx -batch -ex 'bt 50' {folder}/planted {folder}/cores/$n/core*; done"
    sample = measure(loop, runs=1)
    gdb = replace(sample, wall=sample.wall * CORES / GDB_SAMPLE, cpu=sample.cpu * CORES / GDB_SAMPLE)
    ours = measure([WHYCRASH, "triage", folder / "cores"], runs=3)
    yield Comparison("triage: 1,000 cores", ours, "gdb on each", gdb, 20, f"gdb scaled up from {GDB_SAMPLE} cores")
    for count in (100_000, 1_000_000):
        yield Comparison(f"triage: {count:,} records", measure([WHYCRASH, "triage", records(count, folder)], runs=1))

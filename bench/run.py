"""`whycrash run`: its cost beside a native run, and `--cpu nehalem` beside qemu-user."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import WHYCRASH, Comparison, in_turns, install_packages, python_with, shell, workload

WATCH: list[str | Path] = [WHYCRASH, "run", "--"]
AS_NEHALEM: list[str | Path] = [WHYCRASH, "run", "--cpu", "nehalem", "--"]
QEMU: list[str | Path] = ["qemu-x86_64", "-cpu", "Nehalem"]

# It has no dispatch, so both CPUs run the same instructions and any difference is the cost of watching.
PYTHON_JOB: str = """
table = {}
for number in range(15_000_000):
    table[number & 0xffff] = number * number % 1_000_003
"""

NUMPY_JOB: str = """
import numpy
values = numpy.random.default_rng(1).random((700, 700))
numpy.linalg.solve(values @ values.T + numpy.eye(700), values)
numpy.fft.fft2(numpy.exp(values))
numpy.sort(values, axis=None)
"""


def compare() -> Iterator[Comparison]:
    # It would make OpenBLAS use kernels that Nehalem cannot run.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    # Otherwise its names collide differently in each run.
    os.environ["PYTHONHASHSEED"] = "0"
    install_packages("zstd", "qemu-user")
    folder = workload("numbers-500k", partial(shell, "seq 500000 > numbers"))
    python = python_with("numpy==1.26.4")

    jobs: list[tuple[str, list[str | Path], float | None, float | None]] = [
        ("a Python loop", [python, "-c", PYTHON_JOB], 1 / 1.05, 1 / 1.15),
        ("zstd -19", ["zstd", "-19", "-c", folder / "numbers"], 1 / 1.05, 1 / 1.15),
        ("500 short processes", ["sh", "-c", "for n in $(seq 500); do /bin/true; done"], None, None),
        ("a million system calls", ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=500000"], None, None),
    ]
    for name, command, watch_target, cpu_target in jobs:
        runs = 15 if watch_target else 3
        watched, as_nehalem, native = in_turns(WATCH + command, AS_NEHALEM + command, command, runs=runs)
        yield Comparison(f"run: {name}", watched, "native", native, watch_target)
        yield Comparison(f"run --cpu nehalem: {name}", as_nehalem, "native", native, cpu_target)

    for name, program in [("import numpy", "import numpy"), ("a numpy job", NUMPY_JOB)]:
        command = [python, "-c", program]
        ours, theirs = in_turns(AS_NEHALEM + command, QEMU + command)
        yield Comparison(f"run --cpu nehalem: {name}", ours, "qemu-x86_64 -cpu Nehalem", theirs, 2.0)

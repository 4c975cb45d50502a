"""Times whycrash beside its peers. Each other file in this folder has a `compare()` that yields `Comparison`s."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

REPOSITORY: Path = Path(__file__).resolve().parent.parent
WHYCRASH: Path = Path(os.environ.get("WHYCRASH", REPOSITORY / "target/release/whycrash"))
WORK: Path = Path(os.environ.get("WHYCRASH_BENCH_DIR", Path(tempfile.gettempdir()) / "whycrash-bench"))

Command = str | Sequence[str | Path]


@dataclass(frozen=True)
class Timing:
    """The medians of several runs, and the peak of private (anonymous) memory."""

    wall: float
    cpu: float
    private_mb: float


@dataclass(frozen=True)
class Comparison:
    """One row of the results. `target` is the ratio of the peer's time to ours that is aimed for."""

    job: str
    ours: Timing
    peer: str = ""
    theirs: Timing | None = None
    target: float | None = None
    note: str = ""


def workload(name: str, make: Callable[[Path], None]) -> Path:
    """The folder of a workload. `make` fills it once, and later runs use it again."""
    folder = WORK / name
    if not (folder / ".made").exists():
        folder.mkdir(parents=True, exist_ok=True)
        make(folder)
        (folder / ".made").touch()
    return folder


def shell(script: str, folder: Path, check: bool = True) -> None:
    """Runs `script` in `folder` with core dumps allowed."""
    subprocess.run(["bash", "-c", f"ulimit -c unlimited; {script}"], cwd=folder, check=check)


def install_packages(*names: str) -> None:
    """Installs those of these Debian or Ubuntu packages that are missing."""
    subprocess.run([REPOSITORY / ".ci/install-packages", *names], stdout=sys.stderr, check=True)


def python_with(requirement: str) -> Path:
    """The interpreter of a virtual environment that has this package, such as `numpy==1.26.4`."""
    script = f"'{sys.executable}' -m venv . && bin/pip install --quiet --disable-pip-version-check {requirement}"
    return workload(requirement.replace("==", "-"), lambda folder: shell(script, folder)) / "bin/python"


def start(command: Command, environment: Mapping[str, str] | None) -> "subprocess.Popen[bytes]":
    words = ["bash", "-c", command] if isinstance(command, str) else [str(word) for word in command]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(words, stdin=quiet, stdout=quiet, stderr=quiet, env={**os.environ, **(environment or {})})


def peak_private_mb(command: Command, environment: Mapping[str, str] | None) -> float:
    """Sampled in a run of its own, since mapped files count towards the peak that the kernel keeps."""
    process, peak_kb = start(command, environment), 0
    waiter = threading.Thread(target=process.wait)
    waiter.start()
    while waiter.is_alive():
        try:
            status = Path(f"/proc/{process.pid}/status").read_text()
        except OSError:
            break
        peak_kb = max([peak_kb, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("RssAnon"))])
        time.sleep(0.0005)
    waiter.join()
    return peak_kb / 1024


def run_once(command: Command, statuses: Sequence[int], environment: Mapping[str, str] | None) -> tuple[float, float]:
    """The wall time and the CPU time."""
    began = time.perf_counter()
    process = start(command, environment)
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in statuses:
        shown = command if isinstance(command, str) else shlex.join(map(str, command))
        sys.exit(f"{shown} exited with {process.returncode}")
    return wall, usage.ru_utime + usage.ru_stime


def in_turns(
    ours: Command,
    *others: Command,
    runs: int = 5,
    other_statuses: Sequence[int] = (0,),
    environment: Mapping[str, str] | None = None,
) -> list[Timing]:
    """Times commands (lists of words, or shell lines) after one run of each that warms the page cache.

    They take turns, since the speed of a shared machine drifts from one second to the next.
    """
    commands = [(ours, (0,)), *((other, other_statuses) for other in others)]
    peaks = [peak_private_mb(command, environment) for command, _ in commands]
    rounds = [[run_once(command, statuses, environment) for command, statuses in commands] for _ in range(runs)]
    return [
        Timing(statistics.median(wall for wall, _ in times), statistics.median(cpu for _, cpu in times), peak)
        for times, peak in zip(zip(*rounds), peaks)
    ]


def measure(command: Command, runs: int = 5, environment: Mapping[str, str] | None = None) -> Timing:
    """Times a command that has no peer."""
    return in_turns(command, runs=runs, environment=environment)[0]


def report(comparisons: Iterable[Comparison]) -> None:
    """Prints a Markdown table."""

    def times(timing: Timing | None) -> str:
        return f"{timing.wall * 1000:,.1f} ({timing.cpu * 1000:,.1f})" if timing else ""

    print("| Job | whycrash, ms (CPU ms) | Private MB | Peer | Peer, ms (CPU ms) | Ratio | Target | Note |")
    print("|---|--:|--:|---|--:|--:|--:|---|")
    for row in comparisons:
        ratio = row.theirs.wall / row.ours.wall if row.theirs else None
        missed = " (missed)" if ratio and row.target and ratio < row.target else ""
        cells = [row.job, times(row.ours), f"{row.ours.private_mb:.0f}", row.peer, times(row.theirs)]
        cells += [f"{ratio:.2f}x" if ratio else "", f"{row.target:.2f}x{missed}" if row.target else "", row.note]
        print(f"| {' | '.join(cells)} |", flush=True)

"""Every thread of a JVM core and a Python core, with managed frames, beside the tools that give those."""

from collections.abc import Iterator

import workloads
from harness import WHYCRASH, Command, Comparison, Timing, in_turns, install_packages, python_with

NO_SERVERS: dict[str, str] = {"DEBUGINFOD_URLS": ""}


def beside(core: workloads.Core, *peers: Command) -> list[Timing]:
    return in_turns([WHYCRASH, "explain", "--all-threads", core.path], *peers, environment=NO_SERVERS)


def compare() -> Iterator[Comparison]:
    install_packages("gdb", "default-jdk-headless")
    jvm = workloads.jvm()
    jstack = [jvm.program.with_name("jhsdb"), "jstack", "--exe", jvm.program, "--core", jvm.path]
    gdb = ["gdb", "-nx", "-batch", "-ex", "thread apply all bt", jvm.program, jvm.path]
    ours, of_jstack, of_gdb = beside(jvm, jstack, gdb)
    job = f"{jvm.title}, with Java frames"
    yield Comparison(job, ours, "jhsdb jstack", of_jstack, target=20, note="it gives no native frames")
    yield Comparison(job, ours, "gdb", of_gdb, target=2, note="it gives no Java frames")

    python = workloads.python()
    pystack = [python_with("pystack==1.7.2").with_name("pystack"), "core", "--native-all", python.path, python.program]
    ours, theirs = beside(python, pystack)
    yield Comparison(f"{python.title}, with Python frames", ours, "pystack core --native-all", theirs, target=2)

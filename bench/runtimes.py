"""Every thread of a JVM core and a Python core, with managed frames, beside the tools that give those."""

from collections.abc import Iterator

import workloads
from harness import WHYCRASH, Comparison, Timing, install_packages, measure, python_with

NO_SERVERS: dict[str, str] = {"DEBUGINFOD_URLS": ""}


def ours(core: workloads.Core) -> Timing:
    return measure([WHYCRASH, "explain", "--all-threads", core.path], runs=9, environment=NO_SERVERS)


def compare() -> Iterator[Comparison]:
    install_packages("gdb", "default-jdk-headless")
    jvm = workloads.jvm()
    timing, job = ours(jvm), f"{jvm.title}, with Java frames"
    jstack = [jvm.program.with_name("jhsdb"), "jstack", "--exe", jvm.program, "--core", jvm.path]
    yield Comparison(job, timing, "jhsdb jstack", measure(jstack, runs=3), target=20, note="it gives no native frames")
    gdb = ["gdb", "-nx", "-batch", "-ex", "thread apply all bt", jvm.program, jvm.path]
    yield Comparison(job, timing, "gdb", measure(gdb, environment=NO_SERVERS), target=2, note="it gives no Java frames")

    python = workloads.python()
    pystack = [python_with("pystack==1.7.2").with_name("pystack"), "core", "--native-all", python.path, python.program]
    job = f"{python.title}, with Python frames"
    yield Comparison(job, ours(python), "pystack core --native-all", measure(pystack, environment=NO_SERVERS), target=2)

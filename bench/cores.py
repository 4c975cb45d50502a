"""Every thread of four cores, with names, lines and inlined calls, beside the faster of eu-stack and gdb."""

from collections.abc import Iterator

import workloads
from harness import WHYCRASH, Comparison, in_turns

NO_SERVERS: dict[str, str] = {"DEBUGINFOD_URLS": ""}


def beside_debuggers(core: workloads.Core) -> Comparison:
    explain = [WHYCRASH, "explain", "--all-threads", core.path]
    commands = {
        "eu-stack": ["eu-stack", "-i", "-s", "-m", "--core", core.path, "-e", core.program],
        "gdb": ["gdb", "-nx", "-batch", "-ex", "thread apply all bt", core.program, core.path],
    }
    # eu-stack exits with 1 when a stack ends early.
    ours, *theirs = in_turns(explain, *commands.values(), other_statuses=(0, 1), environment=NO_SERVERS)
    peers = dict(zip(commands, theirs))
    faster, slower = sorted(peers, key=lambda name: peers[name].wall)
    note = f"{core.path.stat().st_size / 1e6:,.1f} MB; {slower} takes {peers[slower].wall * 1000:,.0f} ms"
    return Comparison(core.title, ours, faster, peers[faster], target=2, note=note)


def compare() -> Iterator[Comparison]:
    return map(beside_debuggers, (workloads.small_c(), workloads.python(), workloads.node(), workloads.jvm()))

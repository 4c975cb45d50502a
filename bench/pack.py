"""Times `whycrash pack` beside `zstd -3`, and compares the sizes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import workloads
from harness import WHYCRASH, Comparison, in_turns


def compare() -> Iterator[Comparison]:
    for core, target in [(workloads.jvm(), 5.0), (workloads.node(), 2.0), (workloads.python(), 2.0)]:
        with tempfile.TemporaryDirectory() as folder:
            packed, compressed = Path(folder, "packed.zst"), Path(folder, "compressed.zst")
            pack = [WHYCRASH, "pack", core.path, "--force", "-o", packed]
            ours, theirs = in_turns(pack, ["zstd", "-3", "--force", core.path, "-o", compressed])
            whole, small, large = (path.stat().st_size / 1000 for path in (core.path, packed, compressed))
        sizes = f"{whole:,.0f} KB to {small:,.0f} KB; zstd leaves {large:,.0f} KB"
        yield Comparison(f"pack: {core.title}", ours, "zstd -3", theirs, target, sizes)

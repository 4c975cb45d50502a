"""The audit of node beside lsx86features, its growth on libraries of up to 500 MB, and a container image."""

import json
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import WHYCRASH, Comparison, in_turns, measure, shell, workload

SIZES_MB: tuple[int, ...] = (5, 50, 500)

# 1 KiB of scalar code that calls its neighbour. Every 16th function also has an AVX2 kernel behind a check.
LIBRARY: str = r"""
.intel_syntax noprefix
.altmacro
.macro function number, next
.p2align 10
f\number: .cfi_startproc
  push rbx
  .rept 58
  mov rax, [rdi + 8]; add rax, rsi; movups [rdx], xmm0; test eax, eax; js 1f
  .endr
  .if \number & 15 == 0
  test byte ptr [rip + features], 32; jz 2f; call k\number
  .endif
2: call f\next
1: pop rbx; ret
  .cfi_endproc
  .if \number & 15 == 0
k\number: .cfi_startproc
  vpaddd ymm0, ymm0, ymm1; ret
  .cfi_endproc
  .endif
.endm
.text
.globl api; .type api, @function
api: push rbx; mov eax, 7; xor ecx, ecx; cpuid; mov [rip + features], ebx; pop rbx; jmp f0
.set index, 0
.rept COUNT
function %index, %(index + 1)
.set index, index + 1
.endr
.macro last number
f\number: ret
.endm
last %index
.lcomm features, 4
.section .note.GNU-stack
"""


def make_library(megabytes: int, folder: Path) -> None:
    """Assembles one part of 5 MB, and links as many renamed copies as the size takes."""
    (folder / "part.s").write_text(LIBRARY.replace("COUNT", "4500"))
    copies = " ".join(f"objcopy --redefine-sym api=api{copy} part.o {copy}.copy.o;" for copy in range(megabytes // 5))
    shell(f"set -e; as part.s -o part.o; {copies} cc -shared -s *.copy.o -o library.so; rm *.o", folder)


def make_image(node: Path, folder: Path) -> None:
    """Writes what `docker save` would for three layers: Debian's essential packages, node's libraries, and node."""
    essential = "dpkg-query -Wf '${Essential} ${binary:Package}\\n' | sed -n 's/^yes //p' | xargs dpkg -L | grep ^/"
    layers = {"base": essential, "libraries": f"ldd {node} | grep -o '/[^ ]*' | xargs realpath", "node": f"echo {node}"}
    for name, listing in layers.items():
        shell(f"mkdir -p {name}; {listing} | tar -cf {name}/layer.tar --no-recursion --ignore-failed-read -T - 2>log", folder)
    manifest = [{"RepoTags": ["node:bench"], "Layers": [f"{name}/layer.tar" for name in layers]}]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    shell(f"tar -cf image.tar --remove-files {' '.join(layers)} manifest.json", folder)


def compare() -> Iterator[Comparison]:
    node = Path(shutil.which("node") or "node").resolve(strict=True)
    peer = workload("lsx86features", partial(shell, "cargo install --quiet --root . lsx86features --version 0.3.1"))
    ours, theirs = in_turns([WHYCRASH, "audit", node, "--cpu", "nehalem"], [peer / "bin/lsx86features", node], runs=15)
    yield Comparison("Audit node", ours, "lsx86features", theirs, target=5, note=f"{node.stat().st_size / 1e6:.0f} MB")
    for megabytes in SIZES_MB:
        library = workload(f"audit-{megabytes}", partial(make_library, megabytes)) / "library.so"
        timing = measure([WHYCRASH, "audit", library, "--cpu", "nehalem"], runs=3)
        size = library.stat().st_size / 1e6
        yield Comparison(f"Audit a {size:.0f} MB library", timing, note=f"{timing.cpu * 1000 / size:.1f} CPU ms per MB")
    image = workload("audit-image", partial(make_image, node)) / "image.tar"
    timing = measure([WHYCRASH, "audit", image, "--cpu", "nehalem"])
    yield Comparison("Audit a container image", timing, note=f"{image.stat().st_size / 1e6:.0f} MB in three layers")

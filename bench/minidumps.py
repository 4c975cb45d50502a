"""A minidump with Breakpad symbols, beside rust-minidump's `minidump-stackwalk`.

The dump and its symbol file are generated, with the mix of records that `dump_syms` writes for optimised C++.
Both tools walk and name every thread, and must find the same functions before they are timed.
"""

import json
import random
import struct
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

import harness

INSTALL_PEER: str = "cargo install --quiet --locked --root . minidump-stackwalk --version 0.27.0"
DEBUG_ID: str = "0403020106050807090A0B0C0D0E0F100"
BASE: int = 0x1_4000_0000
FUNCTION_SIZE: int = 0x200
THREADS: int = 20
DEPTH: int = 30


def start_of(function: int) -> int:
    return 0x1000 + function * FUNCTION_SIZE


def write_symbols(file: TextIO, functions: int) -> None:
    chance = random.Random(1)
    files, origins = functions // 20, functions // 2
    file.write(f"MODULE windows x86_64 {DEBUG_ID} shop.pdb\n")
    file.writelines(f"FILE {number} C:\\build\\src\\part{number % 97}\\source{number}.cpp\n" for number in range(files))
    file.writelines(f"INLINE_ORIGIN {number} shop::List<Item{number}>::at(unsigned int)\n" for number in range(origins))
    for function in range(functions):
        start, source = start_of(function), chance.randrange(files)
        file.write(f"FUNC {start:x} {FUNCTION_SIZE:x} 0 shop::Part{function // 9}::work{function}(Order const&, int)\n")
        for depth, distance in [(0, 0x40), (1, 0x40), (0, 0x100), (1, 0x100), (2, 0x100), (0, 0x180)]:
            file.write(f"INLINE {depth} {depth + 9} {source} {chance.randrange(origins)} {start + distance:x} 40\n")
        file.writelines(f"{start + line * 16:x} 10 {line + 100} {source}\n" for line in range(FUNCTION_SIZE // 16))
    for function in range(functions):
        start = start_of(function)
        file.write(f"STACK CFI INIT {start:x} {FUNCTION_SIZE:x} .cfa: $rsp 8 + .ra: .cfa -8 + ^\n")
        file.write(f"STACK CFI {start + 1:x} .cfa: $rsp 16 + $rbx: .cfa -16 + ^\n")
        file.write(f"STACK CFI {start + 5:x} .cfa: $rsp 64 +\n")


def make_dump(functions: int) -> bytes:
    chance, dump = random.Random(2), bytearray(32)

    def append(contents: bytes) -> bytes:
        dump.extend(contents)
        return struct.pack("<II", len(contents), len(dump) - len(contents))

    threads: list[bytes] = []
    for thread in range(THREADS):
        pc, *callers = (BASE + start_of(chance.randrange(functions)) + chance.randrange(16, 500) for _ in range(DEPTH))
        top = 0x100_0000 * (thread + 1)
        stack = append(b"".join(struct.pack("<56xQ", caller) for caller in [*callers, 0]))
        context = append(struct.pack("<48xI100xQ88xQ976x", 0x10_0003, top, pc))
        threads.append(struct.pack("<I20xQ", thread + 1, top) + stack + context)
    name = append(struct.pack("<I", 16) + "shop.exe\0\0".encode("utf-16le"))[4:]
    record = append(b"RSDS" + bytes(range(1, 17)) + bytes(4) + b"shop.pdb\0\0\0\0")
    streams = {
        3: struct.pack("<I", THREADS) + b"".join(threads),
        4: struct.pack("<IQI8x", 1, BASE, start_of(functions)) + name + bytes(52) + record + bytes(24),
        6: struct.pack("<QI20xQ120x", 1, 0xC000_0005, 2) + threads[0][-8:],
        7: struct.pack("<H18xI32x", 9, 2),
    }
    directory = append(b"".join([struct.pack("<I", kind) + append(contents) for kind, contents in streams.items()]))
    dump[:16] = b"MDMP" + struct.pack("<II", 0xA793, len(streams)) + directory[4:]
    return bytes(dump)


def symbol_file(folder: Path) -> Path:
    return folder / "symbols/shop.pdb" / DEBUG_ID / "shop.sym"


def make(folder: Path, functions: int) -> None:
    symbol_file(folder).parent.mkdir(parents=True, exist_ok=True)
    with symbol_file(folder).open("w") as file:
        write_symbols(file, functions)
    (folder / "crash.dmp").write_bytes(make_dump(functions))


def check_agreement(ours: list[str | Path], theirs: list[str | Path]) -> None:
    our_threads = json.loads(subprocess.check_output(ours))["crashes"][0]["threads"]
    their_threads = json.loads(subprocess.check_output(theirs))["threads"]
    found = [[frame["function"] for frame in thread["frames"] if not frame["inlined"]] for thread in our_threads]
    expected = [[frame["function"].split("(")[0] for frame in thread["frames"]] for thread in their_threads]
    if found != expected:
        raise SystemExit("whycrash and minidump-stackwalk find different frames")


def compare() -> Iterator[harness.Comparison]:
    peer = harness.workload("minidump-stackwalk", partial(harness.shell, INSTALL_PEER)) / "bin/minidump-stackwalk"
    for functions in [1_000, 250_000]:
        folder = harness.workload(f"minidump-{functions}", lambda folder: make(folder, functions))
        dump, symbols = folder / "crash.dmp", folder / "symbols"
        options = ["--offline", "--all-threads", "--format", "json", "--symbols", symbols]
        ours: list[str | Path] = [harness.WHYCRASH, "explain", *options, dump]
        theirs: list[str | Path] = [peer, "--json", dump, symbols]
        check_agreement(ours, theirs)
        job = f"Minidump, {THREADS} threads, {symbol_file(folder).stat().st_size / 1e6:.0f} MB of Breakpad symbols"
        timing, peer_timing = harness.in_turns(ours, theirs)
        yield harness.Comparison(job, timing, "minidump-stackwalk", peer_timing, target=2)

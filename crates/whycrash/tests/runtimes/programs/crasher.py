"""Crashes CPython in native code, in the way that its argument names, beside an idle thread."""

import ctypes
import faulthandler
import functools
import sys
import threading
from collections.abc import Iterator

UNMAPPED = 0x123450


class Ledger:
    def größe(self, address: int) -> int:
        return len(
            ctypes.string_at(address),
        )


def 数える(address: int) -> Iterator[int]:
    yield 0
    yield Ledger().größe(address)


def descend(depth: int) -> int:
    if depth:
        return descend(depth - 1)
    # Sorting calls back from native code, so this stack has several calls of the interpreter.
    return sorted([UNMAPPED], key=lambda address: sum(数える(address)))[0]


def idle(started: threading.Lock, never: threading.Lock) -> None:
    started.release(), never.acquire()


def overflow(depth: int) -> int:
    return functools.reduce(lambda _, step: overflow(depth + step), [1], 0)


def main() -> None:
    faulthandler.enable(open("faulthandler.txt", "w"))
    started, never = threading.Lock(), threading.Lock()
    started.acquire(), never.acquire()
    threading.Thread(target=idle, args=(started, never), daemon=True).start()
    started.acquire()
    if sys.argv[1] == "thread":
        worker = threading.Thread(target=lambda: never.acquire(timeout=0.1) or descend(2))
        worker.start(), worker.join()
    elif sys.argv[1] == "overflow":
        sys.setrecursionlimit(10**6)
        overflow(0)
    else:
        descend(2)


main()

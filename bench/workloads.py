"""The cores that several benchmarks read. Each is made once, by crashing a real program; core_pattern must be `core`."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY, shell, workload

TESTS: Path = REPOSITORY / "crates/whycrash/tests"

# Loads every extension module of the standard library and then system libraries, until a hundred are mapped.
PYTHON_PROGRAM: str = """
import ctypes, glob, importlib, os, sysconfig, threading, time

def libraries():
    return {line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}

for path in sorted(glob.glob(sysconfig.get_config_var("DESTSHARED") + "/*.so")):
    try:
        importlib.import_module(os.path.basename(path).split(".")[0])
    except ImportError:
        pass
for name in ["stdc++.so.6", "zstd.so.1", "lzma.so.5", "dw.so.1", "curl.so.4", "curl-gnutls.so.4", "xml2.so.2", "glib-2.0.so.0"]:
    if len(libraries()) < 100:
        try:
            ctypes.CDLL("lib" + name)
        except OSError:
            pass
print(len(libraries()), "libraries", flush=True)

for _ in range(8):
    threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
time.sleep(0.2)

def read_header(address):
    return ctypes.string_at(address)

read_header(8)
"""

NODE_PROGRAM: str = "const rows = Array.from({length: 500000}, (_, id) => ({id})); setTimeout(() => process.abort(), 50);"


@dataclass(frozen=True)
class Core:
    """A core and the program that it is of."""

    title: str
    path: Path
    program: Path


def crash(script: str, folder: Path) -> None:
    """Runs `script`, which crashes, and leaves its core in `folder` as `core`."""
    shell(script, folder, check=False)
    cores = list(folder.glob("core*"))
    if not cores:
        sys.exit(f"`{script}` left no core in {folder}: set /proc/sys/kernel/core_pattern to `core`")
    cores[0].rename(folder / "core")


def installed(name: str) -> Path:
    return Path(shutil.which(name) or sys.exit(f"{name} is not installed")).resolve()


def small_c() -> Core:
    source = REPOSITORY / "examples/null-config/server.c"
    folder = workload("c", lambda folder: crash(f"cc -g '{source}' -o server && exec ./server", folder))
    return Core("small C core", folder / "core", folder / "server")


def python() -> Core:
    """Of the Python that runs the benchmark."""

    def make(folder: Path) -> None:
        (folder / "main.py").write_text(PYTHON_PROGRAM)
        crash(f"exec '{program}' -W ignore main.py", folder)

    program = Path(sys.executable).resolve()
    return Core("Python core, 100 libraries", workload("python", make) / "core", program)


def node() -> Core:
    program = installed("node")
    folder = workload("node", lambda folder: crash(f"exec '{program}' -e '{NODE_PROGRAM}' 2>stderr.txt", folder))
    return Core("node core", folder / "core", program)


def jvm() -> Core:
    """About 800 MB and 140 threads. Its hs_err log is in the folder `log`, so that nothing finds it by chance."""

    def make(folder: Path) -> None:
        (folder / "log").mkdir(exist_ok=True)
        subprocess.run(["javac", "-nowarn", "-d", folder, TESTS / "runtimes/programs/Crasher.java"], check=True)
        options = "-Xmx512m -Xms448m -Dballast=100 -Xbatch -XX:ErrorFile=log/hs_err.log"
        crash(f"exec '{program}' {options} Crasher compiled 122 >stdout.txt", folder)

    program = installed("java")
    return Core("JVM core, 140 threads", workload("jvm", make) / "core", program)

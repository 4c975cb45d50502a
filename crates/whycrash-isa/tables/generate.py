#!/usr/bin/env python3
"""Writes the `mnemonics.txt` table of one architecture.

tables/generate.py aarch64 LLVM_MC      from what llvm-mc 22 or later disassembles, and what it says that needs
tables/generate.py s390x LLVM_MC        the same
tables/generate.py ppc64 PP64_CSV       from ppc64/pp64.csv in github.com/golang/arch
"""

import csv
import itertools
import re
import subprocess
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "src"
BATCH = 200_000


def disassemble(command: list[str], encodings: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    """Yields the text and bytes of each encoding that is an instruction."""
    remaining = iter(encodings)
    while batch := list(itertools.islice(remaining, BATCH)):
        source = "".join(f"[0x{encoding.hex(' ').replace(' ', ' 0x')}]\n" for encoding in batch)
        arguments = [*command, "--disassemble", "--show-encoding", "--no-warn"]
        output = subprocess.run(arguments, input=source, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        for text, listed in re.findall(r"^\t(\S.*?)\s*(?://|#) (?:=.*\n.*// )?encoding: \[(.*)\]", output.stdout, re.M):
            # Letters stand for the bits of a branch's target.
            yield (
                " ".join(text.split()),
                bytes(int(byte, 0) if not re.search("[A-Z]", byte) else 0 for byte in listed.split(",")),
            )


def requirements(command: list[str], lines: list[str]) -> list[str | None]:
    """What a baseline assembler asks for on each line: "" if it accepts it, None if it objects to something else."""
    errors = subprocess.run(command, input="\nnop\n".join(lines) + "\n", capture_output=True, text=True).stderr
    needs: list[str | None] = [""] * len(lines)
    for number, message in re.findall(r"^<stdin>:(\d+):\d+: error: (.*)", errors, re.M):
        if int(number) % 2 == 1:
            needs[int(number) // 2] = message.split("requires: ")[1] if "instruction requires: " in message else None
    return needs


def linux_names(arch: str) -> dict[str, str]:
    """Each spelling in the architecture's feature table, with the feature's name."""
    rows = [line.split(" | ") for line in (SOURCES / arch / "features.txt").read_text().splitlines() if line[0] != "#"]
    return {spelling: row[0] for row in rows for spelling in [row[0], *row[6].split()]}


def aarch64_words() -> Iterator[bytes]:
    def with_low_bits(top_bytes: Iterable[int], *lows: int) -> list[range]:
        return [range(top << 24 | low, top + 1 << 24, 1 << 10) for top in top_bytes for low in lows]

    # The low ten bits mostly name registers, so a few values do. The rest is for where they hold more of the opcode.
    sweeps = with_low_bits(range(256), 0x000, 0x022, 0x070)
    sweeps += with_low_bits((0x25, 0x80, 0x81, 0xC0, 0xC1), 0x001, 0x008, 0x018, 0x200, 0x230)
    sweeps += with_low_bits((0x2A, 0x4B, 0x5A, 0x6B, 0x7A, 0xD6, 0xDA), 0x3E0)
    sweeps += with_low_bits((0x2B, 0x38, 0x6A, 0x6B, 0x78, 0xB8), 0x01F)
    sweeps += with_low_bits((0x1A, 0x3A, 0xD6, 0xD7), 0x00D, 0x3FF)
    sweeps += [range(0xD5000000, 0xD5100000, 31), range(0xD500001F, 0xD5100000, 32), range(0x54000000, 0x54000020)]
    sweeps += [range(0xD4000000, 0xD4000004), range(0xD4A00000, 0xD4A00004)]
    return (word.to_bytes(4, "little") for sweep in sweeps for word in sweep)


def aarch64_shape(text: str) -> str:
    """The kind of registers that an instruction uses. `shape` in src/aarch64/text.rs must agree."""
    operands = text.partition(" ")[2]
    patterns = {"zad": r"\bza\d?\.d", "za": r"\bz[at]", "pn": r"\bpn\d|\{ z\d+\.\w(,| -)"}
    patterns |= {
        "p": r"\bp\d",
        "zq": r"\bz\d+\.q",
        "z": r"\bz\d",
        "q": r"\.1q",
        "vh": r"\.[248]h\b",
        "h": r"\bh\d",
        "v": r"\b[vbsdq]\d",
    }
    return next((shape for shape, pattern in patterns.items() if re.search(pattern, operands)), "x")


def aarch64_features(names: dict[str, str], mnemonic: str, shape: str, text: str, need: str) -> frozenset[str] | None:
    """Linux's names for what the assembler asked for, unless Linux has no name for a part of it."""
    # Of "this or that", the way that does not need SME's streaming mode.
    need = re.sub(r"(?:sme|ssve)\S* or (?=sve)", "", need.replace("(", "").replace(")", ""))
    words = re.sub(r" or \S+", "", need).replace(" and ", " ").split()
    known = {**names, "lor": "atomics", "sve-aes": "sveaes", "sve-sha3": "svesha3", "sve-sm4": "svesm4"}
    known |= {"sve-bitperm": "svebitperm", "sme-i16i64": "smei16i64", "sme-f64f64": "smef64f64"}
    if any(word not in known for word in words):
        return None
    features = {known[word] for word in words}
    finer = {
        ("aes", "pmull"): "pmull",
        ("sha2", "sha1"): "sha1",
        ("sha3", "sha512"): "sha512",
        ("sm4", "sm3"): "sm3",
        ("paca", "pacga"): "pacg",
        ("sveaes", "pmull"): "svepmull",
    }
    for (coarse, start), fine in finer.items():
        if coarse in features and mnemonic.startswith(start):
            features = features - {coarse} | {fine}
    if "fphp" in features and re.search(r"\bv\d", text):
        features = features - {"fphp"} | {"asimdhp"}
    if shape in ("p", "zq", "z") and not any(name.startswith("sme") for name in features):
        features = {f"sve{name}" if name in ("i8mm", "bf16") else name for name in features} | {"sve"}
    return frozenset(features)


def aarch64(llvm_mc: str) -> Iterator[str]:
    yield "# features | kind of registers | mnemonics"
    samples: dict[tuple[str, str, str], str] = {}
    for text, _ in disassemble([llvm_mc, "-triple=aarch64", "-mattr=+all"], aarch64_words()):
        mnemonic, _, operands = text.partition(" ")
        if mnemonic not in ("mrs", "msr", "mrrs", "msrr"):
            # One sample for each form. The assembler refuses some that name a register twice, so those are kept apart.
            registers = re.findall(r"\b[a-z](\d+)", operands)
            form = re.sub(r"(?<![.\d])-?(0x[\da-f]+|\d+(\.\d+(e.\d+)?)?)", "", operands) + str(len(set(registers)))
            samples.setdefault((mnemonic, aarch64_shape(text), form), text)
    names = linux_names("aarch64")
    options: dict[tuple[str, str], list[frozenset[str]]] = defaultdict(list)
    needs = requirements([llvm_mc, "-triple=aarch64"], list(samples.values()))
    for ((mnemonic, shape, _), text), need in zip(samples.items(), needs):
        if need is not None and (features := aarch64_features(names, mnemonic, shape, text, need)) is not None:
            options[mnemonic, shape].append(features)
    rows: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (mnemonic, shape), choices in sorted(options.items()):
        # Forms that the shape cannot tell apart are each listed, and the reader keeps what they have in common.
        for features in {choice for choice in choices if not any(other < choice for other in choices)}:
            rows[" ".join(sorted(features)) or "-", shape].append(mnemonic)
    for (features, shape), mnemonics in sorted(rows.items()):
        yield from (f"{features} | {shape} | {line}" for line in textwrap.wrap(" ".join(mnemonics), 100))


def s390x_opcode(code: bytes) -> int:
    """The first byte and its extension. `opcode` in src/s390x/mod.rs must agree."""
    if code[0] in (0x01, 0xB2, 0xB3, 0xB9, 0xE5):
        return code[0] << 8 | code[1]
    if code[0] in (0xA5, 0xA7, 0xC0, 0xC2, 0xC4, 0xC6, 0xC8, 0xCC):
        return code[0] << 8 | code[1] & 0xF
    return code[0] << 8 | (code[5] if code[0] in (0xE3, 0xE6, 0xE7, 0xEB, 0xEC, 0xED) else 0)


def s390x_encodings() -> Iterator[bytes]:
    """Every opcode, with each value of the masks that have mnemonics of their own."""
    for first, second in itertools.product(range(256), repeat=2):
        if first < 0x40:
            yield bytes([first, second])
        elif first < 0xC0:
            yield from (bytes([first, second, masks, low]) for masks in (*range(16), *range(16, 256, 16)) for low in (0, 0x44))
        elif first in (0xE6, 0xE7):
            masks = itertools.product((0, 1, 2, 3, 4, 8), (0, 1, 2, 3, 4, 8, 9), range(6))
            yield from (bytes([first, 0, 0, high << 4 | middle, low << 4, second]) for high, middle, low in masks)
        elif first in (0xE3, 0xEB, 0xEC, 0xED):
            for mask in range(16):
                yield from (bytes([first, mask, 0, 0, 0, second]), bytes([first, 0, 0, 0, mask << 4, second]))
        else:
            yield bytes([first, second, 0, 0, 0, 0])


def s390x(llvm_mc: str) -> Iterator[str]:
    yield "# features | opcode | mnemonics"
    found = disassemble([llvm_mc, "-triple=s390x", "-mcpu=arch15"], s390x_encodings())
    # The first sample has no mask set. A later facility may give the same mnemonic a mask, which older machines ignore.
    samples = {(s390x_opcode(code), text.split()[0]): text for text, code in reversed(list(found))}
    names = linux_names("s390x")
    rows: dict[tuple[int, str], list[str]] = defaultdict(list)
    for (opcode, mnemonic), need in zip(
        samples, requirements([llvm_mc, "-triple=s390x", "-mcpu=z10"], list(samples.values()))
    ):
        if need is None:
            raise SystemExit(f"cannot assemble {samples[opcode, mnemonic]}")
        rows[opcode, " ".join(names[word] for word in need.split() if word in names) or "-"].append(mnemonic)
    for (opcode, features), mnemonics in sorted(rows.items()):
        yield f"{features} | {opcode:04x} | {' '.join(sorted(mnemonics, key=lambda name: (len(name), name)))}"


def ppc64_pattern(fields: str) -> str:
    """The mask and value of one word's fixed fields."""
    parts = [field.split("@") for field in fields.strip("|").split("|")]
    mask = value = 0
    for (name, start), end in zip(parts, [int(start) for _, start in parts[1:]] + [32]):
        if name.isdigit():
            mask |= (1 << end - int(start)) - 1 << 32 - end
            value |= int(name) << 32 - end
    return f"{mask:08x} {value:08x}"


def ppc64_features(title: str, syntax: str, level: str) -> str:
    mnemonic = syntax.split()[0]
    levels = {"v2.06": "arch_2_06", "v2.07": "arch_2_07", "v3.0": "arch_3_00", "v3.1": "arch_3_1"}
    features = [name for prefix, name in levels.items() if level.startswith(prefix)]
    if mnemonic.startswith("hash"):
        return "-"  # Older processors run these as no-ops.
    if re.search(r"\b(AT|AS)\b", syntax):
        return "mma arch_3_1"
    if re.match(r"vn?cipher|vsbox|vshasigma", mnemonic):
        return "vcrypto"
    if mnemonic == "darn":
        return "darn"
    if features == ["arch_2_06"] and "VSX" in title:
        return "vsx"
    return " ".join(features) or ("altivec" if re.search(r"\bVR[ABST]\b", syntax) else "-")


def ppc64(csv_path: str) -> Iterator[str]:
    yield "# Derived from ppc64/pp64.csv in github.com/golang/arch, copyright The Go Authors: see tables/LICENSE-golang-arch."
    yield "# features | mask and value of each word | mnemonics"
    lines = [line for line in Path(csv_path).read_text().splitlines() if not line.startswith("#")]
    # ISA 3.1 dropped transactional memory, so the file lacks it.
    transactional = {"tbegin": 654, "tend": 686, "tcheck": 718, "tsr": 750, "tabortwc": 782, "tabortdc": 814}
    transactional |= {"tabortwci": 846, "tabortdci": 878, "tabort": 910}
    rows = [f"htm | {ppc64_pattern(f'31@0|/@6|{number}@21|/@31')} | {name}" for name, number in transactional.items()]
    for title, syntax, encoding, level in csv.reader(lines):
        patterns = " ".join(ppc64_pattern(word) for word in encoding.strip(",").split(","))
        mnemonics = dict.fromkeys(form.split()[0].rstrip(".") for form in syntax.split("|"))
        rows.append(f"{ppc64_features(title, syntax, level)} | {patterns} | {' '.join(mnemonics)}")
    yield from sorted(rows, key=lambda row: row.split(" | ")[1].split()[1::2])


def main() -> None:
    arch, source = sys.argv[1:]
    lines = {"aarch64": aarch64, "s390x": s390x, "ppc64": ppc64}[arch](source)
    (SOURCES / arch / "mnemonics.txt").write_text("\n".join(["# Generated by tables/generate.py.", *lines]) + "\n")


if __name__ == "__main__":
    main()

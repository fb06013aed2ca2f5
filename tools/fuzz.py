"""Runs the fuzzers, two at a time. What one finds is left in tests/fuzz/findings, which the tests replay."""

import argparse
import os
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from corpus import ROOT

TARGETS = ["xml", "mscclpp", "weft", "topology", "tuning", "npy", "dump", "wire"]
WORK = ROOT / ".cache" / "fuzz"
WEFT = ROOT / "out" / "bin" / "weft"


def plan_seeds(form: str) -> Iterator[bytes]:
    """The shipped plans that are small, and the built-in algorithms, all in one format."""
    plans = [*ROOT.glob("plans/*.*.*"), *ROOT.glob("plans/lanes/*"), *ROOT.glob("plans/moves/*.[48].json")]
    listed = subprocess.check_output([WEFT, "generate", "--list"], text=True).split("\n")[:-1]
    commands = [["convert", str(path)] for path in plans]
    commands += [["generate", line.split()[0], "--algorithm", line.split()[1], "--ranks", "2"] for line in listed]
    for command in commands:
        for flags in [[], ["--moves"]] if form == "weft" else [[]]:
            yield subprocess.run([WEFT, *command, "--to", form, *flags], capture_output=True).stdout


def wire_seeds() -> Iterator[bytes]:
    def hello(rank: int, ranks: int) -> bytes:
        return struct.pack("<3Q3I", 0, 0, 10**7, 3, rank, ranks).ljust(64, b"\0")

    yield b"\0" + bytes(257) + struct.pack("<3Q", 8, 8, 0) + b"payload!" + struct.pack("<3Q", 4088, 0, 1)
    yield b"\1" + b"".join(struct.pack("<2I4H", kind, 2, 1, 2, 110, 1) for kind in [16, 18, 19, 20, 21, 4, 17])
    yield b"\2" + hello(0, 1) + struct.pack("<2Q", 1, 4096) + bytes(80)
    yield b"\3" + hello(0, 2) + hello(1, 2)


def seeds(target: str) -> Iterator[bytes]:
    released = ROOT / "tests" / "compat"
    if target in ["xml", "mscclpp", "weft"]:
        yield from plan_seeds({"xml": "msccl-xml", "mscclpp": "mscclpp-json", "weft": "weft"}[target])
        yield from (path.read_bytes() for path in ROOT.glob("plans/*.json") if target == "mscclpp")
    elif target == "topology":
        yield from (path.read_bytes() for path in ROOT.glob("plans/topologies/*"))
    elif target == "tuning":
        yield (released / "tuning.json").read_bytes()
    elif target == "npy":
        header = b"{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n"
        yield b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(12)
    elif target == "dump":
        dumps = b"".join(path.read_bytes() for path in released.glob("dumps/*"))
        yield from [dumps, dumps + re.sub(rb'(?<="communicator": ")', b"0", dumps)]
    else:
        yield from wire_seeds()


def dictionary(target: str) -> Path:
    """Every short word that stands in quotes in the readers."""
    folders = [
        "compiler-tools/formats",
        "compiler-tools/simulate",
        "runtime/diagnose",
        "runtime/health",
        "runtime/select",
    ]
    text = "".join(path.read_text() for folder in folders for path in (ROOT / folder).glob("*.c"))
    path = WORK / f"{target}.dict"
    path.write_text("".join(f"{word}\n" for word in sorted(set(re.findall(r'"\w{1,24}"', text)))))
    return path


def fuzz(program: str, target: str, seconds: int) -> bool:
    pool, findings = WORK / target, ROOT / "tests" / "fuzz" / "findings" / target
    for folder in [pool, findings]:
        folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(target)):
        (pool / f"seed{number}").write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=12000", "-print_final_stats=1"]
    flags += [f"-dict={dictionary(target)}", f"-artifact_prefix={findings}/", "-report_slow_units=20"]
    with (WORK / f"{target}.log").open("w+", errors="replace") as log:
        environment = os.environ | {"WEFT_TEST_TARGET": target}
        failed = subprocess.run(
            ["setarch", "-R", program, *flags, pool, findings], env=environment, stderr=log
        ).returncode
        log.seek(0)
        runs = re.findall(r"number_of_executed_units: (\d+)", log.read())
    print(
        f"{target}: {runs[0] if runs else 0} inputs, {f'a finding; see {log.name}' if failed else 'clean'}", flush=True
    )
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--seconds", type=int, default=600, help="for each")
    options = parser.parse_args()
    with ThreadPoolExecutor(2) as pool:
        return not all(list(pool.map(lambda target: fuzz(options.program, target, options.seconds), options.only)))


if __name__ == "__main__":
    sys.exit(main())

"""Takes the measures of docs/performance.md, and prints each as a table with its geometric mean."""

import argparse
import csv
import json
import math
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import corpus

Row = dict[str, Any]
SIZES = {"1K": 1 << 10, "8K": 8 << 10, "64K": 64 << 10, "1M": 1 << 20, "16M": 16 << 20, "128M": 128 << 20}
RANKS = ["2", "4", "8"]
WEFT = str(corpus.ROOT / "out" / "bin" / "weft")


def bench(
    options: argparse.Namespace, sizes: Iterable[object], *flags: object, launcher: Iterable[str] = ()
) -> list[Row]:
    command = [*launcher, WEFT, "bench", "--json", "--runs", options.runs, "--sizes", ",".join(map(str, sizes)), *flags]
    output = subprocess.check_output(list(map(str, command)), text=True)
    rows = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    options.rows += [row | {"measure": options.measure} for row in rows]
    return rows


def need_corpus() -> None:
    if not corpus.CORPUS.is_dir():
        sys.exit(f"this measure needs the corpus of plans, which is not in {corpus.CORPUS}; set WEFT_CORPUS")


def baselines() -> dict[tuple[str, str], dict[str, float]]:
    need_corpus()
    with (corpus.CORPUS / "bench" / "baselines.tsv").open(newline="") as table:
        return {
            (row["what"], row["ranks"]): {size: float(row[size]) for size in SIZES if row[size]}
            for row in csv.DictReader(table, delimiter="\t")
        }


def best_peer(ranks: str) -> dict[str, float]:
    peers = [times for (what, n), times in baselines().items() if n == ranks and what.startswith(("mscclpp", "nccl"))]
    return {size: min(times[size] for times in peers if size in times) for size in SIZES}


def show(labels: list[str], cells: list[tuple[float, float] | None]) -> list[float]:
    """A cell is weft's time and the other's. Returns the ratios."""
    texts = [f"{cell[0]:.{1 if cell[0] >= 100 else 2}f} ({cell[1] / cell[0]:.2f}x)" if cell else "" for cell in cells]
    print(f"| {' | '.join(labels + texts)} |", flush=True)
    return [cell[1] / cell[0] for cell in cells if cell]


def against_recorded(
    options: argparse.Namespace, labels: list[str], theirs: dict[str, float], *flags: object
) -> list[float]:
    own = dict(zip(theirs, bench(options, theirs, "--backend", "cuda", *flags), strict=True))
    return show(labels, [(own[size]["us"], theirs[size]) if size in own else None for size in SIZES])


def built_in(options: argparse.Namespace) -> Iterable[float]:
    for ranks in RANKS:
        flags = ["--collective", "allreduce", "--ranks", ranks, "--buffers", "registered"]
        yield from against_recorded(options, [ranks], best_peer(ranks), *flags)
    over = [row["us"] / baselines()["floor", str(row["ranks"])]["128M"] for row in options.rows[-18:][5::6]]
    print(f"at 128M, time over the floor: {statistics.geometric_mean(over):.3f}")


def bench_plans(options: argparse.Namespace, *flags: str) -> Iterable[float]:
    for (what, ranks), theirs in baselines().items():
        if what.startswith("mscclpp allreduce"):
            name = what.split()[1]
            plan = corpus.CORPUS / "bench" / f"{name}.{ranks}.json"
            yield from against_recorded(options, [f"`{name}`", ranks], theirs, plan, *flags)


def eight_blocks(options: argparse.Namespace) -> Iterable[float]:
    for ranks in RANKS:
        theirs = {"128M": baselines()["mscclpp allreduce", ranks]["128M"]}
        yield from against_recorded(
            options, [ranks], theirs, "--collective", "allreduce", "--ranks", ranks, "--blocks", 8
        )


def shipped_plans(options: argparse.Namespace) -> Iterable[float]:
    need_corpus()
    with tempfile.TemporaryDirectory() as folder:
        for plan in corpus.entries(Path(folder)):
            if plan.ranks != 8 or not re.match(r"(azure|rccl)-.*\.xml$", plan.path.name):
                continue
            bounds = dict(re.findall(r'(minBytes|maxBytes)="(\d+)"', plan.path.read_text()))
            ends = [int(bounds.get("minBytes", 0)), int(bounds.get("maxBytes", 0)) or SIZES["128M"]]
            sizes = [min(max(end, SIZES["1K"]), SIZES["128M"]) for end in ends]
            rows = [bench(options, sizes, plan.path, "--backend", "cuda", *flags) for flags in [[], ["--as-written"]]]
            labels = [f"`{plan.path.stem}`", " to ".join(map(str, sizes))]
            yield from show(labels, [(own["us"], written["us"]) for own, written in zip(*rows, strict=True)])


def plot(rows: list[Row]) -> str:
    """The built-in allreduce beside the best peer and the floor, as an SVG with a panel for each rank count."""
    parts = ['<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 300" font-family="sans-serif" font-size="12">']
    parts.append('<rect width="900" height="300" fill="white"/>')
    for panel, ranks in enumerate(RANKS):
        left = 55 + panel * 290
        x = {size: left + 230 * math.log(count / 1024, 1 << 17) for size, count in SIZES.items()}
        own = [row["us"] for row in rows if row["measure"] == "built-in" and row["ranks"] == int(ranks)]
        lines = {
            ("weft", "#0b62d6"): dict(zip(SIZES, own, strict=True)),
            ("best peer", "#d9730d"): best_peer(ranks),
            ("floor", "#777"): baselines()["floor", ranks],
        }
        parts.append(f'<text x="{left + 115}" y="20" text-anchor="middle" font-weight="bold">{ranks} ranks</text>')
        for power in range(4):
            parts.append(f'<path d="M{left} {260 - 75 * power}h230" stroke="#ddd"/>')
            parts.append(f'<text x="{left - 6}" y="{264 - 75 * power}" text-anchor="end">{10**power} µs</text>')
        parts += [f'<text x="{at:.0f}" y="282" text-anchor="middle">{size}</text>' for size, at in x.items()]
        for number, ((label, colour), times) in enumerate(lines.items()):
            points = " ".join(f"{x[size]:.0f},{260 - 75 * math.log10(us):.0f}" for size, us in times.items())
            parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
            parts.append(f'<text x="{left + 6}" y="{54 + 16 * number}" fill="{colour}">{label}</text>')
    return "\n".join([*parts, "</svg>\n"])


def pairs(rows: list[Row], field: str = "us") -> list[tuple[float, float] | None]:
    return [(own[field], other[field]) for own, other in zip(rows[::2], rows[1::2], strict=True) if field in own]


def against_nccl(options: argparse.Namespace) -> Iterable[float]:
    enqueues: list[tuple[float, float] | None] = []
    calls = [
        ("allreduce", "bf16"),
        *((name, "f32") for name in "allreduce allgather reducescatter alltoall broadcast".split()),
    ]
    for collective, dtype in calls:
        ratios = []
        for ranks in RANKS:
            flags = ["--collective", collective, "--dtype", dtype, "--ranks", ranks, "--ranks-as", "processes"]
            rows = bench(options, SIZES, *flags, "--buffers", "plain", "--against", options.nccl)
            ratios += show([f"{collective} {dtype}", ranks], pairs(rows))
            enqueues += pairs(rows[:2], "enqueue_us")
        print(f"{collective} {dtype}: {statistics.geometric_mean(ratios):.2f}x")
        yield from ratios
    own, other = (statistics.geometric_mean(pair[side] for pair in enqueues if pair) for side in range(2))
    print(f"host time of an eager 1K call: {own:.2f} us, against {other:.2f}")


def against_mpi(options: argparse.Namespace) -> Iterable[float]:
    launcher = ["mpirun", "-n", "2", *(["--allow-run-as-root"] if os.geteuid() == 0 else [])]
    seed = random.randrange(1 << 32)
    flags = ["--backend", "cpu", "--sweep", seed, "--against", "libmpi.so.40"]
    rows = bench(options, [16, "64M"], *flags, launcher=launcher)
    print(f"seed {seed}")
    for row, cell in zip(rows[::2], pairs(rows), strict=True):
        yield from show([row["call"]], [cell])


def recorder(options: argparse.Namespace) -> Iterable[float]:
    """The smallest call with the flight recorder and without, in turns. Only the host works for it."""
    flags = ["--collective", "allreduce", "--ranks", 2, "--ranks-as", "processes"]
    launchers = [["env", "-u", "WEFT_RECORDER"], ["env", "WEFT_RECORDER=0"]]
    turns = [[bench(options, [4] * 8, *flags, launcher=each) for each in launchers] for _ in range(options.turns)]
    for field in ["us", "enqueue_us"]:
        if field in turns[0][0][0]:
            on, off = (
                statistics.median(statistics.median(row[field] for row in turn[side]) for turn in turns)
                for side in range(2)
            )
            yield from show([field, f"costs {on / off - 1:.1%}"], [(on, off)])


def torchrun(ranks: int, library: str, script: str, nccl_blocks: int) -> list[Row]:
    """The settings let NCCL's ranks share a GPU."""
    settings = {"LD_PRELOAD": library, "PYTHONPATH": str(corpus.ROOT / "runtime/python"), "OMP_NUM_THREADS": "1"}
    settings |= {"WEFT_LIBRARY": str(corpus.ROOT / "out/lib/libweft.so"), "NCCL_SOCKET_IFNAME": "lo"}
    settings |= {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_NVLS_ENABLE": "0", "NCCL_MAX_CTAS": str(nccl_blocks)}
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    output = subprocess.check_output([*launcher, corpus.ROOT / script], env=os.environ | settings, text=True)
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def training(options: argparse.Namespace) -> Iterable[float]:
    """With blocks for the whole GPU, NCCL hangs beside the model's kernels."""
    libraries = [str(corpus.ROOT / "out/lib/weft/libnccl.so.2"), options.nccl]
    own_rows, other_rows = (torchrun(4, each, "tools/bench_training.py", nccl_blocks=16) for each in libraries)
    for own, other in zip(own_rows, other_rows, strict=True):
        options.rows.append({"measure": "training", "weft": own, "nccl": other})
        share = f"collectives are {other['collectives_us'] / other['step_us']:.0%} of NCCL's step"
        apart = f"losses {abs(own['loss'] - other['loss']):.1e} apart"
        yield from show([own["kind"], share, apart], [(own["step_us"], other["step_us"])])


def exchange(options: argparse.Namespace) -> Iterable[float]:
    for row in torchrun(4, options.nccl, "tools/bench_exchange.py", nccl_blocks=32):
        options.rows.append(row | {"measure": "exchange"})
        yield from show([row["call"]], [(row["weft_us"], row["baseline_us"])])


MEASURES: dict[str, Callable[[argparse.Namespace], Iterable[float]]] = {
    "built-in": built_in,
    "plans": bench_plans,
    "as-written": lambda options: bench_plans(options, "--as-written"),
    "eight-blocks": eight_blocks,
    "shipped": shipped_plans,
    "nccl": against_nccl,
    "mpi": against_mpi,
    "recorder": recorder,
    "training": training,
    "exchange": exchange,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="+", choices=MEASURES)
    parser.add_argument("--runs", type=int, default=4, help="each cell is the best of so many")
    parser.add_argument("--turns", type=int, default=20, help="of the recorder measure")
    parser.add_argument("--nccl", default="libnccl.so.2", help="the library to compare with; needs MPS on one GPU")
    parser.add_argument("--rows", dest="path", type=Path, help="a file for every timing, as a JSON object a line")
    parser.add_argument("--plot", type=Path, help="a file for a picture of the built-in measure")
    options = parser.parse_args()
    options.rows = []
    for name in options.measures:
        options.measure = name
        ratios = list(MEASURES[options.measure](options))
        mean = statistics.geometric_mean(ratios)
        print(f"{options.measure}: {mean:.2f}x over {len(ratios)} cells, the least {min(ratios):.2f}x\n", flush=True)
        if options.path:
            options.path.write_text("".join(json.dumps(row) + "\n" for row in options.rows))
        if options.plot and name == "built-in":
            options.plot.write_text(plot(options.rows))


if __name__ == "__main__":
    main()

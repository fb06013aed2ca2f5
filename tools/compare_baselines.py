"""Times the corpus's benchmark plans on the GPU, and sets each cell beside MSCCL++'s time on the same file."""

import argparse
import csv
import json
import statistics
import subprocess

import corpus


def time_plan(name: str, ranks: str, sizes: list[str], flags: list[str]) -> list[float]:
    plan = corpus.CORPUS / "bench" / f"{name}.{ranks}.json"
    command = [str(corpus.ROOT / "out" / "bin" / "weft"), "bench", str(plan), "--backend", "cuda", "--json"]
    output = subprocess.check_output([*command, "--sizes", ",".join(sizes), *flags])
    return [json.loads(line)["us"] for line in output.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `weft bench`.")
    parser.add_argument("--runs", type=int, default=4, help="each cell is the best of so many")
    options, flags = parser.parse_known_args()
    ratios = []
    with (corpus.CORPUS / "bench" / "baselines.tsv").open(newline="") as table:
        for row in csv.DictReader(table, delimiter="\t"):
            what, ranks = row.pop("what"), row.pop("ranks")
            if not what.startswith("mscclpp allreduce"):
                continue
            name = what.split()[1]
            sizes = [size for size in row if row[size]]
            runs = [time_plan(name, ranks, sizes, flags) for _ in range(options.runs)]
            best = dict(zip(sizes, map(min, zip(*runs, strict=True)), strict=True))
            ratios += [float(row[size]) / best[size] for size in sizes]
            cells = [f"{best[size]:.2f} ({float(row[size]) / best[size]:.2f}x)" if row[size] else "" for size in row]
            print(f"| `{name}` | {ranks} | {' | '.join(cells)} |", flush=True)
    print(f"geometric mean over {len(ratios)} cells: {statistics.geometric_mean(ratios):.2f}x as fast as MSCCL++")


if __name__ == "__main__":
    main()

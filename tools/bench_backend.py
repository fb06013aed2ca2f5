"""Times the PyTorch back end on CPU tensors beside Gloo: python -m weft.launch -n 2 tools/bench_backend.py.

Each collective gets random sizes of its larger buffer, one from each equal part of the range on a logarithmic scale.
Both back ends take turns on the same plain f32 tensors, through the functions of torch.distributed, and must give the
same result. Rank 0 prints a line of JSON for each case, one for each collective, and one for all.
"""

import argparse
import json
import random
import secrets
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import weft.torch  # noqa: F401

LEAST_BYTES, MOST_BYTES, ELEMENT_BYTES = 1 << 10, 16 << 20, 4
ROUNDS, BYTES_IN_A_ROUND, LEAST_CALLS, MOST_CALLS = 7, 32 << 20, 3, 50

# PyTorch has renamed these.
all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor

# Each takes a group, two buffers of the case's size, and one of a rank's share.
COLLECTIVES: dict[str, Callable[[Any, torch.Tensor, torch.Tensor, torch.Tensor], object]] = {
    "allreduce": lambda group, whole, other, share: dist.all_reduce(whole, group=group),
    "allgather": lambda group, whole, other, share: all_gather(whole, share, group=group),
    "reducescatter": lambda group, whole, other, share: reduce_scatter(share, whole, group=group),
    "alltoall": lambda group, whole, other, share: dist.all_to_all_single(other, whole, group=group),
    "broadcast": lambda group, whole, other, share: dist.broadcast(whole, 0, group=group),
}


def random_shares(chance: random.Random, cases: int) -> list[int]:
    """The elements of a rank's share in each case."""
    sizes = [LEAST_BYTES * (MOST_BYTES / LEAST_BYTES) ** ((case + chance.random()) / cases) for case in range(cases)]
    return [round(size / ELEMENT_BYTES / dist.get_world_size()) for size in sizes]


def make_buffers(share: int) -> list[torch.Tensor]:
    """They hold small whole numbers, whose sum is the same in any order."""
    generator = torch.Generator().manual_seed(dist.get_rank())
    whole = share * dist.get_world_size()
    return [torch.randint(100, (elements,), generator=generator).float() for elements in [whole, whole, share]]


def check_results(collective: str, groups: dict[str, Any], share: int) -> None:
    results = [make_buffers(share) for _ in groups]
    for group, buffers in zip(groups.values(), results, strict=True):
        COLLECTIVES[collective](group, *buffers)
    if not all(map(torch.equal, *results)):
        raise SystemExit(f"the back ends disagree on {collective} with shares of {share} elements")


def time_case(collective: str, groups: dict[str, Any], share: int) -> dict[str, Any]:
    """A time is the median of the rounds, each on its slowest rank."""
    call, buffers = COLLECTIVES[collective], [buffer.zero_() for buffer in make_buffers(share)]
    size = len(buffers[0]) * ELEMENT_BYTES
    calls = max(LEAST_CALLS, min(BYTES_IN_A_ROUND // size, MOST_CALLS))

    times = torch.empty(ROUNDS, len(groups), dtype=torch.float64)
    for turn in range(ROUNDS):
        for place, group in enumerate(groups.values()):
            call(group, *buffers)
            dist.barrier(group)
            start = time.perf_counter()
            for _ in range(calls):
                call(group, *buffers)
            times[turn, place] = 1e6 * (time.perf_counter() - start) / calls

    dist.all_reduce(times, dist.ReduceOp.MAX)
    medians = dict(zip(groups, times.median(0).values.tolist(), strict=True))
    row = {"collective": collective, "bytes": size} | {f"{name}_us": round(us, 1) for name, us in medians.items()}
    return row | {"speedup": round(medians["gloo"] / medians["weft"], 3)}


def summary(rows: list[dict[str, Any]]) -> dict[str, Any]:
    mean = statistics.geometric_mean(row["speedup"] for row in rows)
    return {"cases": len(rows), "geometric_mean": round(mean, 2), "slowest": min(rows, key=lambda row: row["speedup"])}


def report(line: dict[str, Any]) -> None:
    if dist.get_rank() == 0:
        print(json.dumps(line), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, default=14, help="for each collective")
    parser.add_argument("--collectives", nargs="+", choices=COLLECTIVES, default=list(COLLECTIVES))
    parser.add_argument("--seed", type=int, default=secrets.randbits(32), help="by default a fresh one")
    given = parser.parse_args()
    if given.sizes < 1:
        parser.error("--sizes must be at least 1")

    dist.init_process_group("weft")
    groups = {"weft": dist.group.WORLD, "gloo": dist.new_group(backend="gloo")}
    seeds = [given.seed]
    dist.broadcast_object_list(seeds)
    chance = random.Random(seeds[0])

    rows: dict[str, list[dict[str, Any]]] = {collective: [] for collective in given.collectives}
    for collective, own_rows in rows.items():
        for share in random_shares(chance, given.sizes):
            check_results(collective, groups, share)
            own_rows.append(time_case(collective, groups, share))
            report(own_rows[-1])

    for collective, own_rows in rows.items():
        report({"summary": collective} | summary(own_rows))
    run = {"summary": "all", "seed": seeds[0], "ranks": dist.get_world_size(), "torch": torch.__version__}
    report(run | summary([row for own_rows in rows.values() for row in own_rows]))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

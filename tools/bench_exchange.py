"""Times the indexed exchange beside index, all_to_all_single and index on PyTorch's own back end. For torchrun.

The baseline also sends a repeated row once, and has its splits worked out ahead. Results are compared first.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import weft.torch


class Baseline:
    def __init__(self, owners: torch.Tensor, rows: torch.Tensor, own_rows: int) -> None:
        wanted, self.places = torch.unique(owners * own_rows + rows, return_inverse=True)
        taken = torch.bincount(wanted // own_rows, minlength=dist.get_world_size())
        dist.all_to_all_single(given := torch.empty_like(taken), taken)
        self.taken, self.given, self.own_rows = taken.tolist(), given.tolist(), own_rows
        self.offered = wanted.new_empty(sum(self.given))
        dist.all_to_all_single(self.offered, wanted % own_rows, self.given, self.taken)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        received = x.new_empty(sum(self.taken), x.shape[1])
        dist.all_to_all_single(received, x.index_select(0, self.offered), self.taken, self.given)
        return received.index_select(0, self.places)

    def transpose(self, y: torch.Tensor) -> torch.Tensor:
        sums = y.new_zeros(sum(self.taken), y.shape[1]).index_add_(0, self.places, y)
        dist.all_to_all_single(received := y.new_empty(sum(self.given), y.shape[1]), sums, self.given, self.taken)
        return y.new_zeros(self.own_rows, y.shape[1]).index_add_(0, self.offered, received)


def microseconds(call: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> float:
    """The median of 7 batches of 10 calls, each on its slowest rank."""
    times = []
    for _ in range(7):
        dist.barrier()
        start = time.perf_counter()
        results = [call(x)[:1].sum() for _ in range(10)]
        results[-1].item()
        dist.all_reduce(seconds := torch.tensor(time.perf_counter() - start, device=x.device), dist.ReduceOp.MAX)
        times.append(float(seconds) * 1e5)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=128)
    options = parser.parse_args()
    gpus = torch.cuda.device_count()
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    dist.init_process_group("nccl" if gpus else "gloo")
    torch.manual_seed(dist.get_rank())
    with weft.torch.Communicator() as comm:
        owners, rows = (torch.randint(most, (options.rows,)).to(comm.device) for most in (comm.ranks, options.rows))
        x = torch.randn(options.rows, options.width).to(comm.device)
        ours = weft.torch.IndexedExchange(comm, owners, rows, options.rows)
        theirs = Baseline(owners, rows, options.rows)
        pairs = [("forward", ours.__call__, theirs.__call__), ("transposed", ours.transpose, theirs.transpose)]
        for name, own, other in pairs:
            torch.testing.assert_close(own(x), other(x))
            times = {"weft_us": microseconds(own, x), "baseline_us": microseconds(other, x)}
            if comm.rank == 0:
                print(json.dumps({"call": name, "device": comm.device.type, "ranks": comm.ranks, **times}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

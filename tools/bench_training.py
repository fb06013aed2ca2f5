"""Times a DDP and an FSDP step of a small transformer, for torchrun, under whichever NCCL is preloaded.

The layers are wide and the batch is short, so that communication is a large part of a step. Rank 0 prints a line of
JSON for each kind: the step's time, the time of its collectives alone, and the last loss. All ranks use GPU 0.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

LAYERS, HEADS, BATCH, TOKENS = 4, 16, 2, 64
WARM_UP_STEPS, TIMED_STEPS = 4, 15
DEVICE = torch.device("cuda", 0)


def median_microseconds(work: Callable[[], None]) -> float:
    """Of the slowest rank."""
    times = []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(1e6 * (time.perf_counter() - start))

    slowest = torch.tensor(statistics.median(times[WARM_UP_STEPS:]), device=DEVICE)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(slowest)


def make_model(width: int) -> torch.nn.Sequential:
    torch.manual_seed(0)
    layers = [
        torch.nn.TransformerEncoderLayer(width, HEADS, 4 * width, dropout=0, batch_first=True, device=DEVICE)
        for _ in range(LAYERS)
    ]
    return torch.nn.Sequential(*layers)


def replicate(model: torch.nn.Sequential) -> torch.nn.Module:
    return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)


def shard(model: torch.nn.Sequential) -> torch.nn.Module:
    for layer in model:
        fully_shard(layer)
    return fully_shard(model)


def sum_gradients(layer: torch.Tensor, _share: torch.Tensor) -> None:
    dist.all_reduce(layer)


def gather_twice_and_average(layer: torch.Tensor, share: torch.Tensor) -> None:
    dist.all_gather_into_tensor(layer, share)
    dist.all_gather_into_tensor(layer, share)
    dist.reduce_scatter_tensor(share, layer, dist.ReduceOp.AVG)


def time_training(model: torch.nn.Module, width: int) -> dict[str, float]:
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    torch.manual_seed(1 + dist.get_rank())
    inputs, targets = torch.randn(2, BATCH, TOKENS, width, device=DEVICE)
    losses = []

    def step() -> None:
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())

    return {"step_us": median_microseconds(step), "loss": float(losses[-1])}


def time_collectives(layer_elements: int, communicate: Callable[[torch.Tensor, torch.Tensor], None]) -> float:
    share = torch.zeros(layer_elements // dist.get_world_size(), device=DEVICE)
    layer = share.repeat(dist.get_world_size())

    def step() -> None:
        for _ in range(LAYERS):
            communicate(layer, share)

    return median_microseconds(step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=4096, help="of a layer, which has 12 times its square in weights")
    width = parser.parse_args().width

    torch.cuda.set_device(DEVICE)
    torch.set_float32_matmul_precision("high")
    dist.init_process_group("nccl", device_id=DEVICE)

    for kind, wrap, communicate in [("ddp", replicate, sum_gradients), ("fsdp", shard, gather_twice_and_average)]:
        model = make_model(width)
        layer_elements = sum(weights.numel() for weights in model[0].parameters())
        row = time_training(wrap(model), width) | {"collectives_us": time_collectives(layer_elements, communicate)}
        if dist.get_rank() == 0:
            print(json.dumps({"kind": kind} | row), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Trains a small classifier with DDP on weft, and again on Gloo, and compares the losses.

torchrun --nproc_per_node 4 examples/train_ddp.py
"""

import sys

import torch
import torch.distributed as dist
import weft.torch  # noqa: F401

STEPS, BATCH, FEATURES, WIDTH, CLASSES = 30, 64, 32, 256, 10
# Back ends may add the ranks' gradients in different orders.
TOLERANCE = 1e-4


def train(group: dist.ProcessGroup) -> torch.Tensor:
    """Learns the classes that a random linear map gives. Returns each step's loss, as the mean over the ranks."""
    torch.manual_seed(0)
    teacher = torch.randn(FEATURES, CLASSES)
    layers = [torch.nn.Linear(FEATURES, WIDTH), torch.nn.GELU(), torch.nn.Linear(WIDTH, CLASSES)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers), process_group=group)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    torch.manual_seed(1 + dist.get_rank())
    losses = torch.empty(STEPS)
    for step in range(STEPS):
        inputs = torch.randn(BATCH, FEATURES)
        loss = torch.nn.functional.cross_entropy(model(inputs), (inputs @ teacher).argmax(1))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses[step] = loss.detach()

    dist.all_reduce(losses, group=group)
    return losses / dist.get_world_size()


def main() -> int:
    dist.init_process_group("weft")
    on_weft = train(dist.group.WORLD)
    on_gloo = train(dist.new_group(backend="gloo"))

    difference = float((on_weft - on_gloo).abs().max())
    if dist.get_rank() == 0:
        for step in [*range(0, STEPS, 5), STEPS - 1]:
            print(f"step {step:2}: loss {on_weft[step]:.6f} on weft, {on_gloo[step]:.6f} on Gloo")
        print(f"the losses differ by at most {difference:.1e}")
    dist.destroy_process_group()
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())

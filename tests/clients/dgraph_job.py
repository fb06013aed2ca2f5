"""Compares the indexed exchange with DGraph's gather and scatter, forward and backward. For torchrun, with DGraph."""

import os

import torch
import torch.distributed as dist
import weft.torch
from DGraph.Communicator import Communicator
from DGraph.distributed.nccl import COO_to_NCCLCommPlan

VERTICES, EDGES, FEATURES = 300, 1000, 16
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
torch.cuda.set_device(device)
theirs = Communicator.init_process_group("nccl")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
targets = torch.randint(ranks * VERTICES, (ranks * EDGES,)).to(device)
edges = torch.arange(rank * EDGES, (rank + 1) * EDGES, device=device)
plan = COO_to_NCCLCommPlan(rank, ranks, targets, edges, torch.arange(ranks + 1, device=device) * VERTICES)
torch.manual_seed(1 + rank)


def both_ways(function, x, gradient):
    y = function(x := x.clone().requires_grad_())
    y.backward(gradient)
    return y, x.grad


with weft.torch.Communicator() as comm:
    ours = weft.torch.IndexedExchange(comm, targets[edges] // VERTICES, targets[edges] % VERTICES, VERTICES)
    by_vertex, by_edge = (torch.randn(rows, FEATURES).to(device) for rows in (VERTICES, EDGES))
    for own, other, data in [
        (ours, theirs.gather, (by_vertex, by_edge)),
        (ours.transpose, theirs.scatter, (by_edge, by_vertex)),
    ]:
        expected = both_ways(lambda x, other=other: other(x[None], comm_plan=plan)[0], *data)
        torch.testing.assert_close(both_ways(own, *data), expected)
print(f"rank {rank}: gather and scatter match, forward and backward")
dist.destroy_process_group()

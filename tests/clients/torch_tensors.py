"""One of two ranks under torchrun, which calls a communicator on tensors: torch_tensors.py PLAN_FOR_FOUR_RANKS."""

import sys
import unittest

import numpy
import torch
import weft
import weft.torch

refused = unittest.TestCase().assertRaisesRegex


def part(rank, dtype=torch.float32):
    return (torch.arange(12).view(3, 4) + 5 * rank).to(comm.device, dtype)


def check_types():
    for dtype in [torch.int8, torch.uint8, torch.int32, torch.int64, torch.half, torch.bfloat16, torch.double]:
        assert torch.equal(comm.allreduce(part(comm.rank, dtype)), part(0, dtype) + part(1, dtype))
    for dtype in [torch.bool, torch.int16, torch.complex64]:
        both = torch.stack([part(0, dtype), part(1, dtype)])
        assert torch.equal(comm.allgather(part(comm.rank, dtype), torch.empty_like(both)), both)
    assert torch.equal(comm.broadcast(torch.nn.Parameter(part(comm.rank)), root=1), part(1))


def check_memory():
    x = comm.zeros((300, 1000), torch.float16)
    assert not x.any() and comm.zeros((0, 3)).shape == (0, 3)
    assert comm.allreduce(x.add_(comm.rank + 1)).eq(3).all()
    y = torch.ones(100000, device=comm.device)
    comm.register(y)
    assert comm.allreduce(y).eq(2).all()
    comm.deregister(y)
    return x


def check_refusals():
    for says, wrong in [
        (r"not contiguous: it has shape \(4, 3\) and strides \(1, 4\)", part(0).t()),
        ("the array is on meta, but the communicator on", part(0).to("meta")),
        ("elements of bool cannot be reduced", part(0, torch.bool)),
        ("not dense", part(0).to_sparse()),
        ("conjugate", part(0, torch.complex64).conj()),
    ]:
        with refused(weft.Error, says):
            comm.allreduce(wrong)
    with refused(weft.Error, "for 4 ranks"):
        comm.allreduce(part(0), plan=weft.Plan.load(sys.argv[1]))


def check_numpy():
    total = comm.allreduce(numpy.arange(6.0).reshape(2, 3) + comm.rank, torch.empty(6, dtype=torch.double))
    assert total.tolist() == [1, 3, 5, 7, 9, 11]
    with refused(weft.Error, r"not contiguous: it has shape \(3,\) and strides \(2,\)"):
        comm.allreduce(numpy.ones(6)[::2])
    with refused(weft.Error, "read-?only"):
        comm.allreduce(numpy.frombuffer(bytes(8)))


def check_streams():
    """One call follows slow work on its stream, and the next follows that call on another."""
    x = torch.zeros(1000, device=comm.device)
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(first):
        torch.cuda._sleep(10**8)
        comm.allreduce(x.add_(1))
    comm.allreduce(x, stream=second)
    second.synchronize()
    assert x.eq(4).all()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        comm.allreduce(x)
    graph.replay()
    assert x.eq(8).all()


with weft.torch.Communicator.from_launcher(device=0, timeout=120) as comm:
    check_types()
    outliving = check_memory()
    check_refusals()
    check_numpy() if comm.gpu is None else check_streams()
assert outliving.eq(3).all()
print("all is right")

"""One rank that compares weft.torch's exchange with plain indexing: torch_exchange.py STORE RANK RANKS DEVICE."""

import sys

import torch
import torch.distributed as dist
import weft
import weft.torch

store, rank, ranks, device = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
torch.manual_seed(1)
ROWS, WANTED = 50, 120
owners, rows = torch.randint(ranks, (ranks, WANTED)), torch.randint(ROWS, (ranks, WANTED))


def refuses(words, action):
    try:
        action()
    except weft.Error as error:
        return words in str(error)
    return False


with weft.torch.Communicator(device=device) as comm:
    exchange = weft.torch.IndexedExchange(comm, owners[rank], rows[rank], ROWS)
    for dtype, shape in [(torch.float32, (128,)), (torch.float64, (3, 5)), (torch.float32, ())]:
        everything = torch.randn(ranks, ROWS, *shape, dtype=dtype, requires_grad=True)
        weights = torch.randn(ranks, WANTED, *shape, dtype=dtype)
        (everything[owners, rows] ** 2 * weights).sum().backward()
        x = everything[rank].detach().to(device).requires_grad_()
        y = exchange(x)
        assert torch.equal(y.cpu(), everything[owners[rank], rows[rank]])
        (gradient,) = torch.autograd.grad((y**2 * weights[rank].to(device)).sum(), x, create_graph=True)
        torch.testing.assert_close(gradient.cpu(), everything.grad[rank])
        gradient.sum().backward()
        expected = torch.zeros_like(everything).index_put((owners, rows), 2 * weights, accumulate=True)
        torch.testing.assert_close(x.grad.cpu(), expected[rank])
    counts = exchange.transpose(torch.ones(1, dtype=torch.int64, device=device).expand(WANTED))
    assert torch.equal(counts.cpu(), torch.bincount(rows[owners == rank], minlength=ROWS))
    assert refuses("must have 50 rows", lambda: exchange(torch.ones(3, 2, device=device)))
    assert refuses(
        "on rank 1, index 0 names row 50", lambda: weft.torch.IndexedExchange(comm, [0], [49 + (rank == 1)], ROWS)
    )
    dist.barrier()
assert refuses("is closed", lambda: exchange(torch.ones(ROWS, device=device)))
print("ok")

"""One of two ranks on the PyTorch back end, of which the second fails in several ways: backend_faults.py FOLDER."""

import contextlib
import os
import signal
import sys
import unittest
from datetime import timedelta

import torch
import torch.distributed as dist
import weft
import weft.torch
from weft import Chunk

RANK = int(os.environ["RANK"])
refused = unittest.TestCase().assertRaisesRegex


def check_a_users_plan():
    """In strict mode only the user's plan can serve, and it has no broadcast."""
    builder = weft.Builder("allreduce", 2, in_place=True)
    builder.move([Chunk(0, "input"), Chunk(1, "input")], [Chunk(0, "output"), Chunk(1, "output")], on=0)
    builder.finish().save(path := f"{sys.argv[1]}/plan.{RANK}.json")
    os.environ.update(WEFT_PLANS=path, WEFT_STRICT="1")
    group, x = dist.new_group(), torch.ones(5)
    del os.environ["WEFT_PLANS"], os.environ["WEFT_STRICT"]

    dist.all_reduce(x, group=group)
    assert x.eq(2).all()
    with refused(weft.Error, "WEFT_STRICT|strict"):
        dist.broadcast(x, 0, group)


def check_a_late_rank():
    """Under load, the timeout may already pass while the group is made."""
    dist.barrier()
    with refused(weft.Error, "timed out.*rank 1|set-up") if RANK == 0 else contextlib.suppress(weft.Error):
        group = dist.new_group(timeout=timedelta(seconds=2))
        if RANK == 0:
            dist.all_reduce(torch.ones(5), group=group)
    dist.barrier()


def check_open_transfers_do_not_keep_their_group():
    group = dist.new_group()
    dist.send(torch.ones(1), 0, group) if RANK else dist.recv(torch.ones(1), 1, group)
    if RANK == 0:
        works = [dist.irecv(torch.ones(1), 1, group), dist.isend(torch.ones(1), 1, group)]
        dist.destroy_process_group(group)
        del group
        for work in works:
            refused(weft.Error, "aborted", work.wait)
    dist.barrier()


def check_a_dead_rank():
    """It is missed by a channel in use, by one that it has never joined, and by DDP."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    dist.send(torch.ones(1), 0) if RANK else dist.recv(torch.ones(1), 1)
    works = [] if RANK else [dist.irecv(torch.ones(1), 1), dist.isend(torch.ones(1), 1)]
    with contextlib.suppress(weft.Error):
        dist.barrier()
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)

    refused(RuntimeError, "rank 1", loss.backward)
    refused(weft.Error, "rank 0.*the group's rank 1 sends as rank 0", works[0].wait)
    refused(weft.Error, "rank 1", works[1].wait)


dist.init_process_group("weft")
check_a_users_plan()
check_a_late_rank()
check_open_transfers_do_not_keep_their_group()
check_a_dead_rank()
print("rank 0 has passed", flush=True)

"""An ordinary PyTorch job, for torchrun: every collective, and DDP and FSDP on a small transformer.

Rank 0 prints one line of JSON with the losses. All ranks use the GPU that LOCAL_RANK names, modulo their number. With
`gloo` it runs on the CPU, which tests the script itself.
With `nccl kill`, rank 1 kills itself between two calls.
"""

import json
import os
import signal
import sys

import torch
import torch.distributed as dist

BACKEND = sys.argv[1] if len(sys.argv) > 1 else "nccl"
ON_GPU, STEPS = BACKEND == "nccl", 50
device = (
    torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()) if ON_GPU else torch.device("cpu")
)
if ON_GPU:
    torch.cuda.set_device(device)
dist.init_process_group(BACKEND, device_id=device if ON_GPU else None)
rank, ranks = dist.get_rank(), dist.get_world_size()


def data(owner, count=1001, dtype=torch.float32):
    return ((torch.arange(count, device=device) + owner) % 3 + 1).to(dtype)


def everyones(count=1001, dtype=torch.float32):
    return torch.stack([data(owner, count, dtype) for owner in range(ranks)])


def same(found, expected):
    torch.testing.assert_close(found, expected.to(found.dtype))


def reductions():
    ops = dist.ReduceOp
    for dtype in [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int32, torch.int64, torch.uint8]:
        every = everyones(dtype=torch.float64)
        cases = [(ops.SUM, every.sum(0)), (ops.MAX, every.amax(0)), (ops.MIN, every.amin(0))]
        if dtype.itemsize >= 4:
            cases.append((ops.PRODUCT, every.prod(0)))
        if ON_GPU and dtype in [torch.float32, torch.float64, torch.float16]:
            factors = [0.5, torch.tensor([0.5], dtype=dtype, device=device)]
            cases += [(ops.AVG, every.mean(0)), *[(dist._make_nccl_premul_sum(f), every.sum(0) / 2) for f in factors]]
        for op, expected in cases:
            dist.all_reduce(x := data(rank, dtype=dtype), op)
            same(x, expected)
            dist.reduce(x := data(rank, dtype=dtype), ranks - 1, op)
            same(x, expected if rank == ranks - 1 else x)
    dist.reduce_scatter_tensor(x := data(0, 7), data(rank, 7 * ranks))
    same(x, everyones(7 * ranks).sum(0).chunk(ranks)[rank])
    dist.reduce_scatter(x, list(data(rank, 7 * ranks).chunk(ranks)), ops.MAX)
    same(x, everyones(7 * ranks).amax(0).chunk(ranks)[rank])


def copies():
    dist.broadcast(x := data(rank), 1)
    same(x, data(1))
    dist.all_gather_into_tensor(x := torch.zeros(ranks * 1001, device=device), data(rank))
    same(x, everyones().flatten())
    dist.all_gather(parts := [data(0) for _ in range(ranks)], data(rank))
    same(torch.stack(parts), everyones())
    dist.gather(data(rank), parts := [data(0) for _ in range(ranks)] if rank == 0 else None)
    same(torch.stack(parts) if parts else everyones(), everyones())
    dist.scatter(x := data(0), list(everyones()) if rank == 0 else None)
    same(x, data(rank))
    dist.all_to_all_single(x := data(0, 7 * ranks), data(rank, 7 * ranks))
    same(x, everyones(7 * ranks)[:, 7 * rank : 7 * rank + 7].flatten())
    sent = [(rank + 2 * peer) % 3 * 5000 for peer in range(ranks)]
    received = [(peer + 2 * rank) % 3 * 5000 for peer in range(ranks)]
    dist.all_to_all_single(x := data(0, sum(received)), torch.cat([data(rank, n) for n in sent]), received, sent)
    same(x, torch.cat([data(peer, n) for peer, n in enumerate(received)]))
    receive = dist.P2POp(dist.irecv, x := data(0), (rank - 1) % ranks)
    for request in dist.batch_isend_irecv([receive, dist.P2POp(dist.isend, data(rank), (rank + 1) % ranks)]):
        request.wait()
    same(x, data((rank - 1) % ranks))
    dist.all_gather_object(objects := [None] * ranks, {"rank": rank})
    assert objects == [{"rank": each} for each in range(ranks)]
    dist.barrier()


def subgroups():
    groups = [dist.new_group(range(parity, ranks, 2)) for parity in range(2)]
    dist.all_reduce(x := data(rank), group=groups[rank % 2])
    same(x, everyones()[rank % 2 :: 2].sum(0))


def captured():
    graph, x = torch.cuda.CUDAGraph(), data(rank)
    with torch.cuda.graph(graph):
        dist.all_reduce(x)
    for turn in range(3):
        x.copy_(data(rank) + turn)
        graph.replay()
        same(x, everyones().sum(0) + turn * ranks)


def train(wrap):
    torch.manual_seed(0)
    layers = [torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True) for _ in range(2)]
    model = wrap(torch.nn.Sequential(torch.nn.Embedding(100, 128), *layers, torch.nn.Linear(128, 100)).to(device))
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.05), []
    torch.manual_seed(1 + rank)
    for _ in range(STEPS):
        tokens = torch.randint(100, (8, 32)).to(device)
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), (tokens.flatten() + 1) % 100)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    with torch.no_grad():
        answer = model(torch.arange(32, device=device)[None])
    dist.broadcast(first := answer.clone(), 0)
    assert torch.equal(answer, first), "the ranks' models have drifted apart"
    return {"losses": losses}


def shard(model):
    from torch.distributed.fsdp import fully_shard

    for layer in model:
        fully_shard(layer)
    return fully_shard(model)


def lose_a_rank():
    for call in range(100):
        if (rank, call) == (1, 10):
            os.kill(os.getpid(), signal.SIGKILL)
        dist.all_reduce(x := data(rank))
        x.cpu()
    sys.exit("no call failed")


if sys.argv[2:] == ["kill"]:
    lose_a_rank()
reductions()
copies()
subgroups()
if ON_GPU:
    captured()
results = {"ddp": train(torch.nn.parallel.DistributedDataParallel), "fsdp": train(shard)}
if rank == 0:
    print(json.dumps(results))
dist.destroy_process_group()

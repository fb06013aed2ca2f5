"""One of two ranks that run the back end's GPU half on the simulated GPU.

PyTorch cannot use that GPU. So stand-ins take the place of its streams, events and tensors, on the simulated driver.
"""

import contextlib
import ctypes
import os
import threading
import unittest
from ctypes import c_size_t
from datetime import timedelta
from unittest import mock

import dlpack_arrays
import torch
import torch.distributed as dist
import weft
import weft.torch
from dlpack_arrays import driver, made_by

GPU = torch.device("cuda", 0)
RANK = int(os.environ["RANK"])


class Event:
    def __init__(self):
        self.handle = made_by("cuEventCreate", 0)

    def query(self):
        return dlpack_arrays.library.cuEventQuery(self.handle) == 0


class Stream(dlpack_arrays.Stream):
    device = GPU

    def __init__(self, _gpu=0):
        super().__init__()
        self.cuda_stream = self.handle.value
        STREAMS.append(self)

    def record_event(self):
        event = Event()
        driver("cuEventRecord", event.handle, self.handle)
        return event

    def wait_event(self, event):
        driver("cuStreamWaitEvent", self.handle, event.handle, 0)

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def then(self, action):
        """Plays a kernel."""
        CALLBACKS.append(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: action() and None))
        driver("cuLaunchHostFunc", self.handle, CALLBACKS[-1], None)


class GpuTensor(torch.Tensor):
    """The simulated GPU's memory can be read by the host, which `host` does."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda = GPU, True

    def record_stream(self, stream):
        self.recorded = stream


def filled(value, elements=1000):
    address = made_by("cuMemAlloc_v2", c_size_t(4 * elements)).value
    host = torch.frombuffer((ctypes.c_float * elements).from_address(address), dtype=torch.float32).fill_(value)
    tensor = host.as_subclass(GpuTensor)
    tensor.host = host
    return tensor


@contextlib.contextmanager
def on_stream(stream):
    CURRENT.append(stream)
    try:
        yield
    finally:
        CURRENT.pop()


def is_capturing():
    status = ctypes.c_int()
    driver("cuStreamIsCapturing", CURRENT[-1].handle, ctypes.byref(status))
    return bool(status)


def values_after(stream, tensor):
    """What a kernel on that stream would find."""
    seen = []
    stream.then(lambda: seen.extend(tensor.host.unique().tolist()))
    stream.synchronize()
    return seen


class Streams(unittest.TestCase):
    def held_up(self, tensor, value):
        """Has the current stream fill the tensor, but only once the event that this returns has been set."""
        gate = threading.Event()
        self.addCleanup(gate.set)
        CURRENT[-1].then(gate.wait)
        CURRENT[-1].then(lambda: tensor.host.fill_(value) is None)
        return gate

    def test_an_asynchronous_call_follows_the_callers_stream_and_holds_it_up_only_when_awaited(self):
        x = filled(0)
        gate = self.held_up(x, RANK + 1)
        work = dist.all_reduce(x, async_op=True)
        self.assertIsNot(x.recorded, CURRENT[-1])
        with self.assertRaisesRegex(weft.Error, "has not ended"), on_stream(Stream()):
            work.wait(timedelta(milliseconds=10))

        # Until rank 1 opens its gate, rank 0's call cannot end, but its stream goes on.
        if RANK == 0:
            gate.set()
            self.assertEqual((values_after(CURRENT[-1], x), work.is_completed()), ([1], False))
        work.wait()
        dist.all_reduce(torch.zeros(1))
        gate.set()
        self.assertEqual((values_after(CURRENT[-1], x), work.is_completed()), ([3], True))

    def test_blocking_calls_on_different_streams_stay_in_order(self):
        x, other = filled(0), Stream()
        blocking = mock.Mock(asyncOp=False, reduceOp=dist.ReduceOp.SUM)
        gate = self.held_up(x, RANK + 1)
        dist.group.WORLD.allreduce([x], blocking)
        with on_stream(other):
            dist.group.WORLD.allreduce([x], blocking)
        gate.set()
        self.assertEqual(values_after(other, x), [6])
        self.assertFalse(hasattr(x, "recorded"))

    def test_long_sends_of_a_batch_pass_each_other(self):
        sent, received = filled(RANK + 1, 3_000_000), filled(0, 3_000_000)
        batch = [dist.P2POp(dist.isend, sent, 1 - RANK), dist.P2POp(dist.irecv, received, 1 - RANK)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        self.assertEqual(values_after(CURRENT[-1], received), [2 - RANK])

    def test_they_also_do_where_pytorch_does_not_announce_the_batch(self):
        deaf = {"_start_coalescing": mock.Mock(), "_end_coalescing": mock.Mock()}
        with mock.patch.multiple(weft.torch.ProcessGroup, **deaf):
            self.test_long_sends_of_a_batch_pass_each_other()

    def test_a_single_send_is_launched_without_a_wait(self):
        x = filled(RANK)
        dist.isend(x, 0) if RANK else dist.recv(x, 1)
        self.assertEqual(values_after(CURRENT[-1], x), [1])

    def test_a_barrier_waits_for_the_gpus_calls(self):
        x = filled(RANK + 1)
        dist.broadcast(x, 1, async_op=True)
        dist.barrier()
        self.assertEqual(x.host.unique().tolist(), [2])

    def test_calls_are_captured_and_replayed(self):
        x, gathered = filled(1), filled(0, 2000)

        def calls():
            dist.all_reduce(x)
            dist.all_gather_into_tensor(gathered, x)

        replay = CURRENT[-1].captured(calls)
        self.assertEqual(values_after(CURRENT[-1], x), [1])
        replay()
        replay()
        self.assertEqual(values_after(CURRENT[-1], gathered), [4])


dlpack_arrays.enter_gpu()
STREAMS, CALLBACKS = [], []
CURRENT = [Stream()]
stand_ins = {
    "Stream": Stream,
    "stream": on_stream,
    "current_stream": lambda _gpu=0: CURRENT[-1],
    "is_current_stream_capturing": is_capturing,
    "is_initialized": lambda: True,
    "synchronize": lambda _gpu=0: [stream.synchronize() for stream in STREAMS],
}
with mock.patch.multiple(torch.cuda, **stand_ins):
    dist.init_process_group("weft")
    dist.all_reduce(filled(0))  # which connects the GPUs
    if unittest.main(exit=False, failfast=True).result.wasSuccessful():
        dist.destroy_process_group()
        print(f"rank {RANK} has passed")

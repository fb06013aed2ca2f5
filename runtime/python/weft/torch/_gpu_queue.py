"""Puts the calls of a GPU communicator on streams, as PyTorch's NCCL back end does."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import weft
from weft import _library as c
from weft.torch._operations import Operations, Tensors
from weft.torch._work import Work

_POLL_SECONDS = 0.001


def _tensors_in(arguments: Sequence[Any]) -> Iterator[torch.Tensor]:
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from _tensors_in(argument)


class GpuWork(Work):
    """Waiting holds up the current stream. Only a wait with a timeout holds up the host."""

    def __init__(self, comm: weft.Communicator, outputs: Tensors, stream: Any) -> None:
        super().__init__(outputs)
        self._comm, self._stream = comm, stream
        self._event = stream.record_event()

    def is_completed(self) -> bool:
        return bool(self._event.query())

    def _wait(self, seconds: float | None) -> None:
        torch.cuda.current_stream(self._stream.device).wait_event(self._event)
        if seconds is None:
            return

        deadline = time.monotonic() + seconds
        while not self.is_completed():
            if time.monotonic() > deadline:
                raise weft.Error(f"the call has not ended after {seconds:g} s", c.ERROR_TIMEOUT)
            time.sleep(_POLL_SECONDS)
        self._comm.check()

    def _make_future(self) -> Any:
        # Such a future is set at once, and has its users' streams wait for the one on which it was set.
        future = torch.futures.Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):
            future.set_result(self.result())
        return future


class GpuQueue:
    """An asynchronous call runs on a stream of the queue's own, and any other on the caller's."""

    def __init__(self, comm: weft.Communicator) -> None:
        self._comm = comm
        self._own_stream = torch.cuda.Stream(comm.gpu)

    def _run(self, operation: Callable[..., None], arguments: Sequence[Any]) -> None:
        operations = Operations(self._comm)
        operation(operations, *arguments)
        operations.finish()

    def submit(
        self, outputs: Tensors, is_async: bool, operation: Callable[..., None], arguments: Sequence[Any]
    ) -> Work:
        """Launches a method of Operations, after all that the current stream holds."""
        current = torch.cuda.current_stream(self._comm.gpu)
        # The communicator orders eager calls across streams. Captured ones are in order only on a single stream.
        if not is_async and not torch.cuda.is_current_stream_capturing():
            self._run(operation, arguments)
            return GpuWork(self._comm, outputs, current)

        self._own_stream.wait_stream(current)
        with torch.cuda.stream(self._own_stream):
            self._run(operation, arguments)
        for tensor in _tensors_in(arguments):
            if tensor.is_cuda:
                tensor.record_stream(self._own_stream)

        work = GpuWork(self._comm, outputs, self._own_stream)
        if not is_async:
            work.wait()
        return work

    def synchronize(self) -> None:
        """Waits for the queue's calls and for the current stream, and raises the error of any call."""
        self._own_stream.synchronize()
        torch.cuda.current_stream(self._comm.gpu).synchronize()
        self._comm.check()

    def abort(self) -> None:
        self._comm.abort()

    def close(self) -> None:
        torch.cuda.synchronize(self._comm.gpu)
        self._comm.close()

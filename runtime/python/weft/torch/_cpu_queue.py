"""Runs the calls of a CPU communicator in order, and in the background unless their caller waits for them."""

import atexit
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch

import weft
from weft import _library as c
from weft.torch._joining import Check
from weft.torch._operations import Operations, Tensors
from weft.torch._work import Work

# For which a program's exit waits for calls that nobody has waited for.
_EXIT_GRACE_SECONDS = 2

_all_queues: "weakref.WeakSet[CpuQueue]" = weakref.WeakSet()


class CpuWork(Work):
    def __init__(
        self, owner: "CpuQueue", outputs: Tensors, operation: Callable[..., None], arguments: Sequence[Any]
    ) -> None:
        super().__init__(outputs)
        self.call: Any = operation, arguments
        self._owner = owner
        self._is_done = False
        # Held until the work is done. A lock is several times as quick as an Event.
        self._unfinished = threading.Lock()
        self._unfinished.acquire()
        self._signals: list[Any] = []  # futures that are still to be set

    def is_completed(self) -> bool:
        return self._is_done

    def finish(self) -> None:
        """Wakes those who wait, and runs the callbacks of its futures."""
        self.call = None
        self._is_done = True
        self._unfinished.release()
        self._set_signals()

    def _set_signals(self) -> None:
        """Two threads may be in here at once. Each signal is taken by one of them."""
        while self._signals:
            try:
                signal = self._signals.pop()
            except IndexError:
                return
            signal.set_result(None)

    def _wait(self, seconds: float | None) -> None:
        if seconds is None:
            self._owner.run_if_next(self)
        if self._is_done:
            return
        if not self._unfinished.acquire(timeout=seconds or -1):
            raise weft.Error(f"the call has not ended after {seconds:g} s", c.ERROR_TIMEOUT)
        self._unfinished.release()

    def _make_future(self) -> Any:
        # Only an exception from a callback makes a future fail in the eyes of PyTorch's C++.
        def outputs(_signal: object) -> list[torch.Tensor]:
            if self.error:
                raise self.error
            return self.result()

        signal = torch.futures.Future()
        future = signal.then(outputs)
        self._signals.append(signal)
        if self._is_done:
            self._set_signals()
        return future


class FinishedWork(Work):
    def is_completed(self) -> bool:
        return True

    def _wait(self, seconds: float | None) -> None:
        pass

    def _make_future(self) -> Any:
        future = torch.futures.Future()
        future.set_result(self.result())
        return future


class CpuQueue:
    """Its communicator is made by its first call, or by `connect`. `join` is given a check that fails on an abort."""

    def __init__(self, join: Callable[[Check], weft.Communicator]) -> None:
        self._join = join
        self._comm: weft.Communicator | None = None
        self._failure: weft.Error | None = None  # that keeps it from connecting

        self._waiting: deque[CpuWork] = deque()
        self._turn = threading.Lock()  # held by the thread that runs a call
        self._wakeups: queue.SimpleQueue[bool] = queue.SimpleQueue()  # False ends the worker
        self._worker = threading.Thread(target=self._serve, name="weft", daemon=True)
        self._worker.start()
        _all_queues.add(self)

    def check(self) -> None:
        """Raises the error that has ended the queue's communicator, if any."""
        if self._failure:
            raise self._failure
        if self._comm:
            self._comm.check()

    def connect(self) -> weft.Communicator:
        if not self._comm:
            self.check()
            try:
                self._comm = self._join(self.check)
            except weft.Error as failure:
                self._failure = failure
            self.check()
        assert self._comm
        return self._comm

    def _run(self, operation: Callable[..., None], arguments: Sequence[Any]) -> None:
        operations = Operations(self._comm or self.connect())
        operation(operations, *arguments)
        operations.finish()

    def _run_next(self) -> None:
        """The caller has taken the turn. It is given up before any callback runs, since that may make calls."""
        try:
            if not self._waiting:
                return
            work = self._waiting.popleft()
            try:
                self._run(*work.call)
            except BaseException as error:
                work.error = error
        finally:
            self._turn.release()
        work.finish()

    def _run_all(self) -> None:
        while self._waiting:
            self._turn.acquire()
            self._run_next()

    def _serve(self) -> None:
        while self._wakeups.get():
            self._run_all()

    def run_if_next(self, work: CpuWork) -> None:
        """A thread that would wait for the worker runs the call itself, which spares two switches of threads."""
        if not self._turn.acquire(blocking=False):
            return
        if self._waiting and self._waiting[0] is work:
            self._run_next()
        else:
            self._turn.release()

    def submit(
        self, outputs: Tensors, is_async: bool, operation: Callable[..., None], arguments: Sequence[Any]
    ) -> Work:
        """Runs a method of Operations. Its error is raised here or by its work."""
        if self._failure:
            raise self._failure
        if not is_async and self._turn.acquire(blocking=False):
            try:
                if not self._waiting:
                    self._run(operation, arguments)
                    return FinishedWork(outputs)
            finally:
                self._turn.release()

        work = CpuWork(self, outputs, operation, arguments)
        self._waiting.append(work)
        if threading.get_ident() == self._worker.ident:
            self._run_all()  # for a callback, which may go on to wait for this call's future
        else:
            self._wakeups.put(True)
        return work

    def is_idle(self) -> bool:
        return not self._waiting and not self._turn.locked()

    def abort(self) -> None:
        self._failure = self._failure or weft.Error("the process group has been aborted", c.ERROR_ABORTED)
        if self._comm:
            self._comm.abort()

    def end_worker(self, deadline: float) -> None:
        """Leaves the worker to itself if a call still waits for its peers at the deadline."""
        self._wakeups.put(False)
        self._worker.join(max(deadline - time.monotonic(), 0))
        if self.is_idle():
            self._worker.join()

    def close(self) -> None:
        """Waits for the calls that have been submitted, unless they have been aborted."""
        self._wakeups.put(False)
        if threading.get_ident() != self._worker.ident:
            self._worker.join()

        self._failure = weft.Error("the process group has been destroyed")
        if self._comm:
            self._comm.close()


@atexit.register
def _end_workers() -> None:
    """Python ends its remaining threads wherever they are, which aborts the process if that is in PyTorch's C++."""
    deadline = time.monotonic() + _EXIT_GRACE_SECONDS
    for each in list(_all_queues):
        each.end_worker(deadline)

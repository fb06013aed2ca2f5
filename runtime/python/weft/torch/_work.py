"""What the back end returns for a call."""

import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d

# Before this release, PyTorch's C++ does not keep the Python half of a work alive, and would wait for ever without it.
_NEEDS_KEEPING = torch.__version__ < "2.7"
_MOST_KEPT = 1024
_kept: dict[int, "Work"] = {}
_kept_lock = threading.Lock()


class Work(c10d.Work):
    """A subclass supplies `is_completed`, `_wait` and `_make_future`. The result is the list of the call's outputs."""

    error: BaseException | None = None

    def __init__(self, outputs: Sequence[torch.Tensor]) -> None:
        c10d.Work.__init__(self)
        self.outputs = outputs
        if _NEEDS_KEEPING:
            with _kept_lock:
                _kept[id(self)] = self
                if len(_kept) > _MOST_KEPT:
                    del _kept[next(iter(_kept))]

    def _release(self) -> None:
        if _NEEDS_KEEPING:
            with _kept_lock:
                _kept.pop(id(self), None)

    def _wait(self, seconds: float | None) -> None:
        raise NotImplementedError

    def _make_future(self) -> Any:
        raise NotImplementedError

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._wait(timeout.total_seconds() if timeout else None)
        self._release()
        if self.error:
            raise self.error
        return True

    def get_future(self) -> Any:
        self._release()
        return self._make_future()

    def synchronize(self) -> None:
        self.wait()

    def is_success(self) -> bool:
        return self.error is None

    def exception(self) -> BaseException | None:
        return self.error

    def result(self) -> list[torch.Tensor]:
        return list(self.outputs)


class Batch(Work):
    """The calls between `_start_coalescing` and `_end_coalescing`."""

    def __init__(self) -> None:
        self.parts: list[Work] = []
        self.held_back: list[tuple[torch.Tensor, int, bool]] = []  # a GPU's transfers: tensor, peer, and if it sends
        super().__init__([])
        self._release()  # since those releases ask for a batch only from Python, and may never wait for it

    def add(self, part: Work) -> None:
        self.parts.append(part)
        self.outputs = [*self.outputs, *part.outputs]

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self.parts)

    def _wait(self, seconds: float | None) -> None:
        for part in self.parts:
            part.wait(timedelta(seconds=seconds) if seconds else None)

    def _make_future(self) -> Any:
        def outputs(collected: Any) -> list[torch.Tensor]:
            return [output for future in collected.value() for output in future.wait()]

        return torch.futures.collect_all([part.get_future() for part in self.parts]).then(outputs)

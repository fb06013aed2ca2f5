"""A communicator for the ranks of a torch.distributed group."""

import math
from collections.abc import Sequence
from ctypes import c_void_p
from typing import Any

import torch
import torch.distributed

import weft
from weft.torch import _operators


class Communicator(weft.Communicator):
    """The ranks of a torch.distributed group, which all make it. By default it uses the current GPU, if any.

    It takes the other options of weft.Communicator too.
    """

    def __init__(self, group: Any = None, device: torch.device | str | None = None, **options: Any) -> None:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if chosen.type == "cuda" and chosen.index is None:
            chosen = torch.device("cuda", torch.cuda.current_device())

        # Rank 0 makes the id, and torch.distributed carries it to the others.
        rank, ranks = torch.distributed.get_rank(group), torch.distributed.get_world_size(group)
        ids = [b""] * ranks
        torch.distributed.all_gather_object(ids, b"" if rank else weft.unique_id(), group)

        super().__init__(ids[0], rank, ranks, backend=chosen.type, device=chosen.index, **options)

    def _adopt(self, handle: c_void_p) -> None:
        super()._adopt(handle)
        self.device = torch.device(self._device)
        self._key = _operators.new_key(self)

    def _empty_like(self, x: Any) -> Any:
        return torch.empty_like(x) if isinstance(x, torch.Tensor) else super()._empty_like(x)

    def _launch_norm(
        self, arrays: Sequence[Any], eps: float, bias: float, plan: int, any_sum_order: bool, stream: Any
    ) -> None:
        """The custom operator takes only tensors, on the current stream."""
        if stream is None and all(array is None or isinstance(array, torch.Tensor) for array in arrays):
            torch.ops.weft.allreduce_rmsnorm(self._key, eps, bias, plan, any_sum_order, *arrays)
        else:
            self._launch_norm_now(arrays, eps, bias, plan, any_sum_order, stream)

    _launch_norm_now = weft.Communicator._launch_norm

    def next_stream(self) -> int:
        """Returns the current stream, having made it wait for the stream of the last call."""
        return 0 if self.gpu is None else self._stream(torch.cuda.current_stream(self.device))

    def zeros(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """A tensor in memory from `allocate`, which peers read and write in place."""
        size = math.prod(shape) * torch.empty(0, dtype=dtype).element_size()
        if not size:
            return torch.zeros(shape, dtype=dtype, device=self.device)

        memory = self.allocate(size)
        if self.gpu is None:
            return torch.frombuffer(memory, dtype=torch.uint8).view(dtype).view(shape)
        return torch.as_tensor(memory, device=self.device).view(dtype).view(shape)

    def close(self) -> None:
        """Waits for the GPU, since the rank's calls must be complete, and then frees the communicator."""
        if self.gpu is not None:
            torch.cuda.synchronize(self.device)
        super().close()

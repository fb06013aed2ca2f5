"""A communicator for the ranks of a torch.distributed group."""

import math
from collections.abc import Sequence
from ctypes import c_void_p
from typing import Any

import torch
import torch.distributed

import weft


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

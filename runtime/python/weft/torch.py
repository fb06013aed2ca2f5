"""The indexed exchange as a PyTorch autograd function."""

import math
from typing import Any

import torch
import torch.distributed

import weft

_TYPES = {
    "int8": "i8",
    "uint8": "u8",
    "int32": "i32",
    "uint32": "u32",
    "int64": "i64",
    "uint64": "u64",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
}


class Communicator(weft.Communicator):
    """The ranks of a torch.distributed group, which all make it. By default it uses the current GPU, if any."""

    def __init__(
        self, group: Any = None, device: torch.device | str | None = None, *, blocks: int = 0, timeout: float = 0
    ) -> None:
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if self.device.type == "cuda" and self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())
        self._stream: Any = None  # of the last eager call

        # Rank 0 makes the id, and torch.distributed carries it to the others.
        rank, ranks = torch.distributed.get_rank(group), torch.distributed.get_world_size(group)
        ids = [b""] * ranks
        torch.distributed.all_gather_object(ids, b"" if rank else weft.unique_id(), group)

        super().__init__(
            ids[0], rank, ranks, backend=self.device.type, device=self.device.index, blocks=blocks, timeout=timeout
        )

    def next_stream(self) -> int:
        """Returns the current stream, having made it wait for the stream of the last call."""
        if self.device.type != "cuda":
            return 0

        stream = torch.cuda.current_stream(self.device)
        # A capture cannot wait for what is outside it.
        if not torch.cuda.is_current_stream_capturing():
            if self._stream is not None and self._stream != stream:
                stream.wait_stream(self._stream)
            self._stream = stream
        return int(stream.cuda_stream)

    def close(self) -> None:
        """Waits for the GPU, since the rank's calls must be complete, and then frees the communicator."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        super().close()


class IndexedExchange:
    """`exchange(x)[i]` is row `rows[i]` of the x of rank `ranks[i]`. Its gradient is `transpose`, and the reverse.

    All ranks make it, and call it in the same order; so either all differentiate a call or none does.
    """

    def __init__(self, comm: Communicator, ranks: torch.Tensor, rows: torch.Tensor, own_rows: int) -> None:
        self.comm = comm
        self._plan = weft.Exchange(
            comm,
            torch.as_tensor(ranks).flatten().tolist(),
            torch.as_tensor(rows).flatten().tolist(),
            own_rows,
            comm.next_stream(),
        )

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return _Function.apply(x, self, False)

    def transpose(self, y: torch.Tensor) -> torch.Tensor:
        """Each row of the result is the sum, in a fixed order, of the rows of all ranks' y that name it."""
        return _Function.apply(y, self, True)

    def _run(self, source: torch.Tensor, transposed: bool) -> torch.Tensor:
        source_rows = self._plan.count if transposed else self._plan.own_rows
        result_rows = self._plan.own_rows if transposed else self._plan.count
        kind = _TYPES.get(str(source.dtype).removeprefix("torch."))
        if source.dim() < 1 or len(source) != source_rows:
            raise weft.Error(f"the tensor has shape {tuple(source.shape)}, but must have {source_rows} rows")
        if source.device != self.comm.device:
            raise weft.Error(f"the tensor is on {source.device}, but the communicator on {self.comm.device}")
        if not kind:
            raise weft.Error(f"rows of {source.dtype} cannot be exchanged")

        source = source.contiguous()
        result = source.new_empty((result_rows, *source.shape[1:]))
        self._plan.run(
            source.data_ptr(),
            result.data_ptr(),
            math.prod(source.shape[1:]),
            kind,
            transposed=transposed,
            stream=self.comm.next_stream(),
        )
        return result


class _Function(torch.autograd.Function):
    """The exchange is linear, so the gradient of each direction is the other direction."""

    @staticmethod
    def forward(context: Any, source: torch.Tensor, exchange: IndexedExchange, transposed: bool) -> torch.Tensor:
        context.exchange, context.transposed = exchange, transposed
        return exchange._run(source, transposed)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _Function.apply(gradient, context.exchange, not context.transposed), None, None

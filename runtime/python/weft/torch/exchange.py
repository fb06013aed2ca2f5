"""The indexed exchange as a PyTorch autograd function."""

import math
from typing import Any

import torch

import weft
from weft import _arrays, _library
from weft.torch.communicator import Communicator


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
        kind = _arrays.torch_type(source.dtype)
        if source.dim() < 1 or len(source) != source_rows:
            raise weft.Error(f"the tensor has shape {tuple(source.shape)}, but must have {source_rows} rows")
        if source.device != self.comm.device:
            raise weft.Error(f"the tensor is on {source.device}, but the communicator on {self.comm.device}")
        if kind not in _library.TYPES:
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

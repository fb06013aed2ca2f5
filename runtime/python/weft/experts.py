"""Dispatch and combine for a mixture of experts, on arrays that the caller provides."""

from collections.abc import Sequence
from ctypes import byref, c_void_p
from typing import Any

from weft import _library as c
from weft._arrays import Array
from weft._collectives import plan_address
from weft._norm import FP8_TYPES, require_layout
from weft.communicator import Communicator
from weft.plans import Plan

# With fp8, so many columns share a scale.
_SCALE_COLUMNS = 128


class Experts:
    """All ranks make one alike, and call it in the same order. docs/inference.md describes the arrays.

    `rows_shape`, `scales_shape`, `counts_shape` and `handle_shape` are those of a dispatch's outputs.
    """

    def __init__(
        self,
        comm: Communicator,
        *,
        experts: int,
        max_tokens: int,
        hidden: int,
        top_k: int,
        type: str,
        fp8: bool = False,
        round_scales: bool = False,
        plan: Plan | None = None,
    ) -> None:
        sizes = {"experts": experts, "max_tokens": max_tokens, "hidden": hidden, "top_k": top_k}
        for name, size in sizes.items():
            if c.integer(size) < 1:
                raise c.Error(f"{name} is {size}, but must be at least 1")
        options = c.ExpertsOptions(
            plan=plan_address(plan), type=c.choice(type, c.TYPES), as_fp8=fp8, rounds_scales=round_scales, **sizes
        )

        self._handle = c_void_p()
        comm._call("experts_create", comm._handle, byref(options), byref(self._handle))
        comm._own(self, c.library().weft_experts_destroy, self._handle)

        self.comm, self.hidden, self.top_k, self.type, self.fp8 = comm, hidden, top_k, type, fp8
        self.counts_shape = (experts // comm.ranks,)
        self.rows_shape = (*self.counts_shape, comm.ranks * max_tokens, hidden)
        self.scales_shape = (*self.counts_shape, -(-hidden // _SCALE_COLUMNS), comm.ranks * max_tokens)
        self.handle_shape = (c.library().weft_experts_handle_bytes(self._handle) // 4,)

    def dispatch(
        self, x: Any, topk_idx: Any, rows: Any, counts: Any, handle: Any, scales: Any = None, *, stream: Any = None
    ) -> None:
        """Writes `rows`, `counts`, `handle` and with fp8 `scales`. The counts and the handle are of i32."""
        on = self.comm._stream(stream, x)
        tokens = self._tokens(x, "input", self.type, self.hidden, on)
        count = tokens.shape[0]

        arrays = {
            "input": tokens,
            "experts": self._array(topk_idx, "topk_idx", ["i64"], (count, self.top_k), on),
            "rows": self._array(rows, "rows", FP8_TYPES if self.fp8 else [self.type], self.rows_shape, on, True),
            "counts": self._array(counts, "counts", ["i32"], self.counts_shape, on, True),
            "handle": self._array(handle, "handle", ["i32"], self.handle_shape, on, True),
        }
        if self.fp8:
            arrays["scales"] = self._array(scales, "scales", ["f32"], self.scales_shape, on, True)

        call = c.DispatchCall(tokens=count, **{name: array.address for name, array in arrays.items()})
        self.comm._call("experts_dispatch", self._handle, byref(call), c_void_p(on))

    def combine(self, rows: Any, topk_weights: Any, handle: Any, output: Any, *, stream: Any = None) -> None:
        """Writes each token's weighted sum of its experts' rows to `output`."""
        on = self.comm._stream(stream, rows)
        weights = self._tokens(topk_weights, "topk_weights", "f32", self.top_k, on)
        count = weights.shape[0]

        arrays = {
            "weights": weights,
            "rows": self._array(rows, "rows", [self.type], self.rows_shape, on),
            "handle": self._array(handle, "handle", ["i32"], self.handle_shape, on),
            "output": self._array(output, "output", [self.type], (count, self.hidden), on, True),
        }
        call = c.CombineCall(tokens=count, **{name: array.address for name, array in arrays.items()})
        self.comm._call("experts_combine", self._handle, byref(call), c_void_p(on))

    def _tokens(self, array: Any, name: str, type: str, width: int, stream: int) -> Array:
        """Describes an array that has a row for each of any number of tokens."""
        described = self.comm._array(array, name, stream)
        require_layout(described, name, [type], (described.shape[0] if described.shape else 1, width))
        return described

    def _array(
        self, array: Any, name: str, types: Sequence[str], shape: Sequence[int], stream: int, writable: bool = False
    ) -> Array:
        described = self.comm._array(array, name, stream, writable=writable)
        require_layout(described, name, types, shape)
        return described

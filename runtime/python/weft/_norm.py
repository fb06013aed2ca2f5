"""The allreduce with a residual and RMSNorm in its launch."""

import math
import sys
from collections.abc import Sequence
from ctypes import byref, c_void_p
from typing import Any

from weft import _library as c
from weft._arrays import Array
from weft._collectives import plan_address
from weft._rank import Rank
from weft.plans import Plan

# Libraries that lack fp8 hold it as bytes.
FP8_TYPES = ("e4m3", "u8")


def require_layout(array: Array, name: str, types: Sequence[str], shape: Sequence[int]) -> None:
    if array.type not in types:
        raise c.Error(f"the {name} has type {array.type}, but must have {' or '.join(types)}")
    if tuple(array.shape) != tuple(shape):
        raise c.Error(f"the {name} has shape {tuple(array.shape)}, but must have {tuple(shape)}")


def _require_floats(array: Array, name: str, count: int) -> None:
    if (array.type, array.elements) != ("f32", count):
        raise c.Error(f"the {name} has {array.elements} of {array.type}, but must have {count} of f32")


class Norm(Rank):
    def allreduce_rmsnorm(
        self,
        x: Any,
        residual: Any,
        gamma: Any,
        eps: float,
        *,
        bias: float = 0.0,
        output: Any = None,
        residual_output: Any = None,
        quantised: Any = None,
        static_scale: Any = None,
        token_scales: Any = None,
        plan: Plan | None = None,
        any_sum_order: bool = False,
        stream: Any = None,
    ) -> tuple[Any, Any]:
        """Returns y and r, where r is the sum of all ranks' x plus the residual, and y is its RMSNorm.

        Without `output` and `residual_output` it makes new arrays. `quantised` also gets y as e4m3, by a
        `static_scale` or by scales that go to `token_scales`. docs/inference.md has the arithmetic.
        """
        y = self._empty_like(x) if output is None else output
        r = self._empty_like(x) if residual_output is None else residual_output
        arrays = x, residual, gamma, y, r, quantised, static_scale, token_scales
        self._launch_norm(arrays, eps, bias, plan_address(plan), any_sum_order, stream)
        return y, r

    def _empty_like(self, x: Any) -> Any:
        library = sys.modules[type(x).__module__.partition(".")[0]]
        if not hasattr(library, "empty_like"):
            raise c.Error(f"weft cannot make an array like a {type(x).__name__}; pass output and residual_output")
        return library.empty_like(x)

    def _launch_norm(
        self, arrays: Sequence[Any], eps: float, bias: float, plan: int, any_sum_order: bool, stream: Any
    ) -> None:
        """`arrays` are in the order of NORM_ARRAYS."""
        handle = self._stream(stream, arrays[0])
        described = {
            name: self._array(array, name, handle, writable=name in c.NORM_OUTPUTS)
            for name, array in zip(c.NORM_ARRAYS, arrays, strict=True)
            if array is not None or name in ("input", "gamma")
        }
        rows = described["input"]
        if not rows.shape:
            raise c.Error("the input has no dimension to normalise")
        tokens, hidden = math.prod(rows.shape[:-1]), rows.shape[-1]

        for name, array in described.items():
            if name in ("static_scale", "token_scales"):
                _require_floats(array, name, 1 if name == "static_scale" else tokens)
            else:
                types = FP8_TYPES if name == "quantised" else [rows.type]
                require_layout(array, name, types, [hidden] if name == "gamma" else rows.shape)

        call = c.RmsnormCall(
            plan=plan,
            tokens=tokens,
            hidden=hidden,
            type=c.choice(rows.type, c.TYPES),
            eps=eps,
            bias=bias,
            any_sum_order=any_sum_order,
            **{name: array.address for name, array in described.items()},
        )
        self._call("allreduce_rmsnorm", self._handle, byref(call), c_void_p(handle))

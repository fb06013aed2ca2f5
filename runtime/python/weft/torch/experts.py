"""Dispatch and combine for a mixture of experts, on PyTorch's tensors."""

import functools
from typing import Any

import torch

import weft
from weft._arrays import torch_type
from weft.torch import _operators

# Releases of PyTorch before 2.1 hold fp8 as bytes.
FP8 = getattr(torch, "float8_e4m3fn", torch.uint8)


class ExpertExchange:
    """All ranks make one alike, and call it in the same order. Layers of one shape can share it.

    It takes its memory in the first dispatch with each K, the number of experts that a token chooses.
    """

    def __init__(
        self,
        comm: weft.Communicator,
        *,
        experts: int,
        max_tokens: int,
        hidden: int,
        dtype: torch.dtype = torch.bfloat16,
        fp8: bool = False,
        round_scales: bool = False,
        plan: weft.Plan | None = None,
    ) -> None:
        self.comm, self.hidden, self.dtype, self.fp8 = comm, hidden, dtype, fp8
        self._key = _operators.new_key(self)
        self._by_top_k: dict[int, weft.Experts] = {}
        self._make = functools.partial(
            weft.Experts,
            comm,
            experts=experts,
            max_tokens=max_tokens,
            hidden=hidden,
            type=torch_type(dtype),
            fp8=fp8,
            round_scales=round_scales,
            plan=plan,
        )

        # A dispatch may be captured, so this is the place to free the exchanges that have been dropped.
        comm._free_dropped()

        # The smallest exchange of this kind shows now whether the arguments are good.
        self._make(top_k=1, max_tokens=min(max_tokens, 1))

    def dispatch(self, x: torch.Tensor, topk_idx: torch.Tensor) -> tuple[Any, torch.Tensor, torch.Tensor]:
        """Returns the rows [E / N, N * M, H] of this rank's experts, their counts [E / N], and a handle for `combine`.

        With fp8, the rows are a pair of values and of scales [E / N, N * M, ceil(H / 128)].
        """
        rows, scales, counts, handle = torch.ops.weft.dispatch_to_experts(self._key, x, topk_idx)
        return (rows, scales.transpose(1, 2)) if self.fp8 else rows, counts, handle

    def combine(
        self, rows: torch.Tensor, topk_weights: torch.Tensor, handle: torch.Tensor, output: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Returns [T, H]: for each token, the sum in f32 of its experts' rows times their weights."""
        if output is None:
            output = rows.new_empty((*topk_weights.shape[:1], self.hidden))
        torch.ops.weft.combine_from_experts(self._key, rows, topk_weights, handle, output)
        return output

    def _for_choices(self, choices: torch.Tensor, name: str) -> weft.Experts:
        if choices.dim() != 2:
            raise weft.Error(f"the {name} has shape {tuple(choices.shape)}, but must be [tokens, K]")

        top_k = int(choices.shape[1])
        if top_k not in self._by_top_k:
            self._by_top_k[top_k] = self._make(top_k=top_k)
        return self._by_top_k[top_k]

    def _outputs_of_dispatch(self, x: torch.Tensor, topk_idx: torch.Tensor) -> tuple[torch.Tensor, ...]:
        experts = self._for_choices(topk_idx, "topk_idx")
        return (
            x.new_empty(experts.rows_shape, dtype=FP8 if self.fp8 else self.dtype),
            x.new_empty(experts.scales_shape if self.fp8 else 0, dtype=torch.float32),
            x.new_empty(experts.counts_shape, dtype=torch.int32),
            x.new_empty(experts.handle_shape, dtype=torch.int32),
        )

    def _dispatch_now(self, x: torch.Tensor, topk_idx: torch.Tensor) -> tuple[torch.Tensor, ...]:
        rows, scales, counts, handle = self._outputs_of_dispatch(x, topk_idx)
        self._for_choices(topk_idx, "topk_idx").dispatch(x, topk_idx, rows, counts, handle, scales)
        return rows, scales, counts, handle

    def _combine_now(
        self, rows: torch.Tensor, topk_weights: torch.Tensor, handle: torch.Tensor, output: torch.Tensor
    ) -> None:
        self._for_choices(topk_weights, "topk_weights").combine(rows, topk_weights, handle, output)

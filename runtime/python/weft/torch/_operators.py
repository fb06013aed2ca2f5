"""The fused norm, dispatch and combine as custom operators, which torch.compile traces as single nodes.

An operator takes only tensors and numbers, so its communicator or exchange goes by a key.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch

_owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_keys = itertools.count()
_library = torch.library.Library("weft", "DEF")


def new_key(owner: object) -> int:
    key = next(_keys)
    _owners[key] = owner
    return key


def _define(schema: str, run: Callable[..., object], trace: Callable[..., object]) -> None:
    """`trace` gets tensors without memory, and gives those that `run` would."""
    name = schema.partition("(")[0]
    _library.define(schema)
    _library.impl(name, run, "CompositeExplicitAutograd")
    _library.impl(name, trace, "Meta")


def _writes_only_its_arguments(*arguments: Any) -> None:
    return None


def _run_norm(comm: int, eps: float, bias: float, plan: int, any_sum_order: bool, *arrays: Any) -> None:
    _owners[comm]._launch_norm_now(arrays, eps, bias, plan, any_sum_order, None)


_define(
    "allreduce_rmsnorm(int comm, float eps, float bias, int plan, bool any_sum_order, Tensor x, Tensor? residual,"
    " Tensor gamma, Tensor(a!) output, Tensor(b!) residual_output, Tensor(c!)? quantised, Tensor? static_scale,"
    " Tensor(d!)? token_scales) -> ()",
    _run_norm,
    _writes_only_its_arguments,
)

_define(
    "dispatch_to_experts(int exchange, Tensor x, Tensor topk_idx) -> (Tensor, Tensor, Tensor, Tensor)",
    lambda exchange, x, topk_idx: _owners[exchange]._dispatch_now(x, topk_idx),
    lambda exchange, x, topk_idx: _owners[exchange]._outputs_of_dispatch(x, topk_idx),
)

_define(
    "combine_from_experts(int exchange, Tensor rows, Tensor topk_weights, Tensor handle, Tensor(a!) output) -> ()",
    lambda exchange, *tensors: _owners[exchange]._combine_now(*tensors),
    _writes_only_its_arguments,
)

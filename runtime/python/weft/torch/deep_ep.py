"""The exchange with experts behind the low-latency methods of DeepEP's `Buffer`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import weft
from weft.torch.experts import ExpertExchange


class Handle(NamedTuple):
    """DeepEP's handle also ends with these three sizes."""

    routing: torch.Tensor
    exchange: ExpertExchange
    max_tokens: int
    hidden: int
    experts: int


class Event:
    """A call is whole on the stream that it was made on, so this is its end there."""

    def __init__(self, device: torch.device, is_wanted: bool) -> None:
        self.event = torch.cuda.current_stream(device).record_event() if is_wanted and device.type == "cuda" else None

    def current_stream_wait(self) -> None:
        if self.event:
            self.event.wait()


def _receive() -> None:
    """DeepEP's hook launches the receiving half of a call. Here that has been launched already."""


def _refuse(**options: object) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise weft.Error(f"weft does not have DeepEP's option {name}")


class Buffer:
    """It needs no sizes, since it makes an exchange for each shape that it is called with."""

    def __init__(self, comm: weft.Communicator) -> None:
        self.comm, self.rank, self.group_size = comm, comm.rank, comm.ranks
        self._exchanges: dict[tuple[object, ...], ExpertExchange] = {}

    def low_latency_dispatch(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: torch.Tensor | None = None,
        dispatch_wait_recv_cost_stats: torch.Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
    ) -> tuple[Any, torch.Tensor, Handle, Event, Callable[[], None] | None]:
        """Returns the rows, or with fp8 the rows and their scales; the counts; a handle; an event; and a hook."""
        _refuse(use_ue8m0=use_ue8m0, dispatch_wait_recv_cost_stats=dispatch_wait_recv_cost_stats)
        max_tokens, hidden = num_max_dispatch_tokens_per_rank, x.shape[-1]
        options = {
            "experts": num_experts,
            "max_tokens": max_tokens,
            "hidden": hidden,
            "dtype": x.dtype,
            "fp8": use_fp8,
            "round_scales": use_fp8 and round_scale,
        }
        shape = tuple(options.values())
        if shape not in self._exchanges:
            self._exchanges[shape] = ExpertExchange(self.comm, **options)

        rows, counts, routing = self._exchanges[shape].dispatch(x, topk_idx)
        if cumulative_local_expert_recv_stats is not None:
            cumulative_local_expert_recv_stats += counts

        handle = Handle(routing, self._exchanges[shape], max_tokens, hidden, num_experts)
        return rows, counts, handle, Event(x.device, async_finish), _receive if return_recv_hook else None

    def low_latency_combine(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        topk_weights: torch.Tensor,
        handle: Handle,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: torch.Tensor | None = None,
        combine_wait_recv_cost_stats: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, Event, Callable[[], None] | None]:
        """Returns the combined tokens, an event and a hook. The routing is the handle's, so `topk_idx` is not read."""
        _refuse(use_logfmt=use_logfmt, zero_copy=zero_copy, combine_wait_recv_cost_stats=combine_wait_recv_cost_stats)
        combined = handle.exchange.combine(x, topk_weights, handle.routing, out)
        return combined, Event(x.device, async_finish), _receive if return_recv_hook else None

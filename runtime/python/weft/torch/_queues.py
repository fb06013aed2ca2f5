"""The communicators behind one process group, each with its queue of calls."""

import threading
from typing import Any

import torch

import weft
from weft.torch._cpu_queue import CpuQueue
from weft.torch._gpu_queue import GpuQueue
from weft.torch._joining import Check, MeetingPlace

# A channel's communicator makes no collective calls, and a rank may have many of them.
_CHANNEL_SCRATCH_BYTES = 4 << 20


class Queues:
    """The CPU's communicator is made at once, and the GPU's by the first call on a GPU.

    A send on the CPU holds up its thread until it is received. So that it holds up nothing else, each direction between
    two ranks gets a channel on its first use: a communicator of those two, with a queue of its own.
    """

    def __init__(self, store: Any, rank: int, ranks: int, timeout: float) -> None:
        self._join = MeetingPlace(store, rank, timeout).join
        self._rank, self._ranks = rank, ranks
        self._lock = threading.Lock()  # for making a queue
        self._channels: dict[tuple[int, bool], CpuQueue] = {}
        self._gpu: GpuQueue | None = None

        self.cpu = CpuQueue(lambda check: self._join("the group", list(range(ranks)), check, backend="cpu"))
        try:
            self.cpu.connect()
        except BaseException:
            self.cpu.close()
            raise

    def of(self, tensor: torch.Tensor) -> CpuQueue | GpuQueue:
        """The CPU's communicator refuses a tensor of any other device, and the GPU's one of another GPU."""
        if not tensor.is_cuda:
            return self.cpu
        with self._lock:
            if not self._gpu:
                everyone, gpu = list(range(self._ranks)), tensor.device.index
                self._gpu = GpuQueue(
                    self._join("the group's GPUs", everyone, self.cpu.check, backend="cuda", device=gpu)
                )
            return self._gpu

    def channel(self, peer: int, sends: bool) -> CpuQueue:
        if not 0 <= peer < self._ranks or peer == self._rank:
            raise weft.Error(
                f"peer {peer} is none of the other ranks of the group, in which this is {self._rank} of {self._ranks}"
            )
        with self._lock:
            if (peer, sends) not in self._channels:
                self.cpu.check()
                self._channels[peer, sends] = self._make_channel(*((self._rank, peer) if sends else (peer, self._rank)))
            return self._channels[peer, sends]

    def _make_channel(self, sender: int, receiver: int) -> CpuQueue:
        name = f"the sends from rank {sender} to rank {receiver}"

        def join(check_channel: Check) -> weft.Communicator:
            def check() -> None:
                check_channel()
                self.cpu.check()

            return self._join(
                name, [sender, receiver], check, backend="cpu", name=name, scratch_bytes=_CHANNEL_SCRATCH_BYTES
            )

        return CpuQueue(join)

    def synchronize_gpu(self) -> None:
        if self._gpu:
            self._gpu.synchronize()

    def _all(self) -> list[CpuQueue | GpuQueue]:
        return [*self._channels.values(), *([self._gpu] if self._gpu else []), self.cpu]

    def abort(self) -> None:
        for queue in self._all():
            queue.abort()

    def close(self) -> None:
        """Waits for the collectives. A send or a receive that is still open may never be matched, so it is aborted."""
        for channel in self._channels.values():
            if not channel.is_idle():
                channel.abort()
        for queue in self._all():
            queue.close()

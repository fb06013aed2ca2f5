"""The back end "weft" of torch.distributed.

It is a subclass in Python, so it needs no compiler. PyTorch has renamed several methods over its releases, and they are
here under each of their names.
"""

import inspect
import types
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed
from torch import Tensor

import weft
from weft.torch._operations import Operations, Tensors, reduction_of
from weft.torch._queues import Queues
from weft.torch._work import Batch, Work

NAME = "weft"

_BATCH_CODE = inspect.unwrap(torch.distributed.distributed_c10d.batch_isend_irecv).__code__


def _only(items: Sequence[Any]) -> Any:
    """PyTorch passes lists, from the days when one process drove several GPUs."""
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise weft.Error(f"a rank passes one tensor or list to a call, not {len(items)}")
    return items[0]


def _awaited(argument: Any) -> Any:
    """Replaces each result of a functional collective, which only stands for a tensor, by that tensor."""
    if isinstance(argument, list | tuple):
        return [_awaited(item) for item in argument]
    return argument.trigger_wait() if hasattr(argument, "trigger_wait") else argument


def _enclosing_batch() -> Sequence[Any]:
    """The operations of the batch_isend_irecv that this thread is in, if any.

    From 2.7 on, several releases announce a batch only to PyTorch's own class, and not to a subclass. Its sends would
    then run one by one on the GPU, and wait for each other. Only the stack tells of the batch there.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not _BATCH_CODE:
        frame = frame.f_back
    operations: Sequence[Any] = frame.f_locals["p2p_op_list"] if frame else ()
    return operations


def _root(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


class ProcessGroup(torch.distributed.ProcessGroup):
    """Serves tensors on the CPU, and on one GPU for each rank."""

    def __init__(self, store: Any, rank: int, ranks: int, timeout: timedelta) -> None:
        super().__init__(rank, ranks)
        self._queues = Queues(store, rank, ranks, timeout.total_seconds())
        self._batch: Batch | None = None
        self._unannounced: tuple[Sequence[Any], Batch] | None = None  # a batch, with the operations that it is for
        self._name = self._description = ""

        # Older releases destroy a group by dropping it. At exit, the library tells the peers by itself.
        self._close = weakref.finalize(self, self._queues.close)
        self._close.atexit = False

    def _submit(
        self, like: Tensor, outputs: Tensors, opts: Any, operation: Callable[..., None], *arguments: Any
    ) -> Work:
        """Queues a method of Operations for the device of `like`. Older releases do not say if the caller will wait."""
        if type(like) is not Tensor:
            arguments = _awaited(arguments)
        work = self._queues.of(like).submit(outputs, getattr(opts, "asyncOp", True), operation, arguments)
        if self._batch:
            self._batch.add(work)
        return work

    def _submit_each(
        self, outputs: Tensors, opts: Any, operation: Callable[..., None], *columns: Sequence[Any]
    ) -> Work:
        """Runs an operation on the first item of each column, then on the second, and so on, in one launch."""
        if not outputs or len({len(column) for column in columns}) != 1:
            raise weft.Error("a coalesced call needs as many outputs as inputs, and at least one")
        return self._submit(outputs[0], outputs, opts, Operations.each, operation, list(zip(*columns, strict=True)))

    # Collectives.

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work:
        tensor = _only(tensors)
        return self._submit(tensor, [tensor], opts, Operations.allreduce, tensor, reduction_of(opts))

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._submit_each(tensors, opts, Operations.allreduce, tensors, [reduction_of(opts)] * len(tensors))

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        tensor = _only(tensors)
        return self._submit(tensor, [tensor], opts, Operations.reduce, tensor, _root(opts), reduction_of(opts))

    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work:
        tensor = _only(tensors)
        return self._submit(tensor, [tensor], opts, Operations.broadcast, tensor, _root(opts))

    def allgather(self, output_tensors: Sequence[Tensors], input_tensors: Tensors, opts: Any = None) -> Work:
        outputs, input = list(_only(output_tensors)), _only(input_tensors)
        return self._submit(input, outputs, opts, Operations.allgather_list, outputs, input)

    def allgather_coalesced(self, output_lists: Sequence[Tensors], input_list: Tensors, opts: Any = None) -> Work:
        """`output_lists` has a list for each rank."""
        outputs = [output for of_rank in output_lists for output in of_rank]
        return self._submit_each(
            outputs, opts, Operations.allgather_list, list(zip(*output_lists, strict=True)), input_list
        )

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._submit(input, [output], opts, Operations.allgather, output, input)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        return self._submit_each(outputs, opts, Operations.allgather, outputs, inputs)

    def reduce_scatter(self, output_tensors: Tensors, input_tensors: Sequence[Tensors], opts: Any = None) -> Work:
        output, inputs = _only(output_tensors), list(_only(input_tensors))
        return self._submit(output, [output], opts, Operations.reducescatter_list, output, inputs, reduction_of(opts))

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._submit(input, [output], opts, Operations.reducescatter, output, input, reduction_of(opts))

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        reductions = [reduction_of(opts)] * len(inputs)
        return self._submit_each(outputs, opts, Operations.reducescatter, outputs, inputs, reductions)

    def gather(self, output_tensors: Sequence[Tensors], input_tensors: Tensors, opts: Any = None) -> Work:
        outputs, input = list(_only(output_tensors or [[]])), _only(input_tensors)
        return self._submit(input, outputs, opts, Operations.gather_list, outputs, input, _root(opts))

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._submit(input, [output], opts, Operations.gather, output, input, _root(opts))

    def scatter(self, output_tensors: Tensors, input_tensors: Sequence[Tensors], opts: Any = None) -> Work:
        output, inputs = _only(output_tensors), list(_only(input_tensors or [[]]))
        return self._submit(output, [output], opts, Operations.scatter_list, output, inputs, _root(opts))

    def alltoall(self, output_tensors: Tensors, input_tensors: Tensors, opts: Any = None) -> Work:
        outputs, inputs = list(output_tensors), list(input_tensors)
        if not inputs:
            raise weft.Error("the input list is empty")
        return self._submit(inputs[0], outputs, opts, Operations.alltoall_list, outputs, inputs)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_splits: Sequence[int], input_splits: Sequence[int], opts: Any = None
    ) -> Work:
        return self._submit(
            input, [output], opts, Operations.alltoall, output, input, [*output_splits], [*input_splits]
        )

    def barrier(self, opts: Any = None) -> Work:
        """The hosts meet, once their GPUs have done the group's calls and the work of the current stream."""
        self._queues.synchronize_gpu()
        return self._queues.cpu.submit([], getattr(opts, "asyncOp", True), Operations.barrier, ())

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single

    # Sends and receives.

    def _launch(self, batch: Batch) -> Batch:
        """The transfers that have been held back progress together, in one launch."""
        if batch.held_back:
            tensors = [tensor for tensor, _, _ in batch.held_back]
            batch.add(self._submit(tensors[0], tensors, None, Operations.each, Operations.transfer, batch.held_back))
        return batch

    def _gpu_transfer(self, tensor: Tensor, peer: int, sends: bool) -> Work:
        if self._batch:
            self._batch.held_back.append((tensor, peer, sends))
            return self._batch

        operations = _enclosing_batch()
        if not operations:
            return self._submit(tensor, [tensor], None, Operations.transfer, tensor, peer, sends)

        if not self._unannounced or self._unannounced[0] is not operations:
            self._unannounced = operations, Batch()
        batch = self._unannounced[1]
        batch.held_back.append((tensor, peer, sends))
        if len(batch.held_back) < sum(operation.tensor.is_cuda for operation in operations):
            return batch
        self._unannounced = None
        return self._launch(batch)

    def _transfer(self, tensor: Tensor, peer: int, sends: bool, tag: int) -> Work:
        tensor = _awaited(tensor)
        if tensor.is_cuda:
            return self._gpu_transfer(tensor, peer, sends)

        ends = (self.rank(), peer) if sends else (peer, self.rank())
        channel = self._queues.channel(peer, sends)
        work = channel.submit([tensor], True, Operations.channel_transfer, (tensor, *ends, tag))
        if self._batch:
            self._batch.add(work)
        return work

    def send(self, tensors: Tensors, dstRank: int, tag: int = 0) -> Work:
        return self._transfer(_only(tensors), dstRank, True, tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int = 0) -> Work:
        return self._transfer(_only(tensors), srcRank, False, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        raise weft.Error("a receive must name its source, as with NCCL")

    def _start_coalescing(self, *_device: object) -> None:
        self._batch = Batch()

    def _end_coalescing(self, *_device_or_works: object) -> Work:
        batch, self._batch = self._batch, None
        if not batch:
            raise weft.Error("no coalescing has been started")
        return self._launch(batch)

    start_coalescing = _start_coalescing
    end_coalescing = _end_coalescing
    recvAnysource = recv_anysource

    # The group itself. PyTorch's own class would ask a back end in C++ for these.

    def abort(self) -> None:
        self._queues.abort()
        self._close()

    def shutdown(self) -> None:
        self._close()

    def _get_backend(self, device: torch.device) -> object:
        return types.SimpleNamespace(supports_coalescing=device.type == "cuda", supports_splitting=False)

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    _set_group_name = setGroupName
    _set_group_desc = setGroupDesc
    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)


def register() -> None:
    """Makes the name known to init_process_group and new_group."""
    register_backend = torch.distributed.Backend.register_backend
    takes_devices = "devices" in inspect.signature(register_backend).parameters
    register_backend(NAME, ProcessGroup, **({"devices": ["cpu", "cuda"]} if takes_devices else {}))

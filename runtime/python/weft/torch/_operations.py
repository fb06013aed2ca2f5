"""The operations of torch.distributed, as calls of a communicator. Tensors of any strides are served."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed
from torch import Tensor

import weft

Tensors = Sequence[Tensor]
Reduction = tuple[str, Any]  # PyTorch's name for the operator, and the factor of a premultiplied sum

_OPERATORS = {"SUM": "sum", "PRODUCT": "prod", "MAX": "max", "MIN": "min", "AVG": "avg", "PREMUL_SUM": "premul_sum"}
_BOOLEAN_OPERATORS = {"SUM": "max", "MAX": "max", "BOR": "max", "PRODUCT": "min", "MIN": "min", "BAND": "min"}
_NAMES = {int(value): name for name, value in torch.distributed.ReduceOp.RedOpType.__members__.items()}


def reduction_of(options: Any) -> Reduction:
    """Reads the options of a call, which their owner may change once that has returned."""
    if options is None:
        return "SUM", None
    op = getattr(options, "reduceOp", options)
    name = _NAMES[int(getattr(op, "op", op))]
    if name != "PREMUL_SUM":
        return name, None

    state = op.__getstate__() if hasattr(op, "__getstate__") else None
    if not state:
        raise weft.Error(f"PyTorch {torch.__version__} does not tell a back end the factor of PREMUL_SUM")
    return name, state[1]


def _arithmetic(reduction: Reduction, tensor: Tensor) -> tuple[str, Any]:
    """weft's operator and scalar."""
    name, factor = reduction
    op = (_BOOLEAN_OPERATORS if tensor.dtype is torch.bool else _OPERATORS).get(name)
    if not op or (tensor.is_complex() and op not in ("sum", "avg")):
        raise weft.Error(f"ReduceOp.{name} cannot be applied to {tensor.dtype}")
    return op, factor.to(tensor) if isinstance(factor, Tensor) else factor


def _as_numbers(tensor: Tensor) -> Tensor:
    """The same memory, in a type that can be reduced."""
    if tensor.dtype is torch.bool:
        return tensor.view(torch.uint8)
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _have_equal_sizes(tensors: Tensors) -> bool:
    return len({tensor.numel() for tensor in tensors}) == 1


def _is_plain(tensor: Tensor) -> bool:
    """Whether its memory holds its elements in order. The communicator refuses a sparse one, and says why."""
    return tensor.layout is not torch.strided or (tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()))


class Operations:
    """Serves one call of a process group. `finish` then copies what has been staged to its outputs."""

    __slots__ = ["comm", "copies"]

    def __init__(self, comm: weft.Communicator) -> None:
        self.comm = comm
        self.copies: list[tuple[Tensor, Tensor]] = []

    def finish(self) -> None:
        if not self.copies:
            return
        # In this mode any tensor may be written, whatever the mode that it was made in.
        with torch.inference_mode():
            for target, staged in self.copies:
                target.copy_(staged.view(target.shape))

    def _input(self, tensor: Tensor) -> Tensor:
        return tensor if _is_plain(tensor) else tensor.detach().resolve_conj().resolve_neg().contiguous()

    def _output(self, tensor: Tensor) -> Tensor:
        """It starts with the tensor's values, so it also serves a call in place."""
        staged = self._input(tensor)
        if staged is not tensor:
            self.copies.append((tensor, staged))
        return staged

    def _require_list(self, name: str, tensors: Tensors, like: Tensor) -> None:
        if len(tensors) != self.comm.ranks:
            raise weft.Error(f"the {name} list has {len(tensors)} tensors, but the group {self.comm.ranks} ranks")
        for tensor in tensors:
            if (tensor.dtype, tensor.device) != (like.dtype, like.device):
                found, wanted = f"{tensor.dtype} on {tensor.device}", f"{like.dtype} on {like.device}"
                raise weft.Error(f"the {name} list has a tensor of {found}, but the call is for {wanted}")

    def _require_shares(self, name: str, tensors: Tensors, share: Tensor) -> None:
        self._require_list(name, tensors, share)
        if not _have_equal_sizes([share, *tensors]):
            raise weft.Error(f"each tensor of the {name} list must have {share.numel()} elements")

    def _joined_inputs(self, tensors: Tensors) -> Tensor:
        return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])

    def _joined_outputs(self, tensors: Tensors) -> Tensor:
        joined = tensors[0].new_empty((len(tensors), tensors[0].numel()))
        self.copies += zip(tensors, joined.unbind(), strict=True)
        return joined

    def each(self, operation: Callable[..., None], all_arguments: Sequence[Sequence[Any]]) -> None:
        """Runs an operation several times, in one launch."""
        with self.comm.group():
            for arguments in all_arguments:
                operation(self, *arguments)

    def allreduce(self, tensor: Tensor, reduction: Reduction) -> None:
        op, scalar = _arithmetic(reduction, tensor)
        self.comm.allreduce(_as_numbers(self._output(tensor)), op=op, scalar=scalar)

    def reduce(self, tensor: Tensor, root: int, reduction: Reduction) -> None:
        op, scalar = _arithmetic(reduction, tensor)
        staged = self._output(tensor) if root == self.comm.rank else self._input(tensor)
        self.comm.reduce(_as_numbers(staged), root=root, op=op, scalar=scalar)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        self.comm.broadcast(self._input(tensor) if root == self.comm.rank else self._output(tensor), root=root)

    def allgather(self, output: Tensor, input: Tensor) -> None:
        self.comm.allgather(self._input(input), self._output(output))

    def allgather_list(self, outputs: Tensors, input: Tensor) -> None:
        self._require_list("output", outputs, input)
        if _have_equal_sizes(outputs):
            self.comm.allgather(self._input(input), self._joined_outputs(outputs))
            return

        with self.comm.group():
            for root, output in enumerate(outputs):
                staged = self._output(output)
                self.comm.broadcast(self._input(input) if root == self.comm.rank else staged, staged, root=root)

    def reducescatter(self, output: Tensor, input: Tensor, reduction: Reduction) -> None:
        op, scalar = _arithmetic(reduction, input)
        self.comm.reducescatter(
            _as_numbers(self._input(input)), _as_numbers(self._output(output)), op=op, scalar=scalar
        )

    def reducescatter_list(self, output: Tensor, inputs: Tensors, reduction: Reduction) -> None:
        self._require_list("input", inputs, output)
        if _have_equal_sizes(inputs):
            self.reducescatter(output, self._joined_inputs(inputs), reduction)
            return

        op, scalar = _arithmetic(reduction, output)
        with self.comm.group():
            for root, input in enumerate(inputs):
                result = _as_numbers(self._output(output)) if root == self.comm.rank else None
                self.comm.reduce(_as_numbers(self._input(input)), result, root=root, op=op, scalar=scalar)

    def gather(self, output: Tensor, input: Tensor, root: int) -> None:
        self.comm.gather(self._input(input), self._output(output) if root == self.comm.rank else None, root=root)

    def gather_list(self, outputs: Tensors, input: Tensor, root: int) -> None:
        joined = None
        if root == self.comm.rank:
            self._require_shares("output", outputs, input)
            joined = self._joined_outputs(outputs)
        self.comm.gather(self._input(input), joined, root=root)

    def scatter_list(self, output: Tensor, inputs: Tensors, root: int) -> None:
        joined = None
        if root == self.comm.rank:
            self._require_shares("input", inputs, output)
            joined = self._joined_inputs(inputs)
        self.comm.scatter(joined, self._output(output), root=root)

    def _counts(self, name: str, tensor: Tensor, splits: Sequence[int]) -> list[int]:
        """The elements for each rank. Splits count rows, and none means equal ones."""
        rows = len(tensor) if tensor.dim() else 1
        splits = splits or [rows // self.comm.ranks] * self.comm.ranks
        if sum(splits) != rows:
            raise weft.Error(f"the {name} has {rows} rows, but its splits {list(splits)} add up to {sum(splits)}")
        return [split * math.prod(tensor.shape[1:]) for split in splits]

    def alltoall(
        self, output: Tensor, input: Tensor, output_splits: Sequence[int], input_splits: Sequence[int]
    ) -> None:
        if not (output_splits or input_splits):
            self.comm.alltoall(self._input(input), self._output(output))
            return
        counts = self._counts("input", input, input_splits), self._counts("output", output, output_splits)
        self.comm.alltoallv(self._input(input), self._output(output), *counts)

    def alltoall_list(self, outputs: Tensors, inputs: Tensors) -> None:
        self._require_list("input", inputs, inputs[0])
        self._require_list("output", outputs, inputs[0])
        with self.comm.group():
            for peer in range(self.comm.ranks):
                self.transfer(inputs[peer], peer, sends=True)
                self.transfer(outputs[peer], peer, sends=False)

    def transfer(self, tensor: Tensor, peer: int, sends: bool) -> None:
        if sends:
            self.comm.send(self._input(tensor), peer)
        else:
            self.comm.receive(self._output(tensor), peer)

    def channel_transfer(self, tensor: Tensor, sender: int, receiver: int, tag: int) -> None:
        """One end of a message on a communicator of only the sender and the receiver, in that order.

        Messages match in order. A program that counts on tags to reorder them gets an error, not the wrong message.
        """
        sends, peer = self.comm.rank == 0, 1 - self.comm.rank
        carried = torch.tensor(tag, device="cpu")
        try:
            with self.comm.group():
                self.transfer(carried, peer, sends)
                self.transfer(tensor, peer, sends)
        except weft.Error as error:
            ends = f"the group's rank {sender} sends as rank 0, and its rank {receiver} receives as rank 1"
            raise weft.Error(f"{error}; here {ends}", error.status) from None
        if int(carried) != tag:
            raise weft.Error(f"a receive with tag {tag} met a send with tag {int(carried)}; messages match in order")

    def barrier(self) -> None:
        self.comm.barrier()

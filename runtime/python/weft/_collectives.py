"""A communicator's calls on arrays: collectives, sends and groups.

Shapes do not matter, only the numbers of elements. Each call returns the array that it writes, if any.
"""

import contextlib
import ctypes
import numbers
import operator
from collections.abc import Iterator, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

from weft import _library as c
from weft._arrays import Array
from weft._rank import Group, Rank
from weft._scalars import element_of
from weft.plans import Plan

_TYPES = {name: value for value, name in enumerate(c.TYPES)}
_CALLS = {name: value for value, name in enumerate(c.CALLS)}

# Whether the input, and the output, has a share for every rank.
_SHARES = {
    "allreduce": (False, False),
    "allgather": (False, True),
    "reducescatter": (True, False),
    "alltoall": (True, True),
    "broadcast": (False, False),
    "reduce": (False, False),
    "gather": (False, True),
    "scatter": (True, False),
    "send": (False, False),
    "receive": (False, False),
}


def _require_plan(plan: Plan) -> Plan:
    if not isinstance(plan, Plan):
        raise c.Error(f"{plan!r} is no weft.Plan; Plan.load reads one from a file")
    return plan


def plan_handle(plan: Plan) -> c_void_p:
    return _require_plan(plan)._handle


def plan_address(plan: Plan | None) -> int:
    """The handle as a plain number, which torch.compile can trace, or 0 for no plan."""
    return 0 if plan is None else _require_plan(plan)._address


def _sizes(name: str, values: Sequence[int], ranks: int) -> list[int]:
    sizes = [operator.index(value) for value in values]
    if len(sizes) != ranks or min(sizes) < 0:
        raise c.Error(f"the {name} must be a number, not below 0, for each of the {ranks} ranks, but are {sizes}")
    return sizes


def _require_elements(name: str, array: Array | None, wanted: int, needer: str) -> None:
    if array and array.elements != wanted:
        raise c.Error(f"the {name} has {array.elements} elements, but {needer} needs {wanted}")


class _Pending:
    """A call while it is being put together. It keeps all that the call points to."""

    __slots__ = ["call", "either", "input", "output", "plan", "rank", "scalar", "stream", "units"]

    def __init__(self, rank: Rank, kind: str, input: Any, output: Any, stream: Any) -> None:
        if stream is None and rank._group:
            stream = rank._group.given_stream
        self.rank = rank
        self.stream = rank._stream(stream, output if input is None else input)

        # The library refuses a call that lacks a buffer which its plan uses on this rank.
        self.input = self.output = None
        if output is not None:
            self.output = rank._array(output, "array" if input is output else "output", self.stream, writable=True)
        if input is not None:
            self.input = self.output if input is output else rank._array(input, "input", self.stream)

        either = self.input or self.output
        if either is None:
            raise c.Error(f"{kind} needs an array, but got None")
        if self.output and self.output.type != either.type:
            raise c.Error(f"the input has type {either.type}, but the output {self.output.type}")
        self.either = either

        # A type that the library does not know travels as so many bytes.
        self.units = 1 if either.type in _TYPES else either.element_bytes
        self.call = c.Call(c.CALL_BYTES)
        self.call.collective = _CALLS[kind]
        self.call.type = _TYPES.get(either.type, _TYPES["u8"])
        self.call.input = self.input and self.input.address
        self.call.output = self.output and self.output.address

    def count_shares(self, kind: str) -> None:
        """Finds the count from one buffer, and checks the other against it."""
        ranks = self.rank.ranks
        input_is_wide, output_is_wide = _SHARES[kind]
        input_shares, output_shares = ranks if input_is_wide else 1, ranks if output_is_wide else 1

        count, left_over = divmod(self.either.elements, input_shares if self.input else output_shares)
        if left_over:
            name = "input" if self.input else "output"
            raise c.Error(f"the {name} has {self.either.elements} elements, which {ranks} ranks cannot share evenly")
        _require_elements("output", self.output, count * output_shares, f"this {kind}")
        self.call.count = count * self.units

    def set_plan(self, plan: Plan, kind: str) -> None:
        self.plan = plan
        self.call.plan = plan_handle(plan)
        if plan.collective != kind:
            raise c.Error(f'plan "{plan.name}" is for {plan.collective}, not {kind}')
        if plan.root not in (None, self.call.root) and kind in ("broadcast", "reduce", "gather", "scatter"):
            raise c.Error(f'plan "{plan.name}" has root {plan.root}, not {self.call.root}')

    def set_arithmetic(self, op: str, scalar: Any, accumulate_in_f32: bool) -> None:
        element_type = self.either.type
        if element_type not in _TYPES:
            raise c.Error(f"elements of {element_type} cannot be reduced; the types that can are {', '.join(c.TYPES)}")
        self.call.op = c.choice(op, c.OPERATORS)
        self.call.accumulate_in_f32 = accumulate_in_f32
        if scalar is None:
            return

        if op != "premul_sum":
            raise c.Error(f"a scalar belongs to the op premul_sum, not to {op}")
        if isinstance(scalar, numbers.Real):
            self.scalar: object = element_of(scalar, element_type)  # type: ignore[arg-type]
            self.call.scalar = ctypes.addressof(self.scalar)
            return

        self.scalar = array = self.rank._array(scalar, "scalar", self.stream)
        if (array.elements, array.type) != (1, element_type):
            raise c.Error(f"the scalar must be one element of {element_type}, not {array.elements} of {array.type}")
        self.call.scalar, self.call.scalar_is_on_device = array.address, True

    def parts(self, name: str, array: Array | None, counts: Sequence[int], offsets: Sequence[int] | None) -> Any:
        """One side of an uneven all-to-all, as the library's arrays of counts and offsets."""
        ranks = self.rank.ranks
        counts = _sizes(f"{name}_counts", counts, ranks)
        if offsets is None:
            end = sum(counts)
        else:
            offsets = _sizes(f"{name}_offsets", offsets, ranks)
            end = max(map(operator.add, offsets, counts))
        elements = array.elements if array else 0
        if end > elements:
            raise c.Error(f"the {name} has {elements} elements, but its parts reach to {end}")

        return [sizes and (c_size_t * ranks)(*[size * self.units for size in sizes]) for sizes in (counts, offsets)]


class Collectives(Rank):
    """All ranks make the same collective calls in the same order.

    `plan` is a Plan for the collective; without one, weft chooses. On a GPU a call is one launch on `stream`, which by
    default is the current stream of the arrays' library. On the CPU it returns when it is done.

    `op` is sum, prod, max, min, avg or premul_sum. The last first multiplies each rank's input by its `scalar`, which
    is a number or an array of one element. `accumulate_in_f32` rounds a sum of narrow floats only once.
    """

    def _adopt(self, handle: c_void_p) -> None:
        super()._adopt(handle)
        self._weft_run = c.library().weft_run
        self._barrier_byte = c_void_p()

    def _start(self, call: c.Call, stream: int, kept: object) -> None:
        """Runs a call, or adds it to the open group. The caller holds the call lock."""
        self._require_open()
        group = self._group
        if group is None:
            status = self._weft_run(self._handle, call, stream)
            if status:
                raise c.last_error(status)
            return

        if group.stream not in (None, stream):
            raise c.Error("the calls of a group must all be on one stream")
        group.stream = stream
        group.calls.append(call)
        group.kept.append(kept)

    def _collective(
        self,
        kind: str,
        input: Any,
        output: Any,
        plan: Plan | None,
        stream: Any,
        root: int = 0,
        arithmetic: tuple[str, Any, bool] | None = None,
    ) -> Any:
        with self._call_lock:
            pending = _Pending(self, kind, input, output, stream)
            pending.count_shares(kind)
            if root:
                pending.call.root = c.integer(root)
            if plan is not None:
                pending.set_plan(plan, kind)
            if arithmetic:
                pending.set_arithmetic(*arithmetic)
            self._start(pending.call, pending.stream, pending)
        return output

    def allreduce(
        self,
        input: Any,
        output: Any = None,
        *,
        op: str = "sum",
        scalar: Any = None,
        accumulate_in_f32: bool = False,
        plan: Plan | None = None,
        stream: Any = None,
    ) -> Any:
        """Every output gets the sum of all inputs. Without an output, it works in place."""
        output = input if output is None else output
        return self._collective("allreduce", input, output, plan, stream, 0, (op, scalar, accumulate_in_f32))

    def reduce(
        self,
        input: Any,
        output: Any = None,
        *,
        root: int = 0,
        op: str = "sum",
        scalar: Any = None,
        accumulate_in_f32: bool = False,
        plan: Plan | None = None,
        stream: Any = None,
    ) -> Any:
        """The root's output gets the sum of all inputs. Without an output, the root works in place."""
        output = input if output is None and self.rank == root else output
        return self._collective("reduce", input, output, plan, stream, root, (op, scalar, accumulate_in_f32))

    def reducescatter(
        self,
        input: Any,
        output: Any,
        *,
        op: str = "sum",
        scalar: Any = None,
        accumulate_in_f32: bool = False,
        plan: Plan | None = None,
        stream: Any = None,
    ) -> Any:
        """An input has a share for each rank, and a rank's output gets the sum of its shares."""
        return self._collective("reducescatter", input, output, plan, stream, 0, (op, scalar, accumulate_in_f32))

    def allgather(self, input: Any, output: Any, *, plan: Plan | None = None, stream: Any = None) -> Any:
        """Every output gets all inputs, in the order of the ranks."""
        return self._collective("allgather", input, output, plan, stream)

    def alltoall(self, input: Any, output: Any, *, plan: Plan | None = None, stream: Any = None) -> Any:
        """Share j of rank i's input becomes share i of rank j's output."""
        return self._collective("alltoall", input, output, plan, stream)

    def broadcast(
        self, input: Any, output: Any = None, *, root: int = 0, plan: Plan | None = None, stream: Any = None
    ) -> Any:
        """Every output gets the root's input. Without an output, it works in place."""
        return self._collective("broadcast", input, input if output is None else output, plan, stream, root)

    def gather(self, input: Any, output: Any, *, root: int = 0, plan: Plan | None = None, stream: Any = None) -> Any:
        """The root's output gets all inputs, in the order of the ranks. The other ranks' may be None."""
        return self._collective("gather", input, output, plan, stream, root)

    def scatter(self, input: Any, output: Any, *, root: int = 0, plan: Plan | None = None, stream: Any = None) -> Any:
        """Each output gets its share of the root's input. The other ranks' input may be None."""
        return self._collective("scatter", input, output, plan, stream, root)

    def run(
        self,
        plan: Plan,
        input: Any,
        output: Any,
        *,
        count: int | None = None,
        op: str = "sum",
        scalar: Any = None,
        accumulate_in_f32: bool = False,
        stream: Any = None,
    ) -> Any:
        """Runs any plan, also a custom one. `count` is that of weft_call, and by default follows from the arrays."""
        plan_handle(plan)
        with self._call_lock:
            pending = _Pending(self, plan.collective, input, output, stream)
            if count is None and plan.collective in _SHARES:
                pending.count_shares(plan.collective)
                count = pending.call.count // pending.units
            elif count is None:
                count = pending.either.elements

            input_elements, output_elements = plan.buffer_counts(self.rank, count)
            needer = f'plan "{plan.name}" with a count of {count}'
            _require_elements("input", pending.input, input_elements, needer)
            _require_elements("output", pending.output, output_elements, needer)

            pending.call.count, pending.call.root = count, plan.root or 0
            pending.set_plan(plan, plan.collective)
            pending.set_arithmetic(op, scalar, accumulate_in_f32)
            self._start(pending.call, pending.stream, pending)
        return output

    def alltoallv(
        self,
        input: Any,
        output: Any,
        input_counts: Sequence[int],
        output_counts: Sequence[int],
        *,
        input_offsets: Sequence[int] | None = None,
        output_offsets: Sequence[int] | None = None,
        stream: Any = None,
    ) -> Any:
        """Sends so many elements to each rank, and receives so many. Without offsets, the parts follow each other."""
        with self._call_lock:
            pending = _Pending(self, "alltoallv", input, output, stream)
            call = pending.call
            call.input_counts, call.input_offsets = pending.parts("input", pending.input, input_counts, input_offsets)
            call.output_counts, call.output_offsets = pending.parts(
                "output", pending.output, output_counts, output_offsets
            )
            self._start(call, pending.stream, pending)
        return output

    def _transfer(self, kind: str, input: Any, output: Any, peer: int, stream: Any) -> Any:
        with self._call_lock:
            pending = _Pending(self, kind, input, output, stream)
            pending.count_shares(kind)
            pending.call.peer = c.integer(peer)
            self._start(pending.call, pending.stream, pending)
        return output

    def send(self, input: Any, peer: int, *, stream: Any = None) -> None:
        """It may wait for its receive, so put sends and receives that depend on each other in one group."""
        self._transfer("send", input, None, peer, stream)

    def receive(self, output: Any, peer: int, *, stream: Any = None) -> Any:
        """Takes the peer's next send, which must have the same type and number of elements."""
        return self._transfer("receive", None, output, peer, stream)

    def barrier(self, *, stream: Any = None) -> None:
        """Ends once all ranks have started it. On a GPU it holds up the stream, and not the host."""
        with self._call_lock:
            if not self._barrier_byte:
                self._require_open()
                c.call("mem_alloc", self._handle, c_size_t(1), byref(self._barrier_byte))
            if stream is None and self._group:
                stream = self._group.given_stream

            byte = self._barrier_byte
            call = c.Call(c.CALL_BYTES, input=byte, output=byte, count=1, collective=_CALLS["allreduce"])
            self._start(call, self._stream(stream), None)

    @contextlib.contextmanager
    def group(self, *, stream: Any = None) -> Iterator[None]:
        """The calls within the `with` run in one launch at its end, or not at all after an exception. Groups nest."""
        with self._call_lock:
            if self._group:
                yield
                return

            group = self._group = Group(stream)
            try:
                yield
            finally:
                self._group = None
            calls = (c.Call * len(group.calls))(*group.calls)
            self._call("run_group", self._handle, calls, c_size_t(len(calls)), c_void_p(group.stream))

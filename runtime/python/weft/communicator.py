"""The ways to make a communicator, and the indexed exchange on raw addresses."""

import ctypes
import os
from array import array
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_int, c_int64, c_void_p
from typing import TYPE_CHECKING, Any, TypedDict

from weft import _library as c
from weft._collectives import Collectives, plan_handle
from weft._norm import Norm
from weft._registration import Registration
from weft.plans import Plan

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# Above the library's limit, which numbers ranks in 16 bits.
_RANK_BOUND = 1 << 16


def unique_id() -> bytes:
    """Makes the id of a new communicator. One rank calls this, and passes the id to the others in private."""
    made = c.UniqueId()
    c.call("get_unique_id", byref(made))
    return bytes(made)


class Options(TypedDict, total=False):
    """The keywords of every way to make a communicator. One that is left out takes its setting, as in weft.h."""

    backend: str  # auto, cpu or cuda
    device: int | None  # the GPU's number
    blocks: int
    timeout: float  # in seconds
    plans: Sequence[Plan]  # tried in order for calls that name none
    strict: bool
    transport: str
    protocol: str
    name: str
    scratch_bytes: int
    batch_invariant: bool


def _read_options(given: Options) -> c.CommOptions:
    for name in given.keys() - Options.__annotations__.keys():
        raise TypeError(f"{name!r} is none of a communicator's options: {', '.join(Options.__annotations__)}")

    plans = [plan_handle(plan) for plan in given.get("plans", ())]
    options = c.CommOptions(
        backend=c.choice(given.get("backend", "auto"), c.BACKENDS),
        blocks=c.integer(given.get("blocks", 0)),
        timeout_seconds=given.get("timeout", 0),
        scratch_bytes=given.get("scratch_bytes", 0),
        plans=(c_void_p * len(plans))(*plans),
        plan_count=len(plans),
        strict=given.get("strict", False),
        transport=os.fsencode(given.get("transport", "")) or None,
        protocol=given.get("protocol", "").encode() or None,
        name=given.get("name", "").encode() or None,
        batch_invariant=given.get("batch_invariant", False),
    )

    # The library takes a list of devices by rank, and only a launcher may know which rank this is.
    device = given.get("device")
    if device is not None:
        options.devices = (c_int * _RANK_BOUND).from_buffer(array("i", [c.integer(device)]) * _RANK_BOUND)
    return options


class Communicator(Collectives, Norm, Registration):
    """One rank. Making it returns when all have joined. Close it, as a `with` does, once its calls are complete."""

    def __init__(self, id: bytes, rank: int, ranks: int, **options: "Unpack[Options]") -> None:
        if len(id) != len(bytes(c.UniqueId())):
            raise c.Error("that is no unique id")

        handle = c_void_p()
        c.call("comm_create", id, c.integer(rank), c.integer(ranks), byref(_read_options(options)), byref(handle))
        self._adopt(handle)

    @classmethod
    def _from_handle(cls, handle: c_void_p) -> "Self":
        made = cls.__new__(cls)
        made._adopt(handle)
        return made

    @classmethod
    def from_launcher(cls, **options: "Unpack[Options]") -> "Self":
        """The rank that mpirun, srun, torchrun or `python -m weft.launch` has made this process."""
        handle = c_void_p()
        c.call("comm_create_launched", byref(_read_options(options)), byref(handle))
        return cls._from_handle(handle)

    @classmethod
    def from_allgather(
        cls, allgather: Callable[[bytes], Sequence[bytes]], rank: int, ranks: int, **options: "Unpack[Options]"
    ) -> "Self":
        """Joins through a function that takes each rank's bytes and returns those of all, such as mpi4py's."""
        failures: list[BaseException] = []

        def carry(_context: int, own: int, everyone: int, size: int) -> int:
            # An exception cannot pass through the library.
            try:
                gathered = b"".join(allgather(ctypes.string_at(own, size)))
                if len(gathered) != ranks * size:
                    raise c.Error(f"the all-gather returned {len(gathered)} bytes, and not {size} for each rank")
                ctypes.memmove(everyone, gathered, len(gathered))
            except BaseException as failure:
                failures.append(failure)
            return len(failures)

        handle = c_void_p()
        place = c.integer(rank), c.integer(ranks)
        try:
            c.call("comm_create_with", c.Allgather(carry), None, *place, byref(_read_options(options)), byref(handle))
        except c.Error as error:
            raise (failures[0] if failures else error) from None
        return cls._from_handle(handle)

    @classmethod
    def local(cls, ranks: int, **options: "Unpack[Options]") -> "list[Self]":
        """All ranks in this process, each for a thread of its own."""
        handles = (c_void_p * _RANK_BOUND)()
        c.call("comm_create_local", c.integer(ranks), byref(_read_options(options)), handles)
        return [cls._from_handle(c_void_p(handle)) for handle in handles[:ranks]]

    def split(self, color: int | None, key: int = 0) -> "Self | None":
        """All ranks call it. Those of one color form a communicator, in the order of their keys. None joins none."""
        handle = c_void_p()
        self._call(
            "comm_split", self._handle, c.integer(-1 if color is None else color), c.integer(key), None, byref(handle)
        )
        return self._from_handle(handle) if handle else None

    def shrink(self, excluded: Iterable[int]) -> "Self":
        """All ranks but the excluded call it, and form a communicator. It works after a failure."""
        ranks = [c.integer(rank) for rank in excluded]
        handle = c_void_p()
        self._call("comm_shrink", self._handle, (c_int * len(ranks))(*ranks), len(ranks), None, byref(handle))
        return self._from_handle(handle)


def _indices(values: Iterable[int]) -> Any:
    """Copies the values into a C array of int64_t."""
    packed = array("q", values)
    return (c_int64 * len(packed)).from_buffer(packed)


class Exchange:
    """y[i] = x[ranks[i]][rows[i]], planned once by all ranks. A bad index on any rank raises Error on all.

    Freeing a GPU's memory waits for its kernels. So an exchange that has been dropped is not freed by the garbage
    collector, but when the next one is planned or the communicator is closed.
    """

    def __init__(
        self, comm: Communicator, ranks: Iterable[int], rows: Iterable[int], own_rows: int, stream: int = 0
    ) -> None:
        owners, indices = _indices(ranks), _indices(rows)
        if len(owners) != len(indices):
            raise c.Error(f"there are {len(owners)} ranks for {len(indices)} rows")

        self.comm, self.own_rows, self.count = comm, own_rows, len(indices)
        self._handle = c_void_p()
        options = c.ExchangeOptions(own_rows=own_rows, count=self.count, ranks=owners, rows=indices)
        comm._free_dropped()
        comm._call("exchange_create", comm._handle, byref(options), c_void_p(stream), byref(self._handle))
        comm._own(self, c.library().weft_exchange_destroy, self._handle)

    def run(self, input: int, output: int, width: int, type: str, *, transposed: bool = False, stream: int = 0) -> None:
        """`input` and `output` are the addresses of x and y on the rank's device, or of y and x if `transposed`."""
        call = c.ExchangeCall(
            input=input, output=output, width=width, type=c.choice(type, c.TYPES), transposed=transposed
        )
        self.comm._call("exchange_run", self._handle, byref(call), c_void_p(stream))

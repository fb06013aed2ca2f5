"""Ranks, and the indexed exchange between them, on raw addresses."""

import threading
import weakref
from array import array
from collections.abc import Iterable
from ctypes import byref, c_int, c_int64, c_void_p
from typing import Any, TypeVar

from weft import _library as c

_Self = TypeVar("_Self")


def unique_id() -> bytes:
    """Makes the id of a new communicator. One rank calls this, and passes the id to the others in private."""
    made = c.UniqueId()
    c.call("get_unique_id", byref(made))
    return bytes(made)


class Communicator:
    """One rank. Making it returns when all have joined. Close it, as a `with` does, once its calls are complete."""

    def __init__(
        self,
        id: bytes,
        rank: int,
        ranks: int,
        *,
        backend: str = "auto",
        device: int | None = None,
        blocks: int = 0,
        timeout: float = 0,
    ) -> None:
        if len(id) != len(bytes(c.UniqueId())):
            raise c.Error("that is no unique id")

        # The options list devices by rank, and only this rank's entry is read. The library refuses a rank out of range.
        devices = None
        if device is not None and 0 <= rank < ranks:
            devices = (c_int * (rank + 1))(*[device] * (rank + 1))
        options = c.CommOptions(
            backend=c.choice(backend, c.BACKENDS), blocks=c.integer(blocks), devices=devices, timeout_seconds=timeout
        )

        self.rank, self.ranks = rank, ranks
        self._handle = c_void_p()
        # A call holds the first lock while it waits. An abort must not wait for that, so it takes only the second.
        self._call_lock = threading.RLock()
        self._close_lock = threading.Lock()
        self._exchanges: weakref.WeakSet[Exchange] = weakref.WeakSet()
        self._dropped_exchanges: list[c_void_p] = []

        c.call("comm_create", id, c.integer(rank), c.integer(ranks), byref(options), byref(self._handle))

    def _call(self, function: str, *arguments: Any) -> None:
        with self._call_lock:
            if not self._handle:
                raise c.Error("the communicator is closed")
            c.call(function, *arguments)

    def check(self) -> None:
        """Raises the error of any call that has failed. On a GPU, synchronise first."""
        self._call("comm_check", self._handle)

    def abort(self) -> None:
        """Ends the waits of all ranks. Any thread may call it."""
        with self._close_lock:
            c.library().weft_comm_abort(self._handle)

    def _free_dropped_exchanges(self) -> None:
        with self._call_lock:
            while self._dropped_exchanges:
                c.library().weft_exchange_destroy(self._dropped_exchanges.pop())

    def close(self) -> None:
        """Frees the communicator and its exchanges. Closing it again does nothing."""
        with self._call_lock, self._close_lock:
            for exchange in list(self._exchanges):
                exchange._retire()
            self._free_dropped_exchanges()
            c.library().weft_comm_destroy(self._handle)
            self._handle = c_void_p()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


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
        comm._free_dropped_exchanges()
        comm._call("exchange_create", comm._handle, byref(options), c_void_p(stream), byref(self._handle))

        comm._exchanges.add(self)
        self._retire = weakref.finalize(self, comm._dropped_exchanges.append, self._handle)

    def run(self, input: int, output: int, width: int, type: str, *, transposed: bool = False, stream: int = 0) -> None:
        """`input` and `output` are the addresses of x and y on the rank's device, or of y and x if `transposed`."""
        call = c.ExchangeCall(
            input=input, output=output, width=width, type=c.choice(type, c.TYPES), transposed=transposed
        )
        self.comm._call("exchange_run", self._handle, byref(call), c_void_p(stream))

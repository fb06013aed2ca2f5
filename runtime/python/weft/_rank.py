"""The life of a communicator, and what all its calls share."""

import threading
import weakref
from collections.abc import Callable
from ctypes import byref, c_void_p
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from weft import _arrays
from weft import _library as c
from weft._streams import Streams

if TYPE_CHECKING:
    from typing_extensions import Self


@dataclass
class Group:
    """The calls of a group that is still open."""

    given_stream: Any
    stream: int | None = None  # that its first call has chosen
    calls: list[c.Call] = field(default_factory=list)
    kept: list[object] = field(default_factory=list)  # what they point to


class Rank:
    """`gpu` is the number of the rank's GPU, or None on the CPU back end."""

    def _adopt(self, handle: c_void_p) -> None:
        info = c.CommInfo()
        c.call("comm_describe", handle, byref(info))
        self.rank: int = info.rank
        self.ranks: int = info.ranks
        self.backend = c.BACKENDS[info.backend]
        self.gpu: int | None = info.device if self.backend == "cuda" else None

        self._handle = handle
        self._device = "cpu" if self.gpu is None else f"cuda:{self.gpu}"
        self._streams = None if self.gpu is None else Streams(self.gpu)
        self._group: Group | None = None
        # A call holds the first lock while it waits. An abort must not wait for that, so it takes only the second.
        self._call_lock = threading.RLock()
        self._close_lock = threading.RLock()
        self._owned: weakref.WeakKeyDictionary[object, Callable[[], object]] = weakref.WeakKeyDictionary()
        self._dropped: list[Callable[[], object]] = []

    def _stream(self, given: Any = None, array: Any = None) -> int:
        """The handle of the stream for a call on this array, given its `stream=`. It is 0 on the CPU."""
        return self._streams.choose(given, array) if self._streams else 0

    def _array(self, array: Any, name: str, stream: int = 0, *, writable: bool = False) -> _arrays.Array:
        """Describes an argument of a call, which must be contiguous and on the rank's device."""
        return _arrays.describe(array, name, self._device, stream=stream, writable=writable)

    def _require_open(self) -> None:
        if not self._handle:
            raise c.Error("the communicator is closed")

    def _call(self, function: str, *arguments: Any) -> None:
        """Calls a function of weft.h that only one thread may be in, and that no group can hold back."""
        with self._call_lock:
            self._require_open()
            if self._group:
                raise c.Error(f"weft_{function} cannot be part of a group")
            c.call(function, *arguments)

    def _own(self, user: object, free: Callable[..., object], *arguments: object) -> None:
        """Frees something of the library's once its user has been dropped, or else when the communicator is closed.

        Freeing a GPU's memory waits for its kernels. So the garbage collector leaves that to `_free_dropped`.
        """
        self._owned[user] = weakref.finalize(user, self._dropped.append, lambda: free(*arguments))

    def _free_dropped(self) -> None:
        with self._call_lock:
            while self._dropped:
                self._dropped.pop()()

    def check(self) -> None:
        """Raises the error of any call that has failed. On a GPU, synchronise first. Any thread may call it."""
        with self._close_lock:
            self._require_open()
            c.call("comm_check", self._handle)

    def abort(self) -> None:
        """Ends the waits of all ranks. Any thread may call it."""
        with self._close_lock:
            c.library().weft_comm_abort(self._handle)

    def close(self) -> None:
        """Frees the communicator and all that it has made. Closing it again does nothing."""
        with self._call_lock, self._close_lock:
            if not self._handle:
                return
            for drop in list(self._owned.values()):
                drop()
            self._free_dropped()

            handle, self._handle = self._handle, c_void_p()
            self._destroy(handle)

    def _destroy(self, handle: c_void_p) -> None:
        c.library().weft_comm_destroy(handle)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

"""Memory that peers read and write in place."""

import ctypes
import weakref
from ctypes import byref, c_size_t, c_void_p
from typing import Any

from weft import _library as c
from weft._arrays import Array
from weft._rank import Rank


class _GpuBytes:
    """Bytes on a GPU, which torch.as_tensor and cupy.asarray take without a copy."""

    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 2}


class _Remains:
    """A closed communicator whose memory is still in use. Each allocation holds it, and the last one destroys it."""

    def __init__(self, handle: c_void_p) -> None:
        weakref.finalize(self, c.library().weft_comm_destroy, handle).atexit = False


class Registration(Rank):
    def _adopt(self, handle: c_void_p) -> None:
        super()._adopt(handle)
        self._registered: dict[int, list[Array]] = {}
        self._allocations: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._dropped_allocations: list[c_void_p] = []

    def _call_at_once(self, function: str, *arguments: Any) -> None:
        """Unlike `_call`, it also works while a group is open."""
        with self._call_lock:
            self._require_open()
            c.call(function, self._handle, *arguments)

    def register(self, array: Any) -> None:
        """Lets peers use the array in place, where they can map its memory. It is kept until it is deregistered."""
        memory = self._array(array, "array", self._stream(None, array), writable=True)
        size = memory.elements * memory.element_bytes
        self._call_at_once("register", c_void_p(memory.address), c_size_t(size))
        self._registered.setdefault(memory.address, []).append(memory)

    def deregister(self, array: Any) -> None:
        """The calls that use the array must be complete."""
        address = self._array(array, "array", self._stream(None, array)).address
        if address not in self._registered:
            raise c.Error("the array is not registered")

        self._call_at_once("deregister", c_void_p(address))
        self._registered[address].pop()
        if not self._registered[address]:
            del self._registered[address]

    def allocate(self, size: int) -> Any:
        """Zeroed, registered bytes: a buffer on the CPU, and on a GPU an object with __cuda_array_interface__.

        Drop them only when their calls are complete. They are then freed by the next allocation, or by closing.
        """
        if not 0 < size < 2**63:
            raise c.Error(f"a size of {size} is out of range")
        while self._dropped_allocations:
            self._call_at_once("mem_free", self._dropped_allocations.pop())

        pointer = c_void_p()
        self._call_at_once("mem_alloc", c_size_t(size), byref(pointer))
        address = pointer.value or 0
        memory = (ctypes.c_ubyte * size).from_address(address) if self.gpu is None else _GpuBytes(address, size)
        self._allocations[address] = memory
        weakref.finalize(memory, self._dropped_allocations.append, pointer)
        return memory

    def _destroy(self, handle: c_void_p) -> None:
        """Arrays may outlive the communicator that allocated their memory, so its end waits for theirs."""
        for address, arrays in self._registered.items():
            for _ in arrays:
                c.library().weft_deregister(handle, c_void_p(address))
        self._registered.clear()

        remains = _Remains(handle)
        for memory in self._allocations.values():
            memory.communicator = remains

"""Reads what an array exports by DLPack."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

# Values of DLDeviceType.
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
# How the protocol names CUDA's legacy default stream, since it forbids 0.
LEGACY_STREAM = 1

_MAJOR_VERSION = 1
_READ_ONLY, _IS_COPIED = 1, 2

# By DLDataTypeCode. The bits complete the first kind of name.
_FAMILIES = {0: "i", 1: "u", 2: "f", 4: "bf", 5: "complex"}
_TYPES = {6: "bool", 10: "e4m3", 12: "e5m2"}


class Tensor(ctypes.Structure):
    """DLTensor, with its device and its type written out."""

    _fields_ = [
        ("data", c_void_p),
        *[(name, c_int32) for name in ["device_type", "device_id", "ndim"]],
        *[(name, c_uint8) for name in ["code", "bits"]],
        ("lanes", c_uint16),
        *[(name, POINTER(c_int64)) for name in ["shape", "strides"]],
        ("byte_offset", c_uint64),
    ]

    def type_name(self) -> str:
        if self.code in _FAMILIES:
            name = f"{_FAMILIES[self.code]}{self.bits}"
        else:
            name = _TYPES.get(self.code, f"DLPack's type {self.code}")
        return name if self.lanes == 1 else f"{name}x{self.lanes}"


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned. The older DLManagedTensor starts with its tensor."""

    _fields_ = [
        *[(name, c_uint32) for name in ["major", "minor"]],
        *[(name, c_void_p) for name in ["manager", "deleter"]],
        ("flags", c_uint64),
        ("tensor", Tensor),
    ]


# These have prototypes of their own, since those of ctypes.pythonapi are shared by the whole process.
_capsule_has_name = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


def export(array: Any, stream: int | None) -> tuple[Tensor, bool, object]:
    """The array's tensor, whether a write to that changes the array, and a capsule that keeps the tensor valid.

    The array's library makes the stream wait for the array's contents. The capsule is never marked as consumed, so it
    releases the tensor when it is dropped.
    """
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(_MAJOR_VERSION, 0))
    except TypeError:
        capsule = array.__dlpack__(stream=stream)

    if not _capsule_has_name(capsule, b"dltensor_versioned"):
        return Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), True, capsule

    managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != _MAJOR_VERSION:
        raise BufferError(f"it has version {managed.major} of DLPack")
    return managed.tensor, not managed.flags & (_READ_ONLY | _IS_COPIED), capsule

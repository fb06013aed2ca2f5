"""Finds the address, type, shape and device of a PyTorch tensor, or of any array with DLPack."""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from weft import _dlpack
from weft._library import Error

_TORCH_TYPES = {
    "int8": "i8",
    "uint8": "u8",
    "int16": "i16",
    "uint16": "u16",
    "int32": "i32",
    "uint32": "u32",
    "int64": "i64",
    "uint64": "u64",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
}


class Array(NamedTuple):
    """Contiguous memory, which is valid as long as this is kept."""

    address: int
    type: str  # one of weft's, such as "bf16", or the name of one that it can only copy, such as "bool"
    shape: tuple[int, ...]
    device: str  # "cpu", or such as "cuda:0"
    elements: int
    element_bytes: int
    owner: object


def describe(array: Any, name: str, device: str, *, stream: int = 0, writable: bool = False) -> Array:
    """Raises an Error about "the `name`" unless it is contiguous and on the device. It will be used on the stream."""
    # A program that has not imported PyTorch has no tensors.
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        return _describe_tensor(torch, array, name, device)
    if not hasattr(array, "__dlpack__"):
        raise Error(f"the {name} is of type {type(array).__name__}, which is no tensor and has no __dlpack__")
    return _describe_exported(array, name, device, stream, writable)


@functools.cache
def torch_type(dtype: object) -> str:
    """weft's name for a torch.dtype."""
    name = str(dtype).removeprefix("torch.")
    return _TORCH_TYPES.get(name, name)


_torch_device = functools.cache(str)


def _wrong_device(name: str, found: str, wanted: str) -> Error:
    return Error(f"the {name} is on {found}, but the communicator on {wanted}")


def _wrong_strides(name: str, shape: Sequence[int], strides: Sequence[int]) -> Error:
    return Error(f"the {name} is not contiguous: it has shape {tuple(shape)} and strides {tuple(strides)}")


def _describe_tensor(torch: Any, tensor: Any, name: str, device: str) -> Array:
    """This is several times as fast as DLPack, which also refuses a tensor that has a gradient."""
    if _torch_device(tensor.device) != device:
        raise _wrong_device(name, str(tensor.device), device)
    if tensor.layout is not torch.strided:
        raise Error(f"the {name} is not dense: its layout is {tensor.layout}")
    if not tensor.is_contiguous():
        raise _wrong_strides(name, tensor.shape, tensor.stride())
    if tensor.is_conj() or tensor.is_neg():
        raise Error(f"the {name} is a conjugate or negative view, whose memory does not hold its values")

    address, elements = tensor.data_ptr(), tensor.numel()
    if elements and not address:
        raise Error(f"the {name} is a {type(tensor).__name__} without memory of its own")
    return Array(address, torch_type(tensor.dtype), tensor.shape, device, elements, tensor.element_size(), tensor)


def _exported_device(kind: int, number: int) -> str:
    if kind in (_dlpack.CPU, _dlpack.CUDA_HOST):
        return "cpu"
    return f"cuda:{number}" if kind in (_dlpack.CUDA, _dlpack.CUDA_MANAGED) else f"DLPack's device type {int(kind)}"


def _is_contiguous(shape: Sequence[int], strides: Sequence[int]) -> bool:
    expected = 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != expected:
            return 0 in shape
        expected *= extent
    return True


def _describe_exported(array: Any, name: str, device: str, stream: int, writable: bool) -> Array:
    # The device comes first, since an array on the CPU refuses a stream.
    found = _exported_device(*array.__dlpack_device__())
    if found != device:
        raise _wrong_device(name, found, device)
    try:
        tensor, is_writable, capsule = _dlpack.export(
            array, None if device == "cpu" else stream or _dlpack.LEGACY_STREAM
        )
    except (BufferError, TypeError, ValueError) as error:
        raise Error(f"the {name} cannot be exported by DLPack: {error}") from error

    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides and not _is_contiguous(shape, tensor.strides[: tensor.ndim]):
        raise _wrong_strides(name, shape, tensor.strides[: tensor.ndim])
    if writable and not is_writable:
        raise Error(f"the {name} is read-only")
    element_bytes, odd_bits = divmod(tensor.bits * tensor.lanes, 8)
    if odd_bits:
        raise Error(f"the elements of the {name} are not whole bytes")

    address = (tensor.data or 0) + tensor.byte_offset
    return Array(address, tensor.type_name(), shape, device, math.prod(shape), element_bytes, capsule)

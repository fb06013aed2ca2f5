"""The scalar of a premultiplied sum, as an element in host memory."""

import ctypes
import struct

from weft._library import Error

_FORMATS = {"i8": "b", "u8": "B", "i32": "i", "u32": "I", "i64": "q", "u64": "Q", "f16": "e", "f32": "f", "f64": "d"}


def _bf16_bits(value: float) -> int:
    """The upper half of an f32, rounded to nearest even."""
    bits: int = struct.unpack("I", struct.pack("f", value))[0]
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


def element_of(value: float, type: str) -> ctypes.c_uint64:
    """A word that starts with the value in one of weft's types."""
    if type not in _FORMATS and type != "bf16":
        raise Error(f"a scalar of {type} must be an array of one element")
    try:
        packed = struct.pack("H", _bf16_bits(value)) if type == "bf16" else struct.pack(_FORMATS[type], value)
    except (struct.error, OverflowError) as error:
        raise Error(f"the scalar {value!r} is no value of {type}") from error
    return ctypes.c_uint64.from_buffer_copy(packed.ljust(8, b"\0"))

"""libweft and the declarations of weft.h that this package uses."""

import ctypes
import functools
import operator
import os
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

# Each list holds the names of an enumeration of weft.h, in the order of their values.
TYPES = ["i8", "u8", "i32", "u32", "i64", "u64", "f16", "f32", "f64", "bf16", "e4m3", "e5m2"]
COLLECTIVES = [
    "custom",
    "allreduce",
    "allgather",
    "reducescatter",
    "alltoall",
    "broadcast",
    "reduce",
    "gather",
    "scatter",
    "sendrecv",
]
CALLS = [*COLLECTIVES, "send", "receive", "alltoallv"]
OPERATORS = ["sum", "prod", "max", "min", "avg", "premul_sum"]
BUFFERS = ["input", "output", "scratch", "packets", "message"]
BACKENDS = ["auto", "cpu", "cuda"]

# Values of weft_status.
ERROR_ARGUMENT = 1
ERROR_PLAN = 3
ERROR_TIMEOUT = 8
ERROR_ABORTED = 9
ERROR_MISMATCH = 10


class Error(RuntimeError):
    """A call into weft failed. `status` is its weft_status."""

    __module__ = "weft"  # for tracebacks

    def __init__(self, message: str, status: int = ERROR_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status


class PlanError(Error):
    """A plan has a fault. The message holds its diagnostics."""

    __module__ = "weft"


class Sized(ctypes.Structure):
    """A struct of weft.h that starts with its own size, so a subclass may leave out its last fields."""

    _fields_: Any = [("size", c_size_t)]

    def __init__(self, **fields: object) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class PlanInfo(Sized):
    _fields_ = [
        *[(name, c_char_p) for name in ["name", "format", "warnings"]],
        *[(name, c_int) for name in ["collective", "ranks", "root", "in_place", "out_of_place", "required_op"]],
        *[(name, c_uint64) for name in ["min_bytes", "max_bytes"]],
    ]


class BuilderOptions(Sized):
    _fields_ = [
        ("name", c_char_p),
        *[(name, c_int) for name in ["collective", "ranks", "chunks", "in_place", "out_of_place"]],
        ("header", c_char_p),
    ]


class RawChunk(ctypes.Structure):
    _fields_ = [(name, c_int) for name in ["rank", "buffer", "index", "cell"]]


class Move(Sized):
    _fields_ = [
        *[(name, POINTER(RawChunk)) for name in ["sources", "destinations"]],
        *[(name, c_int) for name in ["source_count", "destination_count", "count"]],
        ("more", c_char_p),
    ]


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


class CommOptions(Sized):
    _fields_ = [
        *[(name, c_int) for name in ["backend", "blocks"]],
        ("devices", POINTER(c_int)),
        ("timeout_seconds", c_double),
        *[(name, c_size_t) for name in ["scratch_bytes", "slice_bytes"]],
        ("plans", POINTER(c_void_p)),
        *[(name, c_int) for name in ["plan_count", "strict"]],
        *[(name, c_char_p) for name in ["transport", "protocol", "name"]],
        ("batch_invariant", c_size_t),
    ]


class CommInfo(Sized):
    _fields_ = [(name, c_int) for name in ["rank", "ranks", "backend", "device", "blocks"]]


Allgather = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t)


class Call(ctypes.Structure):
    """One is made for every call, so its maker passes CALL_BYTES as its size, and spares Sized's constructor."""

    _fields_ = [
        ("size", c_size_t),
        *[(name, c_void_p) for name in ["plan", "input", "output"]],
        ("count", c_size_t),
        *[(name, c_int) for name in ["type", "op"]],
        ("scalar", c_void_p),
        *[(name, c_int) for name in ["collective", "root", "peer"]],
        *[(name, POINTER(c_size_t)) for name in ["input_counts", "input_offsets", "output_counts", "output_offsets"]],
        *[(name, c_size_t) for name in ["scalar_is_on_device", "accumulate_in_f32"]],
    ]


CALL_BYTES = ctypes.sizeof(Call)


class ExchangeOptions(Sized):
    _fields_ = [("own_rows", c_size_t), ("count", c_size_t), ("ranks", POINTER(c_int64)), ("rows", POINTER(c_int64))]


class ExchangeCall(Sized):
    _fields_ = [("input", c_void_p), ("output", c_void_p), ("width", c_size_t), ("type", c_int), ("transposed", c_int)]


NORM_ARRAYS = ["input", "residual", "gamma", "output", "residual_output", "quantised", "static_scale", "token_scales"]
NORM_OUTPUTS = {"output", "residual_output", "quantised", "token_scales"}


class RmsnormCall(Sized):
    _fields_ = [
        ("plan", c_void_p),
        *[(name, c_size_t) for name in ["tokens", "hidden"]],
        ("type", c_int),
        *[(name, c_float) for name in ["eps", "bias"]],
        *[(name, c_void_p) for name in NORM_ARRAYS],
        ("any_sum_order", c_size_t),
    ]


class ExpertsOptions(Sized):
    _fields_ = [
        ("plan", c_void_p),
        *[(name, c_size_t) for name in ["experts", "max_tokens", "hidden", "top_k"]],
        *[(name, c_int) for name in ["type", "as_fp8"]],
        ("rounds_scales", c_size_t),
    ]


class DispatchCall(Sized):
    _fields_ = [
        ("tokens", c_size_t),
        *[(name, c_void_p) for name in ["input", "experts", "rows", "scales", "counts", "handle"]],
    ]


class CombineCall(Sized):
    _fields_ = [("tokens", c_size_t), *[(name, c_void_p) for name in ["rows", "weights", "handle", "output"]]]


class SynthesisOptions(Sized):
    _fields_ = [
        *[(name, c_int) for name in ["collective", "ranks", "root"]],
        ("bytes", c_uint64),
        ("topology", c_char_p),
    ]


class SynthesisReport(Sized):
    _fields_ = [
        *[(name, c_double) for name in ["microseconds", "bound_microseconds", "built_in_microseconds"]],
        ("busiest_link", ctypes.c_char * 256),
    ]


@functools.cache
def library() -> ctypes.CDLL:
    """Loads libweft once: the file that WEFT_LIBRARY names, or else the package's own, or else the system's."""
    own = Path(__file__).with_name("libweft.so.0")
    path = os.environ.get("WEFT_LIBRARY") or (str(own) if own.exists() else own.name)
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise Error(f"cannot load weft's library: {error}") from error

    loaded.weft_last_error.restype = c_char_p
    loaded.weft_version.restype = c_char_p
    loaded.weft_experts_handle_bytes.restype = c_size_t
    loaded.weft_run.argtypes = [c_void_p, POINTER(Call), c_void_p]
    return loaded


def call(function: str, *arguments: Any) -> None:
    """Calls `weft_<function>`, and raises its failure with the library's message."""
    status = getattr(library(), f"weft_{function}")(*arguments)
    if status:
        raise last_error(status)


def last_error(status: int) -> Error:
    """The exception for the thread's last call, which has returned this status."""
    error_type = PlanError if status == ERROR_PLAN else Error
    return error_type(text(library().weft_last_error()), status)


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def choice(name: str, names: list[str]) -> int:
    """The value of a name in one of the enumerations above."""
    if name not in names:
        raise Error(f"{name!r} is none of {', '.join(names)}")
    return names.index(name)


def integer(value: int) -> int:
    """Checks that a value fits a C int, since ctypes would truncate it in silence."""
    if not -(2**31) <= value < 2**31:
        raise Error(f"{value} is out of range")
    return operator.index(value)


def version() -> str:
    """The version of the library that is loaded."""
    return text(library().weft_version())

"""Finds the CUDA stream that a call is to run on."""

import sys
from typing import Any

from weft._library import Error


class Streams:
    """The streams of one rank's calls. Those calls must run in order, which this sees to for PyTorch's streams."""

    def __init__(self, gpu: int) -> None:
        self._gpu = gpu
        self._last: Any = None  # PyTorch's stream of the last eager call

    def choose(self, given: Any, array: Any) -> int:
        """The handle of the given stream. Without one, that of the current stream of the array's library."""
        stream = self._current(array) if given is None else given
        if not hasattr(stream, "cuda_stream"):
            return _handle_of(stream)

        # A capture cannot wait for what is outside it.
        if not self._is_last(stream) and not sys.modules["torch"].cuda.is_current_stream_capturing():
            if self._last is not None:
                stream.wait_stream(self._last)
            self._last = stream
        return int(stream.cuda_stream)

    def _is_last(self, stream: Any) -> bool:
        return self._last is not None and self._last.cuda_stream == stream.cuda_stream

    def _current(self, array: Any) -> Any:
        """An array of a library that has no current stream takes that of one in use, or else the default stream."""
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        is_of_cupy = cupy and isinstance(array, cupy.ndarray)
        if torch and torch.cuda.is_initialized() and not is_of_cupy:
            return torch.cuda.current_stream(self._gpu)
        return cupy.cuda.get_current_stream(self._gpu) if cupy else 0


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        _version, handle = stream.__cuda_stream__()
    else:
        handle = getattr(stream, "ptr", stream)
    if not isinstance(handle, int) or handle < 0:
        raise Error(f"{stream!r} is no stream: pass its handle, PyTorch's or CuPy's, or one with __cuda_stream__")
    return handle

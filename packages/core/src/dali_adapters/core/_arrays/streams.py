"""The CUDA stream on which an array can be read."""

import ctypes
from numbers import Integral
from typing import Any

from .classify import classify
from .registry import adapter_for

_DALI_STREAM = -1


def infer_stream(value: Any, cuda_stream: Any = None) -> int | None:
    """The handle of the stream to read `value` on. None means DALI's own, blocking stream.

    CPU data gives None, whatever `cuda_stream` is. Otherwise `cuda_stream` wins: an integer (0 is
    the default stream, -1 DALI's own), a torch or CuPy stream, or an object with
    ``__cuda_stream__``. Without it, the answer is the owning framework's current stream on the
    array's device, or the stream in ``__cuda_array_interface__``. A list goes by its first sample.
    """
    info = classify(value)
    if info.device == "cpu":
        return None
    if cuda_stream is not None:
        return stream_handle(cuda_stream)
    array = value[0] if isinstance(value, (list, tuple)) else value
    kind: type = type(array)
    adapter = adapter_for(kind)
    if info.framework == "dali":
        stream = array.stream
    elif adapter and info.device_id is not None:
        stream = adapter.current_stream(info.device_id)
    else:
        stream = getattr(array, "__cuda_array_interface__", {}).get("stream")
    return None if stream is None else stream_handle(stream)


def stream_handle(stream: Any) -> int | None:
    """The integer handle of a stream object, or None for -1."""
    if isinstance(stream, ctypes.c_void_p):
        return stream.value or 0
    if protocol := getattr(stream, "__cuda_stream__", None):
        # Early versions of the protocol made it an attribute.
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        holders = (name for name in ("cuda_stream", "ptr", "handle") if hasattr(stream, name))
        handle = getattr(stream, name) if (name := next(holders, None)) else stream
    if isinstance(handle, bool) or not isinstance(handle, Integral):
        raise TypeError(
            f"cuda_stream is a {type(stream).__name__}; pass an integer, a torch or CuPy stream, "
            "or an object with __cuda_stream__"
        )
    if int(handle) < _DALI_STREAM:
        raise ValueError(f"cuda_stream is {handle}; the only negative stream is -1, DALI's own")
    return None if handle == _DALI_STREAM else int(handle)

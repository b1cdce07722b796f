"""Read any framework's array as a NumPy array."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .registry import adapter_for, framework_hint, get_adapter

_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__")


@lru_cache(maxsize=256)
def is_array_type(kind: type) -> bool:
    """Whether `kind` is an array of a known framework, or speaks an array exchange protocol."""
    return (
        adapter_for(kind) is not None
        or any(hasattr(kind, protocol) for protocol in _PROTOCOLS)
        # MXNet 1 speaks no protocol. Without its adapter, to_numpy names the missing extra.
        or (framework_hint(kind) == "mxnet" and hasattr(kind, "asnumpy"))
    )


def to_numpy(value: Any) -> NDArray[Any]:
    """The values of an array on the host. The result may share its memory, and be read-only."""
    kind: type = type(value)
    if adapter := adapter_for(kind):
        return adapter.to_numpy(value)
    try:
        return np.from_dlpack(value)
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        if framework := framework_hint(kind):
            get_adapter(framework)
        raise TypeError(
            f"a {kind.__name__} cannot be read from the host; convert it to a NumPy array"
        ) from error

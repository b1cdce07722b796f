"""Whether DALI and a GPU can be used here. Safe to import without either."""

import ctypes
import importlib
from functools import cache


def require_dali(purpose: str) -> None:
    """Import DALI, or say that `purpose` needs it and how to get it."""
    try:
        importlib.import_module("nvidia.dali")
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs NVIDIA DALI, which could not be imported ({error}). "
            "DALI runs on Linux only; there, run: pip install nvidia-dali-cuda120"
        ) from error


@cache
def gpu_count() -> int:
    """The number of GPUs that DALI can use."""
    try:
        ctypes.CDLL("libcuda.so.1")
        from . import internals

        return internals.cuda_device_count()
    except (OSError, ImportError, RuntimeError):
        return 0

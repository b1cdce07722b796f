"""Whether DALI and a GPU can be used here. Safe to import without either."""

import ctypes
import importlib
import os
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


def has_driver() -> bool:
    """Whether the NVIDIA driver's library is installed."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def gpu_count() -> int:
    """The number of GPUs that DALI can use."""
    if not has_driver():
        return 0
    try:
        from . import internals

        return internals.cuda.cuda_device_count()
    except (ImportError, RuntimeError):
        return 0

"""Whether DALI and a GPU can be used here. Safe to import without either."""

import ctypes
import importlib
import logging
import os
import subprocess
import sys
from functools import cache

_OLDEST = 2, 3

_PROBE = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(0)
driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""


def require_dali(purpose: str) -> None:
    """Import DALI, or say that `purpose` needs it and how to get it."""
    try:
        version = importlib.import_module("nvidia.dali").__version__
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs NVIDIA DALI, which could not be imported ({error}). "
            "DALI runs on Linux only; there, run: pip install nvidia-dali-cuda120"
        ) from error
    if tuple(map(int, version.split(".")[:2])) < _OLDEST:
        raise ImportError(
            f"{purpose} needs NVIDIA DALI {_OLDEST[0]}.{_OLDEST[1]} or later, but {version} is "
            "installed; upgrade its package, which is nvidia-dali-cuda120 or nvidia-dali-cuda130"
        )


def has_driver() -> bool:
    """Whether the NVIDIA driver's library is installed."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def gpu_count() -> int:
    """The number of GPUs that DALI can use. Counting them starts CUDA."""
    if not has_driver():
        return 0
    try:
        from . import internals

        return internals.cuda.cuda_device_count()
    except (ImportError, RuntimeError):
        return 0


@cache
def has_gpu() -> bool:
    """Whether a pipeline has a GPU, found out without starting CUDA. Logs a fallback once.

    DALI refuses to fork the workers of a parallel external source once CUDA has started, and a
    graph is defined, and so needs the answer, before they are forked.
    """
    found = _count_gpus() > 0
    if not found:
        logging.getLogger("dali_adapters").info(
            'no GPU was found: "mixed" and "gpu" operators and .gpu() run on the CPU'
        )
    return found


def _count_gpus() -> int:
    if not has_driver():
        return 0
    from . import internals

    if internals.cuda.cuda_started():
        return gpu_count()
    try:
        command = [sys.executable, "-I", "-S", "-c", _PROBE]
        return int(subprocess.run(command, capture_output=True, check=True, timeout=60).stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        return gpu_count()

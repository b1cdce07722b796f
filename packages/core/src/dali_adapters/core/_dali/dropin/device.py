"""Whether a pipeline has a GPU, found out without starting CUDA in this process.

DALI refuses to fork the workers of a parallel external source once CUDA has started, and a graph
is defined, and so needs the answer, before they are forked.
"""

import logging
import subprocess
import sys
from functools import cache

from .. import internals
from ..availability import gpu_count, has_driver

_PROBE = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(0)
driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""


@cache
def has_gpu() -> bool:
    """Whether DALI can use a GPU. Logs the fallback to the CPU once."""
    found = _count_gpus() > 0
    if not found:
        logging.getLogger("dali_adapters").info(
            'no GPU was found: "mixed" and "gpu" operators and .gpu() run on the CPU'
        )
    return found


def _count_gpus() -> int:
    if not has_driver():
        return 0
    if internals.cuda.cuda_started():
        return gpu_count()
    try:
        command = [sys.executable, "-I", "-S", "-c", _PROBE]
        return int(subprocess.run(command, capture_output=True, check=True, timeout=60).stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        return gpu_count()

"""Say who has the GPU's memory when DALI gets none."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_EXHAUSTED = re.compile(
    r"bytes on device|CUDA allocation failed|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY"
)
_REMEDY = (
    "TensorFlow takes nearly all of a GPU's memory when it starts; to leave DALI some, set the "
    "environment variable TF_FORCE_GPU_ALLOW_GROWTH=true"
)


@contextmanager
def explaining_gpu_memory() -> Iterator[None]:
    """Add the remedy to an error that says that DALI has run out of GPU memory."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if _EXHAUSTED.search(str(error)) and _REMEDY not in str(error):
            error.args = (f"{error}\n{_REMEDY}",)
        raise

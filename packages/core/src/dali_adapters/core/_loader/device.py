"""Choose the GPU that batches go to."""

import re
from typing import Any

from .._arrays.adapter import Adapter
from .._dali import availability

_DEVICE = re.compile(r"auto|cpu|cuda(:\d+)?")
_REMEDY = 'use device="auto" to fall back to the CPU, or run `dali-adapters doctor`'


def check_device(device: Any) -> str:
    """The name of `device`. Does not start CUDA, as the process may yet fork or join a cluster."""
    name = str(device)  # A torch.device prints as its name.
    if not _DEVICE.fullmatch(name):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}')
    if name.startswith("cuda") and not availability.has_driver():
        raise RuntimeError(f'device="{name}" needs a GPU, but there is no NVIDIA driver; {_REMEDY}')
    return name


def choose_gpu(device: str, adapter: Adapter, *, with_dali: bool) -> int | None:
    """The CUDA ordinal to use, or None for the CPU."""
    if device == "cpu":
        return None
    gpu = adapter.current_gpu()
    if gpu is not None and device.startswith("cuda:"):
        gpu = int(device.removeprefix("cuda:"))
    if gpu is not None and (not with_dali or gpu < availability.gpu_count()):
        return gpu
    if device == "auto":
        return None
    lacking = (
        f'framework "{adapter.name}" cannot use one' if gpu is None else "DALI does not find it"
    )
    raise RuntimeError(f'device="{device}" needs a GPU, but {lacking}; {_REMEDY}')

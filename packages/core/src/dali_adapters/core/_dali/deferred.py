"""The parts of the adapter interface that need DALI. Each loads it when it is called."""

from importlib import import_module
from types import ModuleType
from typing import Any

from .availability import require_dali


def wait_for_stream(handle: int, gpu: int) -> None:
    """Block until a CUDA stream is idle, for a framework that cannot order its work after one."""
    require_dali("waiting for a CUDA stream")
    from . import internals

    internals.cuda.wait_for_stream(handle, gpu)


def pipeline_twin(pipeline: Any) -> Any:
    """A new pipeline that gives the same batches from the start; None if Python feeds this one."""
    require_dali("a pipeline")
    from .dropin.pipeline import twin_of

    return twin_of(pipeline)


def dali_module(name: str) -> ModuleType:
    """A public module of DALI, such as ``"ops"``, for what NVIDIA's plugins export from there."""
    require_dali(f"nvidia.dali.{name}")
    return import_module(f"nvidia.dali.{name}")
